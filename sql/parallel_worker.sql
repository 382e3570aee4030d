-- The planner does not see a domain's check behind an input function, so a probe there can run in a parallel worker.
-- A worker lacks its transaction's pending keys, and must refuse once the transaction has written anything.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA parallel_worker;
SET search_path = parallel_worker, public;
CREATE TABLE t AS SELECT 1 AS k;
CREATE TABLE other (k integer);
SELECT bloom_track('t', 'k');
CREATE FUNCTION is_found(key integer) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM bloom_find(NULL::t, 't_k_bloom', key));
CREATE DOMAIN seen AS integer CHECK (bloom_seen('t_k_bloom', VALUE));
CREATE DOMAIN seen_each AS integer CHECK (true = ALL (bloom_seen_each('t_k_bloom', ARRAY[VALUE])));
CREATE DOMAIN found AS integer CHECK (is_found(VALUE));
CREATE FUNCTION in_worker(key integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    domain text;
    outcomes text[];
BEGIN
    PERFORM set_config(name, 'on', true) FROM pg_settings WHERE name IN ('force_parallel_mode', 'debug_parallel_query');
    FOREACH domain IN ARRAY ARRAY['seen', 'seen_each', 'found'] LOOP
        outcomes := outcomes || outcome(format('SELECT array_text::%s[] FROM unnest(ARRAY[''{%s}'']) AS array_text', domain, key));
    END LOOP;
    RETURN outcomes;
END $$;

-- Nothing is written.
SELECT in_worker(1), in_worker(2);

BEGIN;
INSERT INTO t VALUES (2);
SELECT in_worker(1), in_worker(2);
COMMIT;
SELECT in_worker(2);

BEGIN;
DELETE FROM t WHERE k = 2;
SELECT in_worker(2);
ROLLBACK;

-- A worker cannot tell which tables were written.
BEGIN;
INSERT INTO other VALUES (1);
SELECT in_worker(1);
ROLLBACK;

DROP SCHEMA parallel_worker CASCADE;
