# A claim on a tracked filter keeps other claimers waiting until its transaction ends.
# They then find the key old only if a row with it was stored.

setup
{
    CREATE TABLE t (key text);
    INSERT INTO t VALUES ('old');
}

teardown { DROP TABLE t, f; }

session a
step counted     { SELECT FROM bloom_track('t', 'key', name => 'f'); }
step kept        { SELECT FROM bloom_track('t', 'key', keep_deleted => true, name => 'f'); }
step a_begin     { BEGIN; }
step a_claim     { SELECT bloom_remember('f', 'key1'); }
step a_dry_run   { SELECT count(*) FROM generate_series(1, 10) AS i WHERE bloom_remember('f', 'key' || i); }
step a_many      { SELECT count(*) FROM generate_series(1, 70000) AS i WHERE bloom_remember('f', 'key' || i); }
step a_insert    { INSERT INTO t VALUES ('key1'); }
step a_delete    { DELETE FROM t; }
step a_savepoint { SAVEPOINT s; }
step a_undo      { ROLLBACK TO s; }
step a_rebuild   { SELECT FROM bloom_rebuild('f'); }
step a_commit    { COMMIT; }
step a_rollback  { ROLLBACK; }

session b
step b_snapshot  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t; }
step b_claim     { SELECT bloom_remember('f', 'key1'); }
step b_last      { SELECT bloom_remember('f', 'key70000'); }
step b_old       { SELECT bloom_remember('f', 'old'); }
step b_seen      { SELECT bloom_seen('f', 'key1'); }
step b_insert    { INSERT INTO t VALUES ('key1'); }
step b_rebuild   { SELECT FROM bloom_rebuild('f'); }
step b_commit    { COMMIT; }

# The claim outlasts its statement and its query.
permutation counted a_begin a_claim b_seen b_claim a_commit
permutation kept a_begin a_dry_run b_seen b_claim a_commit
permutation counted a_begin a_claim b_claim a_insert a_commit
permutation kept a_begin a_claim b_claim a_insert a_commit
permutation counted a_begin a_claim a_insert b_claim a_rollback
permutation counted a_begin a_claim a_insert a_delete b_claim a_commit
permutation kept a_begin a_claim a_insert a_delete b_claim a_commit
permutation counted a_begin a_savepoint a_claim b_claim a_undo a_commit

# A claim that was made before a savepoint is still held after a rollback to it.
permutation counted a_begin a_claim a_savepoint a_claim a_insert a_undo b_claim a_commit

# Claims that have outgrown shared memory behave alike.
permutation counted a_begin a_many b_claim a_insert a_commit b_last
permutation kept a_begin a_many b_last a_commit b_claim

# A rebuild by either side does not release a claim.
permutation counted a_begin a_many a_rebuild b_claim a_commit
permutation counted a_begin a_many b_rebuild b_claim a_commit

# A plain insert does not wait for a claim, and a claimer does not wait for a delete.
permutation counted a_begin a_claim b_insert a_claim a_commit
permutation counted a_begin a_delete b_old a_commit b_old

# As with a unique index, an old snapshot fails to serialize only for a row that it cannot see.
permutation counted b_snapshot a_begin a_many b_claim a_commit b_commit
permutation counted b_snapshot a_begin a_claim b_claim a_insert a_commit b_commit
permutation counted b_snapshot a_delete b_old b_commit
