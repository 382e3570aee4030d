-- A function's EXCEPTION block catches every error up to the end of its subtransaction.  So bloomx must do no work
-- there, however many claims the transaction holds: the handler would take a failure for one of its own.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA exception_handlers;
SET search_path = exception_handlers, public;
CREATE FUNCTION safe_int(value text) RETURNS integer LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN value::integer;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;
CREATE TABLE t (v text);
CREATE TABLE u (k integer);
SELECT bloom_track('t', 'safe_int(v)', name => 'numbers'), bloom_unique('u', 'k');

-- The rebuild calls the function while it is replacing the filter's rows.
BEGIN;
INSERT INTO t SELECT generate_series(1, 100);
INSERT INTO u SELECT generate_series(1, 40000);
SELECT count(*) FROM bloom_rebuild('numbers');
SELECT count(*) FROM generate_series(1, 200) AS i WHERE bloom_seen('numbers', i);
COMMIT;
SELECT count(*) FROM generate_series(1, 200) AS i WHERE bloom_seen('numbers', i);
SELECT state FROM bloom_tables WHERE filter = 'numbers'::regclass;
SELECT * FROM bloom_check('numbers') UNION ALL SELECT * FROM bloom_check('u_k_bloom');

DROP SCHEMA exception_handlers CASCADE;
