# Two dedup jobs on one filter row insert no key twice, and lose none.

setup
{
    CREATE TABLE t (key text);
    INSERT INTO t SELECT 'key' || i FROM generate_series(1, 5000) AS i;
    CREATE TABLE seen AS SELECT bloom_agg(key, 10000, 1e-9) AS f FROM t;
    CREATE PROCEDURE job(first integer, last integer) LANGUAGE sql AS $$
        WITH added AS (
            INSERT INTO t (key)
            SELECT DISTINCT 'key' || i FROM generate_series(first, last) AS i
            WHERE NOT bloom_contains((SELECT f FROM seen), 'key' || i)
            RETURNING key)
        UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM added)) $$;
}

teardown { DROP TABLE t, seen; DROP PROCEDURE job; }

session a
setup           { BEGIN; }
step a_lock     { SELECT FROM seen FOR UPDATE; }
step a_job      { CALL job(4001, 7000); }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_begin    { BEGIN; }
step b_begin_rr { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_lock     { SELECT FROM seen FOR UPDATE; }
step b_job      { CALL job(6001, 8000); }
step b_commit   { COMMIT; }
step check
{
    SELECT count(*) AS rows, count(DISTINCT key) AS keys, bool_and((SELECT f FROM seen) @> key) AS all_found FROM t;
}

permutation a_lock b_begin b_lock a_job a_commit b_job b_commit check
permutation a_lock b_begin b_lock a_job a_rollback b_job b_commit check
permutation a_lock b_begin_rr b_lock a_job a_commit b_commit check
