# A call whose filter is dropped while it waits for a lock gets an error.

setup
{
    CREATE TABLE t AS SELECT 1 AS id;
    SELECT FROM bloom_track('t', 'id', keep_deleted => true, name => 'ids');
    CREATE FUNCTION state_after(call text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE 'SELECT ' || call;
        RETURN 'no error';
    EXCEPTION WHEN OTHERS THEN
        RETURN SQLSTATE;
    END $$;
}

teardown { DROP TABLE t; DROP FUNCTION state_after; }

session a
step drop    { BEGIN; DROP TABLE ids; }
step commit  { COMMIT; }

session b
step rebuild { SELECT state_after($$bloom_rebuild('ids')$$); }
step repair  { SELECT state_after($$bloom_repair('ids')$$); }
step load    { SELECT state_after($$bloom_load('ids', 'SELECT 5')$$); }
step seen    { SELECT state_after($$bloom_seen('ids', 5)$$); }

permutation drop rebuild commit
permutation drop repair commit
permutation drop load commit
permutation drop seen commit
