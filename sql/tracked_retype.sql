-- A key column changes its type, and the filter stays.
CREATE TABLE t (part integer, id integer, name varchar(5)) PARTITION BY LIST (part);
CREATE TABLE t1 PARTITION OF t DEFAULT;
INSERT INTO t VALUES (1, 1, 'One'), (1, 2, 'Two');
SELECT bloom_track('t', 'id'), bloom_track('t', 'lower(name)'), bloom_track('t1', 'name', keep_deleted => true);
DELETE FROM t WHERE id = 2;
SELECT bloom_forget('t1_name_bloom', 'One');
CREATE VIEW answers AS
SELECT bloom_seen_each('t_id_bloom', ARRAY[1, 2, 3, 5000000000]) AS ids,
       bloom_seen_each('t_lower_name_bloom', ARRAY['one', 'two', 'billions', 'one!']) AS lower_names,
       bloom_seen_each('t1_name_bloom', ARRAY['One', 'Two', 'Billions', 'One!']) AS names;

-- A wider string needs no scan, so the forgotten key does not come back.
ALTER TABLE t ALTER name TYPE varchar(200);
ALTER TABLE t ALTER name TYPE text, ALTER id TYPE bigint;
INSERT INTO t VALUES (1, 5000000000, 'Billions');
TABLE answers;

-- Other values replace the old ones, or with keep_deleted are added.
ALTER TABLE t ALTER name TYPE text USING name || '!';
TABLE answers;

-- A change that fails leaves the tracking as it was.
ALTER TABLE t ALTER id TYPE text;
BEGIN;
SAVEPOINT s;
ALTER TABLE t ALTER id TYPE smallint;
ROLLBACK TO s;
INSERT INTO t VALUES (1, 3, 'Three');
COMMIT;
ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
ALTER TABLE t ALTER name TYPE varchar(300);
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
CREATE ROLE regress_stranger;
SET ROLE regress_stranger;
ALTER TABLE t ALTER name TYPE varchar(300);
RESET ROLE;
DROP ROLE regress_stranger;
SELECT ids FROM answers;
SELECT filter, key_columns, state FROM bloom_tables ORDER BY filter::text;

-- A filter that was stale catches up.
ALTER TABLE t DISABLE TRIGGER ALL;
INSERT INTO t VALUES (1, 4, 'Four');
ALTER TABLE t ALTER name TYPE varchar;
SELECT bloom_seen('t_lower_name_bloom', 'four');

DROP VIEW answers;
DROP TABLE t, t_id_bloom, t_lower_name_bloom, t1_name_bloom;

-- A narrower string loses its trailing spaces, and so gives another key.
CREATE TABLE t AS SELECT 'ab   '::text AS name;
SELECT bloom_track('t', 'name');
ALTER TABLE t ALTER name TYPE varchar(4);
SELECT length(name), bloom_seen('t_name_bloom', name) FROM t;
ALTER TABLE t ALTER name TYPE varchar(3);
SELECT length(name), bloom_seen('t_name_bloom', name) FROM t;
DROP TABLE t, t_name_bloom;

-- bloom_track_concurrently commits, and can be called again.
CREATE TABLE t AS SELECT generate_series(-2, 1000) AS id;
BEGIN;
CALL bloom_track_concurrently('t', 'id');
ROLLBACK;
CALL bloom_track_concurrently('t', '(1000 / id)', keep_deleted => true);
SELECT filter, state FROM bloom_tables;
SELECT bloom_seen('t_id_bloom', 1);
DELETE FROM t WHERE id = 0;
SET default_transaction_isolation = 'serializable';
CALL bloom_track_concurrently('t', '(1000 / id)', keep_deleted => true);
SHOW transaction_isolation;
RESET default_transaction_isolation;
CALL bloom_track_concurrently('t', '(1000 / id)', keep_deleted => true);
DO $$ BEGIN CALL bloom_track_concurrently('t', 'abs(id)', 0.001); END $$;
SELECT filter, state, p, bloom_seen(filter, 500) FROM bloom_tables ORDER BY filter::text;

-- Listing the state reads no segment, and so does not notice that one is missing.
ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
BEGIN;
ALTER TABLE t_id_bloom DISABLE TRIGGER USER;
DELETE FROM t_id_bloom WHERE segment >= 0;
SELECT format('ALTER TABLE t_id_bloom ENABLE ALWAYS TRIGGER %I', tgname) AS enable FROM pg_trigger WHERE tgrelid = 't_id_bloom'::regclass \gset
:enable;
SELECT filter, source, state, bytes > 0 AS has_bytes FROM bloom_tables WHERE filter = 't_id_bloom'::regclass;
SELECT keys FROM bloom_tables WHERE filter = 't_id_bloom'::regclass;
ROLLBACK;
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
DROP TABLE t, t_id_bloom, t_abs_id_bloom;
