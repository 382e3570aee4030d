# An old snapshot sees the rows of a partition that was attached since.  It must see
# their keys too, or fail to serialize.

setup
{
    CREATE TABLE t (part integer, key text) PARTITION BY LIST (part);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE incoming AS SELECT 2 AS part, 'key' || generate_series(1, 100) AS key;
    INSERT INTO t VALUES (1, 'first');
    SELECT FROM bloom_track('t', 'key', 1e-9);
    CREATE FUNCTION misses_none(is_missed text) RETURNS boolean LANGUAGE plpgsql AS $$
    DECLARE
        missed bigint;
    BEGIN
        EXECUTE 'SELECT count(*) FROM t WHERE ' || is_missed INTO missed;
        RETURN missed = 0;
    EXCEPTION WHEN serialization_failure THEN
        RETURN true;
    END $$;
}

teardown { DROP TABLE t, t_key_bloom; DROP FUNCTION misses_none; }

session a
step a_repeatable   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT bloom_seen('t_key_bloom', 'key1'); }
step a_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1 AS snapshot; }
step a_rows         { SELECT count(*) FROM t; }
step a_probe        { SELECT misses_none($$NOT bloom_seen('t_key_bloom', key)$$); }
step a_remember     { SELECT misses_none($$bloom_remember('t_key_bloom', key)$$); }
step a_state        { SELECT state FROM bloom_tables; }
step a_end          { ROLLBACK; }
step a_afresh       { SELECT count(*) FROM t WHERE bloom_seen('t_key_bloom', key); }

session b
step b_attach       { ALTER TABLE t ATTACH PARTITION incoming FOR VALUES IN (2); }

permutation a_repeatable b_attach a_rows a_probe a_end a_afresh
permutation a_serializable b_attach a_rows a_probe a_end a_afresh
permutation a_repeatable b_attach a_remember a_end a_afresh

# Listing the state finds the filter current, which does not hold for the old snapshot.
permutation a_repeatable b_attach a_state a_probe a_end a_afresh
