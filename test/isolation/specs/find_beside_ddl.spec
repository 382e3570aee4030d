# bloom_find waits for a command on its table, and then gives what a plain query gives, or says to try again.

setup
{
    CREATE TABLE t (id integer, note integer);
    INSERT INTO t VALUES (1, 10);
    SELECT FROM bloom_track('t', 'id');
}
teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS t_id_bloom, t; }

session a
setup          { BEGIN; }
step a_rewrite { ALTER TABLE t ALTER note TYPE integer USING note + 1; }
step a_add     { ALTER TABLE t ADD later integer; }
step a_retype  { ALTER TABLE t ALTER note TYPE text; }
step a_drop    { DROP TABLE t; }
step a_commit  { COMMIT; }

session b
step b_find    { SELECT * FROM bloom_find(NULL::t, 't_id_bloom', 1); }

permutation b_find a_rewrite b_find a_commit
permutation b_find a_add b_find a_commit b_find
permutation b_find a_retype b_find a_commit b_find
permutation b_find a_drop b_find a_commit
