-- The node BloomProbe, and the planner's estimates.
CREATE TABLE keys AS SELECT i, 'key' || i AS key FROM generate_series(1, 1000) AS i;
CREATE TABLE seen AS SELECT bloom_agg('key' || i, NULL, 0) AS f FROM generate_series(1, 6000, 2) AS i;
SELECT bloom_create_table('odd', 10), bloom_load('odd', 'SELECT key FROM keys WHERE i % 2 = 1');
ANALYZE keys;

-- The lines of a plan that do not differ between versions.
CREATE FUNCTION plan_of(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    line text;
BEGIN
    FOR line IN EXECUTE 'EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) ' || query LOOP
        CONTINUE WHEN line ~ '^ *InitPlan|Seq Scan on seen|Storage|Memory|Workers';
        RETURN NEXT regexp_replace(regexp_replace(line, '(rows=\d+)\.00', '\1'), '\$0|\(InitPlan [^)]*\)\.col1', 'filter');
    END LOOP;
END $$;

-- The first query of a connection gets the node.  Costlier conditions stay behind it.
\c
SELECT plan_of($$SELECT count(*) FROM keys WHERE NOT (SELECT f FROM seen) @> key AND i <= 600
                 AND i + i + i + i + i + i > 600$$);
SELECT plan_of($$SELECT count(*) FROM keys, seen WHERE NOT bloom_contains(f, key)$$);
SELECT plan_of($$SELECT key FROM keys WHERE bloom_seen('odd', key)$$);
BEGIN;
SELECT plan_of($$SELECT key FROM keys WHERE bloom_remember('odd', key) AND i <= 10$$);
ROLLBACK;

-- It goes row by row where the rest may not be asked for, and leaves volatile scans alone.
SELECT plan_of($$SELECT * FROM (SELECT key FROM keys WHERE bloom_seen('odd', key) ORDER BY i) AS s LIMIT 1$$);
SELECT plan_of($$WITH fresh AS MATERIALIZED (SELECT key FROM keys WHERE bloom_seen('odd', key)) TABLE fresh LIMIT 3$$);
SELECT plan_of($$SELECT key FROM keys WHERE bloom_seen('odd', key) AND random() < 2$$);
SET bloomx.enable_batching = off;
SELECT plan_of($$SELECT key FROM keys WHERE bloom_seen('odd', key)$$);
RESET bloomx.enable_batching;

-- Parallel workers run it too.
BEGIN;
SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT count(*) FROM plan_of('SELECT key FROM keys WHERE key <@ (SELECT f FROM seen)') AS line WHERE line ~ 'Gather|BloomProbe';
SELECT count(*), sum(i) FROM keys WHERE key <@ (SELECT f FROM seen);
ROLLBACK;

-- A cursor can go backward, and name its row.
BEGIN;
SET LOCAL cursor_tuple_fraction = 1;
DECLARE c CURSOR FOR SELECT i FROM keys WHERE bloom_seen('odd', key);
FETCH 2 FROM c;
DELETE FROM keys WHERE CURRENT OF c RETURNING i;
MOVE ALL IN c;
FETCH BACKWARD 2 FROM c;
ROLLBACK;

-- That holds over an index-only scan too.
BEGIN;
CREATE INDEX ON keys (key);
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SELECT plan_has($$DECLARE c CURSOR FOR SELECT key FROM keys WHERE bloom_seen('odd', key) ORDER BY key$$, 'BloomProbe.*Index Only');
DECLARE c CURSOR FOR SELECT key FROM keys WHERE bloom_seen('odd', key) ORDER BY key;
FETCH 2 FROM c;
DELETE FROM keys WHERE CURRENT OF c RETURNING key;
ROLLBACK;

-- A nested loop can still look its keys up in partitions, one of which has no index.
BEGIN;
CREATE TABLE parts (id integer, key text) PARTITION BY RANGE (id);
CREATE TABLE parts_large PARTITION OF parts FOR VALUES FROM (1) TO (100001);
CREATE TABLE parts_small PARTITION OF parts DEFAULT;
INSERT INTO parts SELECT i, 'key' || i FROM generate_series(1, 100020) AS i;
CREATE INDEX ON parts_large (id);
CREATE TABLE few AS SELECT generate_series(9999, 100000, 9999) AS id;
ANALYZE parts, few;
SELECT plan_has($$SELECT * FROM few JOIN parts USING (id) WHERE bloom_seen('odd', key)$$, 'Nested Loop.*Index Scan');
ROLLBACK;

-- A trigger of an earlier row sees later keys as not yet remembered, and can take them.
BEGIN;
CREATE TABLE taken (key text);
CREATE FUNCTION take_key4() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE 'at %, key4 is new: %', new.key, bloom_remember('odd', 'key4');
    RETURN new;
END $$;
CREATE TRIGGER take BEFORE INSERT ON taken FOR EACH ROW EXECUTE FUNCTION take_key4();
INSERT INTO taken SELECT key FROM keys WHERE i <= 6 AND bloom_remember('odd', key) RETURNING key;
ROLLBACK;

-- No expression is worked out for a row that the probe removes.
SELECT sum(n) FROM (SELECT key, 1 / (i % 2) AS n FROM keys UNION ALL SELECT key, 0 FROM keys) AS s WHERE bloom_seen('odd', key);
SELECT sum(n) FROM keys LEFT JOIN (SELECT i, coalesce(1 / (i % 2), 0) AS n FROM keys WHERE bloom_seen('odd', key)) AS s USING (i);
SELECT sum(n) FROM keys
LEFT JOIN (SELECT i, coalesce(1 / (i % 2), pg_column_size(f)) AS n FROM keys, seen WHERE f @> key) AS s USING (i);

-- Nor is a row read after the one that settles a semijoin, and each rescan starts afresh.
BEGIN;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;
SET LOCAL enable_material = off;
SELECT count(*) FROM generate_series(1, 3) AS n
WHERE EXISTS (SELECT FROM keys WHERE i <= n AND 100 / (i - 100) < 1 AND bloom_seen('odd', key));
ROLLBACK;

-- A join with a filter can choose the rows to change in a partitioned table.
BEGIN;
CREATE TABLE parted (LIKE keys) PARTITION BY HASH (i);
CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parted TABLE keys;
DELETE FROM parted USING seen WHERE f @> key;
SELECT count(*), max(i % 2) FROM parted;
ROLLBACK;

-- The function's rights and errors are the same.
CREATE ROLE regress_batcher;
GRANT SELECT ON keys, seen TO regress_batcher;
BEGIN;
REVOKE EXECUTE ON FUNCTION bloom_contains(bloom, text) FROM PUBLIC;
SET ROLE regress_batcher;
SELECT count(*) FROM keys WHERE bloom_contains((SELECT f FROM seen), key);
ROLLBACK;
SET ROLE regress_batcher;
SELECT count(*) FROM keys WHERE bloom_seen('odd', key);
RESET ROLE;
SELECT count(*) FROM keys WHERE bloom_contains((SELECT f FROM seen WHERE false), key);
SELECT count(*) FROM keys WHERE bloom_contains((SELECT f FROM seen), i);

-- Functions and operators are estimated alike: few of many filters, and half of the keys.
CREATE FUNCTION estimate(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    RETURN format('%s rows, cost %s', plan->0->'Plan'->>'Plan Rows', plan->0->'Plan'->>'Total Cost');
END $$;
CREATE TABLE daily AS SELECT bloom_agg(key) AS f FROM keys GROUP BY i % 365;
ANALYZE daily;
SELECT split_part(min(e), ',', 1) AS estimate, count(DISTINCT e) AS different
FROM (VALUES (1, 'daily', '''x''::text'), (2, 'keys, seen', 'key'), (3, 'keys, daily', 'key')) AS q (n, tables, key),
     unnest(ARRAY['f @> %s', '%s <@ f', 'bloom_contains(f, %s)']) AS form,
     estimate(format('SELECT FROM %s WHERE ' || form, tables, key)) AS e
GROUP BY n ORDER BY n;

DROP TABLE keys, seen, odd, daily;
DROP FUNCTION plan_of, estimate;
DROP ROLE regress_batcher;
