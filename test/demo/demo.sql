-- Expects numbered(key, number): distinct keys, numbered from 1.  Ten in eleven
-- are stored.  The batch holds the others, and as many that are stored already.

CREATE FUNCTION seconds(statement text) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
BEGIN
    EXECUTE statement;
    RETURN round(extract(epoch FROM clock_timestamp() - started), 2);
END $$;

SELECT count(*) * 10 / 11 AS stored, count(*) - count(*) * 10 / 11 AS new FROM numbered \gset
\echo
\echo == Storing :stored keys
CREATE TABLE t AS SELECT key FROM numbered WHERE number <= :stored;
CREATE TABLE incoming AS
    SELECT key AS new_key FROM numbered WHERE number <= :new OR number > :stored ORDER BY random();
CREATE TABLE indexed AS TABLE t;
VACUUM ANALYZE t, incoming, indexed;

\echo == Building the filter
SELECT seconds('CREATE TABLE seen AS SELECT bloom_agg(key) AS f FROM t') AS filter_build \gset
\echo == Building a unique B-tree
SELECT seconds('CREATE UNIQUE INDEX btree ON indexed (key)') AS btree_build \gset
SELECT pg_size_pretty(pg_column_size(f)::bigint) AS filter_size,
       pg_size_pretty(pg_relation_size('btree')) AS btree_size
FROM seen \gset

\echo == Probing every stored key, and a million absent ones
SELECT count(*) AS missed FROM t WHERE NOT bloom_contains((SELECT f FROM seen), key) \gset
-- No key holds a line break, so these are absent.
SELECT round(count(*) / 1e6, 6) AS rate FROM generate_series(1, 1000000) AS i
WHERE bloom_contains((SELECT f FROM seen), E'\n' || i) \gset

SELECT count(*) AS batch FROM incoming \gset
\echo == Running the job on :batch rows, of which :new are new
CHECKPOINT;
SELECT seconds($$
    WITH added AS (
        INSERT INTO t (key)
        SELECT DISTINCT new_key FROM incoming
        WHERE NOT bloom_contains((SELECT f FROM seen), new_key)
        RETURNING key)
    UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM added))$$) AS filter_job \gset
CHECKPOINT;
SELECT seconds('INSERT INTO indexed SELECT new_key FROM incoming ON CONFLICT DO NOTHING') AS btree_job \gset
SELECT (SELECT count(*) FROM t) - :stored AS filter_kept,
       (SELECT count(*) FROM indexed) - :stored AS btree_kept \gset

\echo
\pset footer off
SELECT * FROM (VALUES
    ('size', :'filter_size', :'btree_size'),
    ('time to build', :'filter_build' || ' s', :'btree_build' || ' s'),
    ('time for the batch', :'filter_job' || ' s', :'btree_job' || ' s'),
    ('rows kept', :'filter_kept', :'btree_kept'),
    ('rows skipped', (:batch - :filter_kept)::text, (:batch - :btree_kept)::text),
    ('new rows among them', (:new - :filter_kept)::text, (:new - :btree_kept)::text),
    ('stored keys not found', :'missed', '0'),
    ('false-positive rate (p = 0.0001)', :'rate', '0')) AS results (" ", bloomx, "B-tree");
