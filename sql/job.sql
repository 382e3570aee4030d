-- The dedup job, with a rollback and a retry.
CREATE TABLE t AS SELECT unnest(keys(1, 100000)) AS key;
CREATE TABLE incoming AS SELECT unnest(keys(50001, 150000) || keys(149001, 150000)) AS new_key;
CREATE TABLE seen AS SELECT bloom_agg(key) AS f FROM t;
SELECT capacity, p, layers, key_type, current_p <= p AS keeps_p FROM seen, bloom_info(f);

PREPARE job AS
WITH added AS (
    INSERT INTO t (key)
    SELECT DISTINCT new_key FROM incoming
    WHERE NOT bloom_contains((SELECT f FROM seen), new_key)
    RETURNING key)
UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM added));

BEGIN;
EXECUTE job;
SELECT count(*) AS first_try FROM t \gset
ROLLBACK;
EXECUTE job;
SELECT count(*) = :first_try AS retry_loses_no_more,
       count(*) = count(DISTINCT key) AS no_duplicates,
       150000 - count(*) <= 12 AS few_skipped,
       bool_and((SELECT f FROM seen) @> key) AS all_found
FROM t;
SELECT layers, current_p <= p AS keeps_p FROM seen, bloom_info(f);

-- A batch with nothing new inserts nothing, and does not write the filter again.
SELECT pg_relation_size(reltoastrelid) AS toast_size FROM pg_class WHERE oid = 'seen'::regclass \gset
EXECUTE job;
UPDATE seen SET f = bloom_add(f, 'key1');
UPDATE seen SET f = bloom_add_all(f, keys(1, 1000));
UPDATE seen SET f = f | (SELECT bloom_agg(key) FROM t WHERE false);
SELECT (SELECT count(*) FROM t) = :first_try AS nothing_inserted,
       pg_relation_size(reltoastrelid) = :toast_size AS not_rewritten
FROM pg_class WHERE oid = 'seen'::regclass;

DROP TABLE t, incoming, seen;
