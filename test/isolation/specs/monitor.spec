# Another connection sees the progress of long work, and the waits that were counted.

setup
{
    CREATE FUNCTION gated(i integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN
        IF i = 70000 THEN
            PERFORM pg_advisory_xact_lock_shared(1);
        END IF;
        RETURN i;
    END $$;
    CREATE TABLE t AS SELECT generate_series(1, 70000) AS id;
    SELECT bloom_track('t', 'gated(id)', name => 'ids');
}

teardown { DROP TABLE IF EXISTS t, ids, more; DROP FUNCTION gated; }

session a
step a_track    { SELECT bloom_track('t', 'gated(id)', keep_deleted => true, name => 'more'); }
step a_rebuild  { SELECT FROM bloom_rebuild('ids'); }
step a_repair   { SELECT FROM bloom_repair('ids'); }
step a_check    { SELECT bloom_check('ids'); }
step a_remember { SELECT bloom_remember('ids', 0); }
step a_stats    { SELECT filter, probes FROM bloom_stats; }
step a_tables   { SELECT count(state) AS states, count(keys) AS keys FROM bloom_tables; }

session b
setup           { BEGIN; SELECT FROM pg_advisory_xact_lock(1); }
step b_progress { SELECT filter, command, keys_read, percent_done FROM bloom_progress; }
step b_remember { INSERT INTO t SELECT 0 WHERE bloom_remember('ids', 0); }
step b_drop     { DROP TABLE ids; }
step b_commit   { COMMIT; }
step b_stats    { SELECT remembered, skipped, waits FROM bloom_stats WHERE filter = 'ids'::regclass; }

permutation a_track b_progress b_commit b_progress
permutation a_rebuild b_progress b_commit
permutation a_repair b_progress b_commit
permutation a_check b_progress b_commit b_progress
permutation b_remember a_remember b_commit b_stats

# The counters need no lock, and a filter that is dropped meanwhile is no error.
permutation b_drop a_stats a_tables b_commit
