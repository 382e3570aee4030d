# A pruned statement waits only for the partitions that have its key, and then acts as the plain one does.

setup
{
    CREATE TABLE t (day integer, id integer, note text) PARTITION BY LIST (day);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t_2 PARTITION OF t FOR VALUES IN (2);
    CREATE TABLE t_3 PARTITION OF t FOR VALUES IN (3);
    CREATE TABLE t_other PARTITION OF t DEFAULT;
    INSERT INTO t VALUES (1, 1, 'old'), (2, 2, 'old'), (9, 9, 'old');
    SELECT FROM bloom_unique('t', 'id');
}
teardown { DROP TABLE t_id_bloom, t; }

session a
setup             { BEGIN; }
step a_lock_1     { LOCK t_1; }
step a_lock_2     { LOCK t_2; }
step a_lock_other { LOCK t_other; }
step a_replace    { DELETE FROM t_1; INSERT INTO t_1 VALUES (1, 1, 'new'); }
step a_move       { DELETE FROM t_1; INSERT INTO t_3 VALUES (3, 1, 'new'); }
step a_replace_9  { DELETE FROM t_other; INSERT INTO t_other VALUES (9, 9, 'new'); }
step a_truncate   { TRUNCATE t_1; INSERT INTO t_1 VALUES (1, 1, 'new'); }
step a_rewrite    { CREATE INDEX t_1_id ON t_1 (id); CLUSTER t_1 USING t_1_id; }
step a_drop       { DROP TABLE t_1; }
step a_lock_keys  { LOCK t_id_bloom; }
step a_reindex    { REINDEX TABLE t_id_bloom; }
step a_new_key    { UPDATE t SET id = 5 WHERE day = 1; }
step a_new_day    { UPDATE t SET day = 3 WHERE day = 1; }
step a_new_note   { UPDATE t SET note = 'new' WHERE day = 1; }
step a_take_key   { UPDATE t SET id = 5 WHERE day = 1; UPDATE t SET id = 1 WHERE day = 2; }
step a_commit     { COMMIT; }

session b
setup             { SET bloomx.min_partitions_to_prune = 1; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_am WHERE false; }
step b_select     { SELECT * FROM t WHERE id = 1; }
step b_lock       { SELECT * FROM t WHERE id = 1 FOR UPDATE; }
step b_update     { UPDATE t SET note = note || '!' WHERE id = 1 RETURNING *; }
step b_update_9   { UPDATE t SET note = note || '!' WHERE id = 9 RETURNING *; }
step b_delete     { DELETE FROM t WHERE id = 1 RETURNING *; }
step b_commit     { COMMIT; }

# The lock of another partition, or of the filter, holds no query up.
permutation a_lock_2 b_update a_commit
permutation a_lock_keys b_select a_commit
permutation a_reindex b_select a_commit

# It sees what the holder of the partition's lock has done, wherever the key is now.
permutation a_lock_1 b_update a_replace a_commit
permutation a_lock_1 b_update a_move a_commit
permutation a_lock_1 b_select a_move a_commit
permutation a_lock_other b_update_9 a_replace_9 a_commit
permutation a_truncate b_delete a_commit
permutation a_rewrite b_select a_commit
permutation a_drop b_select a_commit

# A transaction's snapshot stays.
permutation a_lock_1 b_repeatable b_select a_move a_commit b_update b_commit

# After waiting for the row, it tests that row again, and looks at no other.
permutation a_new_note b_update a_commit
permutation a_new_key b_lock a_commit
permutation a_take_key b_update a_commit b_update
permutation a_new_day b_delete a_commit b_delete
