# A row that another transaction updates is tested again, through the node BloomProbe.

setup
{
    CREATE TABLE rows AS SELECT i, i::bigint AS key, 0 AS visits FROM generate_series(1, 20) AS i;
    CREATE TABLE seen AS SELECT bloom_agg(i::bigint, NULL, 0) AS f FROM generate_series(1, 5) AS i;
    ANALYZE rows;
}

teardown { DROP TABLE rows, seen; }

session writer
step change { BEGIN; UPDATE rows SET key = CASE i WHEN 2 THEN 100 ELSE 1 END WHERE i IN (2, 4, 9); }
step commit { COMMIT; }

session reader
step batched { SET bloomx.enable_batching = on; }
step plain { SET bloomx.enable_batching = off; }
step lock { SELECT i, key FROM rows WHERE (SELECT f FROM seen) @> key FOR UPDATE; }
step lock_join { SELECT i, key FROM rows, seen WHERE f @> key FOR UPDATE OF rows; }
step update { UPDATE rows SET visits = visits + 1 WHERE (SELECT f FROM seen) @> key RETURNING *; }

permutation batched change lock commit
permutation plain change lock commit
permutation batched change lock_join commit
permutation batched change update commit
permutation plain change update commit
