# While DETACH CONCURRENTLY waits, an older snapshot still routes rows to the partition, and their keys stay unique.

setup
{
    CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
    CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
    CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
    INSERT INTO e VALUES (1, 1), (2, 2);
    SELECT FROM bloom_unique('e', 'k', name => 'f');
    CREATE FUNCTION try_insert(p integer, k integer) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO e VALUES (p, k);
        RETURN 'ok';
    EXCEPTION WHEN OTHERS THEN
        RETURN SQLSTATE;
    END $$;
}

teardown { DROP TABLE e, e1, f; DROP FUNCTION try_insert; }

session a
step a_detach { ALTER TABLE e DETACH PARTITION e1 CONCURRENTLY; }
step a_result { SELECT count(*) = count(DISTINCT k) AS is_unique, bloom_check('f') FROM e1; }

session b
step b_insert { SELECT try_insert(2, 1); }

session c
step c_begin  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM e; }
step c_first  { SELECT FROM try_insert(1, 7); }
step c_second { SELECT try_insert(1, 7) IN ('23505', '55000') AS refused; }
step c_commit { COMMIT; }

permutation c_begin a_detach c_first c_second c_commit a_result

# A dump would show the partition as attached, so its keys are not free until it has left.
permutation c_begin a_detach b_insert c_commit a_result b_insert
