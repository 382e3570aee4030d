-- The arguments of the calls that make and rebuild filter tables.
CREATE SCHEMA tracked_arguments;
CREATE SCHEMA tracked_elsewhere;
SET search_path = tracked_arguments, public;
CREATE TABLE t (key text, other integer);
CREATE TABLE u (key text);
INSERT INTO t SELECT 'key' || i, i FROM generate_series(1, 100) AS i;
CREATE VIEW listed AS
SELECT filter, source, key_columns, state, p, keep_deleted FROM bloom_tables
WHERE filter IN (SELECT oid FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'tracked%') ORDER BY filter::text;

-- keep_deleted is false unless it is asked for or the filter has Bloom bits.
SELECT FROM bloom_track('t', 'key');
SELECT FROM bloom_track('t', 'key', 0, false, 'counted');
SELECT FROM bloom_track('t', 'key', keep_deleted => true, name => 'kept');
SELECT FROM bloom_track('t', 'key', 1e-9, name => '"Bloom bits"');
SELECT FROM bloom_track('t', 'other', name => 'tracked_elsewhere.others');
CALL bloom_track_concurrently('u', 'key');
CALL bloom_track_concurrently('u', 'key', keep_deleted => true, name => 'u_kept');
CALL bloom_track_concurrently('u', 'key', 1e-9, NULL, 'u_bits');
TABLE listed;

-- A name that is taken is an error, unless if_not_exists finds the same filter under it.
SELECT bloom_track('t', 'key');
SELECT bloom_track('t', 'key', if_not_exists => true);
SELECT bloom_track('t', 'key', name => 'kept', if_not_exists => true);
CALL bloom_track_concurrently('u', 'key', if_not_exists => true);
SELECT FROM bloom_create_table('alone');
SELECT arguments, outcome(format('SELECT bloom_track(%s)', arguments)) FROM unnest(ARRAY[
    $$'t', 'key', 0.01, false, 'new'$$,
    $$'t', 'key', NULL, name => 'new'$$,
    $$'t', 'key', 1, name => 'new'$$,
    $$'t', NULL, name => 'new'$$,
    $$NULL, 'key', name => 'new'$$,
    $$'t', 'key', name => 'new', if_not_exists => NULL$$,
    $$'t', 'key', name => ''$$,
    $$'t', 'key', name => 'a.b.c.d'$$,
    $$'t', 'key', name => 'nowhere.new'$$,
    $$'t', 'key', name => 'pg_temp.new'$$,
    $$'t', 'key', name => 'u'$$,
    $$'t', 'key', name => 'u', if_not_exists => true$$,
    $$'t', 'key', name => 'alone'$$,
    $$'t', 'key', name => 'alone', if_not_exists => true$$,
    $$'t', 'key', name => 'u_kept', if_not_exists => true$$,
    $$'t', 'other', name => 'kept', if_not_exists => true$$]) AS arguments;
CALL bloom_track_concurrently('t', 'key', 0.01, false, 'new');
CALL bloom_track_concurrently('t', 'key', name => 'u');
SELECT to_regclass('new') IS NULL AS nothing_was_made;

-- A rebuild keeps the setting unless it is given one, and leaves only the keys of rows.
CREATE VIEW seen AS
SELECT trues(bloom_seen_each('counted', keys(1, 100))) AS counted, trues(bloom_seen_each('kept', keys(1, 100))) AS kept;
DELETE FROM t WHERE other > 90;
TABLE seen;
SELECT FROM bloom_rebuild('counted') AS a, bloom_rebuild('kept', NULL) AS b;
DELETE FROM t WHERE other > 80;
TABLE seen;

-- It switches between the two in either direction, and a rollback switches back.
BEGIN;
SELECT FROM bloom_rebuild('counted', true) AS a, bloom_rebuild('kept', false) AS b;
DELETE FROM t WHERE other > 70;
TABLE seen;
ROLLBACK;
DELETE FROM t WHERE other > 70;
TABLE seen;
INSERT INTO t VALUES ('key1', 0);
SELECT FROM bloom_rebuild('counted', keep_deleted => true) AS a, bloom_rebuild('kept', keep_deleted => false) AS b;
DELETE FROM t WHERE other > 60 OR other = 0;
TABLE seen;
SELECT * FROM listed WHERE filter::text IN ('counted', 'kept');
SELECT bloom_rebuild('"Bloom bits"', false);
SELECT arguments, outcome(format('SELECT bloom_rebuild(%s)', arguments)) FROM unnest(ARRAY[
    $$'"Bloom bits"', true$$, $$'alone'$$, $$'alone', true$$, $$'alone', false$$, $$'t'$$, 'NULL']) AS arguments;

-- Only Bloom bits need the expected number of keys.
SELECT bloom_create_table('no_bits', p => 0.01);
SELECT bloom_create_table('with_n', 10), bloom_create_table('null_n', NULL, 0), bloom_create_table('bits', 10, 0.01);
SELECT bloom_create_table('alone', if_not_exists => true);
SELECT trues(bloom_remember_each('alone', keys(1, 30000))) AS new;
SELECT filter, keys, p, keep_deleted, state FROM bloom_tables WHERE filter = 'alone'::regclass;

-- bloom_check and bloom_repair take only filter tables.
SELECT call, outcome('SELECT ' || call) FROM unnest(ARRAY[
    $$bloom_check('t')$$, $$bloom_repair('t')$$, $$bloom_repair('alone')$$, $$bloom_repair(NULL)$$]) AS call;

SET client_min_messages = warning;
DROP SCHEMA tracked_arguments, tracked_elsewhere CASCADE;
