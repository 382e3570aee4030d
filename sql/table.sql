-- Filter tables: creating, remembering, probing and loading.
\pset null (null)
SELECT bloom_create_table('urls', 1000, 0.001);
SELECT filter, source, keys, capacity, p, current_p, key_type FROM bloom_tables;
SELECT bloom_seen('urls', 'a') AS before, bloom_remember('urls', 'a') AS first, bloom_remember('urls', 'a') AS again,
       bloom_seen('urls', 'a') AS in_this_snapshot;
SELECT bloom_seen('urls', 'a') AS afterwards, bloom_seen('urls', NULL::text) AS null_seen,
       bloom_remember('urls', NULL::text) AS null_is_new;
SELECT bloom_remember_each('urls', '{b,a,NULL,b,c,NULL}'::text[]), bloom_remember_each('urls', '{}'::text[]) AS empty,
       bloom_remember_each('urls', NULL::text[]) AS no_array;
SELECT bloom_seen_each('urls', '{{a,x},{NULL,c}}'::text[]), bloom_seen_each('urls', NULL::text[]) AS no_array;
SELECT keys, key_type FROM bloom_tables;

SELECT bloom_seen('urls', 1);
SELECT call, outcome('SELECT ' || call) FROM unnest(ARRAY[
    $$bloom_remember('urls', 1)$$, $$bloom_seen_each('urls', ARRAY[1])$$, $$bloom_load('urls', 'SELECT 1')$$,
    $$bloom_seen(NULL, 'a')$$, $$bloom_remember(NULL, 'a')$$, $$bloom_seen(1::regclass, 'a')$$,
    $$bloom_create_table('urls', 1)$$, $$bloom_create_table('x', 0.01, 1000)$$, $$bloom_create_table('x', 1e12)$$,
    $$bloom_create_table('x', NULL, 0.1)$$, $$bloom_create_table('a b', 1)$$, $$bloom_create_table('nowhere.x', 1)$$,
    $$bloom_load('urls', 'SELECT 1, 2')$$, $$bloom_load('urls', 'SELECT now()')$$, $$bloom_load('urls', '')$$,
    $$bloom_load('urls', 'SELECT ''a''; DROP TABLE urls')$$, $$bloom_load('urls', 'DROP TABLE urls')$$,
    $$bloom_repair('urls')$$, $$bloom_untrack('urls')$$]) AS call;
SELECT bloom_create_table('x', 1e9, 1e-9);
SELECT bloom_create_table('URLS', 5, if_not_exists => true);
SELECT bloom_create_table('pg_temp."Odd ""name"".x"', 5) AS odd \gset
SELECT :'odd' AS name, bloom_remember(:'odd', 1);
DROP TABLE :odd;
BEGIN READ ONLY;
SELECT bloom_remember('urls', 'x');
ROLLBACK;

-- Every key type.
SELECT type, outcome(format($$DO $do$ BEGIN
    PERFORM bloom_create_table('typed', 10);
    ASSERT bloom_remember('typed', %1$s) AND NOT bloom_remember('typed', %1$s);
    ASSERT bloom_seen('typed', %1$s) AND bloom_seen_each('typed', ARRAY[%1$s]) = '{t}';
    PERFORM bloom_create_table('loaded', 10);
    PERFORM bloom_load('loaded', %1$L);
    ASSERT bloom_remember_each('loaded', ARRAY[%1$s]) = '{f}';
    DROP TABLE typed, loaded;
END $do$ $$, key))
FROM (VALUES ('smallint', '-1'), ('integer', '-1'), ('bigint', '-1'), ('char(5)', 'é'), ('varchar', 'é'), ('bytea', '\x00'),
             ('uuid', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11')) AS v (type, literal), format('(SELECT %L::%s)', literal, type) AS key;

-- Keys are rolled back as rows are, folded or not.
BEGIN;
SELECT trues(bloom_remember_each('urls', keys(1, 10)));
SAVEPOINT more;
SELECT trues(bloom_remember_each('urls', keys(1, 20000))) > 19950 AS many_new;
ROLLBACK TO more;
SELECT trues(bloom_seen_each('urls', keys(1, 20000)));
SELECT trues(bloom_remember_each('urls', keys(1, 15)));
ROLLBACK;
SELECT trues(bloom_seen_each('urls', keys(1, 20000)));

-- One call site across statements, errors and commits; and a cursor's snapshot.
DO $$
BEGIN
    FOR i IN 1..6 LOOP
        BEGIN
            FOR round IN 1..2 LOOP
                ASSERT bloom_seen('urls', 'loop' || i / 2) = (round = 2 OR i % 2 = 1 AND i > 1);
                PERFORM bloom_remember('urls', 'loop' || i / 2);
            END LOOP;
            IF i = 1 THEN RAISE division_by_zero; END IF;
        EXCEPTION WHEN division_by_zero THEN
            ASSERT NOT bloom_seen('urls', 'loop0');
        END;
        COMMIT;
    END LOOP;
END $$;
CREATE FUNCTION is_seen(key text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN bloom_seen('urls', key); END $$;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SAVEPOINT same_snapshot;
SELECT bloom_remember('urls', 'brief');
SELECT bool_and(is_seen('brief')) FROM generate_series(1, 10);
ROLLBACK TO same_snapshot;
SELECT is_seen('brief');
COMMIT;
DROP FUNCTION is_seen;
BEGIN;
DECLARE earlier CURSOR FOR SELECT bloom_seen('urls', 'a') AS old_key, bloom_seen('urls', 'key1') AS later_key;
SELECT trues(bloom_remember_each('urls', keys(1, 20000))) > 0 AS folded;
FETCH earlier;
ROLLBACK;

-- A hundred times its n, in batches and row by row: it keeps p, and its log stays short.
SELECT bloom_create_table('grown', 2000, 0.01);
DO $$
BEGIN
    FOR i IN 0..89 LOOP
        PERFORM bloom_remember_each('grown', keys(i * 2000 + 1, i * 2000 + 2000));
        COMMIT;
    END LOOP;
END $$;
SELECT count(*) FILTER (WHERE bloom_remember('grown', 'key' || 180001 + i % 20000)) BETWEEN 19700 AND 20000 AS each_new_once
FROM generate_series(1, 30000) AS i;
SELECT count(*) FILTER (WHERE bloom_seen('grown', key)) AS by_row, trues(bloom_seen_each('grown', keys(1, 200000))) AS by_array
FROM unnest(keys(1, 200000)) AS key;
SELECT trues(bloom_remember_each('grown', keys(1, 200000))) AS new_again;
SELECT trues(bloom_seen_each('grown', keys(1000001, 1200000))) <= 2000 AS keeps_p, current_p <= p AS says_so,
       abs(keys - 200000) < 2000 AS counted, (SELECT sum(length(hashes)) / 8 FROM grown) < 30000 AS folded
FROM bloom_tables WHERE filter = 'grown'::regclass;

-- Loading spills past maintenance_work_mem, and reports its progress.
SELECT bloom_create_table('loaded', 200000, 0.0001);
SET maintenance_work_mem = '1MB';
SELECT bloom_load('loaded', 'SELECT nullif(i, 0) FROM generate_series(0, 100000) AS i;');
PREPARE in_own_portal AS SELECT generate_series(-131072, -1);
SELECT bloom_load(bloom_create_table('executed', 200000), 'EXECUTE in_own_portal');
SELECT trues(bloom_seen_each('executed', ARRAY(SELECT generate_series(-131072, -1)))) AS found;
SET bloomx.progress_interval = 0;
SELECT bloom_load('loaded', 'SELECT generate_series(50001, 200000)');
RESET bloomx.progress_interval;
SELECT bloom_load('loaded', 'SELECT 1 WHERE false');
SELECT trues(bloom_seen_each('loaded', ARRAY(SELECT generate_series(1, 200000)))) AS found,
       (SELECT max((bloom_info(filter)).layers) FROM loaded) AS layers;
TABLE temporary_files;

-- One key a statement loads nothing.
SELECT toast_reads('loaded', $$SELECT bloom_seen('loaded', 1), bloom_remember('loaded', 2)$$) < 20 AS few_pages;

-- Maintenance.
VACUUM FULL loaded;
REINDEX TABLE CONCURRENTLY loaded;
ALTER TABLE loaded RENAME TO renamed;
SELECT bloom_seen('renamed', 200000), bloom_remember('renamed', 0);

DROP TABLE urls, grown, executed, renamed;
