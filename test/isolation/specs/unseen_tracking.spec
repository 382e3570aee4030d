# An old snapshot is refused if it sees rows of the source that the filter cannot have for it.

setup
{
    CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
    CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
    INSERT INTO e VALUES (1, 1);
}

teardown { DROP TABLE e, f; }

session old
step begin { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_am WHERE false; }
step probe { SELECT bloom_seen('f', 1); }
step load { SELECT FROM bloom_load('f', 'SELECT 2'); }
step finish { ROLLBACK; }

session other
step track { SELECT FROM bloom_track('e', 'k', keep_deleted => true, name => 'f'); }
step untrack { SELECT FROM bloom_untrack('f'); }
step empty { TRUNCATE f; }
step delete { DELETE FROM e; }
step disable
{
    DO $$ BEGIN
        EXECUTE format('ALTER TABLE e1 DISABLE TRIGGER %I',
                       (SELECT tgname FROM pg_trigger WHERE tgrelid = 'e1'::regclass AND tgname LIKE '00%'));
    END $$;
}

permutation begin track untrack probe finish

# The snapshot sees a filter that is empty and stale.  bloom_untrack repairs it first.
permutation track empty begin untrack probe finish

# Here the rows are gone by then, so bloom_untrack has nothing to write.
permutation track empty begin delete untrack probe finish

# The transaction's own load does not hide that the filter was tracked for its snapshot.
permutation track begin untrack load probe finish

# A TRUNCATE could then be followed by COPY FREEZE, whose rows every snapshot sees.
permutation track disable probe
