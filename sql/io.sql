-- Text and binary forms.  Damage is refused on every way in.
CREATE TABLE samples AS
SELECT name, f FROM (VALUES
    ('empty', bloom_new(1000)), ('exact', filled(1000, 0.01, 1, 2)), ('shapeless', (SELECT bloom_agg(1, 1, 0.1) WHERE false)),
    ('one layer', filled(100, 0.01, 1, 100)), ('grown', filled(100, 0.1, 1, 1500))) AS v (name, f);

SELECT name, substring(f::text FROM '.*:') AS prefix, f::text::bloom = f AS text, f::bytea::bloom = f AS bytea,
       bloom_send(f) = f::bytea AS send,
       (E' \n' || regexp_replace(f::text, '([^:=]{70})', E'\\1\r\n  ', 'g') || E'\n')::bloom = f AS wrapped
FROM samples;

SET extra_float_digits = -14;
SELECT substring(bloom_new(1, 0.0123456789)::text FROM '.*:') AS whatever_the_settings;
RESET extra_float_digits;

SELECT f::text AS good FROM samples WHERE name = 'exact' \gset
SELECT 'hello'::text::bloom;
SELECT left(:'good', -1)::bloom;
SELECT left(:'good', -4)::bloom;
SELECT replace(:'good', 'n=1000', 'n=9000')::bloom;
SELECT set_byte(:'good'::bloom::bytea, 40, 0)::bloom;
SELECT set_byte(:'good'::bloom::bytea, 0, 3)::bloom;

-- Cut at each length, lengthened, and with each character or byte changed.
SELECT outcome(format('SELECT %L::bloom', damaged)), count(*) > 3000 AS many
FROM samples, CAST(f AS text) AS good, generate_series(1, length(good)) AS i, unnest(ARRAY[
    left(good, i - 1), overlay(good PLACING CASE substr(good, i, 1) WHEN 'B' THEN 'C' ELSE 'B' END FROM i),
    good || right(good, i)]) AS damaged
GROUP BY 1;
SELECT outcome(format('SELECT %L::bytea::bloom', damaged)), count(*) > 3000 AS many
FROM samples, CAST(f AS bytea) AS good, generate_series(0, length(good) - 1) AS i, unnest(ARRAY[
    substr(good, 1, i), set_byte(good, i, get_byte(good, i) # 1), good || substr(good, 1, i + 1)]) AS damaged
GROUP BY 1;

-- Damage that never passed the validator, as from a bad disk.
CREATE TABLE rotten (f bytea);
ALTER TABLE rotten ALTER f SET STORAGE external;
INSERT INTO rotten SELECT set_byte(b, 5000, get_byte(b, 5000) # 1) FROM CAST(filled(1e4, 0.01, 1, 100) AS bytea) AS b;
INSERT INTO rotten VALUES ('\x01');
UPDATE pg_attribute SET atttypid = 'bloom'::regtype WHERE attrelid = 'rotten'::regclass AND attname = 'f';
SELECT bloom_add(f, 'new') FROM rotten WHERE pg_column_size(f) > 100;
SELECT f @> 'a' FROM rotten WHERE pg_column_size(f) < 100;

-- Equality and hashing.
SELECT count(*) FILTER (WHERE a.f = b.f) AS equal, count(*) FILTER (WHERE a.f <> b.f) AS unequal
FROM samples AS a, samples AS b;
SELECT count(*) AS distinct_filters FROM (SELECT f FROM samples UNION SELECT f::text::bloom FROM samples) AS u;
SELECT bool_and(bloom_hash(f)::bit(32) = bloom_hash_extended(f, 0)::bit(32)) AS seed_zero,
       bool_and(bloom_hash_extended(f, 1) <> bloom_hash_extended(f, 0)) AS seeded
FROM samples;

-- From PostgreSQL 16, input errors are soft.
DO $$
BEGIN
    IF current_setting('server_version_num')::int >= 160000 THEN
        ASSERT NOT pg_input_is_valid('bloom1:AAAA', 'bloom');
        ASSERT pg_input_is_valid(bloom_new(1)::text, 'bloom');
        ASSERT (pg_input_error_info('x', 'bloom')).sql_error_code = '22P02';
    END IF;
END $$;

DROP TABLE samples, rotten;
