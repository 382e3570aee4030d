# Repairs wait for each other, block no writer, and leave every count right.
#
# The filter starts out wrong: it lacks key 101 and still has key 1.  The key is a function
# that waits for an advisory lock at key 50, so the test can hold a repair in its scan.

setup
{
    CREATE FUNCTION gate(id integer) RETURNS integer LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        IF id = 50 THEN
            PERFORM pg_advisory_lock_shared(1), pg_advisory_unlock_shared(1);
        END IF;
        RETURN id;
    END $$;
    CREATE TABLE t (id integer) PARTITION BY RANGE (id);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (1) TO (91);
    CREATE TABLE t_2 PARTITION OF t DEFAULT;
    INSERT INTO t SELECT generate_series(1, 100);

    CREATE PROCEDURE damage() LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE t SET id = 101 WHERE id = 1;
        COMMIT;
        EXECUTE (SELECT string_agg(format('DROP TRIGGER %I ON f', tgname), ';') FROM pg_trigger WHERE tgrelid = 'f'::regclass);
        DELETE FROM f WHERE bucket = 2147483647;
        EXECUTE guard FROM guards;
    END $$;
    CREATE PROCEDURE track(keep boolean) LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM bloom_track('t', 'gate(id)', 0, keep, 'f');
        CREATE TABLE guards AS
        SELECT string_agg(format('%s; ALTER TABLE f ENABLE ALWAYS TRIGGER %I', pg_get_triggerdef(oid), tgname), ';') AS guard
        FROM pg_trigger WHERE tgrelid = 'f'::regclass;
        COMMIT;
        CALL damage();
    END $$;
}

teardown { DROP TABLE t, f, guards; DROP ROUTINE gate, damage, track; }

session a
step counted    { CALL track(false); }
step kept       { CALL track(true); }
step a_begin    { BEGIN; }
step a_repair   { SELECT FROM bloom_repair('f'); }
step a_check    { SELECT * FROM bloom_check('f'); }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_begin    { BEGIN; }
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step b_repair   { SELECT FROM bloom_repair('f'); }
step b_write    { INSERT INTO t VALUES (1), (102); DELETE FROM t WHERE id IN (2, 101); }
step b_bulk     { INSERT INTO t SELECT generate_series(1001, 21000); }
step b_truncate { TRUNCATE t_2; }
step b_commit   { COMMIT; }
step b_rollback { ROLLBACK; }

session c
step close      { SELECT FROM pg_advisory_lock(1); }
step open       { SELECT FROM pg_advisory_unlock(1); }
step result     { SELECT bloom_seen_each('f', ARRAY[1, 2, 101, 102]) AS seen, * FROM bloom_check('f'); }

# The second repair must not write the same difference again.
permutation counted a_check a_begin a_repair b_repair a_commit result
permutation counted b_snapshot a_begin a_repair b_repair a_commit b_commit result
permutation counted a_begin a_repair b_repair a_rollback result
permutation kept a_check a_begin a_repair b_repair a_commit result

# A writer commits before the repair does, or after it.
permutation counted close a_repair b_write b_bulk open result
permutation kept close a_repair b_write b_bulk open result
permutation counted a_begin a_repair b_write a_commit result
permutation counted b_begin b_write a_repair b_commit result
permutation kept b_begin b_write a_repair b_commit result
permutation counted b_begin b_write a_repair b_rollback result
permutation counted b_snapshot a_repair b_write b_bulk b_commit result

# A check blocks no writer either, and reports what its snapshot sees.
permutation counted close a_check b_write b_bulk open

# A partition is truncated beside a repair.
permutation counted a_begin a_repair b_truncate a_commit result
permutation counted b_begin b_truncate a_repair b_commit result
