-- A tracked filter that may have missed a key refuses, until it has caught up.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_state;
SET search_path = tracked_state, public;
CREATE TABLE t (key text);
CREATE TABLE parted (part integer, key text) PARTITION BY LIST (part);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1);
SELECT bloom_track('t', 'key', 1e-9), bloom_track('parted', 'key', 1e-9);

-- A probe's answer, or "stale" for a refusal that names the way out.
CREATE FUNCTION answer(filter regclass, key text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    RETURN CASE WHEN bloom_seen(filter, key) THEN 'seen' ELSE 'absent' END;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN CASE WHEN SQLERRM ~ 'is stale' AND hint ~ 'bloom_repair' THEN 'stale' ELSE SQLERRM END;
END $$;
CREATE PROCEDURE insert_as_replica(key text) LANGUAGE sql SET session_replication_role = replica
AS $$ INSERT INTO t VALUES (key); INSERT INTO parted VALUES (1, key) $$;

-- Writes go on while the triggers are off, and every kind of probe refuses.
ALTER TABLE t DISABLE TRIGGER ALL;
INSERT INTO t VALUES ('while off');
SELECT answer('t_key_bloom', 'while off'), answer('t_key_bloom', 'never');
SELECT outcome($$SELECT bloom_seen_each('t_key_bloom', keys(1, 2))$$), outcome($$SELECT bloom_remember('t_key_bloom', 'a')$$),
       outcome($$SELECT bloom_remember_each('t_key_bloom', keys(1, 2))$$);
ALTER TABLE t ENABLE TRIGGER ALL;
SELECT answer('t_key_bloom', 'while off'), answer('t_key_bloom', 'never');

-- The triggers fire for a replica again, before a rebuild and after it.
CALL insert_as_replica('enabled');
SELECT answer('t_key_bloom', 'enabled'), outcome($$SELECT bloom_rebuild('t_key_bloom')$$);
CALL insert_as_replica('rebuilt');
SELECT answer('t_key_bloom', 'rebuilt');

-- Breaks each trigger of a table in turn, inserts a key and repairs.  It returns the
-- answers before the repair, after it, and for a key that a replica then inserts.
CREATE FUNCTION each_trigger(target regclass, filter regclass, damage text, repair text) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    name name;
    answers text;
BEGIN
    FOREACH name IN ARRAY ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = target AND NOT tgisinternal) LOOP
        BEGIN
            EXECUTE format(damage, target, name);
            INSERT INTO t VALUES ('broken');
            INSERT INTO parted VALUES (1, 'broken');
            answers := answer(filter, 'broken');
            EXECUTE format(repair, target, name, filter);
            answers := concat_ws(', ', answers, answer(filter, 'broken'));
            CALL insert_as_replica('repaired');
            RETURN NEXT concat_ws(', ', answers, answer(filter, 'repaired'));
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero THEN
        END;
    END LOOP;
END $$;
CREATE VIEW targets (target, filter) AS
VALUES ('t', 't_key_bloom'), ('parted', 'parted_key_bloom'), ('parted_1', 'parted_key_bloom');

SELECT DISTINCT each_trigger(target::regclass, filter::regclass, 'ALTER TABLE %s DISABLE TRIGGER %I', repair)
FROM targets, unnest(ARRAY[
    'ALTER TABLE %s ENABLE TRIGGER %I', 'ALTER TABLE %s ENABLE ALWAYS TRIGGER %I',
    'ALTER TABLE %s ENABLE TRIGGER ALL', 'SELECT bloom_rebuild(%3$L)']) AS repair;
SELECT DISTINCT each_trigger(target::regclass, filter::regclass, 'DROP TRIGGER %2$I ON %1$s', 'SELECT bloom_rebuild(%3$L)')
FROM targets WHERE target <> 'parted_1';

-- With event triggers off, nothing can catch up at once.
CREATE PROCEDURE unnoticed(statement text) LANGUAGE plpgsql AS $$
BEGIN
    CALL set_event_triggers('DISABLE');
    EXECUTE statement;
    CALL set_event_triggers('ENABLE ALWAYS');
END $$;
CREATE TABLE parted_2 AS SELECT 2 AS part, 'attached' AS key;
CALL unnoticed('ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES IN (2)');
ALTER TABLE t DISABLE TRIGGER ALL;
INSERT INTO t VALUES ('unnoticed');
CALL unnoticed('ALTER TABLE t ENABLE TRIGGER ALL');
SELECT answer('parted_key_bloom', 'attached'), answer('t_key_bloom', 'unnoticed');
SELECT outcome($$SELECT bloom_rebuild('parted_key_bloom'), bloom_rebuild('t_key_bloom')$$);
SELECT answer('parted_key_bloom', 'attached'), answer('t_key_bloom', 'unnoticed');

-- The trigger for updates alone leaves a trace too, even if no event trigger sees it go.
SELECT tgname AS on_update FROM pg_trigger WHERE tgrelid = 't'::regclass AND tgconstrrelid <> 0 AND tgtype & 16 <> 0 \gset
CALL unnoticed(format('ALTER TABLE t DISABLE TRIGGER %I', :'on_update'));
UPDATE t SET key = 'updated' WHERE key = 'unnoticed';
CALL unnoticed(format('ALTER TABLE t ENABLE ALWAYS TRIGGER %I', :'on_update'));
SELECT answer('t_key_bloom', 'updated');

-- A filter that is truncated alone is stale until it is repaired.
TRUNCATE t_key_bloom;
SELECT answer('t_key_bloom', 'while off');
INSERT INTO t VALUES ('next');
SELECT answer('t_key_bloom', 'next');
SELECT bloom_repair();
SELECT answer('t_key_bloom', 'while off'), answer('t_key_bloom', 'next'), answer('t_key_bloom', 'never');

-- Rows that SQL writes into a tracked filter are ignored.
INSERT INTO parted VALUES (1, 'only in parted');
SELECT outcome('INSERT INTO t_key_bloom TABLE parted_key_bloom');
SELECT answer('t_key_bloom', 'only in parted'), answer('t_key_bloom', 'next');

-- No trigger fires when a commit empties a table.
CREATE TEMPORARY TABLE fleeting (key text) ON COMMIT DELETE ROWS;
SELECT outcome($$SELECT bloom_track('fleeting', 'key')$$);
CREATE TEMPORARY TABLE fleeting_parts (key text) PARTITION BY LIST (key);
SELECT bloom_track('fleeting_parts', 'key');
SELECT outcome('ALTER TABLE fleeting_parts ATTACH PARTITION fleeting DEFAULT');
SELECT outcome('CREATE TEMPORARY TABLE part PARTITION OF fleeting_parts DEFAULT ON COMMIT DELETE ROWS');

DROP TABLE fleeting, fleeting_parts, fleeting_parts_key_bloom;
DROP SCHEMA tracked_state CASCADE;
