-- The false-positive rate stays at or under p, however the keys arrive.

SELECT n, hits(f, 1, n) = n AS all_found, hits(f, 1000001, 1300000) <= 2 AS keeps_p
FROM unnest(ARRAY[1, 10, 65, 100]) AS n, filled(n, 1e-7, 1, n) AS f;

-- Twenty times too many keys.
SELECT layers, hits(f, 1, 20000) AS found, hits(f, 1000001, 1200000) <= 2000 AS keeps_p
FROM filled(1000, 0.01, 1, 20000) AS f, bloom_info(f);

-- One key 20,000 times is one key.
SELECT layers, bloom_count(f) < 1020 AS counted_once
FROM bloom_add_all(filled(1000, 0.01, 1, 999), array_fill('again'::text, ARRAY[20000])) AS f, bloom_info(f);

-- The rates of many layers do not add up to more than p.
CREATE FUNCTION fed_in_batches() RETURNS bloom LANGUAGE plpgsql AS $$
DECLARE
    f bloom := bloom_new(100, 0.01);
BEGIN
    FOR i IN 1..100000 BY 50 LOOP
        f := bloom_add_all(f, keys(i, i + 49));
    END LOOP;
    RETURN f;
END $$;
SELECT layers, hits(f, 1, 100000) AS found, current_p <= p AS says_it_keeps_p,
       hits(f, 1000001, 1200000) <= 2000 AS keeps_p, abs(keys - 100000) < 1000 AS counted
FROM fed_in_batches() AS f, bloom_info(f);
DROP FUNCTION fed_in_batches;
