-- Values with p = 0 keep whole hashes: they need no n, count exactly, and can lose a key.
\pset null (null)
SELECT * FROM bloom_info(bloom_new(1000, 0));
SELECT bloom_new(1000, 0) = bloom_new(NULL, 0) AS n_is_no_part, bloom_new(1, '-0') = bloom_new(1, 0) AS signed_zero;
CREATE TABLE whole AS SELECT bloom_agg(key, NULL, 0) AS f FROM unnest(keys(1, 50000)) AS key;
SELECT keys, capacity, p, current_p = keys / 2 ^ 64 AS rate, bytes = bloom_estimate_bytes(keys, 0) AS as_estimated, layers,
       hits(f, 1, 50000), hits(f, 50001, 500000) AS false_hits, f @> 'key1' AS operator
FROM whole, bloom_info(f);
SELECT bloom_estimate_bytes(90e6, 0) <= 450e6 AS ninety_million;

-- One set of keys has one form, however it came about.
SELECT f = filled(1, 0, 1, 50000) AS added, f = filled(1, 0, 1, 30000) | filled(7, 0, 20000, 50000) AS united,
       f = filled(1, 0, -9000, 50000) & filled(1, 0, 1, 60000) AS intersected,
       f = bloom_remove_all(filled(1, 0, 1, 70000), keys(50001, 80000)) AS removed,
       f = bloom_add(bloom_remove(f, 'key7'), 'key7') AS put_back, f = f::text::bloom AS text, f = f::bytea::bloom AS binary,
       f = (SELECT bloom_agg(key, 3, 0) FROM unnest(keys(1, 50000) || keys(1, 100)) AS key) AS with_any_n
FROM whole;
SELECT bloom_union_agg(part) = (TABLE whole) AS many_parts
FROM (SELECT bloom_agg('key' || i, NULL, 0) FROM generate_series(1, 50000) AS i GROUP BY floor(sqrt(i))) AS parts (part);
SELECT i, bloom_count(bloom_union_agg(filled(1, 0, 1, 1000 / i / i)) OVER (ORDER BY i)),
       bloom_count(bloom_agg(i / 2, NULL, 0) OVER (ORDER BY i))
FROM generate_series(1, 4) AS i;

-- Past work_mem, with no repeated key, with one, and with many.
SET work_mem = '64kB';
SELECT repeats, (SELECT bloom_agg(key, NULL, 0) FROM unnest(keys(1, 50000) || keys(1, repeats)) AS key) = f AS same
FROM whole, unnest(ARRAY[0, 1, 50000]) AS repeats;
SELECT bloom_count(bloom_agg(i, NULL, 0)) FROM (SELECT generate_series(1, 1200000) UNION ALL VALUES (1)) AS s (i);
RESET work_mem;

-- With no rows, the filter can still take keys.
SELECT bloom_count(bloom_add(bloom_agg(1, NULL, 0), 5)) FROM whole WHERE false;

-- Removing, for each key type.
SELECT bloom_count(bloom_remove(bloom_agg(i, NULL, 0), 1)) AS integer,
       bloom_count(bloom_remove_all(bloom_agg(md5(i::text)::uuid, NULL, 0), ARRAY[md5('1')::uuid, NULL])) AS uuid,
       bloom_count(bloom_remove(bloom_agg(int4send(i), NULL, 0), int4send(1))) AS bytea
FROM generate_series(1, 3) AS i;
SELECT bloom_remove(f, 'absent') = f AS absent, bloom_remove(f, NULL::text) = f AS null_key,
       bloom_remove_all(f, NULL::text[]) = f AS null_array, bloom_count(bloom_remove_all(f, keys(1, 50000))) AS emptied
FROM whole;

-- What cannot be done names the way out.
SELECT bloom_remove(filled(10, 0.01, 1, 1), 'key1');
SELECT bloom_remove(f, 1) FROM whole;
SELECT f | bloom_new(10) FROM whole;
SELECT bloom_new(2e8, 0);
SELECT set_byte(f::bytea, 100, get_byte(f::bytea, 100) # 1)::bloom FROM whole;
SELECT outcome('SELECT f & bloom_new(10) FROM whole') AS intersect, outcome('SELECT bloom_remove(NULL, 1)') AS null_filter,
       outcome('SELECT bloom_union_agg(f) FROM (TABLE whole UNION ALL SELECT bloom_new(10)) AS s') AS union_agg;

DROP TABLE whole;
