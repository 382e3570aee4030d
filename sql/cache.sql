-- Stored filters are read by slices or once, and never served stale.
SET max_parallel_workers_per_gather = 0;
CREATE TABLE stored WITH (autovacuum_enabled = off) AS SELECT filled(1e6, 0.0001, 1, 1000) AS f;
CREATE TABLE probes AS SELECT unnest(keys(1, 5000)) AS key;
CREATE VIEW found AS SELECT count(*) FROM probes WHERE bloom_contains((SELECT f FROM stored), key);
SELECT pg_column_size(f) / 7984 + 1 AS pages FROM stored \gset

-- One key a statement: a header and a block, until those have cost as much as a copy.
CREATE VIEW one_key AS SELECT toast_reads('stored', $$SELECT f @> 'key1' FROM stored$$) AS pages;
SELECT pages BETWEEN 2 AND 3 AS in_place FROM one_key;
\set ECHO none
\o /dev/null
SELECT 'TABLE one_key' FROM generate_series(1, 500) \gexec
\o
\set ECHO all
TABLE one_key;

-- Many keys: about one full read, by whatever route the filter comes.
CREATE FUNCTION through_a_variable() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    f bloom := (SELECT f FROM stored);
    key text;
BEGIN
    FOREACH key IN ARRAY keys(1, 1000) LOOP
        ASSERT bloom_contains(f, key);
    END LOOP;
END $$;
CREATE FUNCTION cold_reads(statement text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    UPDATE stored SET f = f::bytea::bloom;
    RETURN toast_reads('stored', statement);
END $$;
SELECT route, cold_reads(statement) BETWEEN :pages AND :pages * 1.5 AS read_once
FROM (VALUES
    ('subquery', 'TABLE found'),
    ('join', 'SELECT count(*) FROM probes JOIN stored ON f @> key'),
    ('array', 'SELECT hits(f, 1, 5000) FROM stored'),
    ('variable', 'SELECT through_a_variable()')) AS routes (route, statement);
SELECT toast_reads('stored', 'TABLE found') <= 2 AS only_the_header_when_warm;

-- An add starts from the copy, which is not affected, and nor is a second add.
SELECT hits(bloom_add_all(f, keys(1, 1500)), 1, 5000) AS added, hits(f, 1, 5000) AS stored,
       hits(bloom_add_all(f, keys(2001, 2100)), 1, 5000) AS added_again,
       bloom_add(f, 'x') = filled(1e6, 0.0001, 1, 1000) | bloom_add(bloom_new(1e6, 0.0001), 'x') AS same_bytes
FROM stored;
TABLE found;
SELECT hits(bloom_add_all(f, keys(1, 1000)), 1, 5000) AS nothing_new FROM stored;
SELECT toast_reads('stored', 'TABLE found') AS pages_when_still_warm;

-- A value that is stored in line has no copy, and its own bytes must be left alone.
CREATE TABLE in_line AS SELECT filled(300, 0.0001, 1, 100) AS f;
SELECT hits(bloom_add_all(f, keys(1, 200)), 1, 300) AS added FROM in_line;
SELECT layers, hits(f, 1, 300) AS stored FROM in_line, bloom_info(f);

-- Changes are seen at once.
BEGIN;
UPDATE stored SET f = bloom_add_all(f, keys(1, 2000));
TABLE found;
SAVEPOINT more;
UPDATE stored SET f = filled(1e6, 0.0001, 1, 3000);
TABLE found;
ROLLBACK TO more;
TABLE found;
ROLLBACK;
TABLE found;
VACUUM FULL stored;
TABLE found;
TRUNCATE stored;
INSERT INTO stored VALUES (filled(1e6, 0.0001, 1, 100));
TABLE found;

CREATE PROCEDURE add_and_commit() LANGUAGE plpgsql AS $$
BEGIN
    FOR round IN 2..5 LOOP
        UPDATE stored SET f = bloom_add_all(f, keys(1, round * 100));
        ASSERT (TABLE found) = round * 100;
        IF round % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
        ASSERT (TABLE found) = (round - round % 2) * 100;
    END LOOP;
END $$;
CALL add_and_commit();

-- Filters can take turns, and can be probed with no copy at all.
CREATE TABLE several AS SELECT i, filled(1e6, 0.0001, 1, i * 100) AS f FROM generate_series(1, 5) AS i;
SELECT i, count(*) FROM several JOIN probes ON f @> key GROUP BY i ORDER BY i;
SET bloomx.cache_size = 0;
TABLE found;
SELECT hits(bloom_add_all(f, keys(1, 600)), 1, 5000) FROM stored;
SELECT toast_reads('stored', 'TABLE found') > 1000 AS in_place;

-- Compressed values, in line and out of line, are unpacked once even with no cache.
CREATE TABLE compressed (n integer, f bloom);
ALTER TABLE compressed ALTER f SET STORAGE extended;
INSERT INTO compressed VALUES (8000, filled(8000, 0.1, 1, 70)), (1000000, filled(1e6, 0.0001, 1, 700));
SELECT n, pg_column_compression(f) IS NOT NULL AS compressed, pg_column_size(f) < 2000 AS in_line,
       (SELECT count(*) FROM probes WHERE f @> key) AS found, bloom_add(f, 'x') @> 'x' AS added
FROM compressed;
SELECT toast_reads('compressed', 'SELECT count(*) FROM probes WHERE (SELECT f FROM compressed WHERE n = 1e6) @> key') < 20 AS read_once;
SELECT count(*) AS copies_left FROM pg_backend_memory_contexts WHERE name = 'bloomx private copy';

DROP VIEW found, one_key;
DROP ROUTINE through_a_variable, cold_reads, add_and_commit;
DROP TABLE stored, probes, in_line, several, compressed;
