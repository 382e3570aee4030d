-- A tracked filter belongs to its source's owner, and shows nobody more than the source does.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_owner;
SET search_path = tracked_owner, public;
CREATE ROLE regress_app;
CREATE ROLE regress_reader;
GRANT ALL ON SCHEMA tracked_owner TO regress_app, regress_reader;
CREATE FUNCTION outcome_as(role name, statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    EXECUTE format('SET ROLE %I', role);
    result := outcome(statement);
    RESET ROLE;
    RETURN result;
END $$;

-- A new owner can do all that the old one could.
CREATE TABLE t (part integer, key text) PARTITION BY LIST (part);
SELECT bloom_track('t', 'key', 1e-9);
ALTER TABLE t OWNER TO regress_app;
SELECT relowner::regrole FROM pg_class WHERE oid = 't_key_bloom'::regclass;
SELECT outcome_as('regress_app', statement) FROM unnest(ARRAY[
    'CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1)',
    $$CREATE TABLE t_2 AS SELECT 2 AS part, 'attached' AS key; ALTER TABLE t ATTACH PARTITION t_2 FOR VALUES IN (2)$$,
    $$SELECT bloom_rebuild('t_key_bloom'); INSERT INTO t VALUES (1, 'inserted')$$]) AS statement;
SELECT bloom_seen_each('t_key_bloom', ARRAY['attached', 'inserted', 'never']);

-- Default privileges let the reader select from the source, where row security hides every row.
ALTER DEFAULT PRIVILEGES IN SCHEMA tracked_owner GRANT SELECT ON TABLES TO regress_reader;
ALTER DEFAULT PRIVILEGES FOR ROLE regress_app IN SCHEMA tracked_owner GRANT SELECT ON TABLES TO regress_reader;
CREATE TABLE private AS SELECT 'hidden' AS key;
ALTER TABLE private ENABLE ROW LEVEL SECURITY, OWNER TO regress_app;
SELECT bloom_track('private', 'key', 1e-9);
SELECT role, outcome_as(role, 'TABLE private'), outcome_as(role, $$SELECT bloom_seen('private_key_bloom', 'hidden')$$),
       outcome_as(role, $$SELECT bloom_seen_each('private_key_bloom', ARRAY['hidden'])$$)
FROM unnest('{regress_app, regress_reader}'::name[]) AS role;
SELECT outcome_as('regress_reader', 'TABLE private_key_bloom');

-- An explicit grant is the owner's decision.
GRANT SELECT ON private_key_bloom TO regress_reader;
SET ROLE regress_reader;
SELECT bloom_seen('private_key_bloom', 'hidden'), (SELECT count(*) FROM private);
RESET ROLE;

DROP SCHEMA tracked_owner CASCADE;
DROP ROLE regress_app, regress_reader;
