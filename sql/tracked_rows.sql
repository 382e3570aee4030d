-- A key enters a tracked filter with its row.  Without keep_deleted, it leaves with its last row.
CREATE SCHEMA tracked_rows;
SET search_path = tracked_rows, public;
CREATE TABLE incoming AS SELECT i AS id, 'key' || i AS key FROM generate_series(1, 1000) AS i;
CREATE TABLE counted (id integer UNIQUE, key text) PARTITION BY RANGE (id);
CREATE TABLE counted_1 PARTITION OF counted FOR VALUES FROM (MINVALUE) TO (601);
CREATE TABLE counted_2 PARTITION OF counted FOR VALUES FROM (601) TO (MAXVALUE);
CREATE TABLE kept (id integer UNIQUE, key text) PARTITION BY RANGE (id);
CREATE TABLE kept_1 PARTITION OF kept FOR VALUES FROM (MINVALUE) TO (601);
CREATE TABLE kept_2 PARTITION OF kept FOR VALUES FROM (601) TO (MAXVALUE);
CREATE TABLE plain (id integer UNIQUE, key text);
SELECT bloom_track('counted', 'key') AS counted, bloom_track('kept', 'key', keep_deleted => true) AS kept,
       bloom_track('plain', 'key') AS plain;

-- Runs the README's insert, and returns the number of rows that it stored.
CREATE FUNCTION job(source text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    stored bigint;
BEGIN
    EXECUTE format('INSERT INTO %I SELECT * FROM incoming WHERE bloom_remember(%L, key) ON CONFLICT DO NOTHING',
                   source, source || '_key_bloom');
    GET DIAGNOSTICS stored = ROW_COUNT;
    RETURN stored;
END $$;
CREATE VIEW jobs AS SELECT job('plain') AS plain, job('counted') AS counted, job('kept') AS kept;
CREATE VIEW seen AS
SELECT trues(bloom_seen_each('plain_key_bloom', keys(1, 1000))) AS plain,
       trues(bloom_seen_each('counted_key_bloom', keys(1, 1000))) AS counted,
       trues(bloom_seen_each('kept_key_bloom', keys(1, 1000))) AS kept;

-- A dry run leaves nothing behind.
SELECT count(*) FROM incoming WHERE bloom_remember('plain_key_bloom', key);
SELECT count(*) FROM incoming WHERE bloom_remember('counted_key_bloom', key);
SELECT count(*) FROM incoming WHERE bloom_remember('kept_key_bloom', key);
TABLE seen;
TABLE jobs;
TABLE jobs;

-- Deleted rows can be loaded again, unless their keys are kept.
DELETE FROM plain WHERE id % 10 = 0;
DELETE FROM counted WHERE id % 10 = 0;
DELETE FROM kept WHERE id % 10 = 0;
TABLE seen;
TABLE jobs;

-- The same holds for the rows of a partition that is truncated, dropped or detached.
TRUNCATE counted_2, kept_2;
TABLE seen;
TABLE jobs;
DROP TABLE counted_1, kept_1;
CREATE TABLE counted_1 PARTITION OF counted FOR VALUES FROM (MINVALUE) TO (601);
CREATE TABLE kept_1 PARTITION OF kept FOR VALUES FROM (MINVALUE) TO (601);
TABLE seen;
TABLE jobs;
ALTER TABLE counted DETACH PARTITION counted_2;
ALTER TABLE kept DETACH PARTITION kept_2;
TABLE seen;

-- A table that returns brings only the rows that it has then.
DELETE FROM counted_2 WHERE id > 900;
ALTER TABLE counted ATTACH PARTITION counted_2 FOR VALUES FROM (601) TO (MAXVALUE);
ALTER TABLE kept ATTACH PARTITION kept_2 FOR VALUES FROM (601) TO (MAXVALUE);
TABLE seen;
TABLE jobs;

-- A row that ON CONFLICT skips because of another column leaves its key new.
TRUNCATE plain, counted, kept;
INSERT INTO plain VALUES (7, 'in the way');
INSERT INTO counted VALUES (7, 'in the way');
INSERT INTO kept VALUES (7, 'in the way');
TABLE jobs;
TABLE seen;
UPDATE plain SET id = 0 WHERE id = 7;
UPDATE counted SET id = 0 WHERE id = 7;
UPDATE kept SET id = 0 WHERE id = 7;
TABLE jobs;

-- An update frees the old key, also if the row moves to another partition.
UPDATE plain SET key = 'changed' WHERE id <= 5;
UPDATE counted SET key = 'changed', id = id + 2000 WHERE id <= 5;
UPDATE kept SET key = 'changed', id = id + 2000 WHERE id <= 5;
UPDATE counted SET id = id + 2000 WHERE id BETWEEN 6 AND 10;
TABLE seen;

-- A counting filter cannot be made to differ from its table.
SELECT outcome($$SELECT bloom_load('plain_key_bloom', 'SELECT ''loaded''::text')$$) AS load,
       outcome($$SELECT bloom_forget('plain_key_bloom', 'key9')$$) AS forget,
       outcome($$SELECT bloom_forget_each('plain_key_bloom', keys(1, 9))$$) AS forget_each,
       bloom_forget('plain_key_bloom', 'key1') AS forget_absent;
SELECT filter, (bloom_check(filter)).*
FROM unnest('{plain_key_bloom, counted_key_bloom, kept_key_bloom}'::regclass[]) AS filter;

-- A key with many rows takes little room, and its count is never cut short.
TRUNCATE plain, counted, kept;
INSERT INTO plain SELECT NULL, 'key1' FROM generate_series(1, 70000);
INSERT INTO plain SELECT NULL, 'key1' FROM generate_series(1, 70000);
INSERT INTO plain VALUES (1, 'key1');
SELECT sum(coalesce(octet_length(filter::bytea), 0) + coalesce(octet_length(hashes), 0)) < 2000 AS is_small
FROM plain_key_bloom;
SELECT keys FROM bloom_tables WHERE filter = 'plain_key_bloom'::regclass;
SELECT FROM bloom_rebuild('plain_key_bloom');
DELETE FROM plain WHERE id IS NULL;
SELECT bloom_seen('plain_key_bloom', 'key1'), * FROM bloom_check('plain_key_bloom');
DELETE FROM plain;
SELECT bloom_seen('plain_key_bloom', 'key1'), * FROM bloom_check('plain_key_bloom');

-- Each partition has its own count of a key.
INSERT INTO counted SELECT i, 'key1' FROM generate_series(1, 2000) AS i;
TRUNCATE counted_2;
DELETE FROM counted WHERE id > 1;
SELECT bloom_seen('counted_key_bloom', 'key1');
DELETE FROM counted;
SELECT bloom_seen('counted_key_bloom', 'key1');

-- One call forgets a kept key, however many rows it had, and one row brings it back.
INSERT INTO kept SELECT i, 'key1' FROM generate_series(1, 2000) AS i;
INSERT INTO kept VALUES (0, 'key1');
DELETE FROM kept;
SELECT bloom_forget('kept_key_bloom', 'key1');
SELECT bloom_seen('kept_key_bloom', 'key1');
INSERT INTO kept VALUES (0, 'key1');
SELECT bloom_seen('kept_key_bloom', 'key1');

SET client_min_messages = warning;
DROP SCHEMA tracked_rows CASCADE;
