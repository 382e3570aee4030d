# A command that alters the source waits for a transaction that has probed its filter,
# so that transaction can go on to write the source.

setup
{
    CREATE TABLE t (key varchar(10));
    INSERT INTO t VALUES ('old');
    CREATE ROLE regress_new_owner;
}

teardown { DROP TABLE t, f; DROP ROLE regress_new_owner; }

session a
step counted    { SELECT FROM bloom_track('t', 'key', name => 'f'); }
step kept       { SELECT FROM bloom_track('t', 'key', keep_deleted => true, name => 'f'); }
step a_probe    { BEGIN; SELECT bloom_seen('f', 'new'); }
step a_claim    { BEGIN; SELECT bloom_remember('f', 'new'); }
step a_insert   { INSERT INTO t VALUES ('new'); }
step a_commit   { COMMIT; }
step result     { SELECT bloom_seen_each('f', ARRAY['old', 'new']) AS seen, * FROM bloom_check('f'); }

session b
step b_owner    { ALTER TABLE t OWNER TO regress_new_owner; }
step b_widen    { ALTER TABLE t ALTER key TYPE varchar(20); }
step b_truncate { TRUNCATE t; }
step b_lock     { BEGIN; LOCK t; }
step b_commit   { COMMIT; }

permutation counted a_probe b_owner a_insert a_commit result
permutation kept a_claim b_owner a_insert a_commit result
permutation counted a_claim b_widen a_insert a_commit result
permutation kept a_probe b_widen a_insert a_commit result
permutation counted a_probe b_truncate a_insert a_commit result

# A probe that waits for the source holds no lock on the filter meanwhile.
permutation counted b_lock a_probe b_owner b_widen b_commit a_insert a_commit result
permutation kept b_lock a_claim b_owner b_truncate b_commit a_insert a_commit result
