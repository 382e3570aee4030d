# Probes in place use maps of a value's chunks, which outlive whatever happens to the table.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node =
  start_node('main', settings => [ 'autovacuum = off', 'jit = off', 'wal_level = replica', 'max_wal_senders = 4' ]);

# The first row is there to leave a gap for VACUUM FULL to close.  The list is scattered among small values.
sql(
	$node, q{
	CREATE TABLE stored (name text, f bloom);
	INSERT INTO stored SELECT 'gap', bloom_agg(i, 1e6, 0.0001) FROM generate_series(1, 1000) AS i;
	INSERT INTO stored SELECT 'bits', bloom_agg(i, 1e6, 0.0001) FROM generate_series(1, 1000) AS i;
	INSERT INTO stored SELECT 'small ' || n % 2, bloom_agg(i, 1e5, 0)
	FROM generate_series(1, 60) AS n, generate_series(1, 300 + 40 * n) AS i GROUP BY n;
	DELETE FROM stored WHERE name = 'small 1';
	VACUUM stored;
	INSERT INTO stored SELECT 'list', bloom_agg(i, 1e5, 0) FROM generate_series(-100000, 1000) AS i;
	INSERT INTO stored SELECT 'grown', bloom_add_all(bloom_agg(-i, 1e4, 1e-9), ARRAY(SELECT generate_series(-100000, 1000)))
	FROM generate_series(1, 1000) AS i;
	CREATE FUNCTION hits(which text) RETURNS integer LANGUAGE sql RETURN (
		SELECT cardinality(array_positions(bloom_contains_each(f, ARRAY(SELECT generate_series(1, 5000))), true))
		FROM stored WHERE name = which)}
);

$node->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'backup', has_streaming => 1);
$standby->start;

my @sessions = map { $_->background_psql('postgres') } $node, $standby;
$_->query_safe('SET bloomx.cache_size = 0') for @sessions;

# Returns the query's result, and how often it has scanned the index of a table's TOAST table.
sub with_scans
{
	my ($table, $query) = @_;
	my $index = sql($node, "SELECT reltoastrelid::regclass || '_index' FROM pg_class WHERE relname = '$table'");
	my $scans = "SELECT pg_stat_get_xact_numscans('$index'::regclass)";
	my ($before, $result, $after) = split /\n/, $sessions[0]->query_safe("BEGIN; $scans; $query; $scans; COMMIT");
	return ($result, $after - $before);
}

for my $change ('SELECT', q{DELETE FROM stored WHERE name = 'gap'}, 'VACUUM stored', 'VACUUM FULL stored', 'SELECT')
{
	sql($node, $change);
	$node->wait_for_catchup($standby);
	is($_->query_safe(q{SELECT hits('bits'), hits('list'), hits('grown')}), '1000|1000|1000', "in place after $change")
	  for @sessions;
	cmp_ok((with_scans('stored', q{SELECT hits('list')}))[1], '<', 5, 'and then without the index');
}

# A filter table that is too large for copies maps each segment as soon as a batch needs it.
sql(
	$node, q{
	SELECT bloom_create_table('large', 1e7, 1e-9);
	SELECT bloom_load('large', 'SELECT generate_series(1, 100000)');
	ALTER SYSTEM SET bloomx.total_cache_size = '1MB'}
);
$_->quit for @sessions;
$node->restart;
@sessions = $node->background_psql('postgres');
$sessions[0]->query_safe('SET bloomx.cache_size = 0');

my $batch = q{SELECT count(*) FROM generate_series(%d, %d) AS i WHERE bloom_seen('large', i)};
is($sessions[0]->query_safe(sprintf $batch, -499, 500), 500, 'a first batch reads the segments');
is_deeply([ with_scans('large', sprintf $batch, 99_001, 101_000) ], [ 1000, 0 ], 'and the next needs no index');

$_->quit for @sessions;
done_testing();
