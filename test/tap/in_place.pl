# Probes in place use maps of a value's chunks, which outlive whatever happens to the table.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node =
  start_node('main', settings => [ 'autovacuum = off', 'jit = off', 'wal_level = replica', 'max_wal_senders = 4' ]);

# The first row is there to leave a gap for VACUUM FULL to close.
sql(
	$node, q{
	CREATE TABLE stored (name text, f bloom);
	INSERT INTO stored SELECT 'gap', bloom_agg(i, 1e6, 0.0001) FROM generate_series(1, 1000) AS i;
	INSERT INTO stored SELECT 'bits', bloom_agg(i, 1e6, 0.0001) FROM generate_series(1, 1000) AS i;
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
for my $change ('SELECT', q{DELETE FROM stored WHERE name = 'gap'}, 'VACUUM stored', 'VACUUM FULL stored', 'SELECT')
{
	sql($node, $change);
	$node->wait_for_catchup($standby);
	is($_->query_safe(q{SELECT hits('bits'), hits('list'), hits('grown')}), '1000|1000|1000', "in place after $change")
	  for @sessions;
}

my $index = sql($node, q{SELECT reltoastrelid::regclass || '_index' FROM pg_class WHERE relname = 'stored'});
my $scans = "SELECT pg_stat_get_xact_numscans('$index'::regclass)";
my ($before, undef, $after) = split /\n/,
  $sessions[0]->query_safe("BEGIN; $scans; SELECT hits('list'); $scans; COMMIT");
cmp_ok($after - $before, '<', 5, 'probes in place do without the index');

$_->quit for @sessions;
done_testing();
