# Writers of a tracked table do not wait for each other, and none is missed by
# a track, a rebuild or a truncate that runs beside it.

setup
{
    CREATE TABLE t (id integer, other integer GENERATED ALWAYS AS (-id) STORED);
    SELECT bloom_track('t', 'id', 1e-9), bloom_track('t', 'id', name => 'counted');
    INSERT INTO t SELECT generate_series(1, 1000);
    CREATE FUNCTION missed(filter regclass, sign integer) RETURNS bigint LANGUAGE sql AS $$
        SELECT count(*) FROM t WHERE NOT bloom_seen(filter, sign * id) $$;
}

teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS t, t_id_bloom, counted, t_other_bloom; DROP FUNCTION missed; }

session a
step a_begin     { BEGIN; }
step a_begin_rr  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step a_insert    { INSERT INTO t SELECT generate_series(1001, 21000); }
step a_more      { INSERT INTO t SELECT generate_series(30001, 32000); }
step a_lock      { LOCK t_id_bloom IN EXCLUSIVE MODE; }
step a_job       { INSERT INTO t SELECT i FROM generate_series(1, 3000) AS i WHERE NOT bloom_seen('t_id_bloom', i); }
step a_missed    { SELECT count(*), missed('t_id_bloom', 1), missed('counted', 1) FROM t; }
step a_new_seen  { SELECT bloom_seen('t_other_bloom', -1); }
step a_commit    { COMMIT; }
step a_rollback  { ROLLBACK; }

session b
step b_begin     { BEGIN; }
step b_begin_rr  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step b_insert    { INSERT INTO t SELECT generate_series(11001, 31000); }
step b_lock      { LOCK t_id_bloom IN EXCLUSIVE MODE; }
step b_job       { INSERT INTO t SELECT i FROM generate_series(2001, 4000) AS i WHERE NOT bloom_seen('t_id_bloom', i); }
step b_track     { SELECT bloom_track('t', 'other', 1e-9); }
step b_rebuild   { SELECT bloom_rebuild('t_id_bloom'), bloom_rebuild('counted'); }
step b_truncate  { TRUNCATE t; }
step b_probe     { SELECT missed('counted', 1); }
step b_commit    { COMMIT; }
step b_missed    { SELECT count(*), missed('t_id_bloom', 1), bloom_check('counted') FROM t; }
step b_new_missed { SELECT count(*), missed('t_other_bloom', -1) FROM t; }

# The same keys from two open transactions, with folds in both.
permutation a_begin b_begin a_insert b_insert a_more a_commit b_commit b_missed
permutation a_begin b_begin a_insert b_insert a_rollback b_commit b_missed
permutation a_begin_rr b_insert a_insert a_missed a_commit b_missed

# The documented job, twice at once.
permutation a_begin b_begin a_lock b_lock a_job a_commit b_job b_commit b_missed

# Rows written before and after the filter is filled, whatever the snapshot.
permutation a_begin a_insert b_begin_rr b_track a_commit a_more b_commit b_new_missed
permutation a_begin a_insert b_begin b_rebuild a_commit a_missed a_more b_commit b_missed

# Old snapshots keep their view, and cannot probe a filter that they cannot see.
permutation a_begin_rr b_insert b_rebuild a_missed a_more a_commit b_missed
permutation a_begin_rr b_track a_new_seen a_commit

# A rebuild reads the latest rows.  A snapshot that sees other rows cannot probe after it.
permutation b_begin_rr a_insert b_rebuild b_commit b_missed
permutation b_begin_rr a_insert b_rebuild b_probe b_commit b_missed

# An insert waits for a TRUNCATE, and its keys are the only ones.
permutation b_begin b_truncate a_more b_commit b_missed
