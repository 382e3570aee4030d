-- DROP EXTENSION CASCADE leaves a filter's table behind.  Tracking again names it, and says how to be rid of it.
\pset format unaligned
\pset tuples_only on
\set home :DBNAME
CREATE DATABASE regression_bloomx_leftover TEMPLATE template0;
\c regression_bloomx_leftover
SET client_min_messages = error;
CREATE FUNCTION refusal(statement text, OUT state text, OUT message text, OUT hint text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS state = RETURNED_SQLSTATE, message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
END $$;
CREATE EXTENSION bloomx;
CREATE TABLE t AS SELECT 1 AS k;
CREATE TABLE queue AS TABLE t;
CREATE TABLE u AS TABLE t;
SELECT bloom_track('t', 'k'), bloom_track('queue', 'k', keep_deleted => true), bloom_unique('u', 'k');
DROP EXTENSION bloomx CASCADE;
CREATE EXTENSION bloomx;

SELECT state, message ~ 't_k_bloom', hint ~ 'DROP TABLE' FROM refusal($$SELECT bloom_track('t', 'k')$$);
SELECT state, message ~ 'queue_k_bloom', hint ~ 'DROP TABLE' FROM refusal($$SELECT bloom_track('queue', 'k')$$);
SELECT state, message ~ 'u_k_bloom', hint ~ 'DROP TABLE' FROM refusal($$SELECT bloom_unique('u', 'k')$$);

DROP TABLE t_k_bloom, queue_k_bloom, u_k_bloom;
SELECT bloom_track('t', 'k'), bloom_track('queue', 'k', keep_deleted => true), bloom_unique('u', 'k');
SELECT filter, state, bloom_seen_each(filter, ARRAY[1, 2]) FROM bloom_tables ORDER BY filter::text;

\c :home
DROP DATABASE regression_bloomx_leftover;
