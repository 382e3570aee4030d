-- A filter that counts the rows of an unlogged table stays unlogged, so that a crash empties both.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_unlogged;
SET search_path = tracked_unlogged, public;
CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
CREATE UNLOGGED TABLE e1 PARTITION OF e FOR VALUES IN (1);
CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
CREATE UNLOGGED TABLE t (k integer);
SELECT bloom_unique('e', 'k'), bloom_track('t', 'k');
INSERT INTO e VALUES (1, 1), (2, 2);
CREATE FUNCTION standing(f regclass) RETURNS text LANGUAGE sql
RETURN (SELECT concat_ws(' ', relpersistence, state) FROM pg_class, bloom_tables WHERE oid = f AND filter = f);

-- SET LOGGED on a parent changes no partition.  PostgreSQL 18 refuses it.
SELECT outcome('ALTER TABLE e SET LOGGED') IN ('ok', '42809');
SELECT standing('e_k_bloom');

SELECT outcome('ALTER TABLE e_k_bloom SET LOGGED'), outcome('ALTER TABLE t_k_bloom SET LOGGED');
SELECT standing('e_k_bloom'), standing('t_k_bloom');

-- The filter can be logged once all its tables are.
ALTER TABLE e1 SET LOGGED;
ALTER TABLE e_k_bloom SET LOGGED;
ALTER TABLE t SET LOGGED;
SELECT standing('e_k_bloom'), standing('t_k_bloom'), bloom_seen_each('e_k_bloom', ARRAY[1, 2, 3]);

DROP SCHEMA tracked_unlogged CASCADE;
