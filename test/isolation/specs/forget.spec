# bloom_forget waits, rolls back and fails to serialize as DELETE does.

setup
{
    SELECT bloom_remember(bloom_create_table('f'), 1);
    -- Enough keys that the transaction writes its changes before it commits.
    CREATE FUNCTION write_early() RETURNS void LANGUAGE sql AS $$
        SELECT bloom_remember_each('f', ARRAY(SELECT generate_series(1000, 71000))) $$;
}

teardown { DROP TABLE f; DROP FUNCTION write_early; }

session a
setup            { BEGIN; }
step a_forget    { SELECT bloom_forget('f', 1); }
step a_put_back  { SELECT bloom_remember('f', 1); }
step a_remember  { SELECT bloom_remember('f', 2); }
step a_write     { SELECT FROM write_early(); }
step a_commit    { COMMIT; }
step a_rollback  { ROLLBACK; }

session b
step b_begin_rr  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step b_forget    { SELECT bloom_forget('f', 1); }
step b_forget_2  { SELECT bloom_forget('f', 2); }
step b_remember  { SELECT bloom_remember('f', 1); }
step b_remember_2 { SELECT bloom_remember('f', 2); }
step b_seen      { SELECT bloom_seen_each('f', ARRAY[1, 2]); }
step b_commit    { COMMIT; }

# The second waits for the first's outcome, whether that is held in memory or in rows.
permutation a_forget b_seen b_forget a_commit b_seen
permutation a_forget b_forget a_rollback b_seen
permutation a_forget b_remember a_commit b_seen
permutation a_forget a_write b_remember a_commit b_seen
permutation a_forget a_write b_forget a_rollback b_seen
permutation a_remember a_write b_remember_2 a_commit

# A key that is not there yet is not waited for.
permutation a_remember b_forget_2 a_commit b_seen
permutation a_remember a_write b_forget_2 a_commit b_seen

# REPEATABLE READ removes only what it sees, and fails if another has been there first.
permutation b_begin_rr a_remember a_commit b_forget_2 b_commit b_seen
permutation b_begin_rr a_forget b_forget a_commit b_commit
permutation b_begin_rr a_forget b_forget a_rollback b_commit b_seen
permutation b_begin_rr a_forget a_write a_put_back a_commit b_forget b_commit
