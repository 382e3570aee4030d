-- bloom_remember in a condition remembers only the rows that the statement keeps.
SELECT bloom_create_table('urls', 1000, 1e-9);
CREATE TABLE drafts (k text, status text, author integer) PARTITION BY LIST (author);
CREATE TABLE drafts_1 PARTITION OF drafts DEFAULT;
INSERT INTO drafts VALUES ('a', 'draft', 1), ('a', NULL, 1), ('a', 'final', 2), ('b', 'draft', 1);
CREATE TABLE authors AS SELECT 2 AS author;
CREATE FUNCTION is_new(k text) RETURNS boolean LANGUAGE sql RETURN bloom_remember('urls', k);

-- The rows of a query and the keys that it leaves, or its SQLSTATE.  Rolls back.
CREATE FUNCTION try(query text, OUT result text, OUT remembered boolean[]) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('WITH q AS (%s) SELECT string_agg(q::text, '' '') FROM q', replace(query, '@', $k$bloom_remember('urls', k)$k$))
        INTO result;
    remembered := bloom_seen_each('urls', ARRAY['a', 'b']);
    RAISE division_by_zero;
EXCEPTION
    WHEN division_by_zero THEN RETURN;
    WHEN feature_not_supported THEN result := SQLERRM;
END $$;

\pset format unaligned
-- Each of these gives the final row of a, and remembers only a.
SELECT result, remembered FROM unnest(ARRAY[
    $$SELECT k, status FROM drafts WHERE lower(status) = 'final' AND @$$,
    $$SELECT k, status FROM drafts WHERE @ AND lower(status) = 'final'$$,
    $$SELECT k, status FROM drafts WHERE is_new(k) AND lower(status) = 'final'$$,
    $$SELECT k, status FROM drafts WHERE @ AND (SELECT count(*) FROM pg_class WHERE status = 'final') > 0$$,
    $$SELECT k, status FROM drafts WHERE k IS NULL OR (@ AND status = 'final')$$,
    $$SELECT k, status FROM (SELECT * FROM drafts WHERE @) AS s WHERE lower(status) = 'final'$$,
    $$SELECT k, status FROM (SELECT DISTINCT * FROM drafts) AS s WHERE @ AND lower(status) = 'final'$$,
    $$SELECT k, status FROM drafts GROUP BY k, status HAVING @ AND max(lower(status)) = 'final'$$,
    $$SELECT k, status FROM drafts WHERE status = 'final' AND @ LIMIT 1$$,
    $$SELECT min(k) FILTER (WHERE @ AND status = 'final'), 'final' FROM drafts$$,
    $$SELECT k, status FROM drafts WHERE @ AND status = 'final' UNION SELECT 'a', 'final'$$,
    $$SELECT k, status FROM drafts AS d (text), unnest(ARRAY[text]) AS k WHERE @ AND lower(status) = 'final'$$,
    $$SELECT k, status FROM (VALUES ('a', 'final')) AS v (k, status) WHERE @ AND random() < 2$$,
    $$WITH kept AS MATERIALIZED (SELECT k, status FROM drafts JOIN authors USING (author)) SELECT * FROM kept WHERE @$$
]) AS query, try(query);
SELECT * FROM try($$SELECT k FROM (VALUES ('a')) AS v (k) WHERE @ AND random() + random() + random() < 0$$);

-- These could discard a row after its key was remembered.
SELECT result FROM unnest(ARRAY[
    $$SELECT k FROM drafts JOIN authors USING (author) WHERE @$$,
    $$SELECT k FROM drafts WHERE author IN (TABLE authors) AND @$$,
    $$SELECT k FROM authors LEFT JOIN drafts ON drafts.author > authors.author OR @$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @ LIMIT 9) AS s JOIN authors USING (author)$$,
    $$SELECT k FROM drafts WHERE @ ORDER BY status LIMIT 1$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @ ORDER BY status) AS s LIMIT 1$$,
    $$SELECT k FROM (SELECT * FROM drafts WHERE @ LIMIT 9) AS s WHERE status = 'final'$$,
    $$SELECT DISTINCT ON (author) k FROM drafts WHERE @$$,
    $$SELECT k FROM drafts WHERE @ EXCEPT SELECT 'a'$$,
    $$SELECT k FROM (SELECT k, row_number() OVER () FROM drafts WHERE @) AS s WHERE row_number <= 1$$,
    $$SELECT k FROM drafts WHERE @ OFFSET 1$$,
    $$SELECT k FROM drafts WHERE @ GROUP BY k HAVING count(*) > 1$$,
    $$SELECT k FROM drafts WHERE @ FOR UPDATE SKIP LOCKED$$,
    $$DELETE FROM drafts WHERE @ RETURNING k$$
]) AS query, try(query);
\pset format aligned
SELECT k FROM drafts JOIN authors USING (author) WHERE bloom_remember('urls', k);

-- The conditions of MERGE and ON CONFLICT are put in order too.
CREATE TABLE merged (k text PRIMARY KEY, status text);
MERGE INTO merged USING drafts AS d ON false
WHEN NOT MATCHED AND bloom_remember('urls', d.k || '!') AND lower(d.status) = 'final' THEN INSERT VALUES (d.k, d.status);
INSERT INTO merged VALUES ('a', 'draft')
ON CONFLICT (k) DO UPDATE SET status = 'changed' WHERE bloom_remember('urls', 'b') AND lower(excluded.status) = 'final';
SELECT *, bloom_seen_each('urls', '{a!,b!,b}'::text[]) FROM merged;

-- COPY runs its conditions as they are written.
TRUNCATE drafts;
COPY drafts FROM '/dev/null' WHERE bloom_remember('urls', k) AND status = 'final';
COPY drafts FROM stdin WHERE status = 'final' AND bloom_remember('urls', k);
a	draft	1
a	final	1
\.
TABLE drafts;

DROP FUNCTION try, is_new;
DROP TABLE urls, drafts, authors, merged;
