# Others can take a key as soon as they see the rollback of the savepoint that claimed it.  When the
# rollback then releases its claims, it must leave theirs alone.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;
use Upkeep::Connection;

my $node = start_node('main');
my $gate = $node->basedir . '/gate';

sql(
	$node, q{
	CREATE FUNCTION hold_rollback(file text) RETURNS void AS 'bloomx_test', 'bloomx_test_hold_rollback' LANGUAGE c;
	CREATE TABLE u (k integer);
	SELECT bloom_unique('u', 'k');
	INSERT INTO u VALUES (0)}
);
my ($undone, $taker, $latecomer) = map { Upkeep::Connection->new($node, 'postgres') } 1 .. 3;

sub await
{
	my ($connection, $condition) = @_;

	$node->poll_query_until('postgres', "SELECT $condition FROM pg_stat_activity WHERE pid = $connection->{pid}")
	  or die "never true: $condition\n";
	return;
}

sub insert_until_done_or_waiting
{
	my ($connection) = @_;

	$connection->column('BEGIN');
	$connection->send_query('INSERT INTO u VALUES (1)');
	return await($connection, q{query LIKE 'INSERT%' AND (state <> 'active' OR wait_event_type = 'Lock')});
}

# A savepoint that was released has no lock left, so nobody waits for the end of its rollback.
append_to_file($gate, q{});
$undone->column(
	qq{BEGIN; SAVEPOINT a; SAVEPOINT b; INSERT INTO u SELECT generate_series(1, 1000); RELEASE b;
	SELECT hold_rollback('$gate')}
);
$undone->send_query('ROLLBACK TO a');
await($undone, q{wait_event_type = 'Extension'});
insert_until_done_or_waiting($taker);
unlink $gate or die "unlink: $!\n";
is($undone->receive->{state}, q{}, 'the rollback ends');
is($taker->receive->{state}, q{}, 'its key is free');

insert_until_done_or_waiting($latecomer);
is(sql($node, "SELECT pg_blocking_pids($latecomer->{pid})"), "{$taker->{pid}}", 'a third writer waits for the second');
$taker->column('COMMIT');
is($latecomer->receive->{state}, '23505', 'and then has a duplicate');
$_->column('COMMIT') for $latecomer, $undone;
is(sql($node, 'SELECT count(*) FROM u WHERE k = 1'), 1, 'one row has the key');

done_testing();
