# Of two transactions that remember one key, exactly one is told that it is new.

setup
{
    SELECT bloom_create_table('f', 1000, 1e-9);
    SELECT bloom_remember('f', 0);
    -- Enough keys that every segment is folded, and with it the key in dispute.
    CREATE FUNCTION fold_all() RETURNS void LANGUAGE sql AS $$
        SELECT bloom_remember_each('f', ARRAY(SELECT generate_series(1000, 21000))) $$;
}

teardown { DROP TABLE f; DROP FUNCTION fold_all; }

session a
setup            { BEGIN; }
step a_remember  { SELECT bloom_remember('f', 1); }
step a_fold      { SELECT FROM fold_all(); }
step a_load      { SELECT bloom_load('f', 'SELECT 1'); }
step a_savepoint { SAVEPOINT s; }
step a_undo      { ROLLBACK TO s; }
step a_commit    { COMMIT; }
step a_rollback  { ROLLBACK; }

session b
step b_begin_rr  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT bloom_seen('f', 1); }
step b_seen      { SELECT bloom_seen('f', 1); }
step b_remember  { SELECT bloom_remember('f', 1); }
step b_old       { SELECT bloom_remember('f', 0); }
step b_others    { SELECT true = ALL (bloom_remember_each('f', ARRAY(SELECT generate_series(2, 999)))) AS all_new; }
step b_check     { SELECT true = ALL (bloom_seen_each('f', ARRAY(SELECT generate_series(0, 21000)))) AS all_seen; }
step b_commit    { COMMIT; }

# The second waits for the first's outcome.  A probe does not.
permutation a_remember b_seen b_remember a_commit b_seen
permutation a_remember b_remember a_rollback b_seen
permutation a_savepoint a_remember b_remember a_undo a_commit

# A claim holds while its own transaction folds it, and other keys do not wait.
permutation a_remember a_fold b_old b_others b_remember a_commit b_check
permutation a_remember a_fold b_remember a_rollback
permutation a_load b_seen b_remember a_commit

# REPEATABLE READ is right, or fails.
permutation b_begin_rr a_remember b_remember a_commit b_commit
permutation b_begin_rr a_remember b_remember a_rollback b_commit
permutation b_begin_rr a_remember a_fold a_commit b_seen b_old b_others b_commit b_check
permutation b_begin_rr a_remember a_fold a_commit b_remember b_commit
