-- With bloomx preloaded, a query by a tracked key locks and reads only the partitions that have it.
CREATE SCHEMA pruning;
\c -reuse-previous=on "options='-c search_path=pruning,public -c session_preload_libraries=bloomx'"
\pset format unaligned
\pset tuples_only on
\set QUIET off

-- Id i is on day i % 12.  Day 9 has its columns in another order, day 10 is divided by hash, and day 11 has no partition of its own.
CREATE TABLE events (day integer, id bigint, shop varchar(9), note text) PARTITION BY RANGE (day);
\set QUIET on
\set ECHO none
SELECT format('CREATE TABLE day_%s PARTITION OF events FOR VALUES FROM (%1$s) TO (%s)', d, d + 1) FROM generate_series(0, 8) AS d \gexec
\set ECHO all
CREATE TABLE day_9 (note text, shop varchar(9), id bigint, day integer);
ALTER TABLE events ATTACH PARTITION day_9 FOR VALUES FROM (9) TO (10);
CREATE TABLE day_10 PARTITION OF events FOR VALUES FROM (10) TO (11) PARTITION BY HASH (note);
CREATE TABLE day_10_a PARTITION OF day_10 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE day_10_b PARTITION OF day_10 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE other_days PARTITION OF events DEFAULT;
INSERT INTO events SELECT i % 12, i, 'Shop ' || i FROM generate_series(1, 120) AS i;
SELECT bloom_unique('events', 'id', name => 'ids'), bloom_track('events', 'lower(shop), note', name => 'shops');
CREATE VIEW locked AS
SELECT CASE WHEN count(*) > 10 THEN 'all' ELSE coalesce(string_agg(relname, ' ' ORDER BY relname), 'none') END
FROM pg_class WHERE relispartition AND relkind = 'r' AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid());
\set locks 'TABLE locked \\; ROLLBACK AND CHAIN;'
\set QUIET off
BEGIN;

-- Each kind of statement, with one key, a list, and keys that no row has.
SELECT * FROM events WHERE id = 1; :locks
SELECT day FROM events WHERE 9 = id AND note IS NULL FOR UPDATE; :locks
UPDATE events SET note = 'x' WHERE id IN (2, 14, 3, NULL, 999) RETURNING day; :locks
DELETE FROM events WHERE id = ANY ('{4,9}'::smallint[]); :locks
SELECT count(*) FROM events WHERE id = 999; :locks
UPDATE events SET note = 'x' WHERE id = 999 RETURNING day; :locks
SELECT a.id, b.* FROM events AS a LEFT JOIN (VALUES (5)) AS b (id) USING (id) WHERE a.id = 2 + 3; :locks
EXPLAIN (COSTS OFF) SELECT * FROM events WHERE id = 9; :locks

-- The table may be in a subquery or behind a view, unless that needs other rows too.
SELECT EXISTS (SELECT FROM events WHERE id = 3); :locks
WITH gone AS (DELETE FROM events WHERE id = 4 RETURNING *) INSERT INTO events SELECT 5, id FROM gone RETURNING day; :locks
CREATE VIEW renamed AS SELECT shop AS name, id AS number, day FROM events WHERE id < 100;
SELECT * FROM renamed WHERE number = 6 FOR UPDATE; UPDATE renamed SET name = NULL WHERE number = 7; :locks
SELECT place FROM (SELECT id, rank() OVER (ORDER BY id) AS place FROM events) AS ranked WHERE id = 8; :locks
SELECT id FROM (SELECT id FROM events ORDER BY id LIMIT 1) AS first WHERE id = 8; :locks

-- Prepared, before and after the server keeps a generic plan.
PREPARE get (bigint) AS SELECT day FROM events WHERE id = $1;
PREPARE remove (integer[]) AS DELETE FROM events WHERE id = ANY ($1);
EXECUTE get(1); EXECUTE get(2); EXECUTE get(3); EXECUTE get(4); EXECUTE get(5); EXECUTE get(6); :locks
EXECUTE get(7); EXECUTE get(NULL); EXECUTE remove('{1,2}'); EXECUTE remove('{}'); EXECUTE remove(NULL); :locks
EXPLAIN (COSTS OFF) EXECUTE get(8); :locks

-- The transaction's own changes count, and so does a key of several fields.
UPDATE events SET day = 7, note = 'x' WHERE id = 1; EXECUTE get(1); :locks
UPDATE events SET note = 'x' WHERE day IN (1, 2);
SELECT id FROM events WHERE note = 'x' AND lower(shop) IN ('shop 13', 'shop 3');
EXPLAIN (COSTS OFF) SELECT id FROM events WHERE note = 'x' AND lower(shop) = 'shop 2'; :locks

-- A hash prunes nothing, and a default partition's bounds do not last.
EXECUTE get(10); :locks
EXECUTE get(11); EXECUTE get(11); EXECUTE get(23); :locks
COMMIT;
SELECT pruned, fallbacks FROM bloom_stats WHERE filter = 'ids'::regclass;

-- These are left alone.
BEGIN;
SELECT day FROM events WHERE id = 1 OR note = 'x'; :locks
SELECT day FROM events WHERE id = 1.0; :locks
SELECT day FROM events WHERE id = (SELECT 1); :locks
SET LOCAL app.id = 1;
SELECT set_config('app.id', i::text, true), (SELECT day FROM events WHERE id = current_setting('app.id')::bigint AND i > 0) FROM generate_series(1, 2) AS i; :locks
SELECT count(*) FROM (VALUES (1)) AS one LEFT JOIN events ON true WHERE id = 1; :locks
DECLARE rows SCROLL CURSOR FOR SELECT day FROM events WHERE id = 1; FETCH LAST FROM rows; :locks
DO $$ BEGIN PERFORM FROM events WHERE id = 1; END $$; :locks
SET LOCAL bloomx.enable_pruning = off; EXECUTE get(1); :locks
COMMIT; DROP TABLE day_10; BEGIN;
SET LOCAL bloomx.min_partitions_to_prune = 11; SELECT day FROM events WHERE id = 1; :locks
SET LOCAL bloomx.min_partitions_to_prune = 12; SELECT day FROM events WHERE id = 1; :locks
EXECUTE get(1); :locks
COMMIT;

-- Rights, policies and triggers are those of the query as written, also if no partition has the key.
CREATE ROLE regress_pruner;
GRANT USAGE ON SCHEMA pruning TO regress_pruner;
GRANT SELECT ON locked TO regress_pruner;
SET ROLE regress_pruner;
EXECUTE get(999);
BEGIN; WITH unused AS (SELECT FROM events WHERE id = 1) TABLE locked; COMMIT;
RESET ROLE;
GRANT SELECT (id, shop), UPDATE (note) ON events TO regress_pruner;
ALTER TABLE events ENABLE ROW LEVEL SECURITY;
CREATE POLICY odd ON events USING (id % 2 = 1);
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'fired'; RETURN NULL; END $$;
CREATE TRIGGER announce AFTER UPDATE ON events EXECUTE FUNCTION announce();
SET ROLE regress_pruner;
BEGIN;
SELECT shop FROM events WHERE id IN (1, 2); :locks
UPDATE events SET note = 'x' WHERE id = 999; :locks
EXECUTE get(1);
ROLLBACK;
RESET ROLE;
DROP TRIGGER announce ON events;

-- An argument that writes is part of the statement's own command, as it is without pruning.
CREATE FUNCTION touch(bigint) RETURNS bigint LANGUAGE sql AS $$UPDATE events SET note = 'touched' WHERE id = $1 RETURNING id$$;
PREPARE change (bigint) AS UPDATE events SET note = 'changed' WHERE id = $1;
SET bloomx.enable_pruning = off; EXECUTE change(touch(3)); RESET bloomx.enable_pruning;
EXECUTE change(touch(3));

-- The function in a partition key is not called again, since it may give another value by now.
SET bloomx.min_partitions_to_prune = 1;
CREATE FUNCTION day_of(timestamptz) RETURNS date LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END';
CREATE TABLE visits (at timestamptz, id integer) PARTITION BY LIST (day_of(at));
CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN ('2026-01-01');
SET timezone = 'UTC'; INSERT INTO visits VALUES ('2026-01-01 23:00', 1); SET timezone = 'Etc/GMT-9';
SELECT bloom_unique('visits', 'id');
SELECT id FROM visits WHERE id = 1 UNION ALL SELECT id FROM bloom_find(NULL::visits, 'visits_id_bloom', 1);

-- Nor is a value turned into text again, if that follows a setting.
CREATE TABLE blobs (content bytea, id integer) PARTITION BY LIST (left(content::text, 3));
CREATE TABLE blobs_6 PARTITION OF blobs FOR VALUES IN ('\x6');
SET bytea_output = hex; INSERT INTO blobs VALUES ('a', 1); SET bytea_output = escape;
SELECT bloom_unique('blobs', 'id');
SELECT id FROM blobs WHERE id = 1;

-- Nor is any function that is not known to follow none.  The usual ones are pruned.
CREATE TABLE words (word text, id integer) PARTITION BY LIST (quote_ident(word));
CREATE TABLE words_a PARTITION OF words FOR VALUES IN ('a');
INSERT INTO words VALUES ('a', 1); SELECT bloom_unique('words', 'id');
SET quote_all_identifiers = on; SELECT id FROM words WHERE id = 1; RESET quote_all_identifiers;
CREATE TABLE logs (at timestamptz, id integer) PARTITION BY LIST (mod(extract(month FROM (at AT TIME ZONE 'UTC')::date)::integer - 1, 2));
CREATE TABLE logs_0 PARTITION OF logs FOR VALUES IN (0); CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
INSERT INTO logs VALUES ('2026-02-15', 1); SELECT bloom_unique('logs', 'id');
BEGIN; SELECT id FROM logs WHERE id = 1; TABLE locked; COMMIT;

-- What a time zone's abbreviation means follows a setting.  A full name is pruned.
CREATE TABLE calls (at timestamptz, id integer) PARTITION BY LIST (((at AT TIME ZONE 'IST')::date));
CREATE TABLE calls_1 PARTITION OF calls FOR VALUES IN ('2026-01-01');
SELECT CASE WHEN :SERVER_VERSION_NUM >= 160000 THEN $$date_trunc('day', at, 'IST')$$ ELSE $$timezone('IST', date_trunc('day', timezone('IST', at)))$$ END AS midnight \gset
CREATE TABLE sales (at timestamptz, id integer) PARTITION BY LIST (:midnight);
CREATE TABLE sales_1 PARTITION OF sales FOR VALUES IN ('2026-01-01 00:00+02');
CREATE TABLE trips (at timestamptz, id integer) PARTITION BY LIST (((at AT TIME ZONE 'Asia/Kolkata')::date));
CREATE TABLE trips_1 PARTITION OF trips FOR VALUES IN ('2026-01-01'); CREATE TABLE trips_2 PARTITION OF trips FOR VALUES IN ('2026-01-02');
INSERT INTO calls VALUES ('2026-01-01 20:00+00', 1); INSERT INTO sales TABLE calls; INSERT INTO trips TABLE calls;
SELECT bloom_unique('calls', 'id'), bloom_unique('sales', 'id'), bloom_unique('trips', 'id');
SET timezone_abbreviations = 'India'; SELECT id FROM calls WHERE id = 1; SELECT id FROM sales WHERE id = 1; RESET timezone_abbreviations;
BEGIN; SELECT id FROM trips WHERE id = 1; TABLE locked; COMMIT;

-- A stale filter costs time, and gives no error.  Nor does one that is gone.
TRUNCATE ids;
BEGIN; EXECUTE get(1); EXECUTE get(2); EXECUTE get(3); :locks COMMIT;
ALTER TABLE events ADD later integer;
EXECUTE get(4); EXECUTE get(5); EXECUTE get(6);
SELECT bloom_repair('ids');
BEGIN; EXECUTE get(1); :locks COMMIT;
DROP TABLE ids;
BEGIN; EXECUTE get(1); :locks COMMIT;

-- A function in a partition key is not called again even if the server has inlined it.
CREATE FUNCTION bucket(integer) RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT $1 % 8';
CREATE TABLE buckets (n integer, id integer) PARTITION BY LIST (bucket(n));
CREATE TABLE buckets_3 PARTITION OF buckets FOR VALUES IN (3);
INSERT INTO buckets VALUES (11, 1); SELECT bloom_unique('buckets', 'id');
CREATE OR REPLACE FUNCTION bucket(integer) RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT $1 % 16';
\set QUIET on
\c
\set QUIET off
SET bloomx.min_partitions_to_prune = 1; SELECT id FROM buckets WHERE id = 1;

-- A query that began before its transaction rewrote the filter, or counted a partition again, does not see the counts.
CREATE FUNCTION after(command text, id integer) RETURNS integer LANGUAGE plpgsql AS 'BEGIN EXECUTE command; RETURN id; END';
PREPARE log (integer) AS SELECT id FROM logs WHERE id = $1;
\set rewrite 'ALTER TABLE logs_id_bloom SET UNLOGGED'
\set recount 'ALTER TABLE logs DETACH PARTITION logs_1; ALTER TABLE logs ATTACH PARTITION logs_1 FOR VALUES IN (1)'
BEGIN; EXECUTE log(after(:'rewrite', 1)); EXECUTE log(1); ROLLBACK;
BEGIN; EXECUTE log(after(:'recount', 1)); EXECUTE log(1); ROLLBACK;
SELECT bloom_seen('logs_id_bloom', after(:'rewrite', 1));
SELECT bloom_seen('logs_id_bloom', after(:'recount', 1));
SELECT bloom_seen('logs_id_bloom', after('SELECT bloom_rebuild(''logs_id_bloom'')', 1));

\set QUIET on
SET client_min_messages = warning;
DROP SCHEMA pruning CASCADE;
DROP ROLE regress_pruner;
