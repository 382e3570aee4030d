-- n and p are checked before anything is allocated.
SELECT bloom_new(0.01, 1000);
SELECT bloom_new(1000, 0.99);
SELECT bloom_new(-1);
SELECT bloom_new(1e9);
SELECT bloom_new(NULL);

SELECT arguments, outcome(format('SELECT bloom_new(%s)', arguments)) AS bloom_new,
       outcome(format('SELECT bloom_agg(1, %s)', arguments)) AS bloom_agg,
       outcome(format('SELECT bloom_estimate_bytes(%s)', arguments)) AS estimate
FROM unnest(ARRAY[
    '1000, 0', '1000, 1', '1000, -0.1', '1000, 0.51', '1000, 9e-10', '1000, ''NaN''', '1000, ''Infinity''',
    '0, 0.01', '0.5, 0.01', '1e18, 0.01', '''NaN'', 0.01', '''Infinity'', 0.01', '1000, NULL',
    '272e6, 0.0001', '271e6, 0.0001', '1, 0.5', '1, 1e-9']) AS arguments;

-- Until it is filled, a filter of any shape is tiny.  A fractional n rounds up.
SELECT capacity, p, bytes FROM bloom_info(bloom_new(90e6));
SELECT capacity FROM bloom_info(bloom_new(1001 * 1.2));

SELECT n, bloom_estimate_bytes(n, 0.001) = (bloom_info(filled(n, 0.001, 1, n))).bytes AS as_estimated
FROM unnest(ARRAY[1, 64, 65, 1000, 100000]) AS n;
SELECT bloom_estimate_bytes(90e6) <= 226e6 AS ninety_million, bloom_estimate_bytes(1e10, 0.0001) <= 25.5e9 AS ten_billion;
