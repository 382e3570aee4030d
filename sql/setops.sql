-- Union and intersection.
\pset null (null)

-- Exact and layered operands in every pairing.
SELECT a, b, (x | y) = filled(1000, 0.001, 1, greatest(a, 20 + b)) AS union_is_whole,
       x | y = y | x AND x & y = y & x AS commutes,
       hits(x & y, 21, least(a, 20 + b)) = least(a, 20 + b) - 20 AS common_keys_kept,
       hits(x & y, 1, 20) AS others_kept
FROM unnest(ARRAY[30, 64, 600]) AS a, unnest(ARRAY[5, 50, 700]) AS b,
     filled(1000, 0.001, 1, a) AS x, filled(1000, 0.001, 21, 20 + b) AS y;

-- A NULL or shapeless operand of a union gives the other.
SELECT f | NULL = f AS null_right, NULL | f = f AS null_left, f | blank = f AS blank_right, blank | f = f AS blank_left,
       f & blank = blank & f AND bloom_count(f & blank) = 0 AS nothing_in_common, NULL::bloom | NULL AS both_null
FROM (VALUES (filled(100, 0.01, 1, 3)), (filled(100, 0.01, 1, 100))) AS v (f),
     (SELECT bloom_agg('a', 1, 0.1) WHERE false) AS e (blank);
SELECT bloom_new(1) & NULL;

-- Two shapeless filters give one result in either order: the stricter p, and the key type that is known.
WITH shapeless (f) AS (
    SELECT bloom_agg(NULL::text, NULL, p) FROM unnest(ARRAY[0.1, 0.001]) AS p GROUP BY p
    UNION ALL SELECT bloom_agg('a', 1, 0.1) WHERE false
    UNION ALL SELECT bloom_union_agg(bloom_new(1)) WHERE false)
SELECT i.p, i.key_type, count(*) AS pairs, bool_and((a.f | b.f) = (b.f | a.f) AND (a.f & b.f) = (b.f & a.f)) AS commute
FROM shapeless AS a, shapeless AS b, bloom_info(a.f | b.f) AS i
GROUP BY 1, 2 ORDER BY 1, 2;

SELECT filled(1000, 0.01, 1, 1000) | filled(10000, 0.01, 1, 10000);
SELECT bloom_new(1000, 0.01) & bloom_new(1000, 0.001);
SELECT filled(1000, 0.01, 1, 1000) | filled(1000, 0.01, 1001, 2000);

-- Grown filters unite only where their layers match and have room.
CREATE TABLE grown AS SELECT filled(1000, 0.01, 1, 2000) AS f;
SELECT f | f = f AS with_itself, hits(f | filled(1000, 0.01, 2001, 2010), 1, 2010) AS with_a_few_keys,
       f | bloom_add(f, 'x') = bloom_add(f, 'x') AS with_its_successor
FROM grown;
SELECT (a | b) = (b | a) AS commutes FROM filled(1000, 0.01, 1, 5000) AS a, filled(1000, 0.01, 1, 5001) AS b;
SELECT f | filled(1000, 0.01, 1, 20000) FROM grown;
SELECT f & f FROM grown;

-- bloom_union_agg
CREATE TABLE parts AS SELECT i, filled(1000, 0.01, 1 + i * i, (i + 1) * (i + 1)) AS f FROM generate_series(0, 30) AS i;
INSERT INTO parts VALUES (31, NULL), (32, (SELECT bloom_agg('a') WHERE false));
SELECT bloom_union_agg(f) = filled(1000, 0.01, 1, 961) AS forwards,
       bloom_union_agg(f ORDER BY i DESC) = filled(1000, 0.01, 1, 961) AS backwards
FROM parts;
SELECT bool_and(so_far = filled(1000, 0.01, 1, (i + 1) * (i + 1))) AS as_a_window
FROM (SELECT i, bloom_union_agg(f) OVER (ORDER BY i) AS so_far FROM parts WHERE i <= 30) AS w;
SELECT i.* FROM bloom_info((SELECT bloom_union_agg(f) FROM parts WHERE false)) AS i;
SELECT bloom_union_agg(filled(1000, 0.01, i * 1000, i * 1000 + 99)) FROM generate_series(1, 20) AS i;
SELECT outcome('SELECT bloom_union_agg(bloom_new(n)) FROM generate_series(1, 2) AS n') AS mixed_shapes;

DROP TABLE grown, parts;
