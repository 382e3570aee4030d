-- Values of format 2, which keep whole hashes: I/O, probes in place and from a copy, and combining.
SET max_parallel_workers_per_gather = 0;
CREATE FUNCTION listed(first bigint, last bigint) RETURNS bloom LANGUAGE sql IMMUTABLE
RETURN bloom_add_all('bloom2:any:n=0:p=0:AgBAAAAAAAAcTNmhuPHEOgAAAAAAAAAAAAAAAAAAAAA=', keys(first, last));
CREATE TABLE lists WITH (autovacuum_enabled = off) AS
SELECT size, listed(1, size) AS f FROM unnest(ARRAY[0, 1, 100, 1000, 200000]) AS size;

SELECT size, i.* FROM lists, bloom_info(f) AS i ORDER BY size;
SELECT size, f::text::bloom = f AS as_text, f::bytea::bloom = f AS as_bytes, split_part(f::text, ':', 1) AS prefix
FROM lists ORDER BY size;
SELECT outcome(format('SELECT %L::bytea::bloom', set_byte(f::bytea, at, get_byte(f::bytea, at) # 1))), count(*)
FROM lists, generate_series(0, length(f::bytea) - 1) AS at WHERE size = 100 GROUP BY 1;

-- One key takes the header and two slices.
SET bloomx.cache_size = 0;
SELECT toast_reads('lists', $$SELECT f @> 'key1' FROM lists WHERE size = 200000$$) BETWEEN 3 AND 5 AS few_pages;
SELECT f @> 1 FROM lists WHERE size = 100;

-- The answers are exact, in place and from a copy.
SELECT size, hits(f, 1, 2000) AS first_keys, hits(f, 199001, 201000) AS last_keys FROM lists ORDER BY size;
RESET bloomx.cache_size;
SELECT size, hits(f, 1, 400000) FROM lists ORDER BY size;
SELECT toast_reads('lists', 'SELECT hits(f, 1, 2000) FROM lists WHERE size = 200000') AS pages_with_a_copy;

-- The same keys give the same bytes, however they came together.
SELECT bloom_add_all(f, keys(150001, 200100)) = listed(1, 200100) AS added,
       (f | listed(199001, 200100)) = listed(1, 200100) AS united,
       (f & listed(199001, 200100)) = listed(199001, 200000) AS intersected,
       (SELECT bloom_union_agg(f) FROM lists) = f AS aggregated
FROM lists WHERE size = 200000;
SELECT listed(1, 10) | bloom_new(10);
SELECT outcome('SELECT filled(100, 0.01, 1, 100) & listed(1, 10)');

-- Just after a procedure's COMMIT there is no snapshot, and a stored filter is still read.
CREATE FUNCTION stored_list() RETURNS bloom LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT f FROM lists WHERE size = 200000);
END $$;
CREATE DOMAIN checked AS text CHECK (stored_list() @> coalesce(VALUE, 'key1'));
DO $$ BEGIN COMMIT; DECLARE variable checked; BEGIN END; END $$;

DROP DOMAIN checked;
DROP FUNCTION listed, stored_list;
DROP TABLE lists;
