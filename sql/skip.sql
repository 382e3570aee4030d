-- With bloomx preloaded, ON CONFLICT DO NOTHING skips the keys that a unique filter has.
CREATE SCHEMA skipping;
SET search_path = skipping, public;
\pset format unaligned
\pset tuples_only on
\set QUIET off
CREATE TABLE events (gone integer, day integer DEFAULT 1, id bigint, body text) PARTITION BY LIST (day);
ALTER TABLE events DROP gone;
CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
CREATE TABLE events_2 (body text, id bigint, day integer);
ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES IN (2);
SELECT bloom_unique('events', 'id', name => 'ids');
INSERT INTO events VALUES (1, 1, 'first');

-- Otherwise the duplicate is an error, whose hint names the setting.
\set QUIET on
\c -reuse-previous=on "options='-c search_path=skipping,public'"
\set QUIET off
INSERT INTO events VALUES (2, 1, 'second') ON CONFLICT DO NOTHING;
\set QUIET on
\c -reuse-previous=on "options='-c search_path=skipping,public -c session_preload_libraries=bloomx'"
\set QUIET off

-- With and without a target.  A key may come twice, and nulls are all new.
INSERT INTO events VALUES (2, 1, 'second') ON CONFLICT DO NOTHING;
INSERT INTO events VALUES (2, 1, 'a'), (2, 2, 'b'), (1, 2, 'c'), (1, NULL, 'd'), (1, NULL, 'e') ON CONFLICT (id) DO NOTHING RETURNING *;
INSERT INTO events (id) SELECT i % 3000 FROM generate_series(1, 9000) AS i ON CONFLICT DO NOTHING;
EXPLAIN (COSTS OFF) INSERT INTO events (id) VALUES (1), (2) ON CONFLICT (id) DO NOTHING;
SELECT remembered, skipped, unique_violations FROM bloom_stats WHERE filter = 'ids'::regclass;
DELETE FROM events WHERE id > 2 OR id = 0 OR id IS NULL;

-- Into a partition, through a view, in WITH, and in a function.
INSERT INTO events_2 (day, id) VALUES (2, 1), (2, 3) ON CONFLICT (id) DO NOTHING RETURNING id;
CREATE VIEW renamed AS SELECT body AS note, id AS number FROM events;
INSERT INTO renamed VALUES ('a', 3), ('b', 4) ON CONFLICT (number) DO NOTHING RETURNING *;
WITH added AS (INSERT INTO events (id) VALUES (4), (5) ON CONFLICT DO NOTHING RETURNING id),
     again AS (INSERT INTO events (id) VALUES (5), (6) ON CONFLICT DO NOTHING RETURNING id)
SELECT array_agg(id ORDER BY id) FROM (TABLE added UNION ALL TABLE again) AS both_parts;
CREATE FUNCTION add_event(bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO events (id) VALUES ($1) ON CONFLICT (id) DO NOTHING;
    RETURN FOUND;
END $$;
SELECT array_agg(add_event(i / 2)) FROM generate_series(12, 25) AS i;

-- A partition's own index on the key does not know of the other partitions.
CREATE UNIQUE INDEX own_ids ON events_2 (id);
INSERT INTO events_2 (day, id) VALUES (2, 1), (2, 2) ON CONFLICT (id) DO NOTHING;
DROP INDEX own_ids;

-- Only stored rows count.  A key is free after a delete and after a rollback, and a claim takes none.
BEGIN;
DELETE FROM events WHERE id = 1;
SAVEPOINT s;
INSERT INTO events VALUES (2, 1, 'undone') ON CONFLICT DO NOTHING;
ROLLBACK TO s;
INSERT INTO events SELECT 2, id, 'claimed' FROM generate_series(1, 2) AS id WHERE bloom_remember('ids', id) ON CONFLICT DO NOTHING RETURNING *;
COMMIT;

-- The key is that of the row as it is stored: after defaults, casts and generated columns.
CREATE TABLE people (id serial, code varchar(2), email text DEFAULT 'None', phone integer UNIQUE,
                     lowered text GENERATED ALWAYS AS (lower(email)) STORED, tenant numeric(4, 1) DEFAULT 1);
SELECT bloom_unique('people', 'lowered'), bloom_unique('people', 'tenant, code');
INSERT INTO people (code, email) VALUES ('ab', 'Ann'), ('ab  ', 'Bob'), ('cd', 'ANN'), ('ef', DEFAULT), ('gh', DEFAULT), ('cd', 'Bob')
ON CONFLICT DO NOTHING RETURNING id, code, lowered;
INSERT INTO people (code, email, tenant) VALUES ('ab', 'Cy', 1.04), ('ab', 'Di', 1.06) ON CONFLICT (code, tenant) DO NOTHING RETURNING email;
INSERT INTO people (code, email) VALUES ('ij', 'ann') ON CONFLICT (lowered) DO NOTHING;

-- A row that another index skips does not use its key up.
INSERT INTO people (email, phone) VALUES ('Ed', 1), ('Flo', 1), ('Flo', 2) ON CONFLICT DO NOTHING RETURNING email, phone;

-- A target leaves every other conflict an error, and one that an index matches is the server's.
SELECT outcome($$INSERT INTO people (email, phone) VALUES ('Gus', 1) ON CONFLICT (lowered) DO NOTHING$$),
       outcome($$INSERT INTO people (email, code) VALUES ('Gus', 'ab') ON CONFLICT (lowered) DO NOTHING$$),
       outcome($$INSERT INTO people (email, phone) VALUES ('Ann', 3) ON CONFLICT (phone) DO NOTHING$$),
       outcome($$INSERT INTO people (email) VALUES ('Gus') ON CONFLICT (code) DO NOTHING$$);
INSERT INTO people (email, phone) VALUES ('Gus', 1) ON CONFLICT (phone) DO UPDATE SET email = excluded.email RETURNING email;
INSERT INTO people (email) VALUES ('Ann') ON CONFLICT (lowered) DO UPDATE SET phone = 9;
CREATE UNIQUE INDEX ON people (lowered);
INSERT INTO people (email) VALUES ('Ann') ON CONFLICT (lowered) DO UPDATE SET phone = 9 RETURNING phone;

-- An expression as the key and as the target.  Equal volatile values stay apart.
CREATE TABLE links (url text, a float8, b float8);
SELECT bloom_unique('links', 'lower(url)');
INSERT INTO links SELECT url, random(), random() FROM unnest('{A,a,B}'::text[]) AS url ON CONFLICT (lower(url)) DO NOTHING RETURNING url, a <> b;

-- A generated column has its own collation, whatever it is made from.  Not every server has ICU to make one that is not deterministic.
BEGIN; CREATE COLLATION any_case FROM "C"; UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'any_case';
CREATE TABLE names (tenant integer, name text COLLATE any_case, exact text GENERATED ALWAYS AS (name) STORED);
SELECT bloom_unique('names', 'tenant, exact', name => 'exact_names');
INSERT INTO names VALUES (1, 'a'), (1, 'A'), (1, 'a') ON CONFLICT DO NOTHING;
ROLLBACK;

-- A key that needs the row's table is not known in time.
CREATE TABLE placed (a integer, key bigint GENERATED ALWAYS AS (tableoid::bigint + a) STORED);
SELECT bloom_unique('placed', 'key');
INSERT INTO placed VALUES (1) ON CONFLICT DO NOTHING;

-- A volatile function sees the rows that the statement has stored before.
CREATE FUNCTION next_url() RETURNS text LANGUAGE sql AS 'SELECT count(*)::text FROM links';
INSERT INTO links SELECT next_url() FROM generate_series(1, 3) ON CONFLICT DO NOTHING RETURNING url;

-- No row is skipped where a trigger could change its key, even on one partition.
CREATE FUNCTION shift_key() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id := NEW.id + 100; RETURN NEW; END';
PREPARE add_one (integer, bigint) AS INSERT INTO events VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id;
SET plan_cache_mode = force_generic_plan;
EXECUTE add_one(2, 2);
CREATE TRIGGER shift_key BEFORE INSERT ON events_2 FOR EACH ROW EXECUTE FUNCTION shift_key();
EXECUTE add_one(2, 2);
EXECUTE add_one(2, 2);
INSERT INTO events_2 (day, id) VALUES (2, 3) ON CONFLICT DO NOTHING RETURNING id;
INSERT INTO events_1 (id) VALUES (3) ON CONFLICT DO NOTHING;
DROP TRIGGER shift_key ON events_2;
EXECUTE add_one(2, 2);

-- A kept plan stops skipping when the rule ends, and starts when there is one again.
SELECT bloom_untrack('ids');
EXECUTE add_one(2, 2);
DELETE FROM events WHERE id = 2 AND body IS NULL;
SELECT bloom_track('events', 'id', name => 'new_ids');
EXECUTE add_one(2, 200);
SELECT bloom_unique('events', 'id');
EXECUTE add_one(2, 200);

-- A writer needs no rights on the filter, and a stale filter still refuses.
CREATE ROLE regress_skipper;
GRANT USAGE ON SCHEMA skipping TO regress_skipper;
GRANT INSERT ON events TO regress_skipper;
SET ROLE regress_skipper;
INSERT INTO events (id) VALUES (200), (201) ON CONFLICT DO NOTHING;
RESET ROLE;
SELECT * FROM bloom_check('new_ids');
TRUNCATE new_ids;
SELECT outcome('INSERT INTO events (id) VALUES (200) ON CONFLICT DO NOTHING');

\set QUIET on
SET client_min_messages = warning;
DROP SCHEMA skipping CASCADE;
DROP ROLE regress_skipper;
