-- A row belongs to the command of its statement, even if a function in that statement has begun later commands.
-- A cursor that the function opens therefore sees the row's change, and must see the key's too.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA cursor_within_write;
SET search_path = cursor_within_write, public;
CREATE TABLE t (k integer);
CREATE TABLE u (k integer);
CREATE TABLE other (k integer);
SELECT bloom_track('t', 'k'), bloom_unique('u', 'k');

-- Opens the cursor "agrees", and returns the key.
CREATE FUNCTION watch(source text, key integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    agrees refcursor := 'agrees';
BEGIN
    INSERT INTO other VALUES (key);
    OPEN agrees FOR EXECUTE
        format('SELECT (count(*) > 0) = bloom_seen(%L, %s) FROM %I WHERE k = %2$s', source || '_k_bloom', key, source);
    RETURN key;
END $$;

INSERT INTO t VALUES (1);
BEGIN;
INSERT INTO t SELECT watch('t', 2);
FETCH agrees;
ROLLBACK;
BEGIN;
UPDATE t SET k = watch('t', 2);
FETCH agrees;
ROLLBACK;
BEGIN;
DELETE FROM t WHERE k = watch('t', 1);
FETCH agrees;
ROLLBACK;

INSERT INTO u VALUES (1);
BEGIN;
INSERT INTO u SELECT watch('u', 2);
FETCH agrees;
ROLLBACK;
BEGIN;
UPDATE u SET k = watch('u', 2);
FETCH agrees;
ROLLBACK;
BEGIN;
DELETE FROM u WHERE k = watch('u', 1);
FETCH agrees;
ROLLBACK;

DROP SCHEMA cursor_within_write CASCADE;
