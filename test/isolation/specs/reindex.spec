# REINDEX waits for a writer of the source, whose commit must not deadlock with it.

setup    { CREATE TABLE t (id integer); SELECT bloom_track('t', 'id'); }
teardown { DROP TABLE t_id_bloom, t; }

session a
setup          { BEGIN; }
step a_insert  { INSERT INTO t SELECT 1 WHERE NOT bloom_seen('t_id_bloom', 1); }
step a_commit  { COMMIT; }

session b
step b_reindex { REINDEX TABLE t_id_bloom; }
step b_seen    { SELECT bloom_seen('t_id_bloom', 1); }

permutation a_insert b_reindex a_commit b_seen
