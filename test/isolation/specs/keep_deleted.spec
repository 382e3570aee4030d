# A rebuild that changes keep_deleted waits for open writers, whose rows were counted the old way.

setup { CREATE TABLE t AS SELECT generate_series(1, 3) AS id; }

teardown { DROP TABLE t, f; }

session a
step counted    { SELECT FROM bloom_track('t', 'id', name => 'f'); }
step kept       { SELECT FROM bloom_track('t', 'id', keep_deleted => true, name => 'f'); }
step a_begin    { BEGIN; }
step a_count    { SELECT FROM bloom_rebuild('f', false); }
step a_keep     { SELECT FROM bloom_rebuild('f', true); }
step a_commit   { COMMIT; }
step result     { SELECT bloom_seen_each('f', ARRAY[1, 2, 3, 4]) AS seen, * FROM bloom_check('f'); }

session b
step b_begin    { BEGIN; }
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step b_write    { INSERT INTO t VALUES (2), (4); DELETE FROM t WHERE id = 1; }
step b_commit   { COMMIT; }

permutation kept b_begin b_write a_count b_commit result
permutation counted b_begin b_write a_keep b_commit result
permutation kept a_begin a_count b_write a_commit result
permutation counted a_begin a_keep b_write a_commit result

# A writer with an older snapshot counts the new way too.
permutation kept b_snapshot a_count b_write b_commit result
permutation counted b_snapshot a_keep b_write b_commit result
