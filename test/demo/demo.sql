-- Expects numbered(key, number): distinct keys, numbered from 1.  Ten in eleven
-- are stored.  The batch holds the others, and as many that are stored already.

CREATE FUNCTION seconds_since(started timestamptz) RETURNS numeric LANGUAGE sql
RETURN round(extract(epoch FROM clock_timestamp() - started), 2);

CREATE FUNCTION seconds(statement text) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
BEGIN
    EXECUTE statement;
    RETURN seconds_since(started);
END $$;

SELECT count(*) * 10 / 11 AS stored, count(*) - count(*) * 10 / 11 AS new FROM numbered \gset
\echo
\echo == Storing :stored keys
CREATE TABLE with_bits AS SELECT key FROM numbered WHERE number <= :stored;
CREATE TABLE with_hashes AS TABLE with_bits;
CREATE TABLE with_btree AS TABLE with_bits;
CREATE TABLE incoming AS
    SELECT key AS new_key FROM numbered WHERE number <= :new OR number > :stored ORDER BY random();
VACUUM ANALYZE with_bits, with_hashes, with_btree, incoming;

\echo == Building a row of Bloom bits, a tracked filter table of whole hashes, and a unique B-tree
SELECT seconds('CREATE TABLE seen AS SELECT bloom_agg(key) AS f FROM with_bits') AS bits_build \gset
SELECT seconds($$SELECT bloom_track('with_hashes', 'key', name => 'hashes')$$) AS hashes_build \gset
SELECT seconds('CREATE UNIQUE INDEX btree ON with_btree (key)') AS btree_build \gset
SELECT pg_size_pretty(pg_column_size(f)::bigint) AS bits_size,
       pg_size_pretty(pg_total_relation_size('hashes')) AS hashes_size,
       pg_size_pretty(pg_relation_size('btree')) AS btree_size
FROM seen \gset

\echo == Probing every stored key, and a million absent ones
SELECT (SELECT count(*) FROM with_bits WHERE NOT bloom_contains((SELECT f FROM seen), key)) AS bits_missed,
       (SELECT count(*) FROM with_hashes WHERE NOT bloom_seen('hashes', key)) AS hashes_missed \gset
-- No key holds a line break, so these are absent.
SELECT count(*) FILTER (WHERE bloom_contains((SELECT f FROM seen), E'\n' || i)) AS bits_false,
       count(*) FILTER (WHERE bloom_seen('hashes', E'\n' || i)) AS hashes_false
FROM generate_series(1, 1000000) AS i \gset

SELECT count(*) AS batch FROM incoming \gset
\echo == Running the job on :batch rows, of which :new are new
CHECKPOINT;
SELECT clock_timestamp() AS started \gset
WITH added AS (
    INSERT INTO with_bits (key)
    SELECT DISTINCT new_key FROM incoming
    WHERE NOT bloom_contains((SELECT f FROM seen), new_key)
    RETURNING key)
UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM added));
SELECT seconds_since(:'started') AS bits_job \gset

CHECKPOINT;
SELECT clock_timestamp() AS started \gset
INSERT INTO with_hashes SELECT new_key FROM incoming WHERE bloom_remember('hashes', new_key);
SELECT seconds_since(:'started') AS hashes_job \gset

CHECKPOINT;
SELECT clock_timestamp() AS started \gset
INSERT INTO with_btree SELECT new_key FROM incoming ON CONFLICT DO NOTHING;
SELECT seconds_since(:'started') AS btree_job \gset

SELECT (SELECT count(*) FROM with_bits) - :stored AS bits_kept,
       (SELECT count(*) FROM with_hashes) - :stored AS hashes_kept,
       (SELECT count(*) FROM with_btree) - :stored AS btree_kept \gset

\echo
\pset footer off
SELECT * FROM (VALUES
    ('size', :'bits_size', :'hashes_size', :'btree_size'),
    ('time to build', :'bits_build' || ' s', :'hashes_build' || ' s', :'btree_build' || ' s'),
    ('time for the batch', :'bits_job' || ' s', :'hashes_job' || ' s', :'btree_job' || ' s'),
    ('rows kept', :'bits_kept', :'hashes_kept', :'btree_kept'),
    ('new rows lost', (:new - :bits_kept)::text, (:new - :hashes_kept)::text, (:new - :btree_kept)::text),
    ('stored keys not found', :'bits_missed', :'hashes_missed', '0'),
    ('absent keys found, of a million', :'bits_false', :'hashes_false', '0'))
    AS results (" ", "Bloom bits, p = 0.0001", "whole hashes, p = 0", "B-tree");

\echo == Deleting half of that batch from the tracked table, and running the same job again
DELETE FROM with_hashes WHERE key IN (SELECT new_key FROM incoming ORDER BY new_key LIMIT :batch / 2);
\set deleted :ROW_COUNT
INSERT INTO with_hashes SELECT new_key FROM incoming WHERE bloom_remember('hashes', new_key);
\set reloaded :ROW_COUNT

SELECT count(*) AS keys, count(*) FILTER (WHERE copies = 0) AS lost, count(*) FILTER (WHERE copies > 1) AS doubled
FROM (SELECT count(with_hashes.key) AS copies FROM numbered LEFT JOIN with_hashes USING (key) GROUP BY numbered.key) AS counted \gset
SELECT missing, extra, :lost + :doubled + missing + extra > 0 AS is_wrong FROM bloom_check('hashes') \gset

\echo
SELECT * FROM (VALUES
    ('rows deleted', :deleted),
    ('rows loaded again', :reloaded),
    ('keys in all', :keys),
    ('keys with no row', :lost),
    ('keys with several rows', :doubled),
    ('keys on which the filter and the table differ', :missing + :extra))
    AS results (" ", "tracked table");

\if :is_wrong
DO $$ BEGIN RAISE 'the tracked table does not have every key exactly once, or its filter differs from it'; END $$;
\endif
\echo The table has every key, once.
