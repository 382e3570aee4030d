-- Measured false-positive rates beside current_p: a million keys, in a filter
-- sized for them and in one grown from n = 1,000, probed with 50 million others.
CREATE FUNCTION integers(first bigint, last bigint) RETURNS bigint[] LANGUAGE sql
RETURN ARRAY(SELECT generate_series(first, last));
CREATE FUNCTION urls(first bigint, last bigint) RETURNS text[] LANGUAGE sql
RETURN ARRAY(SELECT url(generate_series(first, last)));
CREATE FUNCTION uuids(first bigint, last bigint) RETURNS uuid[] LANGUAGE sql
RETURN ARRAY(SELECT md5(generate_series(first, last)::text)::uuid);

CREATE TABLE rates (kind text, p numeric, is_grown boolean, f bloom, hits bigint DEFAULT 0);
INSERT INTO rates
SELECT kind, p, is_grown, bloom_new(CASE WHEN is_grown THEN 1e3 ELSE 1e6 END, p)
FROM unnest(ARRAY['integers', 'urls', 'uuids']) AS kind, unnest(ARRAY[0.1, 0.01, 0.001, 0.0001, 0.00001, 0.000001]) AS p,
     unnest(ARRAY[false, true]) AS is_grown;

SELECT format('UPDATE rates SET f = bloom_add_all(f, (SELECT %s(%s, %s))) WHERE kind = %1$L', kind, first, first + 19999)
FROM (SELECT DISTINCT kind FROM rates) AS kinds, generate_series(1, 1000000, 20000) AS first \gexec
SELECT format('UPDATE rates SET hits = hits + trues(bloom_contains_each(f, (SELECT %s(%s, %s)))) WHERE kind = %1$L', kind, first, first + 999999)
FROM (SELECT DISTINCT kind FROM rates) AS kinds, generate_series(1000001, 51000000, 1000000) AS first \gexec

\pset footer off
SELECT rates.p, max(layers) AS layers,
       max(shown) FILTER (WHERE kind = 'integers') AS integers,
       max(shown) FILTER (WHERE kind = 'urls') AS "URLs",
       max(shown) FILTER (WHERE kind = 'uuids') AS "UUIDs",
       round(max(abs(hits - current_p * 5e7) / sqrt(current_p * 5e7))::numeric, 1) AS "worst deviation"
FROM rates, bloom_info(f),
     format('%s / %s', round(hits / 5e7 / rates.p, 3), round(current_p::numeric / rates.p, 3)) AS shown
GROUP BY rates.p, is_grown ORDER BY rates.p DESC, is_grown;
