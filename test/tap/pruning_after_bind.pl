# A pruned write, and an insert that skips keys, must notice a command that has changed their table since Bind.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;
use Upkeep::Connection;

my $node =
  start_node('main', settings => [ 'session_preload_libraries = bloomx', 'bloomx.min_partitions_to_prune = 1' ]);

sql(
	$node, q{
	CREATE TABLE t (day integer, id bigint, body text) PARTITION BY LIST (day);
	CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
	INSERT INTO t VALUES (1, 3, 'a');
	SELECT bloom_unique('t', 'id')}
);
my $connection = Upkeep::Connection->new($node, 'postgres');
my $drop_triggers = sql(
	$node, q{
	SELECT string_agg(format('DROP TRIGGER IF EXISTS %I ON t', tgname), '; ') FROM pg_trigger WHERE tgrelid = 't'::regclass AND NOT tgisinternal}
);

my $other_key = "$drop_triggers; SELECT bloom_unique('t', 'day', name => 't_id_bloom')";
my $other_table = "$drop_triggers; CREATE TABLE u (LIKE t); SELECT bloom_unique('u', 'id', name => 't_id_bloom')";

# Each case is a command, and the statement's tag or SQLSTATE after it.
sub check_cases
{
	my ($statement, @cases) = @_;

	for my $case (@cases)
	{
		my ($command, $outcome) = @{$case};

		$connection->column('BEGIN');
		$connection->put('P', pack 'Z* Z* n', q{}, $statement, 0);
		$connection->put('B', pack 'Z* Z* n n n', 'bound', q{}, 0, 0, 0);
		$connection->column($command);
		$connection->put('E', pack 'Z* N', 'bound', 0);
		$connection->put('S', q{});
		my $result = $connection->receive;

		is($result->{state} || $result->{tag}, $outcome, $command);
		$connection->column('ROLLBACK');
	}
	return;
}

check_cases(
	q{UPDATE t SET body = body || 'x' WHERE id = 3 RETURNING *},
	[ 'ALTER TABLE t ALTER body TYPE integer USING 1', '42804' ],
	[ 'ALTER TABLE t ALTER id TYPE integer', '42804' ],
	[ 'ALTER TABLE t DROP body', '42804' ],
	[ 'DROP TABLE t', '42804' ],
	[ 'CREATE INDEX ON t (id)', 'UPDATE 1' ],
	[ 'TRUNCATE t', 'UPDATE 0' ],
	[ $other_key, 'UPDATE 1' ],
	[ $other_table, 'UPDATE 1' ]
);
check_cases(
	'INSERT INTO t VALUES (1, 3) ON CONFLICT DO NOTHING',
	[ 'CREATE INDEX ON t (id)', 'INSERT 0 0' ],
	[ 'DELETE FROM t', 'INSERT 0 1' ],
	[ q{SELECT bloom_untrack('t_id_bloom'); DELETE FROM t}, '55000' ],
	[ $other_key, '55000' ],
	[ $other_table, '55000' ]
);
check_cases('INSERT INTO t_1 VALUES (1, 3) ON CONFLICT DO NOTHING', [ 'ALTER TABLE t DETACH PARTITION t_1', '55000' ]);

# The transaction has all its locks, so the server does not yet know that the statement's plan is outdated.
my $function = 'CREATE OR REPLACE FUNCTION shifted(n bigint) RETURNS bigint IMMUTABLE LANGUAGE sql RETURN n +';

sql(
	$node, qq{
	$function 0;
	CREATE TABLE s (day integer, n bigint) PARTITION BY LIST (day);
	CREATE TABLE s_1 PARTITION OF s FOR VALUES IN (1);
	CREATE TABLE s_2 PARTITION OF s FOR VALUES IN (2);
	INSERT INTO s VALUES (1, 1), (2, 2);
	SELECT bloom_track('s', 'shifted(n)', name => 's_keys')}
);
$connection->column($_)
  for 'SET plan_cache_mode = force_generic_plan', 'PREPARE by_key AS SELECT n FROM s WHERE shifted(n) = $1', 'BEGIN';
is_deeply([ map { $connection->column("EXECUTE by_key($_)") } 1, 2 ], [ 1, 2 ], 'a query by a function of a column');
sql($node, "BEGIN; $function 1; SELECT bloom_rebuild('s_keys'); COMMIT");
is_deeply([ $connection->column('EXECUTE by_key(2)') ], [1], 'it uses the body by which the filter was rebuilt');

done_testing();
