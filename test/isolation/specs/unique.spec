# A unique key stays unique while partitions come and go, and while its filter is made or repaired.

setup
{
    CREATE TABLE t (part integer, key text) PARTITION BY LIST (part);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t_2 PARTITION OF t FOR VALUES IN (2);
    CREATE TABLE t_3 AS SELECT 3 AS part, 'new' AS key;
    CREATE TABLE t_4 AS SELECT 4 AS part, 'new' AS key;
    INSERT INTO t VALUES (2, 'old');
}

teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS t, t_2, t_3, t_4, f; }

session a
step unique       { SELECT FROM bloom_unique('t', 'key', name => 'f'); }
step tracked      { SELECT FROM bloom_track('t', 'key', name => 'f'); }
step a_begin      { BEGIN; }
step a_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t; }
step a_attach     { ALTER TABLE t ATTACH PARTITION t_3 FOR VALUES IN (3); }
step a_detach     { ALTER TABLE t DETACH PARTITION t_2 CONCURRENTLY; }
step a_truncate   { TRUNCATE t_2; }
step a_repair     { SELECT FROM bloom_repair('f'); }
step a_rebuild    { SELECT FROM bloom_rebuild('f'); }
step a_find
{
    SELECT found.* FROM (SELECT 'old' || left(pg_advisory_xact_lock(1)::text, 0) AS wanted) AS waited,
        bloom_find(NULL::t, 'f', wanted) AS found;
}
step a_seen       { SELECT bloom_seen('f', 'old'); }
step a_commit     { COMMIT; }
step a_rollback   { ROLLBACK; }

session b
step b_begin      { BEGIN; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t_1; }
step b_read       { SELECT FROM t; }
step b_new        { INSERT INTO t VALUES (1, 'new'); }
step b_old        { INSERT INTO t VALUES (1, 'old'); }
step b_other      { INSERT INTO t VALUES (1, 'other'); }
step b_delete     { DELETE FROM t_1; }
step b_attach     { ALTER TABLE t ATTACH PARTITION t_4 FOR VALUES IN (4); }
step b_reload     { TRUNCATE t_2; INSERT INTO t VALUES (2, 'old'); }
step b_replace    { ALTER TABLE t DETACH PARTITION t_2; CREATE TABLE t_5 PARTITION OF t DEFAULT; INSERT INTO t TABLE t_2; }
step b_merge      { DROP TABLE t_2; INSERT INTO t VALUES (1, 'old'); }
step b_commit     { COMMIT; }
step b_rollback   { ROLLBACK; }

session c
step c_old        { INSERT INTO t VALUES (1, 'old'); }
step c_lock       { SELECT FROM pg_advisory_lock(1); }
step c_move       { UPDATE t SET part = 1; }
step c_attach     { ALTER TABLE t ATTACH PARTITION t_3 FOR VALUES IN (3); }
step c_unlock     { SELECT FROM pg_advisory_unlock(1); }
step rows         { SELECT array_agg(t ORDER BY t) AS rows, bloom_check('f') FROM t; }

# ATTACH PARTITION waits for a sibling's writer only if they share a key.
permutation unique b_begin b_other a_attach b_new b_commit rows
permutation unique b_begin b_new a_attach b_commit rows
permutation unique b_begin b_new a_attach b_rollback rows
permutation unique b_new b_begin b_delete a_attach b_commit rows
permutation unique b_new b_begin b_delete a_attach b_rollback rows

# The writer waits for it in the same way.
permutation unique a_begin a_attach b_other b_new a_commit rows
permutation unique a_begin a_attach b_new a_rollback rows

# Both go by the latest rows, whatever their snapshots.
permutation unique a_repeatable b_new a_attach a_commit rows
permutation unique b_repeatable a_attach b_new b_commit rows
permutation unique b_repeatable a_attach b_other b_commit rows

# Of two tables with the same key, only one is attached.
permutation unique a_begin a_attach b_attach a_commit rows
permutation unique a_begin a_attach b_attach a_rollback rows
permutation unique b_repeatable a_attach b_attach b_commit rows

# The keys of a partition are free only once DETACH CONCURRENTLY has finished.
permutation unique b_begin b_read a_detach c_old b_commit rows
permutation unique b_begin b_other a_detach b_commit c_old rows

# A truncated partition's keys are free once that has committed.
permutation unique a_begin a_truncate b_other a_commit b_old rows
permutation unique a_begin a_truncate b_old a_commit rows
permutation unique a_begin a_truncate b_old a_rollback rows
permutation unique b_begin b_other a_truncate b_old b_commit rows
permutation unique b_repeatable a_truncate b_old b_commit rows

# bloom_unique waits for writers and sees their rows, also when it takes a filter over.
permutation b_begin b_old unique b_commit
permutation b_begin b_new unique b_commit b_new rows
permutation tracked b_begin b_old unique b_commit rows
permutation tracked b_begin b_old unique b_rollback b_old rows
permutation a_repeatable b_old unique a_commit
permutation tracked a_repeatable b_old unique a_commit rows

# Writers wait for it, and are then checked.
permutation a_begin unique b_old a_commit rows
permutation tracked b_other a_begin unique b_old a_commit rows
permutation tracked a_begin unique b_old a_rollback rows
permutation b_repeatable unique b_old b_commit rows

# So it is with a repair and a rebuild.
permutation unique b_begin b_new a_repair b_commit b_new rows
permutation unique a_begin a_repair b_old a_commit b_new rows
permutation unique b_begin b_new a_rebuild b_commit b_new rows
permutation unique a_begin a_rebuild b_old a_commit b_new rows

# A key that stays in the table is found, also if partitions change after the statement has begun.
permutation unique c_lock a_find c_move c_attach c_unlock
permutation unique b_begin b_reload a_find b_commit
permutation unique b_begin b_replace a_find b_commit
permutation unique b_begin b_merge a_find b_commit
permutation unique b_begin b_replace a_seen b_commit
permutation unique b_begin b_merge a_seen b_commit
