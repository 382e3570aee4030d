# bloom_forget on a tracked filter that keeps deleted keys, beside writers of its source.

setup
{
    CREATE TABLE t (id integer);
    SELECT bloom_track('t', 'id', keep_deleted => true);
    INSERT INTO t VALUES (1), (1);
    DELETE FROM t;
    -- Enough claims that the transaction writes its changes before it commits.
    CREATE FUNCTION write_early() RETURNS void LANGUAGE sql AS $$
        SELECT bloom_remember_each('t_id_bloom', ARRAY(SELECT generate_series(1000, 71000))) $$;
}

teardown { DROP TABLE t_id_bloom, t; DROP FUNCTION write_early; }

session a
setup            { BEGIN; }
step a_forget    { SELECT bloom_forget('t_id_bloom', 1); }
step a_insert    { INSERT INTO t VALUES (1); }
step a_write     { SELECT FROM write_early(); }
step a_commit    { COMMIT; }
step a_rollback  { ROLLBACK; }

session b
step b_forget    { SELECT bloom_forget('t_id_bloom', 1); }
step b_job       { INSERT INTO t SELECT 1 WHERE bloom_remember('t_id_bloom', 1) RETURNING id; }
step b_insert    { INSERT INTO t VALUES (1); }
step b_other     { INSERT INTO t VALUES (3); }
step b_seen      { SELECT bloom_seen('t_id_bloom', 1); }

# Two that forget a key subtract its count once, so the next row brings it back.
permutation a_forget b_seen b_forget a_commit b_seen b_insert b_seen
permutation a_forget a_write b_forget a_rollback b_seen b_insert b_seen

# A claimer waits for the outcome.
permutation a_forget b_job a_commit b_seen
permutation a_forget a_write b_job a_commit b_seen
permutation a_forget b_job a_rollback b_seen

# A removal does not cancel an insert that it never saw, and holds up no insert.
permutation a_forget b_other b_insert a_commit b_seen
permutation a_forget a_write b_insert a_commit b_seen
permutation a_insert b_forget b_seen a_commit b_seen
