# A pruned write is planned when it is executed, and so must notice a command that has changed its table since Bind.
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

for my $case (
	[ 'ALTER TABLE t ALTER body TYPE integer USING 1', '42804' ],
	[ 'ALTER TABLE t ALTER id TYPE integer', '42804' ],
	[ 'ALTER TABLE t DROP body', '42804' ],
	[ 'DROP TABLE t', '42804' ],
	[ 'CREATE INDEX ON t (id)', 'UPDATE 1' ],
	[ 'TRUNCATE t', 'UPDATE 0' ],
	[ "$drop_triggers; SELECT bloom_unique('t', 'day', name => 't_id_bloom')", 'UPDATE 1' ],
	[ "$drop_triggers; CREATE TABLE u (LIKE t); SELECT bloom_unique('u', 'id', name => 't_id_bloom')", 'UPDATE 1' ]
  )
{
	my ($command, $outcome) = @{$case};

	$connection->column('BEGIN');
	$connection->put('P', pack 'Z* Z* n', q{}, q{UPDATE t SET body = body || 'x' WHERE id = 3 RETURNING *}, 0);
	$connection->put('B', pack 'Z* Z* n n n', 'bound', q{}, 0, 0, 0);
	$connection->column($command);
	$connection->put('E', pack 'Z* N', 'bound', 0);
	$connection->put('S', q{});
	my $result = $connection->receive;

	is($result->{state} || $result->{tag}, $outcome, $command);
	$connection->column('ROLLBACK');
}

done_testing();
