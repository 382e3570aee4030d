# DROP TABLE of a partition locks the parent, and then waits for the partition's writer.  As with an index, that writer
# can go on using the filter without a deadlock.

setup
{
    CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
    CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
    CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
    INSERT INTO e VALUES (2, 4);
    SELECT FROM bloom_unique('e', 'k', name => 'f');
}

teardown { DROP TABLE e, f; }

# The server itself locks the parent for a connection's first insert into a partition, so that comes earlier.
session a
setup           { INSERT INTO e1 VALUES (1, 1); }
step a_insert   { BEGIN; INSERT INTO e1 VALUES (1, 2); }
step a_remember { INSERT INTO e1 SELECT 1, k FROM generate_series(1, 4) AS k WHERE bloom_remember('f', k) RETURNING k; }
step a_seen     { INSERT INTO e1 SELECT 1, k FROM generate_series(1, 4) AS k WHERE NOT bloom_seen('f', k) RETURNING k; }
step a_commit   { COMMIT; }

session b
step b_drop     { DROP TABLE e1; }
step b_result   { SELECT bloom_seen_each('f', ARRAY[1, 2, 3, 4]) AS seen; }

permutation a_insert b_drop a_remember a_commit b_result
permutation a_insert b_drop a_seen a_commit b_result
