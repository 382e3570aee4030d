# With old_snapshot_threshold, VACUUM removes rows that a snapshot still needs.  A probe must then fail as a query does.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;
use Upkeep::Connection;

my $node = start_node('main', settings => ['autovacuum = off']);

plan skip_all => 'this PostgreSQL has no old_snapshot_threshold'
  unless sql($node, q{SELECT count(*) FROM pg_settings WHERE name = 'old_snapshot_threshold'});

$node->append_conf('postgresql.conf', 'old_snapshot_threshold = 1min');
$node->restart;
sql(
	$node, q{
	CREATE FUNCTION skip_minute() RETURNS void AS 'bloomx_test', 'bloomx_test_skip_minute' LANGUAGE c;
	CREATE TABLE t (k integer);
	SELECT bloom_track('t', 'k'), bloom_create_table('alone');
	INSERT INTO t SELECT 0 WHERE bloom_remember('alone', 0)}
);
my %readers = map { $_ => Upkeep::Connection->new($node, 'postgres') } qw(t_k_bloom alone);

$_->column('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT') for values %readers;

# The commits merge the key's run away.  The server notes a minute's xmin only when a snapshot is taken in it.
sql($node, join q{}, map { "INSERT INTO t SELECT $_ WHERE bloom_remember('alone', $_);" } 1 .. 100);
sql($node, 'SELECT skip_minute(); SELECT pg_current_xact_id();' x 4);
sql($node, 'VACUUM t_k_bloom, alone');

for my $filter (sort keys %readers)
{
	$readers{$filter}->send_query("SELECT bloom_seen('$filter', 0)");
	my $result = $readers{$filter}->receive;

	is($result->{state} || $result->{rows}[0][0], '72000', "$filter: the snapshot is too old");
	is(sql($node, "SELECT bloom_seen('$filter', 0)"), 't', "$filter: a new one finds the key");
}

done_testing();
