# Under READ COMMITTED, bloomx keeps no snapshot between statements.  One would hold back VACUUM, and make the server
# refuse COPY FREEZE.

setup
{
    CREATE TABLE u1 (k integer);
    CREATE TABLE u2 (k integer);
    CREATE TABLE t (k integer);
    SELECT bloom_unique('u1', 'k'), bloom_unique('u2', 'k'), bloom_track('t', 'k'), bloom_create_table('alone');
    SELECT FROM bloom_remember('alone', 0);
}

teardown { DROP TABLE u1, u2, t, u1_k_bloom, u2_k_bloom, t_k_bloom, alone; }

session a
setup         { SET application_name = 'idle claimer'; BEGIN; }
step insert   { INSERT INTO u1 VALUES (1); INSERT INTO u2 VALUES (1); }
step remember { SELECT FROM bloom_remember('alone', 1) AS a, bloom_remember('t_k_bloom', 1) AS t; }
step forget   { SELECT FROM bloom_forget('alone', 0); }
step rebuild  { SELECT FROM bloom_rebuild('t_k_bloom') AS t, bloom_rebuild('u1_k_bloom') AS u; }
step probe    { SELECT FROM bloom_seen('t_k_bloom', 1) AS t, bloom_seen('u1_k_bloom', 1) AS u; }
step freeze   { CREATE TABLE frozen (k integer); COPY frozen FROM PROGRAM 'seq 3' (FREEZE); }
teardown      { ROLLBACK; }

session b
step xmin     { SELECT backend_xmin IS NOT NULL AS is_held FROM pg_stat_activity WHERE application_name = 'idle claimer'; }

permutation insert xmin freeze
permutation remember xmin freeze
permutation forget xmin freeze
permutation rebuild probe xmin freeze
