-- A filter that is no longer fed refuses, until it is repaired, taken over or untracked.
CREATE SCHEMA tracked_takeover;
SET search_path = tracked_takeover, public;
SET client_min_messages = warning;

-- The keys from a to e that a filter has, or the SQLSTATE of its refusal.
CREATE FUNCTION answer(filter regclass) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT key FROM unnest('{a, b, c, d, e}'::text[]) AS key WHERE bloom_seen(filter, key));
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN SQLSTATE;
END $$;
CREATE VIEW filters AS
SELECT filter, source, state, keep_deleted, answer(filter) FROM bloom_tables
WHERE filter IN (SELECT oid FROM pg_class WHERE relnamespace = 'tracked_takeover'::regnamespace) ORDER BY filter::text;
CREATE PROCEDURE track(key_columns text, keep boolean DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM bloom_track('t'::text::regclass, key_columns, name => 'counted'),
            bloom_track('t'::text::regclass, key_columns, 0, keep, 'kept');
END $$;

-- The table is replaced by a copy and two renames, and the old one is dropped.
CREATE TABLE t AS SELECT unnest('{a, b}'::text[]) AS key;
CALL track('key', true);
CREATE TABLE copy (LIKE t INCLUDING ALL);
INSERT INTO copy VALUES ('b'), ('c');
ALTER TABLE t RENAME TO old;
ALTER TABLE copy RENAME TO t;
DROP TABLE old;
TABLE filters;
SELECT bloom_remember('counted', 'c');
SELECT call, outcome('SELECT ' || call) FROM unnest(ARRAY[
    $$bloom_forget('kept', 'a')$$, $$bloom_rebuild('kept')$$, $$bloom_repair('kept')$$, 'bloom_repair()']) AS call;

-- bloom_track takes each filter over with its setting, and kept keys stay.
CALL track('key');
INSERT INTO t VALUES ('d');
DELETE FROM t WHERE key = 'b';
TABLE filters;

-- All of the triggers are dropped.
CREATE PROCEDURE drop_triggers() LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT string_agg(format('DROP TRIGGER IF EXISTS %I ON t', tgname), ';')
             FROM pg_trigger WHERE tgrelid = 't'::regclass AND NOT tgisinternal);
END $$;
CALL drop_triggers();
UPDATE t SET key = 'e' WHERE key = 'c';
TABLE filters;
CALL track('key');
TABLE filters;

-- Only bloom_untrack makes a filter stand alone, and it can do so without the source.
DROP TABLE t;
SELECT FROM bloom_untrack('counted') AS a, bloom_untrack('kept') AS b;
SELECT bloom_remember('counted', 'a'), bloom_forget('counted', 'd'), bloom_forget('kept', 'd');
TABLE filters;
DROP TABLE counted, kept;

-- The key's function is dropped with CASCADE.
CREATE FUNCTION f(key text) RETURNS text LANGUAGE sql IMMUTABLE AS $$ SELECT coalesce(key, 'e') $$;
CREATE TABLE t AS SELECT 'a' AS key;
CALL track('f(key)', true);
BEGIN;
DROP FUNCTION f CASCADE;
INSERT INTO t VALUES ('b');
TABLE filters;
ROLLBACK;

-- The function is strict while a row is written, and is then changed back.
ALTER FUNCTION f STRICT;
INSERT INTO t VALUES (NULL);
ALTER FUNCTION f CALLED ON NULL INPUT;
TABLE filters;
SELECT FROM bloom_repair();
TABLE filters;

-- The same happens while a row is deleted.
ALTER FUNCTION f STRICT;
DELETE FROM t WHERE key IS NULL;
ALTER FUNCTION f CALLED ON NULL INPUT;
SELECT * FROM filters WHERE NOT keep_deleted;
SELECT FROM bloom_repair();
TABLE filters;

-- A changed function makes the filters of an empty table stale too, so that the repair includes them.
TRUNCATE t;
ALTER FUNCTION f STRICT;
TABLE filters;
SELECT FROM bloom_repair();
INSERT INTO t VALUES ('b');
TABLE filters;

-- Tracking cannot end in the middle of a write.
SELECT outcome($$WITH added AS (INSERT INTO t VALUES ('c')) SELECT bloom_untrack('counted')$$);
DROP TABLE t, counted, kept;

-- A table that is dropped and made again gets its old filters back under their default names.
CREATE TABLE t AS SELECT 'A' AS key, 'a' AS plain;
SELECT bloom_track('t', 'lower(key)'), bloom_track('t', 'plain', keep_deleted => true);
DROP TABLE t;
CREATE TABLE t AS SELECT 'B' AS key, 'b' AS plain;
SELECT bloom_track('t', 'lower(key)'), bloom_track('t', 'plain');
INSERT INTO t VALUES ('C', 'c');
TABLE filters;

-- The procedure does the same, and the caller can change the setting.
DROP TABLE t;
CREATE TABLE t AS SELECT 'D' AS key, 'd' AS plain;
CALL bloom_track_concurrently('t', 'lower(key)', keep_deleted => true);
CALL bloom_track_concurrently('t', 'plain', keep_deleted => false);
UPDATE t SET key = 'E', plain = 'e';
TABLE filters;

DROP SCHEMA tracked_takeover CASCADE;
