# Dropping a partition of a partition locks nothing that a writer of another one holds, and a loop that has all its
# locks hears of no invalidation.  The dropped keys are free in its next round all the same.

setup
{
    CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
    CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
    CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2) PARTITION BY LIST (k);
    CREATE TABLE e2_3 PARTITION OF e2 FOR VALUES IN (3);
    INSERT INTO e VALUES (2, 3);

    CREATE PROCEDURE load(claims boolean) LANGUAGE plpgsql AS $$
    BEGIN
        FOR i IN 1..4 LOOP
            PERFORM pg_advisory_xact_lock(i);
            IF claims THEN
                INSERT INTO e SELECT 1, i WHERE bloom_remember('f', i);
            ELSE
                INSERT INTO e VALUES (1, i);
            END IF;
        END LOOP;
    END $$;
}

teardown { DROP TABLE e, f; DROP PROCEDURE load; }

session a
step unique   { SELECT FROM bloom_unique('e', 'k', name => 'f'); }
step tracked  { SELECT FROM bloom_track('e', 'k', name => 'f'); }
step a_hold   { SELECT FROM pg_advisory_lock(3); }
step a_drop   { DROP TABLE e2_3; }
step a_free   { SELECT FROM pg_advisory_unlock(3); }

session b
step b_claim  { CALL load(true); }
step b_insert { CALL load(false); }
step result   { SELECT array_agg(k ORDER BY k) AS stored FROM e; }

permutation unique a_hold b_claim a_drop a_free result
permutation tracked a_hold b_claim a_drop a_free result
permutation unique a_hold b_insert a_drop a_free result
