# Serializable transactions cannot both act on a key's absence from partitions that they have not read.

setup
{
    CREATE TABLE t (day integer, id integer, note text) PARTITION BY LIST (day);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t_2 PARTITION OF t FOR VALUES IN (2);
    CREATE TABLE t_3 PARTITION OF t FOR VALUES IN (3);
    CREATE TABLE t_4 PARTITION OF t FOR VALUES IN (4);
    INSERT INTO t VALUES (1, 1), (2, 2);
    SELECT FROM bloom_track('t', 'id');
}
teardown { DROP TABLE t_id_bloom, t; }

session a
setup         { SET bloomx.min_partitions_to_prune = 1; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_read_1 { SELECT count(*) FROM t WHERE id = 1; }
step a_read_7 { SELECT count(*) FROM t WHERE id = 7; }
step a_add_2  { INSERT INTO t VALUES (3, 2); }
step a_add_8  { INSERT INTO t VALUES (3, 8); }
step a_note_2 { UPDATE t SET note = 'a' WHERE id = 2; }
step a_commit { COMMIT; }

session b
setup         { SET bloomx.min_partitions_to_prune = 1; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_read_2 { SELECT count(*) FROM t WHERE id = 2; }
step b_read_8 { DELETE FROM t WHERE id = 8; }
step b_add_1  { INSERT INTO t VALUES (4, 1); }
step b_add_7  { INSERT INTO t VALUES (4, 7); }
step b_add_9  { INSERT INTO t VALUES (4, 9); }
step b_note_1 { UPDATE t SET note = 'b' WHERE id = 1; }
step b_commit { COMMIT; }

# The keys are absent, are in other partitions, or have rows that change.  The last reads after the other's commit.
permutation a_read_7 b_read_8 a_add_8 b_add_7 a_commit b_commit
permutation a_read_1 b_read_2 a_add_2 b_add_1 a_commit b_commit
permutation a_read_1 b_read_2 a_note_2 b_note_1 a_commit b_commit
permutation b_add_7 a_read_7 a_add_8 a_commit b_read_8 b_commit

# Another key is no conflict.
permutation a_read_7 b_read_8 a_add_8 b_add_9 a_commit b_commit
