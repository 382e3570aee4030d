-- An insert that asks about one key and stores another is an error, since each run would double its rows.
CREATE SCHEMA mismatch;
SET search_path = mismatch, public;
\pset format unaligned
\pset tuples_only on

-- The call lacks the key's expression, or the column changes the value.
CREATE TABLE users (email text, code varchar(2));
SELECT bloom_track('users', 'lower(email)', name => 'emails'), bloom_track('users', 'code', name => 'codes');
INSERT INTO users SELECT email FROM unnest('{ann,Bob}'::text[]) AS email WHERE bloom_remember('emails', email);
INSERT INTO users (code) SELECT code FROM unnest('{"ab  "}'::text[]) AS code WHERE bloom_remember('codes', code);
SELECT outcome($$INSERT INTO users SELECT 'Bob' WHERE bloom_remember('emails', 'Bob')$$),
       outcome($$WITH fresh AS (SELECT 'Bob' WHERE bloom_remember('emails', 'Bob')) INSERT INTO users TABLE fresh$$),
       outcome($$INSERT INTO users SELECT 'bob' FROM generate_series(1, 2) WHERE bloom_remember('emails', 'cy')$$);
\set VERBOSITY terse
COPY users (email) FROM STDIN WHERE bloom_remember('emails', email);
ann
Bob
\.
\set VERBOSITY default
SELECT count(*) FROM users;

-- The same key in both places is stored once.  A stored key may be null, and other filters are not concerned.
INSERT INTO users SELECT email, 'zz' FROM unnest('{ann,Bob,BOB}'::text[]) AS email WHERE bloom_remember('emails', lower(email)) RETURNING email;
INSERT INTO users SELECT NULL WHERE bloom_remember('emails', 'cy');
COPY users (email) FROM STDIN WHERE bloom_remember('emails', lower(email));
ANN
Cy
\.

-- A trigger's own rows need no claim, and neither do rows that pass by another way.
CREATE FUNCTION add_alias() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO users VALUES (NEW.email || '2'); RETURN NEW; END $$;
CREATE TRIGGER add_alias BEFORE INSERT ON users FOR EACH ROW WHEN (NEW.email = 'di') EXECUTE FUNCTION add_alias();
INSERT INTO users SELECT 'di' WHERE bloom_remember('emails', 'di');
INSERT INTO users SELECT 'ed' WHERE bloom_remember('emails', 'ed') UNION ALL SELECT 'flo';
WITH fresh AS MATERIALIZED (SELECT 'Gus' WHERE bloom_remember('emails', 'Gus')) INSERT INTO users TABLE fresh;
SELECT string_agg(email, ' ' ORDER BY lower(email)) FROM users;

-- The rows go to another table than the one that is tracked.
CREATE TABLE t (key integer);
SELECT bloom_track('t', 'key');
\set job 'INSERT INTO t SELECT k FROM generate_series(1, 2) AS k WHERE bloom_remember(''t_key_bloom'', k)'
ALTER TABLE t RENAME TO old_t;
CREATE TABLE t (key integer) PARTITION BY LIST (key);
CREATE TABLE t_2 PARTITION OF t FOR VALUES IN (2);
:job;
ALTER TABLE t ATTACH PARTITION old_t FOR VALUES IN (1);
SELECT outcome(:'job');
CREATE TEMPORARY TABLE staged (key integer);
INSERT INTO staged SELECT k FROM generate_series(1, 2) AS k WHERE bloom_remember('t_key_bloom', k) RETURNING key;

-- A function under LATERAL claims, and the server would reuse its result for a key that comes twice.
CREATE TABLE stored (key integer);
SELECT bloom_track('stored', 'key');
CREATE TABLE batch AS SELECT i % 3 AS k FROM generate_series(1, 3000) AS i;
ANALYZE batch;
CREATE FUNCTION fresh(k integer) RETURNS SETOF integer LANGUAGE plpgsql AS $$
BEGIN
    IF bloom_remember('stored_key_bloom', k) THEN RETURN NEXT k; END IF;
END $$;
\c
SET search_path = mismatch, public;
\set VERBOSITY sqlstate
INSERT INTO stored SELECT f FROM batch, fresh(k) AS f;
INSERT INTO stored SELECT f FROM batch, fresh(k) AS f;
SELECT count(*), count(DISTINCT key) FROM stored;

SET client_min_messages = warning;
DROP SCHEMA mismatch CASCADE;
