# A pruned query under a transaction's snapshot accounts for what has been committed since.

setup
{
    CREATE TABLE t (day integer, id integer, note text) PARTITION BY LIST (day);
    CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t_2 PARTITION OF t FOR VALUES IN (2);
    CREATE INDEX ON t (id, note);
    CREATE TABLE other (n integer);
    INSERT INTO t VALUES (1, 1, 'new');
    SELECT FROM bloom_unique('t', 'id');
}
teardown { DROP TABLE t_id_bloom, t, other; }

session a
setup          { SET bloomx.min_partitions_to_prune = 1; SET enable_seqscan = off; BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT; }
step a_rewrite { ALTER TABLE t ADD x float8 DEFAULT random(); }
step a_unlog   { ALTER TABLE t_id_bloom SET UNLOGGED; }
step a_retype  { ALTER TABLE t_id_bloom ALTER segment TYPE integer USING segment + 0; }
step a_get     { SELECT day, note FROM t WHERE id = 1; }
step a_seen    { SELECT bloom_seen('t_id_bloom', 1); }
step a_read    { SELECT count(*) FROM t WHERE id = 1 AND note = 'paid'; }
step a_write   { INSERT INTO other VALUES (1); }
teardown       { ROLLBACK; }

session b
setup          { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_read    { SELECT count(*) FROM other; }
step b_move    { UPDATE t SET day = 2, note = 'paid'; }
step b_commit  { COMMIT; }

# A move to another partition is a conflict, although the key's count stays the same.
permutation b_read b_move b_commit a_read a_write

# The transaction's own rewrite shows it the latest rows.
permutation b_move b_commit a_rewrite a_read

# Its rewrite of the filter shows it the latest counts, which are not those of its rows.
permutation b_move b_commit a_unlog a_get a_seen
permutation b_move b_commit a_retype a_seen

# That does no harm if nothing has changed.
permutation b_commit a_unlog a_seen
