# An older snapshot cannot see the keys of a filter that has been truncated or taken over since.  Its probe is a
# serialization failure, also where no row of a source shows that a key is missing.

setup
{
    CREATE TABLE queue (job text);
    SELECT bloom_track('queue', 'job', keep_deleted => true, name => 'f'), bloom_create_table('alone');
    INSERT INTO queue SELECT 'a' WHERE bloom_remember('alone', 'a');

    CREATE FUNCTION seen(filter regclass) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        RETURN bloom_seen(filter, 'a');
    EXCEPTION WHEN serialization_failure THEN
        RETURN SQLSTATE;
    END $$;
}

teardown { DROP TABLE queue, f, alone; DROP FUNCTION seen; }

session a
step counted    { SELECT FROM bloom_rebuild('f', false); }
step a_delete   { DELETE FROM queue; }
step a_replace  { DROP TABLE queue; CREATE TABLE queue (job text); }
step a_unlogged { DROP TABLE queue; CREATE UNLOGGED TABLE queue (job text); }
step a_keep     { SELECT FROM bloom_track('queue', 'job', keep_deleted => true, name => 'f'); }
step a_count    { SELECT FROM bloom_track('queue', 'job', keep_deleted => false, name => 'f'); }
step a_truncate { TRUNCATE f, alone; }
step a_refill   { INSERT INTO queue SELECT 'b' WHERE bloom_remember('alone', 'b'); }

session b
step b_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step b_probe    { SELECT seen('f'); }
step b_alone    { SELECT seen('alone'); }
step b_alter    { GRANT SELECT ON f, alone TO PUBLIC; }
step b_cluster  { CLUSTER alone USING alone_pkey; }
step b_commit   { COMMIT; }

# A takeover, from each kind of filter to each.
permutation a_delete b_snapshot a_replace a_keep b_probe b_commit b_probe
permutation a_delete b_snapshot a_unlogged a_keep b_probe b_commit b_probe
permutation a_delete b_snapshot a_replace a_count b_probe b_commit b_probe
permutation counted b_snapshot a_replace a_keep b_probe b_commit b_probe
permutation counted b_snapshot a_replace a_count b_probe b_commit b_probe

# TRUNCATE of the filter alone, which stays empty or gets other keys.
permutation a_delete b_snapshot a_truncate b_probe b_alone b_commit b_probe b_alone
permutation a_delete b_snapshot a_truncate a_refill b_probe b_alone b_commit b_probe b_alone

# The transaction's own later change to the table's row in pg_class does not hide the TRUNCATE.
permutation a_delete b_snapshot a_truncate b_alter b_probe b_alone b_commit
permutation a_delete b_snapshot a_truncate a_refill b_alter b_probe b_alone b_commit
permutation b_snapshot a_truncate b_cluster b_alone b_commit

# Nor does it stand in the way of an answer.
permutation b_snapshot a_refill b_alter b_cluster b_probe b_alone b_commit
