-- Filter tables of whole hashes: forgetting, and growing by splits.
\pset null (null)
SELECT bloom_create_table('f', 1000);
SELECT bloom_forget('f', 'a') AS from_empty, bloom_remember('f', 'a');
SELECT bloom_forget('f', 'a') AS first, bloom_forget('f', 'a') AS again, bloom_seen('f', 'a') AS in_this_snapshot,
       bloom_forget('f', NULL::text) AS null_key;
SELECT bloom_seen('f', 'a'), bloom_remember_each('f', '{a,b,c}'::text[]);
SELECT bloom_forget_each('f', '{a,x,NULL,a,c}'::text[]), bloom_forget_each('f', NULL::text[]) AS no_array;
SELECT bloom_seen_each('f', '{a,b,c}'::text[]), keys, capacity, p, current_p = 2 ^ -64::float8 AS rate FROM bloom_tables;

-- A rollback undoes a removal, also one that was written early and overrides a pending key.
BEGIN;
SELECT bloom_remember('f', 'outer');
SAVEPOINT inner_work;
SELECT bloom_forget('f', 'outer'), bloom_forget('f', 'b'), cardinality(bloom_remember_each('f', keys(1, 70000)));
SELECT bloom_seen_each('f', '{outer,b,key1}'::text[]);
ROLLBACK TO inner_work;
SELECT bloom_seen_each('f', '{outer,b,key1}'::text[]);
SAVEPOINT inner_work;
SELECT bloom_forget('f', 'outer'), cardinality(bloom_remember_each('f', keys(1, 70000)));
COMMIT;
SELECT bloom_seen_each('f', '{outer,b,key1}'::text[]), keys FROM bloom_tables;

-- A load brings keys back, whether their removal is pending or in the log.
SELECT bloom_forget('f', 'key1');
BEGIN;
SELECT bloom_forget('f', 'key2'), bloom_load('f', 'SELECT unnest(keys(1, 2))');
COMMIT;
SELECT bloom_seen_each('f', keys(1, 2));

-- Keys that a statement writes early stay hidden from it, and those of earlier ones do not.
SELECT bloom_create_table('t_key_bloom');
CREATE TABLE offered AS SELECT unnest(keys(1, 140000) || keys(1, 140000)) AS key;
BEGIN;
SELECT bloom_remember('t_key_bloom', 'key140000');
SELECT count(*) FILTER (WHERE is_new) AS new, count(*) FILTER (WHERE was_seen) AS seen
FROM (SELECT bloom_remember('t_key_bloom', key), bloom_seen('t_key_bloom', key) FROM offered) AS s (is_new, was_seen);
ROLLBACK;

-- A cursor that was not used before then cannot tell its keys from later ones, and says so.
BEGIN;
SELECT bloom_remember('t_key_bloom', 'before');
DECLARE unused CURSOR FOR SELECT bloom_seen('t_key_bloom', 'after');
SELECT bloom_remember('t_key_bloom', 'after');
SELECT cardinality(bloom_remember_each('t_key_bloom', keys(1, 70000)));
FETCH unused;
ROLLBACK;
DROP TABLE t_key_bloom;

-- With keep_deleted, a key that is forgotten stays so until its row is inserted again, or a rebuild.
CREATE TABLE t (key text);
SELECT bloom_track('t', 'key', keep_deleted => true);
INSERT INTO t VALUES ('a'), ('b');
SELECT bloom_forget_each('t_key_bloom', '{a,b}'::text[]);
INSERT INTO t VALUES ('a');
SELECT bloom_seen_each('t_key_bloom', '{a,b}'::text[]);
SELECT bloom_rebuild('t_key_bloom');
SELECT bloom_seen_each('t_key_bloom', '{a,b}'::text[]);
DROP TABLE t_key_bloom, t, offered, f;

-- A thousand times its n, with every other batch forgotten again.
SELECT bloom_create_table('grown', 1000);
DO $$
BEGIN
    FOR i IN 0..39 LOOP
        PERFORM bloom_remember_each('grown', ARRAY(SELECT i * 50000 + generate_series(1, 50000)));
        COMMIT;
        IF i % 2 = 1 THEN
            ASSERT true = ALL (bloom_forget_each('grown', ARRAY(SELECT (i - 1) * 50000 + generate_series(1, 50000))));
        END IF;
    END LOOP;
END $$;
SELECT keys, (SELECT count(*) BETWEEN 24 AND 32 FROM grown WHERE bucket = -1 AND entry % 4294967296 = 0) AS is_split FROM bloom_tables;
SELECT count(*) AS wrong
FROM unnest(bloom_seen_each('grown', ARRAY(SELECT generate_series(1, 2000000)))) WITH ORDINALITY AS a (seen, i)
WHERE seen <> ((i - 1) / 50000 % 2 = 1);

-- The space of forgotten keys is given back.
SELECT cardinality(bloom_forget_each('grown', ARRAY(SELECT generate_series(1, 2000000))));
SELECT keys, (SELECT max(coalesce(pg_column_size(filter), pg_column_size(hashes))) < 100 FROM grown) AS is_small FROM bloom_tables;
DROP TABLE grown;

-- Bloom bits cannot forget, and forgetting needs DELETE.
SELECT bloom_forget(bloom_create_table('bits', 1000, 0.01), 1);
CREATE ROLE regress_forgetter;
SELECT bloom_create_table('f', 1);
GRANT SELECT, INSERT ON f TO regress_forgetter;
SET ROLE regress_forgetter;
SELECT bloom_remember('f', 1), bloom_forget('f', 1);
RESET ROLE;
REVOKE INSERT ON f FROM regress_forgetter;
GRANT DELETE ON f TO regress_forgetter;
SET ROLE regress_forgetter;
SELECT outcome($$SELECT bloom_forget('f', 1)$$) AS forget, outcome($$SELECT bloom_forget('f', 1), bloom_remember('f', 1)$$) AS both;
RESET ROLE;
DROP TABLE f;
DROP ROLE regress_forgetter;

-- One statement can create a filter table and load it.
SELECT bloom_create_table('at_once', 10), bloom_load('at_once', 'SELECT generate_series(1, 3)');
SELECT bloom_seen('at_once', 3), bloom_seen('at_once', 4);
DROP TABLE at_once;
