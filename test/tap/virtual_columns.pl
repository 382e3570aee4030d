# A virtual column has the parent's expression in bloom_find and in a pruned query, as in any query on the parent.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node =
  start_node('main', settings => [ 'session_preload_libraries = bloomx', 'bloomx.min_partitions_to_prune = 1' ]);

plan skip_all => 'virtual columns came with PostgreSQL 18' if $node->pg_version < 18;

sql(
	$node, q{
	CREATE TABLE t (day integer, id integer, twice integer GENERATED ALWAYS AS (id * 2) VIRTUAL) PARTITION BY LIST (day);
	CREATE TABLE t_1 PARTITION OF t (twice GENERATED ALWAYS AS (id * 100) VIRTUAL) FOR VALUES IN (1);
	CREATE TABLE t_2 PARTITION OF t FOR VALUES IN (2);
	SELECT bloom_unique('t', 'id');
	INSERT INTO t VALUES (1, 7), (2, 7), (2, 8) ON CONFLICT DO NOTHING}
);
is(sql($node, 'SELECT * FROM t WHERE id + 0 = 7'), '1|7|14', 'the plain query');
is(sql($node, 'SELECT * FROM t WHERE id = 7'), '1|7|14', 'the pruned query');
is(sql($node, q{SELECT * FROM bloom_find(NULL::t, 't_id_bloom', 7)}), '1|7|14', 'bloom_find');
is(sql($node, 'SELECT pruned FROM bloom_stats'), 1, 'one query was pruned');

done_testing();
