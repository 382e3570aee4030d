# A commit is visible before its invalidations are sent.  In between, a probe must already know that the commit has
# disabled the triggers, since it sees the rows that got past them.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;
use Upkeep::Connection;

my $node = start_node('main', settings => ['autovacuum = off']);
my $gate = $node->basedir . '/gate';

sql(
	$node, q{
	CREATE FUNCTION hold_commit(file text) RETURNS void AS 'bloomx_test', 'bloomx_test_hold_commit' LANGUAGE c;
	CREATE TABLE t (k integer);
	CREATE TABLE queue (k integer);
	CREATE TABLE parted (k integer) PARTITION BY LIST (k);
	CREATE TABLE leaf PARTITION OF parted DEFAULT;
	SELECT bloom_track('t', 'k'), bloom_track('queue', 'k', keep_deleted => true), bloom_track('parted', 'k')}
);

for my $case ([qw(t t)], [qw(queue queue)], [qw(parted leaf)])
{
	my ($source, $table) = @{$case};
	my ($writer, $warm, $cold) = map { Upkeep::Connection->new($node, 'postgres') } 1 .. 3;
	my $probe = "SELECT bloom_seen('${source}_k_bloom', 42)";

	$writer->column("INSERT INTO $source VALUES (1)");
	$warm->column($probe) for 1 .. 2;
	append_to_file($gate, q{});
	$writer->send_query(
		"ALTER TABLE $table DISABLE TRIGGER ALL; INSERT INTO $table VALUES (42); SELECT hold_commit('$gate')");
	$node->poll_query_until('postgres',
		"SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $writer->{pid}")
	  or die "the commit is not held\n";

	is(sql($node, "SELECT count(*) FROM $source WHERE k = 42"), 1, "$table: the row is visible");
	for my $prober ([ $warm, 'that has probed before' ], [ $cold, 'that has not' ])
	{
		my ($connection, $name) = @{$prober};

		$connection->send_query($probe);
		my $result = $connection->receive($PostgreSQL::Test::Utils::timeout_default) or die "the probe waits\n";

		is($result->{state} || $result->{rows}[0][0], '55000', "$table: the filter is stale for a connection $name");
	}
	unlink $gate or die "unlink: $!\n";
	is($writer->receive->{state}, q{}, "$table: the commit ends");
}

done_testing();
