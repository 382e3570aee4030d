-- bloom_unique refuses a second row with a key, however that row comes.
CREATE SCHEMA uniqueness;
SET search_path = uniqueness, public;
\pset format unaligned
\pset tuples_only on

CREATE FUNCTION error_of(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    detail text; in_schema text; in_table text; in_constraint text;
BEGIN
    EXECUTE statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, in_schema = SCHEMA_NAME, in_table = TABLE_NAME, in_constraint = CONSTRAINT_NAME;
    RETURN concat_ws(' ', SQLSTATE, nullif(concat_ws('.', in_schema, in_table, in_constraint), '..'), nullif(detail, ''));
END $$;

CREATE TABLE events (day integer, id bigint, note text) PARTITION BY LIST (day);
CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
CREATE TABLE events_2 (note text, id bigint, day integer);
ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES IN (2);
INSERT INTO events VALUES (1, 1), (1, 2), (2, 3), (2, 1), (1, NULL), (2, NULL);

-- The call itself finds duplicates, and leaves nothing behind.
SELECT error_of($$SELECT bloom_unique('events', 'id')$$), to_regclass('events_id_bloom') IS NULL;
DELETE FROM events WHERE (day, id) = (2, 1);
SELECT bloom_unique('events', 'id', name => 'ids');
SELECT state, keep_deleted, is_unique FROM bloom_tables WHERE filter = 'ids'::regclass;
SELECT error_of($$SELECT bloom_unique('events', 'id')$$), bloom_unique('events', 'id', if_not_exists => true);

INSERT INTO events VALUES (2, 1);
COPY events (day, id) FROM stdin;
1	10
2	10
\.
SELECT error_of(statement) FROM unnest(ARRAY[
    'INSERT INTO events_2 (day, id) VALUES (2, 2)',
    'INSERT INTO events VALUES (1, 11), (1, 11)',
    'UPDATE events SET id = 3 WHERE id = 1',
    'UPDATE events SET id = 2, day = 2 WHERE id = 1',
    'MERGE INTO events USING (SELECT 3) AS s (k) ON false WHEN NOT MATCHED THEN INSERT VALUES (1, k)',
    'MERGE INTO events USING (SELECT 3) AS s (k) ON id = 2 WHEN MATCHED THEN UPDATE SET id = k',
    'INSERT INTO events VALUES (2, 1) ON CONFLICT DO NOTHING'
]) AS statement;

-- None of these makes a duplicate.
SELECT error_of(statement) FROM unnest(ARRAY[
    'INSERT INTO events VALUES (1, NULL), (1, NULL)',
    'UPDATE events SET note = ''changed''',
    'UPDATE events SET day = 3 - day',
    'UPDATE events SET id = id + 100',
    'UPDATE events SET id = id - 100, day = 3 - day',
    'DELETE FROM events WHERE id = 1; INSERT INTO events VALUES (2, 1)',
    'WITH moved AS (DELETE FROM events WHERE id = 1 RETURNING id) INSERT INTO events SELECT 1, id FROM moved',
    'INSERT INTO events SELECT 2, i % 5 FROM generate_series(1, 20) AS i WHERE bloom_remember(''ids'', i % 5)'
]) AS statement;
SELECT array_agg(id ORDER BY id), bloom_check('ids') FROM events WHERE id IS NOT NULL;

-- A rollback to a savepoint frees and takes keys again.
BEGIN;
SAVEPOINT s;
INSERT INTO events VALUES (1, 20);
DELETE FROM events WHERE id = 1;
ROLLBACK TO s;
SELECT error_of('INSERT INTO events VALUES (2, 20)'), error_of('INSERT INTO events VALUES (2, 1)');
ROLLBACK;

-- A transaction whose claims outgrow shared memory still knows its first key.
SELECT error_of('INSERT INTO events SELECT 1, 1000 + i % 150000 FROM generate_series(1, 150001) AS i');

-- An upsert on a partition's own index updates its row.
CREATE UNIQUE INDEX ON events (day, id);
INSERT INTO events VALUES (1, 1, 'upserted') ON CONFLICT (day, id) DO UPDATE SET note = excluded.note RETURNING *;
DROP INDEX events_day_id_idx;

-- An attached table is checked against the others, and against itself.
CREATE TABLE events_3 AS SELECT 3 AS day, id::bigint, NULL::text AS note FROM unnest('{30,2,30}'::integer[]) AS id;
SELECT error_of('ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES IN (3)');
DELETE FROM events_3 WHERE id = 2;
SELECT error_of('ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES IN (3)');
UPDATE events_3 SET id = 31 WHERE ctid = '(0,1)';
ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES IN (3);
SELECT error_of('INSERT INTO events VALUES (1, 31)');

-- A partition's keys are free once it is truncated, detached or dropped.
TRUNCATE events_3;
INSERT INTO events VALUES (1, 31), (3, 30);
ALTER TABLE events DETACH PARTITION events_3;
INSERT INTO events SELECT 1, id FROM events_3;
CREATE TABLE others PARTITION OF events DEFAULT;
INSERT INTO events VALUES (4, 40), (5, 50);
BEGIN;
ALTER TABLE events DETACH PARTITION others;
CREATE TABLE events_4 PARTITION OF events FOR VALUES IN (4, 5);
INSERT INTO events TABLE others;
DROP TABLE others;
COMMIT;
SELECT count(*) FROM events_4;
DROP TABLE events_4;
INSERT INTO events VALUES (1, 40);
SET search_path = '';
DELETE FROM uniqueness.events WHERE id = 40;
SET search_path = uniqueness, public;

-- While it is stale no key can enter.  Rows can be deleted, and enabling the triggers checks the rest.
ALTER TABLE events_1 DISABLE TRIGGER ALL;
ALTER TABLE events_2 DISABLE TRIGGER USER;
INSERT INTO events VALUES (1, 3), (1, 60);
ALTER TABLE events_2 ENABLE TRIGGER USER;
SELECT error_of('INSERT INTO events VALUES (2, 61)'), error_of('UPDATE events_2 SET note = NULL');
SELECT error_of('ALTER TABLE events_1 ENABLE TRIGGER ALL'), error_of($$SELECT bloom_repair('ids')$$);
CREATE TABLE unchecked AS SELECT 7 AS day, 60::bigint AS id, '' AS note;
SELECT error_of('ALTER TABLE events ATTACH PARTITION unchecked FOR VALUES IN (7)');
DELETE FROM events_2 WHERE id = 3;
ALTER TABLE events_1 ENABLE TRIGGER ALL;
SELECT error_of('INSERT INTO events VALUES (2, 60)'), bloom_check('ids');
BEGIN;
SELECT format('DROP TRIGGER %I ON events', tgname) AS command FROM pg_trigger
WHERE tgrelid = 'events'::regclass AND tgname LIKE 'bloomx%update' \gset
:command;
SELECT error_of('INSERT INTO events VALUES (2, 61)');
ROLLBACK;
BEGIN;
ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
CREATE TABLE events_6 PARTITION OF events FOR VALUES IN (6);
SELECT error_of('INSERT INTO events VALUES (6, 1)');
ROLLBACK;

-- It stays unique through TRUNCATE, a rebuild and a change of type, and only bloom_untrack ends that.
SELECT error_of($$SELECT bloom_rebuild('ids', keep_deleted => true)$$), error_of('ALTER TABLE ids DROP CONSTRAINT bloomx_is_unique');
SELECT left(error_of('ALTER TABLE events ALTER id TYPE integer USING id / 30'), 27);
ALTER TABLE events ALTER id TYPE integer;
SELECT FROM bloom_rebuild('ids');
TRUNCATE events;
SELECT error_of('INSERT INTO events VALUES (1, 1), (2, 1)');
SELECT FROM bloom_untrack('ids');
INSERT INTO events VALUES (1, 1), (2, 1);

-- It takes over a tracked filter without reading the table.
CREATE TABLE users (tenant integer, email text, deleted_at date);
INSERT INTO users VALUES (1, 'A@x'), (1, 'a@x'), (2, 'a@x');
SELECT bloom_track('users', 'tenant, lower(email)', name => 'emails');
SELECT error_of($$SELECT bloom_unique('users', 'tenant, lower(email)')$$);
DELETE FROM users WHERE email = 'A@x';
BEGIN;
SELECT pg_stat_get_xact_numscans('users'::regclass) AS scans \gset
SELECT bloom_unique('users', 'tenant, lower(email)'), pg_stat_get_xact_numscans('users'::regclass) - :scans;
COMMIT;
SELECT error_of($$INSERT INTO users VALUES (2, 'A@X')$$), error_of($$INSERT INTO users VALUES (NULL, 'a@x'), (NULL, 'a@x')$$);
DROP TABLE emails;

-- Only bloom_unique can take a unique filter over for a copy of its table.
CREATE TABLE old_ids AS SELECT 1 AS id;
SELECT bloom_unique('old_ids', 'id', name => 'copied');
CREATE TABLE new_ids AS TABLE old_ids;
DROP TABLE old_ids;
SELECT bloom_repair('copied');
SELECT bloom_track('new_ids', 'id', name => 'copied');
SELECT bloom_unique('new_ids', 'id', name => 'copied'), error_of('INSERT INTO new_ids VALUES (1)');

-- A row whose key the filter has lost is not subtracted from it.
DELETE FROM new_ids;
BEGIN;
INSERT INTO new_ids VALUES (1);
TRUNCATE copied;
DELETE FROM new_ids;
COMMIT;
SELECT error_of('INSERT INTO new_ids VALUES (1), (1)');

-- Emptying both leaves them in step, whatever the transaction did before.
SELECT FROM bloom_repair('copied');
BEGIN;
INSERT INTO new_ids VALUES (1);
TRUNCATE new_ids;
TRUNCATE copied;
INSERT INTO new_ids VALUES (1), (2);
COMMIT;
SELECT bloom_check('copied'), error_of('INSERT INTO new_ids VALUES (2)');

-- A key that is null for some rows is unique among the others.
DELETE FROM users;
SELECT bloom_unique('users', '(CASE WHEN deleted_at IS NULL THEN email END)', name => 'emails');
INSERT INTO users VALUES (1, 'a', '2026-01-01'), (1, 'a', '2026-01-02'), (1, 'a', NULL);
SELECT left(error_of($$UPDATE users SET deleted_at = NULL$$), 29);
DROP TABLE emails;

-- A writer needs no rights on the filter, and sees the key only if it may read it.
DELETE FROM users;
SELECT bloom_unique('users', 'email', name => 'emails');
CREATE ROLE regress_writer;
GRANT USAGE ON SCHEMA uniqueness TO regress_writer;
GRANT INSERT ON users TO regress_writer;
CREATE FUNCTION as_writer() RETURNS text LANGUAGE sql SET role = regress_writer
RETURN error_of($$INSERT INTO users VALUES (1, 'b'), (2, 'b')$$);
SELECT as_writer();
GRANT SELECT (email) ON users TO regress_writer;
SELECT as_writer();
ALTER TABLE users ENABLE ROW LEVEL SECURITY;
CREATE POLICY anything ON users USING (true);
SELECT as_writer();

SET client_min_messages = warning;
DROP SCHEMA uniqueness CASCADE;
DROP ROLE regress_writer;
