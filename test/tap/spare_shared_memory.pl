# A lock table that overflows keeps the server's spare shared memory until a restart.  bloomx must do without that
# memory.  Before PostgreSQL 17 it can only if it is preloaded, and must otherwise say so.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;
use Upkeep::Connection;

my $node = start_node('main', settings => ['autovacuum = off']);

sql(
	$node, q{
	CREATE FUNCTION use_up_shared_memory() RETURNS void
		AS 'bloomx_test', 'bloomx_test_use_up_shared_memory' LANGUAGE c;
	CREATE TABLE t (k integer);
	CREATE TABLE u (k integer);
	SELECT bloom_track('t', 'k'), bloom_unique('u', 'k');
	CREATE TABLE stored AS SELECT bloom_agg(i) AS filter FROM generate_series(1, 100000) AS i}
);
my $needs_preloading = sql($node, 'SHOW server_version_num') < 170_000;

# Each has a name, and a query that gives true.
my @uses = (
	[ 'an insert', 'INSERT INTO t VALUES (1) RETURNING true' ],
	[ 'a probe', q{SELECT NOT bloom_seen('t_k_bloom', 2)} ],
	[ 'a claim', q{SELECT bloom_remember('t_k_bloom', 2)} ],
	[ 'a unique key', 'INSERT INTO u SELECT count(*) FROM u RETURNING true' ],
	[ 'a rebuild', q{SELECT count(*) = 1 FROM bloom_rebuild('t_k_bloom')} ],
	[ 'the counters', 'SELECT count(*) >= 0 FROM bloom_stats' ],
	[ 'a stored value', 'SELECT bool_and(filter @> i) FROM stored, generate_series(1, 10000) AS i' ]
);

for my $libraries (q{}, 'bloomx')
{
	my $setup = $libraries ? 'preloaded' : 'not preloaded';

	$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
	$node->restart;
	my $connection = Upkeep::Connection->new($node, 'postgres');

	$connection->send_query('SELECT count(pg_advisory_xact_lock(i)) FROM generate_series(1, 1000000) AS i');
	is($connection->receive->{state}, '53200', "$setup: the lock table overflows");
	$connection->column('SELECT use_up_shared_memory()');
	for my $use (@uses)
	{
		my ($name, $query) = @{$use};

		$connection->send_query($query);
		my $result = $connection->receive;

		like(
			$result->{message} // $result->{rows}[0][0],
			$needs_preloading && !$libraries ? qr/^t$|shared_preload_libraries/ : qr/^t$/,
			"$setup: $name"
		);
	}
	$connection->disconnect;
}

done_testing();
