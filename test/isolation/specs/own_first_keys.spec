# The first keys that a transaction gives an emptied filter do not make it right for an older snapshot.

setup
{
    CREATE TABLE t AS SELECT 1 AS k;
    SELECT FROM bloom_track('t', 'k'), bloom_remember(bloom_create_table('alone'), 1);
}

teardown { DROP TABLE t, t_k_bloom, alone; }

session old
step begin { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_am WHERE false; }
step remember { SELECT bloom_remember('alone', 2); }
step probe_alone { SELECT bloom_seen('alone', 1); }
step empty_and_insert { TRUNCATE t_k_bloom; INSERT INTO t VALUES (2); }
step probe_tracked { SELECT bloom_seen('t_k_bloom', 1); }
step finish { ROLLBACK; }

session other
step truncate { TRUNCATE alone; }
step delete { DELETE FROM t; }

permutation begin truncate remember probe_alone finish
permutation begin delete empty_and_insert probe_tracked finish
