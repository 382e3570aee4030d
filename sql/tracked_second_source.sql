-- A filter follows one table.  A dump of that table, restored under another name, has triggers that name the filter too.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_second_source;
SET search_path = tracked_second_source, public;

-- Which source is found first must not depend on where its rows are in pg_depend, so those of the copies come earlier.
CREATE DOMAIN filler AS integer;
VACUUM pg_depend;
SELECT outcome(format('CREATE TABLE ballast (%s)', string_agg(format('c%s filler', i), ', '))) FROM generate_series(1, 1500) AS i;
CREATE TABLE t AS SELECT generate_series(1, 3) AS k;
SELECT bloom_track('t', 'k', name => 'counted'), bloom_track('t', 'k', keep_deleted => true, name => 'kept');
CREATE TABLE restored AS SELECT 7 AS k;
CREATE TABLE unnoticed AS SELECT 7 AS k;
DROP TABLE ballast;
VACUUM pg_depend;
\c
SET client_min_messages = error;
SET search_path = tracked_second_source, public;

-- Gives a table the triggers of t, as a restore would.  Returns the outcomes for those that name a filter.
CREATE FUNCTION copy_triggers(target regclass) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    original record;
    result text;
BEGIN
    FOR original IN SELECT * FROM pg_trigger WHERE tgrelid = 't'::regclass AND NOT tgisinternal ORDER BY tgname LOOP
        result := outcome(regexp_replace(pg_get_triggerdef(original.oid), ' ON \S+ ', format(' ON %s ', target)));
        PERFORM outcome(format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', target, original.tgname));
        IF original.tgconstrrelid <> 0 THEN
            RETURN NEXT result;
        END IF;
    END LOOP;
END $$;
CREATE FUNCTION held(filter regclass) RETURNS integer[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT i FROM generate_series(1, 9) AS i WHERE bloom_seen(filter, i));
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN NULL;
END $$;
CREATE VIEW right_or_stale AS
SELECT coalesce(held('counted') = keys, true) AS counted, coalesce(held('kept') = keys, true) AS kept
FROM (SELECT ARRAY(SELECT DISTINCT k FROM t ORDER BY k) AS keys) AS source;

-- The copies are refused, and the filters go on following t.
SELECT DISTINCT copy_triggers('restored');
INSERT INTO restored VALUES (8);
INSERT INTO t SELECT i FROM generate_series(1, 4) AS i WHERE bloom_remember('counted', i);
SELECT array_agg(k ORDER BY k), held('counted'), held('kept') FROM t;
SELECT filter, source, state FROM bloom_tables WHERE filter IN ('counted'::regclass, 'kept'::regclass) ORDER BY filter::text;
DROP TABLE restored;

-- Without the event triggers the copies can be made.  Nothing that happens to their table gives a wrong answer.
CALL set_event_triggers('DISABLE');
SELECT DISTINCT copy_triggers('unnoticed');
CALL set_event_triggers('ENABLE ALWAYS');
TABLE right_or_stale;
SELECT outcome('INSERT INTO unnoticed VALUES (1), (8)') IN ('ok', '55000');
INSERT INTO t VALUES (5);
TABLE right_or_stale;
SELECT outcome('UPDATE unnoticed SET k = 9 WHERE k = 1') IN ('ok', '55000');
TABLE right_or_stale;
SELECT outcome('ALTER TABLE unnoticed ENABLE TRIGGER ALL') IN ('ok', '55000');
TABLE right_or_stale;
SELECT outcome('TRUNCATE unnoticed') IN ('ok', '55000');
TABLE right_or_stale;
SELECT outcome('INSERT INTO unnoticed VALUES (8)') IN ('ok', '55000');
DROP TABLE unnoticed;
TABLE right_or_stale;

-- A repair drops no kept key, so this shows that the other table has added none.
DO $$ BEGIN PERFORM bloom_repair('counted'), bloom_repair('kept'); END $$;
SELECT held('counted'), held('kept');

DROP SCHEMA tracked_second_source CASCADE;
