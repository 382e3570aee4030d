-- Equal keys hash alike, or are refused.
CREATE DOMAIN email AS varchar(50);

SELECT f @> (-1)::smallint AS smallint, f @> -1 AS integer, f @> (-1)::bigint AS bigint, f @> 4294967295 AS unsigned
FROM bloom_add(bloom_new(10), (-1)::smallint) AS f;
SELECT f @> 'ab'::text AS text, f @> 'ab'::varchar AS varchar, f @> 'ab'::char(9) AS char, f @> 'ab'::email AS domain,
       bloom_contains_each(f, ARRAY['ab']::char(3)[]) AS char_array
FROM (SELECT bloom_agg('ab'::char(5))) AS a (f);

-- The key type comes from the aggregate's signature or the first add.
SELECT (bloom_info(f)).key_type FROM (VALUES
    (bloom_new(1)), ((SELECT bloom_agg(1) WHERE false)), ((SELECT bloom_agg(NULL::uuid))),
    (bloom_add(bloom_new(1), '\x00'::bytea)), (bloom_add_all(bloom_new(1), ARRAY['a']))) AS v (f);

SELECT bloom_add(bloom_new(10), -1) @> '-1';
WITH samples (type, key) AS (VALUES
    ('text', '1'), ('bigint', '1'), ('uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'), ('bytea', '1'))
SELECT a.type = b.type AS same_type, outcome(format(call, a.key, a.type, b.key, b.type)), count(*)
FROM samples AS a, samples AS b, unnest(ARRAY[
    'SELECT bloom_agg(%L::%s) @> %L::%s', 'SELECT bloom_contains_each(bloom_agg(%L::%s), ARRAY[%L::%s])',
    'SELECT bloom_add(bloom_agg(%L::%s), %L::%s)', 'SELECT bloom_add_all(bloom_agg(%L::%s), ARRAY[%L::%s])',
    'SELECT bloom_agg(%L::%s) | bloom_agg(%L::%s)', 'SELECT bloom_agg(%L::%s) & bloom_agg(%L::%s)']) AS call
GROUP BY 1, 2 ORDER BY 1;

-- Compressed and out-of-line keys.
CREATE TABLE long_keys AS
SELECT repeat('x', 100000) AS key UNION ALL SELECT string_agg(md5(i::text), '') FROM generate_series(1, 1000) AS i;
SELECT bloom_agg(key) = bloom_agg(key || '') AS detoasted FROM long_keys;

-- Text that can be equal without being the same.
DO $$
BEGIN
    CREATE COLLATION ignoring_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
EXCEPTION WHEN feature_not_supported THEN
    -- A server without ICU has no such collation, so mark another as one.
    CREATE COLLATION ignoring_case FROM "C";
    UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'ignoring_case';
END $$;
CREATE EXTENSION citext;
CREATE TABLE people (icu text COLLATE ignoring_case, ci citext);
INSERT INTO people VALUES ('alice', 'alice'), ('ALICE', 'ALICE');
SELECT bloom_agg(icu) FROM people;
SELECT bloom_agg(ci) FROM people;
SELECT call, outcome(format('SELECT %s FROM people', replace(call, '?', 'icu'))) AS icu,
       outcome(format('SELECT %s FROM people', replace(call, '?', 'ci'))) AS citext
FROM unnest(ARRAY[
    'bloom_agg(?, 10, 0.1)', 'bloom_agg(?) OVER ()', 'bloom_contains(bloom_new(1), ?)', 'bloom_new(1) @> ?',
    '? <@ bloom_new(1)', 'bloom_new(1) @> ANY (ARRAY[?])', 'bloom_add(bloom_new(1), ?)',
    'bloom_add_all(bloom_new(1), array_agg(?))', 'bloom_contains_each(bloom_new(1), array_agg(?))',
    'bloom_key(1, ?)', 'bloom_agg(lower(?::text) COLLATE "C")']) AS call;

-- The planner refuses them too, because the workers of Citus cannot.
\set VERBOSITY terse
EXPLAIN SELECT bloom_agg(icu, 10, 0.1) FROM people;
EXPLAIN SELECT FROM people HAVING bloom_count(bloom_agg(ci)) > 0;
EXPLAIN SELECT FROM people WHERE bloom_new(1) @> ci;
EXPLAIN SELECT bloom_add_all(bloom_new(1), array_agg(ci)) FROM people;
\set VERBOSITY default

-- bloom_key
\pset null (null)
SELECT bloom_key(42, 'a,b\c', true, 1.50, '\x00ff'::bytea, 'x'::char(3), '10.0.0.1/32'::cidr, 'n'::name,
                 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid);
SELECT count(DISTINCT key) = count(*) AS unambiguous FROM unnest(ARRAY[
    bloom_key('a', 'bc'), bloom_key('ab', 'c'), bloom_key('a,bc'), bloom_key('a\', 'bc'), bloom_key('a\,bc'),
    bloom_key(''), bloom_key('', ''), bloom_key(','), bloom_key(1, 23), bloom_key(12, 3)]) AS key;
SELECT bloom_key(1::smallint, 1.00, 'a'::email) = bloom_key(1::bigint, '1', 'a') AS equal_values,
       bloom_key('2024-02-29'::date) = bloom_key('2024-02-29 00:00'::timestamp) AS midnight,
       bloom_key(VARIADIC ARRAY[1, 2]) = bloom_key(1, 2) AS variadic,
       bloom_key(1, NULL) AS with_null;

CREATE VIEW moments AS SELECT bloom_key('2024-02-29 23:30:00.25-05'::timestamptz, '2024-02-29 23:30'::timestamp,
    '2024-02-29'::date, '23:30'::time, '0044-03-15 BC'::date, 'infinity'::timestamptz, '-infinity'::timestamp, 'a'::bytea) AS key;
SELECT key AS before FROM moments \gset
SET timezone = 'Asia/Kathmandu';
SET datestyle = 'German, DMY';
SET bytea_output = escape;
SELECT key, key = :'before' AS unchanged FROM moments;

SELECT bloom_key(1, 0.5::float8);
SELECT type, outcome(format('SELECT bloom_key(NULL::%s)', type))
FROM unnest(ARRAY['real', 'interval', 'timetz', 'money', 'jsonb', 'int[]', 'regclass', 'people']) AS type;

DROP VIEW moments;
DROP TABLE long_keys, people;
DROP EXTENSION citext;
DROP COLLATION ignoring_case;
DROP DOMAIN email;
