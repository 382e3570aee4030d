# bloom_forget does not take away the key of a row that another transaction brings meanwhile.

setup
{
    CREATE TABLE t (part integer, key text) PARTITION BY LIST (part);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t_2 AS SELECT 2 AS part, 'a' AS key;
    INSERT INTO t VALUES (1, 'a');
}

teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS t, t_2, f; }

session a
step counted   { SELECT FROM bloom_track('t', 'key', name => 'f'); }
step kept      { SELECT FROM bloom_track('t', 'key', keep_deleted => true, name => 'f'); }
step a_begin   { BEGIN; }
step a_delete  { DELETE FROM t; }
step a_forget  { SELECT bloom_forget('f', 'a'); }
step a_attach  { ALTER TABLE t ATTACH PARTITION t_2 FOR VALUES IN (2); }
step a_commit  { COMMIT; }

session b
step b_begin   { BEGIN; }
step b_insert  { INSERT INTO t VALUES (1, 'a'); }
step b_attach  { ALTER TABLE t ATTACH PARTITION t_2 FOR VALUES IN (2); }
step b_rebuild { SELECT FROM bloom_rebuild('f'); }
step b_repair  { SELECT FROM bloom_repair('f'); }
step b_commit  { COMMIT; }
step result    { SELECT (SELECT count(*) FROM t) AS rows, bloom_seen('f', 'a') AS seen, * FROM bloom_check('f'); }

# The row is committed before the call.
permutation counted a_begin a_delete b_insert a_forget a_commit result

# The row comes after the call, or is committed after it.
permutation counted a_begin a_delete a_forget b_insert a_commit result
permutation kept a_begin a_delete a_forget b_insert a_commit result
permutation counted a_delete b_begin b_insert a_forget b_commit result
permutation kept a_delete b_begin b_insert a_forget b_commit result

# The row comes with a partition.
permutation counted a_begin a_delete a_forget b_attach a_commit result
permutation kept a_begin a_delete a_forget b_attach a_commit result

# A rebuild or a repair beside a transaction that forgets a key and attaches a partition.
permutation counted a_delete a_begin a_forget a_attach b_rebuild a_commit result
permutation kept a_delete a_begin a_forget a_attach b_rebuild a_commit result
permutation kept a_begin a_forget b_repair a_commit result
