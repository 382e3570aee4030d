# pg_repack writes a filter's latest rows again, in transactions of its own.  A snapshot from before those sees the
# source's rows all the same, and must not miss their keys.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use IPC::Run;
use Test::More;
use Upkeep::Connection;

my $node = start_node('main', settings => ['autovacuum = off']);

plan skip_all => 'this PostgreSQL has no pg_repack'
  unless sql($node, q{SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_repack'});

# A stable function has its caller's snapshot, and locks nothing until it is called.
sql(
	$node, q{
	CREATE EXTENSION pg_repack;
	CREATE TABLE t (k integer);
	SELECT bloom_track('t', 'k');
	INSERT INTO t VALUES (1);
	CREATE FUNCTION answer(query text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
	DECLARE
		result boolean;
	BEGIN
		EXECUTE query INTO result;
		RETURN result;
	END $$}
);
my %probes = (
	bloom_seen => q{SELECT bloom_seen('t_k_bloom', max(k)) FROM t},
	bloom_find => q{SELECT count(*) = 1 FROM bloom_find(NULL::t, 't_k_bloom', (SELECT max(k) FROM t))}
);
my $copy = 'repack.table_' . sql($node, q{SELECT 't_k_bloom'::regclass::oid});
my $holder = Upkeep::Connection->new($node, 'postgres');

# pg_repack waits for an older transaction after its copy, and the lock keeps it from catching up meanwhile.
$holder->column('BEGIN; SELECT pg_advisory_lock(1)');
my $repack = IPC::Run::start([ 'pg_repack', '-h', $node->host, '-p', $node->port, '-d', 'postgres', '-t', 't_k_bloom' ],
	'>&', \my $output);

$node->poll_query_until('postgres', "SELECT to_regclass('$copy') IS NOT NULL") or die "pg_repack made no copy\n";
$holder->column("LOCK $copy IN SHARE MODE");
sql($node, 'INSERT INTO t VALUES (2)');

my @probers;
for my $level ('READ COMMITTED', 'REPEATABLE READ')
{
	for my $function (sort keys %probes)
	{
		my $connection = Upkeep::Connection->new($node, 'postgres');

		$connection->column($probes{$function});
		$connection->send_query(
			"BEGIN ISOLATION LEVEL $level; SELECT pg_advisory_lock_shared(1), answer(\$\$$probes{$function}\$\$)");
		push @probers, [ $connection, $level, $function ];
	}
}
$node->poll_query_until(
	'postgres',
	q{SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'},
	scalar @probers
) or die "the probes do not wait\n";
$holder->column('COMMIT');
ok($repack->finish, 'pg_repack succeeds') or diag $output;
$holder->column('SELECT pg_advisory_unlock(1)');

for my $prober (@probers)
{
	my ($connection, $level, $function) = @{$prober};
	my $result = $connection->receive;

	like(
		$result->{state} || $result->{rows}[0][1],
		$level eq 'READ COMMITTED' ? qr/^t$/ : qr/^(?:t|40001)$/,
		"$level: $function does not miss the newest key"
	);
}

done_testing();
