-- A query that has nothing to do with bloomx keeps its plan once the library is loaded.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA unrelated_plans;
SET search_path = unrelated_plans, public;
CREATE TABLE orders AS SELECT i % 10 AS g FROM generate_series(1, 2000) AS i;
ANALYZE orders;
CREATE FUNCTION total(g integer) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN g * 2; END $$;
CREATE FUNCTION totals(g integer) RETURNS SETOF bigint LANGUAGE plpgsql AS $$ BEGIN RETURN NEXT g * 2; END $$;
CREATE VIEW memoized AS
SELECT plan_has('SELECT sum(t) FROM orders, LATERAL (SELECT total(g)) AS s (t)', 'Memoize') AS subquery,
       plan_has('SELECT sum(t) FROM orders, LATERAL totals(g) AS t', 'Memoize') AS function;

\c
SET client_min_messages = error;
SET search_path = unrelated_plans, public;
TABLE memoized;

-- The event trigger loads the library.
CREATE TABLE t (k integer);
TABLE memoized;

-- An earlier query's claims do not matter either.
SELECT bloom_track('t', 'k');
INSERT INTO t SELECT g FROM orders WHERE bloom_remember('t_k_bloom', g);
TABLE memoized;

DROP SCHEMA unrelated_plans CASCADE;
