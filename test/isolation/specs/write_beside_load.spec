# A writer of a tracked table waits for a load of the filter at its first change.  Later would be too late: a commit
# has no statement_timeout, and at the end of a subtransaction a function's handler would swallow the error.

setup
{
    CREATE TABLE w (id integer, n integer);
    SELECT bloom_unique('w', 'id', name => 'ids'), bloom_track('w', 'n', keep_deleted => true, name => 'kept');

    CREATE FUNCTION safe_int(value text) RETURNS integer LANGUAGE plpgsql AS $$
    BEGIN
        RETURN value::integer;
    EXCEPTION WHEN OTHERS THEN
        RETURN NULL;
    END $$;
}

teardown { DROP TABLE w, ids, kept; DROP FUNCTION safe_int; }

session a
step a_load   { BEGIN; SELECT FROM bloom_load('kept', 'SELECT 0'); }
step a_commit { COMMIT; }
step result   { SELECT count(*) AS rows, count(*) - count(n) AS nulls FROM w; }

session b
step b_begin  { BEGIN; SET LOCAL lock_timeout = '1ms'; }
step b_many   { INSERT INTO w SELECT i, safe_int(i::text) FROM generate_series(1, 40000) AS i; }
step b_commit { COMMIT; }

# The lock_timeout only ends a wait that the statement_timeout has missed.
step b_one    { SET LOCAL lock_timeout = '10s'; SET LOCAL statement_timeout = '200ms'; INSERT INTO w VALUES (1, 1); }

# This step makes the load stay open until the one before it has ended.
step b_done   { }

permutation a_load b_begin b_many(*) b_done a_commit b_commit result
permutation a_load b_one(*) b_done a_commit result
