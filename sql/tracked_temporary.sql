-- No trigger fires when a commit empties a temporary table, so one that it may empty cannot be tracked.
\pset format unaligned
\pset tuples_only on
\set VERBOSITY sqlstate
\set home :DBNAME
CREATE DATABASE regression_bloomx_temporary TEMPLATE template0;
\c regression_bloomx_temporary
SET client_min_messages = error;

-- bloomx cannot know how these were created.
CREATE TEMPORARY TABLE early_fleeting (k integer) ON COMMIT DELETE ROWS;
CREATE TEMPORARY TABLE early_refilled (k integer) ON COMMIT DELETE ROWS;
CREATE TEMPORARY TABLE early_empty (k integer);
CREATE TEMPORARY TABLE early_filled AS SELECT 1 AS k;
CREATE EXTENSION bloomx;
SELECT bloom_track('early_fleeting', 'k');
SELECT bloom_track('early_empty', 'k');

-- Only a row that has outlasted a commit shows that the table keeps its rows.
BEGIN;
INSERT INTO early_refilled VALUES (1);
SAVEPOINT nested;
INSERT INTO early_refilled VALUES (2);
RELEASE nested;
SELECT bloom_track('early_refilled', 'k');
ROLLBACK;
SELECT bloom_track('early_filled', 'k');
DELETE FROM early_filled;
INSERT INTO early_filled VALUES (2);
SELECT bloom_seen_each('early_filled_k_bloom', ARRAY[1, 2]);

-- EXPLAIN fires no event trigger.
DO $$ BEGIN EXECUTE 'EXPLAIN ANALYZE CREATE TEMPORARY TABLE explained ON COMMIT DELETE ROWS AS SELECT 1 AS k'; END $$;
SELECT bloom_track('explained', 'k');
CREATE TEMPORARY TABLE parted (k integer) PARTITION BY LIST (k);
SELECT bloom_track('parted', 'k');
ALTER TABLE parted ATTACH PARTITION explained DEFAULT;

-- A command that is skipped says nothing about the table that is there.
CREATE TEMPORARY TABLE lasting (k integer);
CREATE TEMPORARY TABLE IF NOT EXISTS lasting (k integer) ON COMMIT DELETE ROWS;
CREATE TEMPORARY TABLE IF NOT EXISTS lasting ON COMMIT DELETE ROWS AS SELECT 1 AS k;
SELECT bloom_track('lasting', 'k');
CREATE TEMPORARY TABLE fleeting (k integer) ON COMMIT DELETE ROWS;
CREATE TEMPORARY TABLE IF NOT EXISTS fleeting (k integer);
CREATE TEMPORARY TABLE IF NOT EXISTS fleeting AS SELECT 1 AS k;
SELECT bloom_track('fleeting', 'k');
CREATE TEMPORARY TABLE IF NOT EXISTS early_fleeting (k integer);
SELECT bloom_track('early_fleeting', 'k', name => 'second_try');

\c :home
DROP DATABASE regression_bloomx_temporary;
