-- The hashes that a filter table stores: each table has its own seed, and a key's hash can be erased.
CREATE SCHEMA table_hashes;
SET search_path = table_hashes, public;
CREATE TABLE t AS SELECT unnest(keys(1, 500)) AS key;
SELECT bloom_create_table('alone') AS alone, bloom_create_table('twin') AS twin,
       bloom_track('t', 'key', name => 'counted') AS counted,
       bloom_track('t', 'key', keep_deleted => true, name => 'kept') AS kept;
SELECT bloom_load('alone', 'TABLE t') AS alone, bloom_load('twin', 'TABLE t') AS twin;

-- The contents of the rows that hold keys, without their places.
CREATE FUNCTION stored(filter regclass, OUT contents bytea[]) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($query$
        SELECT array_agg(coalesce(filter::bytea, '') || coalesce(hashes, '') ORDER BY segment, entry) FROM %s
        WHERE segment >= 0 OR bucket = 2147483647 $query$, filter) INTO contents;
END $$;
SELECT FROM bloom_rebuild('alone') AS a, bloom_rebuild('twin') AS b, bloom_rebuild('counted') AS c, bloom_repair('kept') AS d;
CREATE TABLE at_first AS
SELECT filter, stored(filter) FROM unnest('{alone, twin, counted, kept}'::regclass[]) AS filter;
CREATE VIEW compared AS SELECT filter, stored(filter) = stored AS as_at_first FROM at_first;

-- The same keys have other hashes in each table.
SELECT count(DISTINCT stored) FROM at_first;

-- A key that came and went leaves its hash in the rows.
SELECT bloom_remember('alone', 'secret');
INSERT INTO t VALUES ('secret');
DELETE FROM t WHERE key = 'secret';
SELECT bloom_forget('alone', 'secret') AS alone, bloom_forget('kept', 'secret') AS kept;
TABLE compared;

-- These calls keep the seed, and leave the same bytes as if the key had never come.
SELECT FROM bloom_rebuild('alone') AS a, bloom_rebuild('counted') AS b, bloom_repair('kept') AS c;
TABLE compared;

-- That holds too for keys that had reached the segments, and within the transaction that removes them.
SELECT trues(bloom_remember_each('alone', keys(501, 40000)));
INSERT INTO t SELECT unnest(keys(501, 40000));
BEGIN;
DELETE FROM t WHERE key <> ALL (keys(1, 500));
SELECT trues(bloom_forget_each('alone', keys(501, 40000))) AS alone, trues(bloom_forget_each('kept', keys(501, 40000))) AS kept;
SELECT FROM bloom_rebuild('alone') AS a, bloom_rebuild('counted') AS b, bloom_repair('kept') AS c;
COMMIT;
TABLE compared;

-- An empty table takes the seed of the rows that are copied into it, also in a connection that knew its old one.
SELECT bloom_seen('twin', 'key1');
TRUNCATE twin;
SELECT bloom_seen('twin', 'key1');
INSERT INTO twin TABLE alone;
SELECT trues(bloom_seen_each('twin', keys(1, 1000))) AS seen, trues(bloom_remember_each('twin', keys(1, 1000))) AS new;

-- Rows with two seeds cannot be mixed.
SELECT bloom_create_table('other'), bloom_load('other', 'SELECT ''other''::text');
SELECT outcome('INSERT INTO other TABLE alone') <> 'ok' AS is_refused, bloom_seen('other', 'other');

-- Keys are hashed with the right seed when a rollback takes one away or brings one back.
BEGIN;
SELECT bloom_remember('twin', 'before');
SAVEPOINT full_table;
TRUNCATE twin;
SAVEPOINT empty_table;
SELECT bloom_remember('twin', 'first seed');
ROLLBACK TO empty_table;
SELECT bloom_remember('twin', 'second seed');
SELECT bloom_seen_each('twin', '{key1, before, first seed, second seed}'::text[]);
ROLLBACK TO full_table;
SELECT bloom_remember('twin', 'after');
COMMIT;
SELECT bloom_seen_each('twin', '{key1, before, first seed, second seed, after}'::text[]);

-- The same holds for a tracked filter.
BEGIN;
INSERT INTO t VALUES ('before');
SAVEPOINT full_table;
TRUNCATE t, counted, kept;
INSERT INTO t VALUES ('first seed');
SELECT bloom_seen_each('counted', '{key1, before, first seed}'::text[]) AS counted,
       bloom_seen_each('kept', '{key1, before, first seed}'::text[]) AS kept;
ROLLBACK TO full_table;
INSERT INTO t VALUES ('after');
COMMIT;
SELECT filter, bloom_seen_each(filter, '{key1, before, first seed, after}'::text[]), checked.*
FROM unnest('{counted, kept}'::regclass[]) AS filter, bloom_check(filter) AS checked;

SET client_min_messages = warning;
DROP SCHEMA table_hashes CASCADE;
