-- No key of a tracked table is missed.
\pset null (null)
CREATE TABLE t (key text, note text);
INSERT INTO t SELECT unnest(keys(1, 5000) || NULL::text);
SELECT bloom_track('t', 'key', 1e-6);
CREATE VIEW tally AS SELECT count(key) AS keys, count(*) FILTER (WHERE NOT bloom_seen('t_key_bloom', key) AND key IS NOT NULL) AS missed FROM t;
CREATE FUNCTION our_triggers() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'bloomx%' AND tgname <> 'bloomx_guard');
SELECT filter, source, key_columns, p, key_type, capacity >= 100000 AS has_room FROM bloom_tables;

INSERT INTO t (key) SELECT DISTINCT key FROM unnest(keys(4001, 30000)) AS key WHERE NOT bloom_seen('t_key_bloom', key);
COPY t (key) FROM stdin;
copied
\N
\.
MERGE INTO t USING (VALUES ('key1'), ('merged')) AS v (key) ON t.key = v.key
WHEN MATCHED THEN UPDATE SET key = 'changed by merge' WHEN NOT MATCHED THEN INSERT VALUES (v.key);
UPDATE t SET key = 'updated' WHERE key = 'key2';
CREATE UNIQUE INDEX ON t (key);
INSERT INTO t VALUES ('key3'), ('upserted') ON CONFLICT (key) DO UPDATE SET key = 'changed by upsert';
WITH first AS (INSERT INTO t VALUES ('with 1')) INSERT INTO t VALUES ('with 2');
SET session_replication_role = replica;
INSERT INTO t VALUES ('as replica');
RESET session_replication_role;
TABLE tally;

-- Rows have moved, and pages have gone, since this connection last met them.
CREATE TABLE moved (id bigint);
SELECT bloom_track('moved', 'id');
INSERT INTO moved SELECT generate_series(1, 20000);
INSERT INTO moved SELECT generate_series(20001, 21000);
VACUUM FULL moved_id_bloom;
INSERT INTO moved SELECT generate_series(21001, 22000);
SELECT count(*) FROM moved WHERE bloom_seen('moved_id_bloom', id);
TRUNCATE moved;
VACUUM FULL moved_id_bloom;
INSERT INTO moved SELECT generate_series(1, 1000);
SELECT count(*) FROM generate_series(1::bigint, 22000) AS id WHERE bloom_seen('moved_id_bloom', id);
DROP TABLE moved_id_bloom, moved;

-- Other triggers: one that changes the key, and one whose own insert is rolled back.
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_WHEN = 'BEFORE' THEN
        NEW.key := NEW.note;
    ELSIF NEW.key LIKE 'outer%' THEN
        BEGIN
            INSERT INTO t VALUES ('inner');
            ASSERT bloom_seen('t_key_bloom', 'inner');
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero THEN
        END;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER z_before BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION meddle();
CREATE TRIGGER z_after AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION meddle();
UPDATE t SET note = 'set by trigger' WHERE key = 'key4';
INSERT INTO t VALUES ('outer 1'), ('outer 2');
DROP TRIGGER z_before ON t;
DROP TRIGGER z_after ON t;
SELECT *, bloom_seen('t_key_bloom', 'inner') AS rolled_back_key FROM tally;

-- A failed statement leaves nothing.
BEGIN;
SAVEPOINT attempt;
INSERT INTO t VALUES ('failed'), ('key5');
ROLLBACK TO attempt;
INSERT INTO t VALUES ('afterwards');
SELECT *, bloom_seen('t_key_bloom', 'failed') AS failed_key FROM tally;
ROLLBACK;

-- A deleted key stays until a rebuild, which also resizes and repairs.
DELETE FROM t WHERE key = 'key10';
SELECT bloom_seen('t_key_bloom', 'key10');
DROP INDEX t_key_idx;
INSERT INTO t SELECT unnest(keys(30001, 160000));
TRUNCATE t_key_bloom;
SELECT bloom_rebuild('t_key_bloom');
SELECT *, bloom_seen('t_key_bloom', 'key10') AS deleted_key FROM tally;
SELECT p, capacity BETWEEN 180000 AND 181000 AS resized FROM bloom_tables;

BEGIN;
TRUNCATE t;
SELECT keys FROM bloom_tables;
INSERT INTO t SELECT key FROM unnest(keys(1, 100)) AS key WHERE NOT bloom_seen('t_key_bloom', key);
TABLE tally;
ROLLBACK;
TABLE tally;
DROP VIEW tally;

TRUNCATE t, t_key_bloom;
SELECT keys, p FROM bloom_tables;

-- A row that an earlier trigger of the TRUNCATE inserts stays in the filter.
CREATE FUNCTION reseed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES ('seed'); RETURN NULL; END $$;
BEGIN;
CREATE TRIGGER a_reseed AFTER TRUNCATE ON t EXECUTE FUNCTION reseed();
TRUNCATE t;
SELECT bloom_seen('t_key_bloom', 'seed');
ROLLBACK;

-- From PostgreSQL 17, a generated key can be rewritten in place.
DO $$
BEGIN
    CREATE TABLE computed (a integer, k integer GENERATED ALWAYS AS (a) STORED);
    PERFORM bloom_track('computed', 'k');
    INSERT INTO computed VALUES (1);
    IF current_setting('server_version_num')::int >= 170000 THEN
        EXECUTE 'ALTER TABLE computed ALTER k SET EXPRESSION AS (a + 100)';
    END IF;
    ASSERT (SELECT bloom_seen('computed_k_bloom', k) FROM computed);
    DROP TABLE computed, computed_k_bloom;
END $$;

-- Renaming and dropping.
CREATE SCHEMA elsewhere;
ALTER TABLE t RENAME key TO "Key, too";
ALTER TABLE t RENAME TO "Odd ""t""";
ALTER TABLE t_key_bloom RENAME TO moved;
ALTER TABLE moved SET SCHEMA elsewhere;
SELECT bloom_track('"Odd ""t"""', ' NOTE , "Key, too"') AS second \gset
INSERT INTO "Odd ""t""" VALUES ('a', 'b');
SELECT filter, source, key_columns, keys FROM bloom_tables ORDER BY filter::text;
SELECT bloom_seen('elsewhere.moved', 'a') AS first, bloom_seen(:'second', bloom_key('b', 'a')) AS second, our_triggers();
SELECT outcome('ALTER TABLE "Odd ""t""" DROP note') AS drop_column, outcome('ALTER TABLE "Odd ""t""" ALTER note TYPE name') AS change_type;
SET client_min_messages = warning;
ALTER TABLE "Odd ""t""" DROP note CASCADE;
INSERT INTO "Odd ""t""" VALUES ('c');
SELECT filter, source, keys, our_triggers() FROM bloom_tables ORDER BY filter::text;
DROP TABLE elsewhere.moved, :second;
INSERT INTO "Odd ""t""" VALUES ('d');
SELECT our_triggers();
ALTER TABLE "Odd ""t""" RENAME TO t;
ALTER TABLE t RENAME "Key, too" TO key;

-- Untracking and dropping the source both leave an ordinary filter table.
SELECT bloom_untrack(bloom_track('t', 'key'));
INSERT INTO t VALUES ('e');
SELECT source, bloom_seen_each(filter, ARRAY['d', 'e']), our_triggers() FROM bloom_tables;
SELECT bloom_track('t', 'key');
DROP TABLE t_key_bloom;
SELECT bloom_track('t', 'key');
CREATE TABLE child () INHERITS (t);
CREATE TABLE stranger (LIKE t);
SELECT command, outcome(command) FROM unnest(ARRAY[
    'ALTER TABLE stranger INHERIT t', 'CREATE TEMPORARY TABLE t () INHERITS (t)',
    'CREATE SCHEMA s CREATE TABLE child () INHERITS (public.t)', 'DROP TABLE stranger']) AS command;
DROP TABLE t;
SELECT source, state, outcome(format('SELECT bloom_remember(%L, ''f'')', filter)) FROM bloom_tables;

-- What cannot be tracked.
CREATE TABLE parent (a integer, day date, x real);
CREATE TABLE child () INHERITS (parent);
SELECT call, outcome(format('SELECT bloom_track(%s)', call)) FROM unnest(ARRAY[
    $$'parent', 'a'$$, $$'temporary_files', 'files'$$, $$'child', 'b'$$, $$'child', ''$$, $$'child', 'a; DROP'$$, $$'child', 'ctid'$$,
    $$'child', 'a, a'$$, $$'child', 'x'$$, $$'child', 'a, x'$$, $$'child', 'a', 2$$, $$'pg_class', 'relpages'$$,
    $$'child', 'a, day'$$]) AS call;

CREATE TEMPORARY TABLE scratch (id uuid);
CREATE UNLOGGED TABLE staging (id smallint);
SELECT bloom_track('scratch', 'id'), bloom_track('staging', 'id');
SELECT relname, relpersistence FROM pg_class WHERE relname LIKE 's%_id_bloom' ORDER BY 1;
ALTER TABLE staging SET LOGGED;
SELECT relpersistence FROM pg_class WHERE relname = 'staging_id_bloom';
ALTER TABLE IF EXISTS nowhere SET LOGGED;

DROP SCHEMA elsewhere;
DROP FUNCTION meddle, reseed, our_triggers;
DROP TABLE t_key_bloom, child, parent, child_a_day_bloom, staging, staging_id_bloom, scratch, scratch_id_bloom;
