# The server's bound on copies, their expiry, and probes in place.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;
use Time::HiRes qw(usleep);

my $node = start_node(
	'main',
	settings => [
		'autovacuum = off',
		'jit = off',
		'max_parallel_workers_per_gather = 0',
		'wal_level = replica',
		'max_wal_senders = 4',
		q{bloomx.total_cache_size = '6MB'}
	]
);

# Two copies of `bits` fit.  The first row is there to leave a gap for VACUUM FULL to close.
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
		FROM stored WHERE name = which);
	CREATE VIEW copies AS SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'bloomx cached filter'}
);

# Probes, and returns the number of copies that the connection then has.
sub copies_after_probes
{
	my ($session) = @_;

	return $session->query_safe(q{SELECT count FROM copies WHERE (SELECT hits('bits')) = 1000});
}

sub eventually
{
	my ($condition) = @_;

	for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default)
	{
		return 1 if $condition->();
		usleep(100_000);
	}
	return 0;
}

my ($idle, $busy, $late) = map { $node->background_psql('postgres', on_error_stop => 0) } 1 .. 3;
$_->query_safe('BEGIN') for $idle, $busy;
is(join(q{ }, map { copies_after_probes($_) } $idle, $busy, $late), '1 1 0', 'the third connection gets no copy');

# Errors stop the server's timers, and the second one ends no transaction.
$idle->query('SELECT 1 / 0; SELECT; ROLLBACK');
$idle->{stderr} = q{};
ok(eventually(sub { copies_after_probes($late) eq '1' }), 'an idle connection gives way');
is($busy->query_safe('TABLE copies'), '1', 'a connection in a transaction does not');
$late->query_safe(q{BEGIN; SELECT hits('bits')});
is(copies_after_probes($idle), '0', 'the one that gave way probes in place');
$busy->quit;
ok(eventually(sub { copies_after_probes($idle) eq '1' }), 'a connection that ends returns its room');
$late->quit;

$idle->query_safe(q{SET bloomx.cache_timeout = 1});
sql($node, q{UPDATE stored SET f = bloom_add(f, -1) WHERE name = 'bits'});
ok(eventually(sub { $idle->query_safe('TABLE copies') eq '0' }), 'the copy of a replaced value is freed');
$idle->quit;

# Maps of chunks outlive whatever happens to the table.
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
