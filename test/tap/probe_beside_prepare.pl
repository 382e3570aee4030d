# A transaction that is being prepared is twice in a snapshot's list.  So two snapshots with the same bounds and as
# many xids can see different commits, and what was read for one does not hold for the other.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;
use Upkeep::Connection;

my $node = start_node(
	'main',
	streaming => 1,
	settings => [
		'autovacuum = off',
		'max_prepared_transactions = 1',
		'synchronous_commit = local',
		q{synchronous_standby_names = 'missing'}
	]
);

sql(
	$node, q{
	CREATE TABLE t (k integer);
	CREATE TABLE other (k integer);
	SELECT bloom_track('t', 'k');
	INSERT INTO t VALUES (1);
	CREATE FUNCTION probe_twice() RETURNS SETOF text LANGUAGE plpgsql AS $$
	BEGIN
		FOR round IN 1..2 LOOP
			PERFORM pg_advisory_xact_lock(round);
			RETURN QUERY SELECT format('%s %s', count(*), bloom_seen('t_k_bloom', 42)) FROM t WHERE k = 42;
		END LOOP;
	END $$}
);
my ($writer, $prober, $preparer) = map { Upkeep::Connection->new($node, 'postgres') } 1 .. 3;

sub await
{
	my ($connection, $event) = @_;

	$node->poll_query_until('postgres',
		"SELECT wait_event = '$event' FROM pg_stat_activity WHERE pid = $connection->{pid}")
	  or die "no wait for $event\n";
	return;
}

# The writer's xid lies between two others, so its commit moves neither bound.
$prober->column('SELECT probe_twice()');
$preparer->column('SET synchronous_commit = on; BEGIN; INSERT INTO other VALUES (1)');
$writer->column('BEGIN; INSERT INTO t VALUES (42); SELECT pg_advisory_lock(2)');
sql($node, 'INSERT INTO other VALUES (2)');

$prober->send_query('SELECT probe_twice()');
await($prober, 'advisory');
$writer->column('COMMIT');
$preparer->send_query(q{PREPARE TRANSACTION 'held'});
await($preparer, 'SyncRep');
$writer->column('SELECT pg_advisory_unlock(2)');
is_deeply($prober->receive->{rows}, [ ['0 f'], ['1 t'] ], 'the key is seen as soon as its row is');

sql($node, "SELECT pg_cancel_backend($preparer->{pid})");
$preparer->receive;
sql($node, q{ROLLBACK PREPARED 'held'});

done_testing();
