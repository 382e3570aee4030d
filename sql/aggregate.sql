-- bloom_agg: sizing, spilling, groups and windows.
\pset null (null)
SET max_parallel_workers_per_gather = 0;
CREATE TABLE source AS SELECT i, 'key' || i % 100000 AS key FROM generate_series(1, 300000) AS i;

-- It sizes itself to the distinct keys.
SELECT rows, capacity, layers
FROM unnest(ARRAY[1, 64, 65, 5000, 300000]) AS rows,
     bloom_info((SELECT bloom_agg(key) FROM source WHERE i <= rows));
SELECT capacity, p FROM bloom_info((SELECT bloom_agg(key, NULL, 0.01) FROM source));

-- The bytes do not depend on the order of rows, on repeats or on work_mem.
CREATE VIEW builds AS
SELECT bloom_agg(key) = filled(1e5, 0.0001, 0, 99999) AS sized,
       bloom_agg(key, 1e5, 0.1) = filled(1e5, 0.1, 0, 99999) AS small_bits,
       bloom_agg(key, 1e6, 0.001) = filled(1e6, 0.001, 0, 99999) AS large_bits,
       bloom_agg(key ORDER BY key) = filled(1e5, 0.0001, 0, 99999) AS sorted,
       bloom_agg('key' || i % 10, 20, 0.1) = filled(20, 0.1, 0, 9) AS few_keys,
       bloom_agg(CASE WHEN i <= 5000 THEN 'key' || i ELSE 'key1' END) = filled(5000, 0.0001, 1, 5000) AS one_frequent_key
FROM source;
TABLE builds;
SET work_mem = '64kB';
TABLE builds;

-- It spills past work_mem, but not for repeats.  A failed spill leaves no file.
SET temp_file_limit = '100kB';
SELECT outcome('SELECT bloom_agg(key) FROM source') AS many_keys,
       outcome('SELECT bloom_agg(i % 1000) FROM source') AS few_keys,
       outcome('SELECT bloom_agg(i % 20000, 20000, 0.01) FROM source') AS bits_instead;
TABLE temporary_files;
RESET temp_file_limit;

-- Past a million keys n is estimated, in the same way whatever the memory.
CREATE TABLE large AS SELECT bloom_agg(i) AS f FROM (SELECT generate_series(1, 1500000)) AS s (i);
SET work_mem = '64MB';
SELECT capacity BETWEEN 1500000 AND 1515000 AS sized, current_p <= p AS keeps_p,
       f = (SELECT bloom_agg(i) FROM (SELECT generate_series(1500000, 1, -1)) AS s (i)) AS same_bytes,
       (SELECT bool_and(f @> i) FROM generate_series(1, 1500000) AS i) AS all_found
FROM large, bloom_info(f);
RESET work_mem;

-- Too many keys for n.  They are counted, unless every bit is set.
SELECT bloom_agg(i, 1000, 0.01) FROM generate_series(1, 2000) AS i;
SELECT bloom_agg(i, 1000, 0.01) FROM source;
SELECT bloom_agg(key, i, 0.01) FROM source;

-- No rows: an empty filter, never NULL.
SELECT i.*, f @> 'a' AS contains FROM (SELECT bloom_agg(key) FROM source WHERE false) AS a (f), bloom_info(f) AS i;
SELECT capacity, p FROM bloom_info(bloom_add_all((SELECT bloom_agg(key) FROM source WHERE false), keys(1, 500)));
SELECT bloom_add(bloom_agg(key, 1000, 0.01), 'a') FROM source WHERE false;
SELECT bloom_add(bloom_agg(key, 1000, 0.01) | bloom_new(1000, 0.01), 'key1') = filled(1000, 0.01, 1, 1) AS shaped
FROM source WHERE false;
SELECT capacity, keys FROM bloom_info((SELECT bloom_agg(NULL::text, 1000, 0.01) FROM source));

-- Groups share one budget and one file, hashed or sorted.
SET work_mem = '64kB';
CREATE VIEW groups AS
SELECT count(*) AS groups, bool_and(f = bloom_add_all(bloom_new(cardinality(members)), members)) AS own_keys
FROM (SELECT i % 7, i % 2, bloom_agg(i) FROM source GROUP BY GROUPING SETS (1, 2, ())) AS g (a, b, f),
     LATERAL (SELECT array_agg(i) FROM source WHERE coalesce(i % 7 = a, true) AND coalesce(i % 2 = b, true)) AS m (members);
SET enable_sort = off;
SET jit = off;
TABLE groups;
RESET enable_sort;
SET enable_hashagg = off;
TABLE groups;
RESET enable_hashagg;
RESET work_mem;

-- 100,000 one-key groups with a large n take little memory.
SET enable_sort = off;
SET work_mem = '1GB';
BEGIN;
DECLARE many CURSOR FOR SELECT bloom_count(bloom_agg(key, 100000, 0.01)) FROM source GROUP BY key;
FETCH many;
SELECT sum(total_bytes) < 50e6 AS tens_of_megabytes FROM pg_backend_memory_contexts;
COMMIT;
RESET work_mem;
SELECT count(*), sum(keys) FROM (SELECT bloom_count(bloom_agg(key, 100000, 0.01)) FROM source GROUP BY key) AS g (keys);
RESET enable_sort;

-- As a window function, each row holds just its frame.
SELECT bool_and(so_far = filled(i, 0.0001, 1, i)) AS running,
       bool_and(pair = filled(5, 0.1, greatest(i - 1, 1), i)) AS moving
FROM (SELECT i, bloom_agg(key) OVER (ORDER BY i) AS so_far,
             bloom_agg(key, 5, 0.1) OVER (ORDER BY i ROWS 1 PRECEDING) AS pair
      FROM source WHERE i <= 200) AS w;

-- A window that spills, goes on after its final function, and starts again.
SET work_mem = '64kB';
SELECT part, step, f = filled(10000 * (step + 1), 0.0001, part * 30000, part * 30000 + 10000 * step + 9999) AS sized,
       g = filled(30000, 0.1, part * 30000, part * 30000 + 10000 * step + 9999) AS shaped
FROM (SELECT i, i / 30000 AS part, i / 10000 % 3 AS step, bloom_agg('key' || i) OVER w AS f,
             bloom_agg('key' || i, 30000, 0.1) OVER w AS g
      FROM generate_series(0, 59999) AS i WINDOW w AS (PARTITION BY i / 30000 ORDER BY i / 10000)) AS w
WHERE i % 10000 = 0;

-- A cursor that fails in a subtransaction is freed long after its file.
BEGIN;
DECLARE failing CURSOR FOR SELECT bloom_agg(1 / (i - 200000) + i) FROM source;
SAVEPOINT before_fetch;
FETCH failing;
ROLLBACK TO before_fetch;
DECLARE spilled CURSOR FOR SELECT bloom_count(bloom_agg(i) OVER (ORDER BY i / 20000)) > 0 AS counted FROM source WHERE i <= 20001;
FETCH spilled;
CLOSE failing;
MOVE ALL spilled;
COMMIT;
TABLE temporary_files;

DROP VIEW builds, groups;
DROP TABLE source, large;
