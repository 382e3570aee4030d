# An old snapshot finds exactly the keys of the rows that it sees, or fails to serialize.

setup
{
    CREATE TABLE t AS SELECT generate_series(1, 100) AS id;
    CREATE TABLE parted (id integer) PARTITION BY RANGE (id);
    CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (1) TO (51);
    CREATE TABLE parted_2 PARTITION OF parted DEFAULT;
    INSERT INTO parted TABLE t;
    SELECT bloom_track('t', 'id', name => 'counted'), bloom_track('t', 'id', keep_deleted => true, name => 'kept'),
           bloom_track('parted', 'id'), bloom_create_table('alone'), bloom_load('alone', 'TABLE t');

    CREATE FUNCTION seen(filter regclass) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        RETURN (SELECT count(*) FROM generate_series(1, 300) AS i WHERE bloom_seen(filter, i));
    EXCEPTION WHEN serialization_failure THEN
        RETURN SQLSTATE;
    END $$;
}

teardown { DROP TABLE t, parted, counted, kept, parted_id_bloom, alone; DROP FUNCTION seen; }

session a
step a_snapshot  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step a_probe     { SELECT count(*) AS rows, seen('counted') AS counted, seen('kept') AS kept FROM t; }
step a_parted    { SELECT count(*) AS rows, seen('parted_id_bloom') FROM parted; }
step a_alone     { SELECT seen('alone'); }
step a_rebuild   { SELECT FROM bloom_rebuild('counted') AS c, bloom_rebuild('kept') AS k; }
step a_repair    { SELECT FROM bloom_repair('counted') AS c, bloom_repair('kept') AS k; }
step a_truncate  { TRUNCATE t; }
step a_insert    { INSERT INTO t VALUES (300); }
step a_untrack   { SELECT FROM bloom_untrack('counted'); }
step a_claim     { TRUNCATE parted_1; SELECT bloom_remember('parted_id_bloom', 400); }
step a_commit    { COMMIT; }

session b
step b_reload    { BEGIN; TRUNCATE t; COPY t FROM PROGRAM 'seq 201 210' (FREEZE); COMMIT; }
step b_partition { BEGIN; TRUNCATE parted_2; COPY parted_2 FROM PROGRAM 'seq 201 210' (FREEZE); COMMIT; }
step b_drop      { DROP TABLE parted_2; }
step b_delete    { DELETE FROM t WHERE id > 90; }
step b_insert    { INSERT INTO t VALUES (200); }
step b_rebuild   { SELECT FROM bloom_rebuild('counted') AS c, bloom_rebuild('kept') AS k; }
step b_switch    { SELECT FROM bloom_rebuild('counted', true) AS c, bloom_rebuild('kept', false) AS k; }
step b_unlogged  { ALTER TABLE alone SET UNLOGGED; }
step b_rewrite   { ALTER TABLE t SET UNLOGGED; }
step b_empty     { TRUNCATE counted; }
step b_unstamp   { DROP TRIGGER bloomx_guard ON counted; DELETE FROM counted WHERE segment = -2; DELETE FROM t; }
step b_restart   { TRUNCATE parted_id_bloom; SELECT FROM bloom_repair('parted_id_bloom'); }
step b_repair    { SELECT FROM bloom_repair('counted'); }
step b_vacuum    { VACUUM FULL alone, t, counted, kept; }

# Every snapshot sees frozen rows.
permutation a_snapshot b_reload a_probe a_commit a_probe
permutation a_snapshot b_partition a_parted a_commit a_parted
permutation a_snapshot b_drop a_parted a_commit a_parted

# A rebuild or a repair works on the latest rows.
permutation a_snapshot b_delete a_probe a_rebuild a_probe a_commit a_probe
permutation a_snapshot b_delete a_repair a_probe a_commit a_probe
permutation a_snapshot a_rebuild a_probe a_commit
permutation a_snapshot b_delete b_rebuild a_probe a_commit a_probe
permutation a_snapshot b_delete b_switch a_probe a_commit a_probe

# A command rewrites the filter.
permutation a_snapshot b_unlogged a_alone a_commit a_alone
permutation a_snapshot b_rewrite a_probe a_commit a_probe
permutation a_snapshot b_delete b_vacuum a_alone a_probe a_commit a_probe

# TRUNCATE also removes the keys of rows that its snapshot does not see.
permutation a_snapshot b_insert a_truncate a_insert a_probe a_commit a_probe

# The filter was stale when the snapshot was taken.
permutation b_unstamp a_snapshot b_repair a_probe a_commit a_probe
permutation b_empty a_snapshot b_repair a_untrack a_commit a_probe
permutation a_snapshot b_restart a_claim a_parted a_commit a_parted
