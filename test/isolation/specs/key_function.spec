# After the key's function is replaced, a repair waits for the writers that used the old one.

setup
{
    CREATE FUNCTION key_of(id integer) RETURNS integer LANGUAGE sql IMMUTABLE RETURN id;
    CREATE TABLE t AS SELECT 1 AS id;
}

teardown { DROP TABLE t, f; DROP FUNCTION key_of; }

session a
step counted   { SELECT FROM bloom_track('t', 'key_of(id)', name => 'f'); }
step kept      { SELECT FROM bloom_track('t', 'key_of(id)', keep_deleted => true, name => 'f'); }
step a_replace { CREATE OR REPLACE FUNCTION key_of(id integer) RETURNS integer LANGUAGE sql IMMUTABLE RETURN -id; }
step a_repair  { SELECT FROM bloom_repair(); }
step a_begin   { BEGIN; }
step a_commit  { COMMIT; }
step result    { SELECT bloom_seen_each('f', ARRAY[-1, -2, 1, 2]) AS seen, * FROM bloom_check('f'); }

session b
step b_insert  { BEGIN; INSERT INTO t VALUES (2); }
step b_commit  { COMMIT; }

permutation counted b_insert a_replace a_repair b_commit result
permutation kept b_insert a_replace a_repair b_commit result

# A writer beside the repair would count under the old function, or doubt the new stamp.
permutation counted a_begin a_replace a_repair b_insert a_commit b_commit result
permutation counted a_replace a_begin a_repair b_insert a_commit b_commit result
