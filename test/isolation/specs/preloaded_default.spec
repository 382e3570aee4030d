# A source that is a default partition has narrower bounds once it gets a sibling.  An older snapshot still finds its row.

setup
{
    CREATE TABLE whole (region text, day integer, id integer) PARTITION BY LIST (region);
    CREATE TABLE t PARTITION OF whole DEFAULT PARTITION BY LIST (day);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    INSERT INTO whole VALUES ('x', 1, 1);
    SELECT FROM bloom_unique('t', 'id');
}
teardown { DROP TABLE t_id_bloom, whole; }

session a
step a_narrow { DELETE FROM whole; CREATE TABLE x PARTITION OF whole FOR VALUES IN ('x'); }

session b
setup         { SET bloomx.min_partitions_to_prune = 1; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step b_select { SELECT * FROM t WHERE id = 1 UNION ALL SELECT * FROM bloom_find(NULL::t, 't_id_bloom', 1); }
teardown      { COMMIT; }

permutation a_narrow b_select
