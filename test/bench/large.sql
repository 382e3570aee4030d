-- bloom_load of :keys generated keys, as Bloom bits.
SET client_min_messages = notice;
SET jit = off;
SELECT bloom_create_table('large', :keys, 0.0001) \g /dev/null
SELECT address_space('VmSize') AS before, clock_timestamp() AS started \gset
SELECT bloom_load('large', 'SELECT generate_series(1::bigint, ' || :keys || ')') \g /dev/null
SELECT round(address_space('VmPeak') - :before) AS memory,
       round(extract(epoch FROM clock_timestamp() - :'started')) AS seconds \gset

\x on
SELECT :keys AS keys, :seconds AS seconds, :memory AS "peak private MB", round(bytes / 1e6) AS "table MB", current_p,
       trues(bloom_seen_each(filter, ARRAY(SELECT generate_series(-10000000, -1)))) / 1e7::float8 AS "rate in 10 million",
       true = ALL (bloom_seen_each(filter, ARRAY(SELECT generate_series(1::bigint, :keys, :keys / 10000000 + 1)))) AS "sample all found"
FROM bloom_tables WHERE filter = 'large'::regclass;
