-- Keys that are expressions, or of types that only bloom_key takes.
CREATE TYPE mood AS ENUM ('glad', 'sad');
CREATE TABLE users (tenant integer, email varchar(20), doc jsonb, at timestamptz, mood mood, "order" integer);
INSERT INTO users VALUES (1, 'Ann@x', '{"id": "a", "ref": "r"}', '2026-01-01 12:00+00', 'glad', 5);
SELECT bloom_track('users', key) FROM unnest(ARRAY[
    'lower(email)', $$tenant, (doc ->> 'id')$$, $$tenant, (doc ->> 'ref')$$, 'at', 'tenant, mood', 'order',
    $$((doc ->> 'n')::bigint)$$, 'upper(email) COLLATE "C"']) AS key;
SELECT filter, key_columns, key_type, keys, state FROM bloom_tables ORDER BY filter::text;

INSERT INTO users VALUES (2, 'Bob@x', '{"id": "b", "n": 7}', '2026-01-02 12:00+00', 'sad', 6);
UPDATE users SET doc = doc || '{"id": "c"}' WHERE tenant = 1;
SELECT bloom_seen_each('users_lower_email_bloom', ARRAY['ann@x', 'bob@x', 'Bob@x']) AS emails,
       bloom_seen_each('users_tenant_doc_bloom', ARRAY[bloom_key(1, 'a'), bloom_key(2, 'b'), bloom_key(1, 'c'), bloom_key(2, 'a')]) AS ids,
       bloom_seen_each('users_at_bloom', ARRAY['2026-01-02 13:00+01', '2026-01-02 13:00+02']) AS times,
       bloom_seen('users_at_bloom', bloom_key(timestamptz '2026-01-01 12:00+00')) AS time,
       bloom_seen_each('users_tenant_mood_bloom', ARRAY[bloom_key(2, 'sad'::mood), bloom_key(1, 'glad'), bloom_key(1, 'sad')]) AS moods,
       bloom_seen('users_doc_bloom', 7) AS number;

-- They follow renames, of a label too.  A new label changes nothing.
ALTER TABLE users RENAME email TO address;
ALTER TYPE mood ADD VALUE 'calm';
ALTER TYPE mood RENAME VALUE 'glad' TO 'happy';
INSERT INTO users (tenant, address, mood) VALUES (3, 'Cy@x', 'calm');
SELECT key_columns, bloom_seen(filter, 'cy@x') FROM bloom_tables WHERE filter = 'users_lower_email_bloom'::regclass;
SELECT bloom_seen_each('users_tenant_mood_bloom', ARRAY[bloom_key(1, 'happy'), bloom_key(3, 'calm')]);

-- A rename that bloomx is not told of, or a function with a new body, makes the filter stale.
CREATE FUNCTION tidy(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT lower($1)';
SELECT bloom_track('users', 'tidy(address)');
ALTER FUNCTION tidy RENAME TO neat;
SELECT bloom_seen('users_tidy_address_bloom', 'ann@x');
CREATE OR REPLACE FUNCTION neat(text) RETURNS text LANGUAGE sql IMMUTABLE AS 'SELECT upper($1)';
ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
SELECT bloom_seen('users_tidy_address_bloom', 'ANN@X');
SELECT filter, key_columns, bloom_rebuild(filter) FROM bloom_tables WHERE state = 'stale' ORDER BY filter::text;
SELECT bloom_seen('users_tidy_address_bloom', 'ANN@X'), bloom_seen('users_tenant_mood_bloom', bloom_key(2, 'blue'));

-- The same definition changes nothing.  Another default does, and so does a body that is taken back.
BEGIN;
CREATE TABLE words AS SELECT 'abc' AS word;
CREATE FUNCTION stem(word text, n integer = 1) RETURNS text IMMUTABLE RETURN left(word, n);
SELECT bloom_track('words', 'stem(word)');
CREATE VIEW words_state AS SELECT state FROM bloom_tables WHERE source = 'words'::regclass;
CREATE OR REPLACE FUNCTION stem(word text, n integer = 1) RETURNS text IMMUTABLE RETURN left(word, n);
TABLE words_state;
CREATE OR REPLACE FUNCTION stem(word text, n integer = 2) RETURNS text IMMUTABLE RETURN left(word, n);
TABLE words_state;
SELECT bloom_rebuild('words_stem_word_bloom');
CREATE OR REPLACE FUNCTION stem(word text, n integer = 2) RETURNS text IMMUTABLE RETURN right(word, n);
INSERT INTO words VALUES ('xyz');
CREATE OR REPLACE FUNCTION stem(word text, n integer = 2) RETURNS text IMMUTABLE RETURN left(word, n);
TABLE words_state;
SELECT bloom_rebuild('words_stem_word_bloom');
SELECT word, bloom_seen('words_stem_word_bloom', stem(word)) FROM words ORDER BY word;
ROLLBACK;

-- Constants keep their values under settings that print them ambiguously or rounded.
BEGIN;
SET LOCAL datestyle = 'SQL, DMY';
SET LOCAL timezone = 'Asia/Kolkata';
SET LOCAL extra_float_digits = -10;
CREATE TABLE readings (at timestamptz, amount double precision);
SELECT bloom_track('readings', $$(at > '2020-02-03 04:00+00'), int8(amount * '1234567')$$) AS filter \gset
INSERT INTO readings VALUES ('2020-02-03 05:00+00', 1);
ALTER TABLE readings ALTER at TYPE timestamptz(3);
INSERT INTO readings VALUES ('2020-02-03 05:00+00', 2);
SELECT bloom_seen(:'filter', bloom_key(true, 1234567)), bloom_seen(:'filter', bloom_key(true, 2469134));
ROLLBACK;

-- What an index would refuse, and what is no list of fields.
SELECT bloom_track('users', '(at::text)');
SELECT bloom_track('users', '((SELECT 1))');
SELECT bloom_track('users', 'max(tenant)');
SELECT bloom_track('users', 'generate_series(1, tenant)');
SELECT bloom_track('users', $$doc ->> 'id'$$);
SELECT bloom_track('users', 'tenant) WHERE (true');
SELECT bloom_track('users', 'tenant); DROP TABLE users; SELECT (1');
SELECT bloom_track('users', 'tenant DESC');
SELECT bloom_track('users', '(ctid)');
SELECT bloom_track('users', $$('x')$$);
SELECT bloom_track('users', 'doc');
SELECT bloom_track('users', 'LOWER(address)');
DROP TABLE users;
SELECT format('DROP TABLE %s', string_agg(filter::text, ', ' ORDER BY filter::text)) FROM bloom_tables \gexec
DROP FUNCTION neat;
DROP TYPE mood;

-- As in an index, a scan runs the key as the table's owner, and a writer runs it as itself.
CREATE ROLE regress_owner;
CREATE ROLE regress_other;
CREATE SCHEMA open;
GRANT ALL ON SCHEMA open TO PUBLIC;
SET search_path = open, public;
SET ROLE regress_owner;
CREATE FUNCTION tell(key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE NOTICE '% runs as %', key, current_user;
    RETURN key;
END $$;
CREATE TABLE owned AS SELECT 'old' AS key;
GRANT INSERT, TRIGGER ON owned TO regress_other;
RESET ROLE;
\set VERBOSITY terse
SELECT bloom_track('owned', 'tell(key)');
SET ROLE regress_other;
INSERT INTO owned VALUES ('new');
RESET ROLE;
SELECT bloom_rebuild('owned_tell_key_bloom');
DROP TABLE owned_tell_key_bloom;

-- Triggers that another role makes in the image of a tracker never get the table scanned.
SET ROLE regress_other;
SELECT bloom_create_table('mine', 10);
CREATE CONSTRAINT TRIGGER a_insert AFTER INSERT ON owned FROM mine FOR EACH ROW
WHEN (bloom_track_key('mine', new.tableoid, tell(new.key))) EXECUTE FUNCTION bloom_track_row('0');
CREATE CONSTRAINT TRIGGER a_update AFTER UPDATE ON owned FROM mine FOR EACH ROW
WHEN (bloom_track_key('mine', new.tableoid, tell(new.key), tell(old.key))) EXECUTE FUNCTION bloom_track_row('0');
INSERT INTO owned VALUES ('its own');
RESET ROLE;
ALTER TABLE owned ENABLE TRIGGER ALL;
SELECT bloom_rebuild('mine');
SELECT filter, state, keys FROM bloom_tables;
DROP TABLE mine;

-- Nor can it give the owner's filter another key.
SELECT bloom_track('owned', 'key');
GRANT TRIGGER ON owned_key_bloom TO regress_other;
SET ROLE regress_other;
CREATE CONSTRAINT TRIGGER a_insert AFTER INSERT ON owned FROM owned_key_bloom FOR EACH ROW
WHEN (bloom_track_key('owned_key_bloom', new.tableoid, tell(new.key))) EXECUTE FUNCTION bloom_track_row('0');
RESET ROLE;
SELECT bloom_rebuild('owned_key_bloom');

-- Without its key it cannot catch up, and so must not start to answer untracked.
SELECT bloom_untrack('owned_key_bloom');

SET client_min_messages = warning;
DROP SCHEMA open CASCADE;
DROP ROLE regress_owner, regress_other;
