# Finding a key remembered is a read.  A must come before B, whose write of x it did not
# see, and after B, which found the key that A removes.  So one of them must fail.

setup
{
    CREATE TABLE x AS SELECT 0 AS value;
    CREATE TABLE t (key text);
    SELECT FROM bloom_track('t', 'key', 1e-9);
    INSERT INTO t VALUES ('key');
    CREATE FUNCTION serializes(statements text) RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE statements;
        RETURN true;
    EXCEPTION WHEN serialization_failure THEN
        RETURN false;
    END $$;
}

teardown { DROP TABLE x, t, t_key_bloom; DROP FUNCTION serializes; }

session a
setup           { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_read     { TABLE x; }
step a_rebuild  { SELECT serializes($$DELETE FROM t; SELECT bloom_rebuild('t_key_bloom')$$); }
step a_end      { ROLLBACK; }

session b
setup           { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_remember { SELECT bloom_remember('t_key_bloom', 'key'); }
step b_write    { UPDATE x SET value = 1; }
step b_commit   { COMMIT; }

permutation a_read b_remember b_write b_commit a_rebuild a_end

# Without B's write there is no cycle.
permutation a_read b_remember b_commit a_rebuild a_end
