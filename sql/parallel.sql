-- Parallel plans give the serial plan's bytes.
CREATE TABLE source WITH (parallel_workers = 2) AS
SELECT i, 'key' || i AS key FROM generate_series(1, 200000) AS i UNION ALL VALUES (0, NULL), (0, NULL);
CREATE TABLE shards WITH (parallel_workers = 2) AS
SELECT bloom_agg(key, 2e5, 0.01) AS f FROM source GROUP BY CASE WHEN i < 500 THEN i ELSE -(i % 5) END;
ANALYZE source, shards;

CREATE FUNCTION compare(query text, OUT is_parallel boolean, OUT same_bytes boolean) LANGUAGE plpgsql
SET parallel_setup_cost = 0 SET parallel_tuple_cost = 0 SET max_parallel_workers_per_gather = 0 AS $$
BEGIN
    EXECUTE 'CREATE TABLE serial AS ' || query;
    SET LOCAL max_parallel_workers_per_gather = 2;
    is_parallel := plan_has(query, '"Partial Mode": "Partial"');
    EXECUTE 'CREATE TABLE parallel AS ' || query;
    same_bytes := NOT EXISTS ((TABLE serial EXCEPT ALL TABLE parallel) UNION ALL (TABLE parallel EXCEPT ALL TABLE serial));
    DROP TABLE serial, parallel;
END $$;

CREATE VIEW comparisons AS
SELECT clause, c.* FROM unnest(ARRAY[
    '', 'WHERE i <= 10000', 'WHERE i % 4000 = 0', 'WHERE i % 2500 = 0', 'WHERE i % 200000 = 7', 'WHERE i < 0',
    'WHERE i < 3000 OR i % 50000 = 0']) AS clause,
    compare('SELECT bloom_agg(key) AS sized, bloom_agg(i, 1e7, 0.01) AS hashes, bloom_agg(key, 2e5, 0.3) AS bits,
                    bloom_agg(i % 50, 50, 0.1) AS exact FROM source ' || clause) AS c;
TABLE comparisons;
SET work_mem = '64kB';
SET parallel_leader_participation = off;
TABLE comparisons;
RESET parallel_leader_participation;
SELECT * FROM compare('SELECT bloom_agg(key) AS a, bloom_agg(i, 1e7, 0.01) AS b FROM source');

-- Workers that lend their files to the leader leave none, whoever fails.
SET parallel_setup_cost = 0;
SELECT outcome('SELECT bloom_agg(i + 1 / (i - 190000)) FROM source') AS in_the_scan,
       outcome('SELECT bloom_count(bloom_agg(i)) / 0 FROM source') AS afterwards,
       outcome('SELECT (SELECT bloom_agg(i) FROM source) FROM generate_series(1, 2) LIMIT 1') AS in_a_subquery;
SELECT count(*) AS shared_files FROM pg_ls_dir('base/pgsql_tmp') AS name WHERE name LIKE '%fileset';
RESET ALL;

ALTER TABLE source ADD tenant integer GENERATED ALWAYS AS (i % 5) STORED;
ANALYZE source;
SELECT * FROM compare('SELECT tenant, bloom_agg(key) FROM source GROUP BY tenant');
SET work_mem = '64kB';
SELECT * FROM compare('SELECT tenant, bloom_agg(key) FROM source GROUP BY tenant');
RESET work_mem;
SELECT * FROM compare('SELECT bloom_union_agg(f) FROM shards');
SELECT bloom_union_agg(f) = filled(2e5, 0.01, 1, 200000) AS union_is_whole FROM shards;

-- Workers probe a stored filter too.
CREATE TABLE stored AS SELECT bloom_agg(key) AS f FROM source;
SELECT * FROM compare('SELECT count(*) FROM source WHERE bloom_contains((SELECT f FROM stored), key)');

DROP VIEW comparisons;
DROP FUNCTION compare;
DROP TABLE source, shards, stored;
