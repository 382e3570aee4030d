# A rule's action shares its statement's snapshot.  It sees the keys that the statement
# remembered, even where another connection wrote to the same buckets after that
# snapshot was taken.  The advisory lock holds the statement back until then.

setup
{
    SELECT FROM bloom_load(bloom_create_table('f', 2e6, 1e-9), 'SELECT generate_series(-100000, 0)');
    SELECT FROM bloom_remember_each('f', ARRAY(SELECT generate_series(10001, 30000)));
    CREATE TABLE batches (waited text, answers boolean[]);
    CREATE TABLE probes (seen bigint);
    CREATE RULE probe AS ON INSERT TO batches DO ALSO
        INSERT INTO probes SELECT count(*) FROM generate_series(1, 2000) AS i WHERE bloom_seen('f', i);
}

teardown { DROP TABLE f, batches, probes; }

session a
step a_remember
{
    INSERT INTO batches
    VALUES (pg_advisory_xact_lock(1), bloom_remember_each('f', ARRAY(SELECT generate_series(1, 2000))));
}
step a_result   { TABLE probes; }

session b
setup           { BEGIN; SELECT FROM pg_advisory_xact_lock(1); }
step b_remember { SELECT true = ALL (bloom_remember_each('f', ARRAY(SELECT generate_series(30001, 33000)))) AS all_new; }
step b_commit   { COMMIT; }

permutation a_remember b_remember b_commit a_result
