-- Probing and adding, and what NULL means to each.
\pset null (null)
CREATE TABLE small AS SELECT bloom_add_all(bloom_new(n => 100, p => 0.01), ARRAY['a', 'b', '']) AS f;

SELECT key, bloom_contains(f, key), f @> key AS contains, key <@ f AS contained
FROM small, unnest(ARRAY['a', 'A', '', 'a ', NULL]) AS key;
SELECT f @> 'a' AS untyped_literal, f @> ANY (ARRAY['x', 'b']) AS any_of FROM small;
SELECT i.* FROM small, bloom_info(f) AS i;

-- Answers keep the array's shape.
SELECT bloom_contains_each(f, given)
FROM small, (VALUES ('{a,x,NULL,b}'::text[]), ('{{a,x},{x,b}}'), ('[0:1]={x,a}'), ('{}'), (NULL)) AS arrays (given);

-- An add leaves its argument alone.
SELECT f::text AS before, bloom_add(f, 'c') @> 'c' AS added, f::text AS after FROM small \gset
SELECT :'added' AS added, :'before' = :'after' AS same_text, f::text = :'before' AS same_row FROM small;

-- NULL keys and empty batches change nothing.
SELECT bloom_add(f, NULL::text) = f AS null_key,
       bloom_add_all(f, NULL::text[]) = f AS null_array,
       bloom_add_all(f, ARRAY[NULL]::text[]) = f AS null_element,
       bloom_add_all(f, ARRAY(SELECT 'x' WHERE false)) = f AS no_rows
FROM small;

-- A NULL filter is an error, never a dropped row.
SELECT bloom_contains((SELECT f FROM small WHERE false), 'a');
SELECT call, outcome('SELECT ' || call) FROM unnest(ARRAY[
    'NULL::bloom @> NULL::text', '1 <@ NULL::bloom', 'bloom_contains_each(NULL, ARRAY[1])',
    'bloom_add(NULL, 1)', 'bloom_add_all(NULL, NULL::text[])']) AS call;

-- An untyped array is refused, not taken for one key.
SELECT outcome($$SELECT bloom_add_all(f, '{a,b}') FROM small$$);

DROP TABLE small;
