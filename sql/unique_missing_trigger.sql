-- An empty unique filter that lacks a trigger looks like one that is being restored.  It must still refuse new keys.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA unique_missing_trigger;
SET search_path = unique_missing_trigger, public;
CREATE TABLE u (p integer, k integer);
CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
INSERT INTO u VALUES (1, 1);
INSERT INTO e VALUES (1, 1);
SELECT bloom_unique('u', 'k'), bloom_unique('e', 'k');

-- The outcomes of inserting an old key and a new one, and the same after a repair.  Rolls back.
CREATE FUNCTION inserts_without(source regclass, event text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    filter regclass := source || '_k_bloom';
    old_key text := format('INSERT INTO %s VALUES (1, 1)', source);
    new_key text := format('INSERT INTO %s VALUES (1, 2)', source);
    stale text;
BEGIN
    EXECUTE format('TRUNCATE %s', filter);
    EXECUTE (SELECT format('DROP TRIGGER %I ON %s', tgname, source) FROM pg_trigger
             WHERE tgrelid = source AND pg_get_triggerdef(oid) ~ ('AFTER ' || event));
    stale := concat_ws(' ', outcome(old_key), outcome(new_key));
    RAISE '%, repair %, then % %', stale, outcome(format('SELECT bloom_repair(%L)', filter)), outcome(old_key), outcome(new_key);
EXCEPTION WHEN raise_exception THEN
    RETURN SQLERRM;
END $$;

SELECT inserts_without('u', 'UPDATE');
SELECT inserts_without('u', 'DELETE');
SELECT inserts_without('e', 'UPDATE');
SELECT inserts_without('e', 'DELETE');

-- It holds after the commit, in another order, and in another connection.  Rows can still be deleted.
SELECT outcome(format('DROP TRIGGER %I ON u', tgname)) FROM pg_trigger
WHERE tgrelid = 'u'::regclass AND pg_get_triggerdef(oid) ~ 'AFTER UPDATE';
TRUNCATE u_k_bloom;
SELECT outcome('INSERT INTO u VALUES (1, 1)'), outcome('INSERT INTO u VALUES (1, 2)');
\c
SET client_min_messages = error;
SET search_path = unique_missing_trigger, public;
SELECT outcome('INSERT INTO u VALUES (1, 1)'), outcome('INSERT INTO u VALUES (1, 2)'), outcome('DELETE FROM u');

DROP SCHEMA unique_missing_trigger CASCADE;
