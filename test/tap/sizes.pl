# The disk and the memory that large transactions take.
use strict;
use warnings;
use BloomCounts qw(connect_to commit_each);
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main', settings => [ 'autovacuum = off', 'jit = off' ]);
my $session = connect_to($node);

sub new_table
{
	my ($function) = @_;

	sql($node, "DROP TABLE IF EXISTS t, t_k_bloom; CREATE UNLOGGED TABLE t (k bigint); SELECT $function('t', 'k')");
	return;
}

sub bytes_a_key
{
	my ($function, $vacuums, $statements, $rows) = @_;

	new_table($function);
	for my $round (1 .. $vacuums)
	{
		$session->column(
			commit_each(
				$statements, "INSERT INTO t SELECT ($round * $statements + i) * $rows + generate_series(1, $rows)"
			)
		);
		$session->column('VACUUM t_k_bloom');
	}
	return sql($node, q{SELECT pg_total_relation_size('t_k_bloom')}) / ($vacuums * $statements * $rows);
}

cmp_ok(bytes_a_key('bloom_track', 1, @{$_}), '<=', 13, "a first load of $_->[0] times $_->[1] rows")
  for [ 1, 100_000 ], [ 1, 6_000_000 ], [ 2, 500_000 ], [ 1000, 1000 ];
is(sql($node, q{SELECT bloom_check('t_k_bloom')}), '(0,0)', 'has its keys');
cmp_ok(bytes_a_key('bloom_unique', 1, 1, 1_500_000), '<=', 13, 'a first load that claims its keys');
cmp_ok(bytes_a_key('bloom_track', 15, 100, 1000), '<=', 8, 'steady use');

# A fold of this many keys takes two passes.
new_table('bloom_track');
is(sql($node, q{INSERT INTO t SELECT generate_series(1, 4500000); SELECT bloom_check('t_k_bloom')}),
	'(0,0)', 'a large fold');

sql($node,
	q{CREATE FUNCTION memory() RETURNS numeric LANGUAGE plpgsql AS 'BEGIN RETURN sum(total_bytes) FROM pg_backend_memory_contexts; END'}
);
new_table('bloom_track');
my $dry_run = q{SET maintenance_work_mem = '2MB';
	SELECT max(CASE i WHEN 2500000 THEN memory() END) - max(CASE i WHEN 500000 THEN memory() END)
	FROM (SELECT generate_series(1, 2500000)) AS s (i) WHERE bloom_remember('t_k_bloom', i)};
cmp_ok(sql($node, $dry_run), '<', 4e6, 'a dry run gains no memory with two million more keys');

sub memory_after_blocks
{
	my ($blocks) = @_;

	return sql(
		$node, qq{BEGIN; DO \$\$ BEGIN FOR i IN 1..$blocks LOOP
			BEGIN INSERT INTO t SELECT generate_series(1, 100000); EXCEPTION WHEN division_by_zero THEN NULL; END;
		END LOOP; END \$\$; SELECT memory(); ROLLBACK}
	);
}
cmp_ok(memory_after_blocks(48) - memory_after_blocks(12), '<', 4e6, 'nor do exception blocks');

sql(
	$node, q{CREATE TABLE compressed (f bloom); ALTER TABLE compressed ALTER f SET STORAGE EXTENDED;
	INSERT INTO compressed SELECT bloom_agg(i * 10000 + j, 2e5, 0.0001) FROM generate_series(1, 40) AS i, generate_series(1, 1000) AS j GROUP BY i}
);
cmp_ok(
	sql(
		$node,
		q{DO $$ DECLARE r record; BEGIN FOR r IN TABLE compressed LOOP PERFORM bloom_contains(r.f, 1); END LOOP; END $$;
		SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name LIKE 'bloomx%'}
	),
	'<',
	200_000,
	'compressed values leave the cache with their statement'
);

done_testing();
