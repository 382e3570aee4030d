-- Random queries give the same rows, errors and filter with the node BloomProbe and without.
CREATE SCHEMA batches;
SET search_path = batches, public;
SELECT FROM setseed(0.11);

CREATE TABLE rows AS
SELECT i, CASE WHEN random() > 0.05 THEN 'key' || (random() * 900)::int END AS key,
       CASE WHEN random() > 0.1 THEN repeat(md5(i::text), CASE WHEN i BETWEEN 300 AND 420 THEN 60 ELSE 1 END) END AS wide
FROM generate_series(1, 1200) AS i;
UPDATE rows SET wide = (SELECT string_agg(md5(j::text), '') FROM generate_series(1, 400) AS j) WHERE i % 97 = 0;
CREATE INDEX ON rows (i);
CREATE TABLE parts (LIKE rows) PARTITION BY HASH (i);
CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parts TABLE rows;
CREATE TABLE guarded AS TABLE rows;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY some_rows ON guarded USING (i % 3 > 0);
CREATE TABLE few AS SELECT generate_series(1, 1200, 300) AS j;
CREATE TABLE sink (LIKE rows);

-- Two stored filters, and one that is in its row.
CREATE TABLE filters AS
SELECT step, bloom_agg('key' || i, NULL, 0) AS f
FROM (VALUES (2), (3), (400)) AS s (step), generate_series(0, 9000, step) AS i GROUP BY step;
SELECT bloom_create_table('known', 10), bloom_load('known', $$SELECT 'key' || generate_series(0, 900, 2)$$);
ANALYZE rows, parts, guarded, few, filters;
CREATE ROLE regress_batches;
GRANT USAGE ON SCHEMA batches TO regress_batches;
GRANT ALL ON ALL TABLES IN SCHEMA batches TO regress_batches;

CREATE FUNCTION one_of(VARIADIC choices text[]) RETURNS text LANGUAGE sql
RETURN choices[1 + floor(random() * cardinality(choices))];

CREATE FUNCTION random_query() RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    source text := one_of('rows', 'rows', 'parts', 'guarded', '(SELECT * FROM rows ORDER BY i DESC OFFSET 0)',
                          '(SELECT i, key, wide FROM rows LEFT JOIN few ON i = j OFFSET 0)');
    key text := one_of('r.key', 'r.key', 'lower(r.key)', format('left(r.key, 9 + 0 / (r.i - %s))', 1 + (random() * 2400)::int));
    negation text := one_of('', 'NOT ');
    probe text := format(one_of('bloom_contains((SELECT f FROM filters WHERE step = 2), %s)',
                                '%s <@ (SELECT f FROM filters WHERE step = 400)', 'bloom_seen(''known'', %s)',
                                'bloom_remember(''known'', %s)', 'bloom_forget(''known'', %s)'), key);
    other text := one_of('true', 'r.i % 5 > 0', 'r.i < 700', 'length(md5(md5(md5(md5(md5(r.wide)))))) > 0',
                         format('1 / (r.i - %s) < 5', 1 + (random() * 2400)::int));
    scan text := format('FROM %s AS r WHERE %s%s AND %s', source, negation, probe, other);
    size int := random() * random() * 600;
BEGIN
    RETURN one_of(
        'SELECT r.* ' || scan,
        'SELECT count(*) ' || scan,
        'SELECT r, r.i + 1 ' || scan,
        format('SELECT r.i %s LIMIT %s', scan, size),
        format('SELECT r.i, r.wide %s ORDER BY r.i LIMIT %s', scan, size),
        format('WITH w AS MATERIALIZED (SELECT r.i %s) SELECT * FROM w LIMIT %s', scan, size),
        format('WITH w AS MATERIALIZED (SELECT r.i %s) SELECT * FROM w', scan),
        format('SELECT j, (SELECT sum(r.i) %s AND r.i > j) FROM few', scan),
        format('SELECT j FROM few WHERE EXISTS (SELECT %s AND r.i > j OFFSET 0)', scan),
        format('SELECT j, s.* FROM few LEFT JOIN (SELECT r.i %s) AS s ON s.i %% 600 = j', scan),
        format('SELECT j, s.* FROM (SELECT r.i %s) AS s LEFT JOIN few ON s.i = j', scan),
        format('SELECT j, s.* FROM (SELECT r.i %s) AS s JOIN few ON s.i = j AND j < %s', scan, size - 50),
        format('SELECT r.i %s FOR UPDATE', scan),
        format('INSERT INTO sink SELECT r.* %s RETURNING *', scan),
        format('SELECT step, r.* FROM %s AS r, filters WHERE %sf @> %s AND %s', source, negation, key, other),
        format('SELECT step, r.i FROM filters LEFT JOIN %s AS r ON %sf @> r.key', source, negation));
END $body$;

-- Runs a query to its end, or fetches some rows from a cursor, and then undoes it.
CREATE FUNCTION outcome(query text, fetches int, batching boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    results text[] := '{}';
    result record;
    some_rows refcursor;
BEGIN
    PERFORM set_config('bloomx.enable_batching', batching::text, true);
    IF fetches IS NULL THEN
        EXECUTE format('WITH q AS (%s) SELECT array_agg(md5(q::text)) FROM q', query) INTO results;
    ELSE
        PERFORM set_config('cursor_tuple_fraction', '1', true);
        OPEN some_rows FOR EXECUTE query;
        FOR i IN 1..fetches LOOP
            FETCH some_rows INTO result;
            EXIT WHEN NOT found;
            results := results || md5(result::text);
        END LOOP;
    END IF;
    RAISE 'rows %, filter %', ARRAY(SELECT unnest(results) ORDER BY 1),
        bloom_seen_each('known', ARRAY(SELECT 'key' || generate_series(0, 900)));
EXCEPTION WHEN raise_exception OR division_by_zero OR feature_not_supported THEN
    RETURN SQLERRM;
END $$;

CREATE FUNCTION has_node(query text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    RETURN plan::text ~ 'BloomProbe';
EXCEPTION WHEN feature_not_supported THEN
    RETURN false;
END $$;

-- A join of filters may give its rows in another order, so it is always run to its end.
SET ROLE regress_batches;
SET jit = off;
CREATE TEMP TABLE trials AS
SELECT query, has_node(query), outcome(query, fetches, true) AS batched, outcome(query, fetches, false) AS plain
FROM (SELECT query, CASE WHEN random() < 0.3 AND query !~ '^SELECT step' THEN (random() * 300)::int END AS fetches
      FROM (SELECT random_query() AS query FROM generate_series(1, 400)) AS queries OFFSET 0) AS drawn;
SELECT query FROM trials WHERE batched <> plain;
SELECT count(*) FILTER (WHERE has_node AND plain ~ '^rows \{\w') > 120 AS many_with_rows,
       count(*) FILTER (WHERE has_node AND plain ~ '^division') > 20 AS some_with_errors
FROM trials;
DROP TABLE trials;
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA batches CASCADE;
DROP ROLE regress_batches;
