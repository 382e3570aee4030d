-- A tracker cannot be used to gain rights, and notices what would make it miss keys.
CREATE SCHEMA tracked_misuse;
SET search_path = tracked_misuse, public;
CREATE ROLE regress_stranger;
GRANT ALL ON SCHEMA tracked_misuse TO regress_stranger;
CREATE TABLE t (n integer, at timestamp);
INSERT INTO t VALUES (1, '2026-01-01 12:00');
CREATE TABLE victim (secret text);
SELECT bloom_track('t', 'n, at');
GRANT TRIGGER ON victim TO regress_stranger;
GRANT SELECT ON t TO regress_stranger;

-- A trigger that names another's table does not hand that table over.
SET ROLE regress_stranger;
CREATE TABLE mine (key text);
CREATE CONSTRAINT TRIGGER forged AFTER INSERT ON mine FROM victim FOR EACH ROW EXECUTE FUNCTION bloom_track_row();
ALTER TABLE mine OWNER TO regress_stranger;
SELECT relowner = 'regress_stranger'::regrole AS was_taken FROM pg_class WHERE oid = 'victim'::regclass;

-- Neither a query nor a trigger on another table can feed the filter.
DROP TRIGGER forged ON mine;
CREATE TRIGGER forged AFTER INSERT ON mine FOR EACH ROW WHEN (bloom_track_key('t_n_at_bloom', new.tableoid, new.key))
    EXECUTE FUNCTION bloom_track_row();
SELECT outcome($$SELECT bloom_track_key('t_n_at_bloom', tableoid, 'x'::text) FROM t$$) AS query,
       outcome($$INSERT INTO mine VALUES ('x')$$) AS trigger;
RESET ROLE;

-- A time with a zone is not silently read as one without.
SET timezone = 'Europe/Berlin';
SELECT bloom_seen('t_n_at_bloom', bloom_key(1, timestamptz '2026-01-01 12:00'));

-- Without its guard, the filter's rows could be deleted.
SELECT format('DROP TRIGGER %I ON t_n_at_bloom', tgname) AS drop_guard FROM pg_trigger WHERE tgrelid = 't_n_at_bloom'::regclass \gset
:drop_guard;
SELECT bloom_seen('t_n_at_bloom', bloom_key(n, at)) FROM t;
SELECT bloom_rebuild('t_n_at_bloom');
DELETE FROM t_n_at_bloom;
SELECT bloom_seen('t_n_at_bloom', bloom_key(n, at)) FROM t;

-- A change to a generated key is noticed while the event trigger is off.
CREATE TABLE computed (a integer, k integer GENERATED ALWAYS AS (a) STORED);
INSERT INTO computed VALUES (1);
SELECT bloom_track('computed', 'k');
BEGIN;
ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
ALTER TABLE computed ALTER k DROP EXPRESSION;
SELECT outcome($$SELECT bloom_seen('computed_k_bloom', 1)$$);
ROLLBACK;
ALTER TABLE computed ALTER k DROP EXPRESSION;
SELECT bloom_seen('computed_k_bloom', 1);

SET client_min_messages = warning;
DROP SCHEMA tracked_misuse CASCADE;
DROP ROLE regress_stranger;
