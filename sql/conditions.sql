-- A condition that changes a filter table uses up only the keys of rows that the query returns.
CREATE SCHEMA conditions;
SET search_path = conditions, public;
SELECT bloom_create_table('urls'), bloom_create_table('other'), bloom_create_table('known');
SELECT bloom_remember_each('known', '{a,b,c}'::text[]);
CREATE TABLE drafts (k text, status text, author integer, at integer) PARTITION BY LIST (author);
CREATE TABLE drafts_1 PARTITION OF drafts DEFAULT;
INSERT INTO drafts VALUES ('a', 'draft', 1, 1), ('a', NULL, 1, 2), ('a', 'final', 2, 4), ('b', 'draft', 1, 3);
CREATE TABLE authors AS SELECT 2 AS author;
CREATE FUNCTION is_new(k text) RETURNS boolean LANGUAGE sql RETURN bloom_remember('urls', k);

-- The rows of a query and which of a and b it used up, or why it was refused.  Rolls back.
CREATE FUNCTION try_with(query text, filter text, call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
    item record;
BEGIN
    FOR item IN EXECUTE replace(query, '@', format('%s(%L, k)', call, filter)) LOOP
        result := concat_ws(' ', result, item);
    END LOOP;
    RAISE '% uses up %', coalesce(result, 'no row'),
        ARRAY(SELECT k FROM unnest('{a,b}'::text[]) AS k WHERE bloom_seen(filter::regclass, k) = (filter = 'urls'));
EXCEPTION WHEN raise_exception OR feature_not_supported THEN
    RETURN replace(SQLERRM, 'a condition that changes a filter table cannot be used', 'refused');
END $$;

-- Remembering and forgetting must agree.
CREATE FUNCTION try(query text) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(DISTINCT try_with(query, filter, call), ' OR ')
        FROM (VALUES ('urls', 'bloom_remember'), ('known', 'bloom_forget')) AS c (filter, call));

\pset format unaligned
\pset tuples_only on
-- Each of these gives the final row of a, and uses up only a.
SELECT try(query), count(*) FROM unnest(ARRAY[
    $$SELECT k, status FROM drafts WHERE lower(status) = 'final' AND @$$,
    $$SELECT k, status FROM drafts WHERE @ AND lower(status) = 'final'$$,
    $$SELECT k, status FROM drafts WHERE @ AND (SELECT count(*) FROM pg_class WHERE status = 'final') > 0$$,
    $$SELECT k, status FROM drafts WHERE k IS NULL OR (@ AND status = 'final')$$,
    $$SELECT k, status FROM drafts WHERE (@ AND status = 'final') IS TRUE$$,
    $$SELECT k, status FROM drafts WHERE coalesce(@ AND status = 'final', false)$$,
    $$SELECT k, status FROM drafts WHERE CASE WHEN k < 'b' THEN @ AND status = 'final' END$$,
    $$SELECT k, status FROM drafts AS d WHERE (SELECT @) AND (SELECT x.status = 'final' FROM drafts AS x WHERE x.at = d.at)$$,
    $$SELECT k, status FROM (SELECT * FROM drafts WHERE @) AS s WHERE lower(status) = 'final'$$,
    $$SELECT k, status FROM (SELECT DISTINCT * FROM drafts) AS s WHERE @ AND lower(status) = 'final'$$,
    $$SELECT k, status FROM drafts GROUP BY k, status HAVING @ AND max(lower(status)) = 'final'$$,
    $$SELECT k, status FROM drafts WHERE @ GROUP BY k, status HAVING status = 'final'$$,
    $$SELECT k, status FROM drafts WHERE status = 'final' AND @ LIMIT 1$$,
    $$SELECT min(k) FILTER (WHERE @ AND status = 'final'), 'final' FROM drafts$$,
    $$SELECT k, status FROM drafts WHERE @ AND status = 'final' UNION SELECT 'a', 'final'$$,
    $$SELECT k, status FROM drafts AS d (text), unnest(ARRAY[text]) AS k WHERE @ AND lower(status) = 'final'$$,
    $$SELECT k, status FROM (VALUES ('a', 'final')) AS v (k, status) WHERE @ AND random() < 2$$,
    $$WITH kept AS MATERIALIZED (SELECT k, status FROM drafts JOIN authors USING (author)) SELECT * FROM kept WHERE @$$,
    $$WITH kept AS (SELECT k, status FROM drafts WHERE @ AND at = 4) SELECT * FROM kept$$,
    $$SELECT k, status FROM drafts JOIN authors USING (author) WHERE @$$,
    $$SELECT k, status FROM drafts AS d JOIN authors AS a ON @ AND a.author = d.author$$,
    $$SELECT k, status FROM (SELECT k, status, author FROM drafts GROUP BY 1, 2, 3) AS d JOIN authors USING (author) WHERE @$$,
    $$SELECT k, status FROM drafts LEFT JOIN authors AS a USING (author) WHERE @ AND coalesce(a.author, 0) = 2$$,
    $$SELECT k, status FROM drafts FULL JOIN authors USING (author) JOIN authors AS b USING (author) WHERE @$$,
    $$SELECT k, status FROM drafts WHERE @ AND author IN (TABLE authors)$$,
    $$SELECT k, status FROM drafts AS d WHERE @ AND EXISTS (SELECT FROM authors WHERE author = d.author)$$,
    $$SELECT k, status FROM drafts AS d WHERE @ AND NOT EXISTS (SELECT FROM authors WHERE author = d.author + 1)$$,
    $$SELECT k, status FROM drafts WHERE @ AND author + 1 NOT IN (TABLE authors)$$,
    $$SELECT k, status FROM drafts WHERE @ AND at = 4 AND EXISTS (TABLE authors)$$,
    $$SELECT k, status FROM drafts WHERE @ ORDER BY at DESC LIMIT 1$$,
    $$SELECT k, status FROM drafts WHERE @ ORDER BY -at + random() / 2 LIMIT 1$$,
    $$SELECT k, status FROM (SELECT * FROM drafts WHERE @ ORDER BY at DESC) AS s LIMIT 1$$,
    $$SELECT k, status FROM (SELECT * FROM drafts WHERE at = 4 UNION ALL SELECT * FROM drafts WHERE at = 9) AS u WHERE @$$
]) AS query GROUP BY 1;

-- The sort picks the row of each key, and the other steps here discard no row.
SELECT try(query) FROM unnest(ARRAY[
    $$SELECT k, at FROM drafts WHERE @ ORDER BY at DESC$$,
    $$SELECT k, at FROM drafts WHERE @ ORDER BY at LIMIT ALL$$,
    $$SELECT k, at FROM (SELECT * FROM drafts ORDER BY at DESC) AS s WHERE @$$,
    $$SELECT k, at, row_number() OVER () FROM drafts WHERE @ ORDER BY at DESC$$,
    $$SELECT DISTINCT k, at FROM drafts WHERE @ ORDER BY at DESC$$,
    $$SELECT max(k) FROM drafts WHERE @$$,
    $$SELECT count(*) FROM drafts WHERE @ LIMIT 1$$,
    $$SELECT k, 1 / (at - 2) FROM drafts WHERE @ ORDER BY at$$,
    $$SELECT k FROM drafts WHERE @ AND at = 3 UNION ALL SELECT k FROM drafts WHERE @ AND at = 4$$,
    $$SELECT author, (SELECT count(*) FROM drafts WHERE @) FROM authors$$,
    $$WITH RECURSIVE crawl AS (SELECT k FROM (VALUES ('a')) AS v (k) WHERE @
      UNION ALL SELECT k FROM crawl AS c (j) JOIN drafts ON k >= j WHERE @) TABLE crawl$$,
    $$SELECT k FROM (VALUES ('a')) AS v (k) WHERE @ AND random() + random() + random() < 0$$,
    $$SELECT k FROM drafts WHERE @ AND NOT EXISTS (TABLE authors)$$
]) AS query;
SELECT try_with($$SELECT k, status FROM drafts WHERE is_new(k) AND lower(status) = 'final'$$, 'urls', '');

-- A WITH query that is marked MATERIALIZED, and a call in a select list, run as written.
SELECT try($$WITH n AS MATERIALIZED (SELECT * FROM drafts WHERE @ ORDER BY at) SELECT k FROM n WHERE k = 'b'$$);
SELECT try($$SELECT k FROM (SELECT k, @ AS is_new FROM drafts) AS n WHERE is_new AND k || random() > 'b'$$);

-- These could discard a row after its key was used up.
CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM drafts WHERE is_new(k);
SELECT try(query) FROM unnest(ARRAY[
    $$SELECT k FROM authors LEFT JOIN drafts ON drafts.author > authors.author OR @$$,
    $$SELECT k FROM authors LEFT JOIN (SELECT * FROM drafts WHERE @) AS d USING (author)$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @ LIMIT 9) AS s JOIN authors USING (author)$$,
    $$SELECT d.k FROM drafts AS d CROSS JOIN LATERAL (SELECT WHERE @ OFFSET 0) AS l JOIN authors USING (author)$$,
    $$SELECT author FROM authors WHERE author IN (SELECT author FROM drafts WHERE @)$$,
    $$SELECT author IN (SELECT author FROM drafts WHERE @) FROM authors$$,
    $$WITH n AS (SELECT * FROM drafts WHERE @) SELECT * FROM n WHERE status = 'final'$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @ LIMIT 9) AS s WHERE status = 'final'$$,
    $$SELECT k FROM barred WHERE lower(status) = 'final'$$,
    $$SELECT k FROM (SELECT k, row_number() OVER () FROM drafts WHERE @) AS s WHERE row_number <= 1$$,
    $$SELECT * FROM (SELECT k FROM drafts WHERE @ UNION SELECT 'c') AS u LIMIT 1$$,
    $$WITH RECURSIVE r AS ((SELECT k FROM drafts WHERE @ UNION SELECT 'c') UNION ALL SELECT k FROM r WHERE k = '') TABLE r LIMIT 1$$,
    $$SELECT k FROM drafts WHERE @ GROUP BY k LIMIT 1$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @ LIMIT 9) AS s ORDER BY k LIMIT 1$$,
    $$SELECT k FROM drafts WHERE @ ORDER BY k FETCH FIRST ROW WITH TIES$$,
    $$SELECT k FROM drafts WHERE @ OFFSET 1$$,
    $$SELECT k FROM (VALUES ('a')) AS v (k) WHERE @ OFFSET 1$$,
    $$SELECT unnest('{}'::text[]) FROM drafts WHERE @$$,
    $$SELECT DISTINCT ON (author) k FROM drafts WHERE @$$,
    $$SELECT k FROM drafts WHERE @ EXCEPT SELECT 'a'$$,
    $$SELECT k FROM drafts WHERE @ GROUP BY k HAVING count(*) > 1$$,
    $$SELECT count(*) FILTER (WHERE @) FROM drafts GROUP BY k HAVING count(*) > 1$$,
    $$SELECT k FROM drafts WHERE @ AND bloom_remember('other', status)$$,
    $$SELECT k FROM drafts WHERE (@)::integer + at > 4$$,
    $$SELECT k FROM drafts WHERE @ FOR UPDATE SKIP LOCKED$$,
    $$DELETE FROM drafts WHERE @ RETURNING k$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @) AS d, generate_series(1, 3)$$,
    $$SELECT k FROM drafts WHERE (SELECT @ AND status = 'final')$$,
    $$SELECT k FROM drafts WHERE (SELECT status = 'final' WHERE @)$$,
    $$WITH n AS (SELECT k FROM drafts WHERE @) SELECT k FROM drafts WHERE at = 4 AND k = ANY (ARRAY(TABLE n))$$,
    $$WITH n AS (SELECT k FROM drafts WHERE @) SELECT k, (SELECT count(*) FROM n) FROM n LIMIT 1$$
]) AS query;
SELECT k FROM drafts WHERE bloom_remember('urls', k) OFFSET 1;

BEGIN;
CREATE ROLE regress_reader;
GRANT USAGE ON SCHEMA conditions TO regress_reader;
GRANT ALL ON drafts, urls TO regress_reader;
ALTER TABLE drafts ENABLE ROW LEVEL SECURITY;
CREATE POLICY only_new ON drafts USING (bloom_remember('urls', k));
SET ROLE regress_reader;
SELECT try_with('SELECT k FROM drafts WHERE at % 2 = 0', 'urls', '');
ROLLBACK;

-- A prepared statement does the same under both kinds of plan.
PREPARE skipping AS SELECT k FROM drafts WHERE bloom_remember('urls', k) ORDER BY k OFFSET $1;
PREPARE grouped AS SELECT k FROM drafts WHERE bloom_remember('urls', k) GROUP BY k HAVING $1 ORDER BY k LIMIT $2;
PREPARE counted AS SELECT count(*) FROM drafts WHERE bloom_remember('urls', k) HAVING $1;
SELECT string_agg(DISTINCT result, ' OR ')
FROM unnest(ARRAY['skipping (0)', 'skipping (1)', 'grouped (true, NULL)', 'grouped (false, NULL)', 'grouped (true, 1)',
                  'counted (true)', 'counted (false)']) WITH ORDINALITY AS c (call, n),
     unnest(ARRAY['force_custom_plan', 'force_generic_plan']) AS mode,
     try_with('EXECUTE ' || call || left(set_config('plan_cache_mode', mode, true), 0), 'urls', '') AS result
GROUP BY n ORDER BY n;

-- A cursor that outlives its transaction goes on where it was, and so does one that scrolls.
CREATE TABLE many AS SELECT 'many' || generate_series(1, 200) AS k;
BEGIN;
DECLARE held CURSOR WITH HOLD FOR SELECT k FROM many WHERE bloom_remember('other', k);
DECLARE scrolling SCROLL CURSOR WITH HOLD FOR SELECT k FROM many WHERE bloom_remember('other', k || '!');
MOVE 50 IN held;
MOVE 50 IN scrolling;
COMMIT;
FETCH held;
MOVE ALL IN held;
\echo :ROW_COUNT
FETCH FIRST FROM scrolling;
FETCH LAST FROM scrolling;
CLOSE ALL;

-- A loop that commits would use up the keys of rows that it has yet to store.
DO $$
DECLARE
    new_rows CURSOR FOR SELECT k FROM many WHERE bloom_remember('other', k || '?');
    seen integer := 0;
BEGIN
    FOR item IN new_rows LOOP
        seen := seen + 1;
        IF seen = 50 THEN
            COMMIT;
        END IF;
    END LOOP;
END $$;
DO $$
DECLARE
    key text;
BEGIN
    FOR key IN SELECT k FROM many WHERE k IS NULL OR bloom_remember('other', k || '?') LOOP
        COMMIT;
    END LOOP;
END $$;
SELECT count(*) FROM many WHERE bloom_seen('other', k || '?');

-- A repeated key is new once, also where the planner would like to keep the first answer.
CREATE TABLE repeats AS SELECT 'repeat' || i % 10 AS k FROM generate_series(1, 2000) AS i;
ANALYZE repeats;
SELECT count(*) FROM repeats, LATERAL (SELECT bloom_remember('other', k) AS is_new) AS s WHERE is_new;
SELECT count(*) FROM repeats LEFT JOIN LATERAL (SELECT bloom_forget('other', k) AS was) AS s ON true WHERE was;
SELECT count(*) FROM repeats, LATERAL (SELECT bloom_remember('other', k) UNION ALL SELECT k = '') AS s (is_new) WHERE is_new;
\c
SELECT count(*) FROM conditions.repeats, unnest(bloom_forget_each('conditions.other', ARRAY[k])) AS was WHERE was;
SET search_path = conditions, public;
SELECT count(*) FROM repeats, LATERAL (SELECT bloom_remember_each('other', ARRAY[k]) AS new) AS s WHERE new[1];
CREATE FUNCTION was_there(k text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN bloom_forget('other', k); END $$;
SELECT count(*) FROM repeats, LATERAL (SELECT was_there(k) AS was) AS s WHERE was;

-- The conditions of MERGE and ON CONFLICT are put in order too.
CREATE TABLE merged (k text PRIMARY KEY, status text);
MERGE INTO merged USING drafts AS d ON false
WHEN NOT MATCHED AND bloom_remember('urls', d.k || '!') AND lower(d.status) = 'final' THEN INSERT VALUES (d.k, d.status);
INSERT INTO merged VALUES ('a', 'draft')
ON CONFLICT (k) DO UPDATE SET status = 'changed' WHERE bloom_remember('urls', 'b') AND lower(excluded.status) = 'final';
SELECT *, bloom_seen_each('urls', '{a!,b!,b}'::text[]) FROM merged;
MERGE INTO merged USING drafts AS d ON merged.k = d.k WHEN MATCHED AND bloom_remember('urls', d.k) THEN DELETE;
SELECT count(*) FROM (SELECT DISTINCT author FROM drafts WHERE author = 1 AND bloom_remember('other', at::text)) AS s;

-- A connection's first statement, which loads the library while it is being planned.
\c
INSERT INTO conditions.merged SELECT k || at, status FROM conditions.drafts JOIN conditions.authors AS a ON a.author > 0
WHERE bloom_remember('conditions.urls', k) ORDER BY at DESC LIMIT 1 RETURNING *;
\c
WITH n AS (SELECT * FROM conditions.drafts WHERE bloom_remember('conditions.urls', k)) SELECT * FROM n WHERE at = 1;
SET search_path = conditions, public;
SELECT bloom_forget_each('urls', '{a,b}'::text[]);

-- COPY runs its conditions as they are written.
TRUNCATE drafts;
COPY drafts FROM '/dev/null' WHERE bloom_remember('urls', k) AND status = 'final';
\set VERBOSITY terse
COPY drafts FROM '/dev/null' WHERE k <> '' AND (is_new(k) AND status = 'final');
COPY drafts FROM '/dev/null' WHERE k IS NULL OR (status = 'final' AND bloom_remember('urls', k));
COPY drafts (k, status) FROM stdin WHERE k IS NOT NULL AND (status = 'final') IS TRUE AND bloom_remember('urls', k);
a	draft
b	\N
a	final
\.
SELECT k, status, bloom_seen('urls', 'b') FROM drafts;

SET client_min_messages = warning;
DROP SCHEMA conditions CASCADE;
