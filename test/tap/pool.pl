# The server has one copy of a filter, which is never out of date, and whose room is never lost.
use strict;
use warnings;
use BloomTest qw(start_node sql start_pgbench);
use Test::More;
use Time::HiRes qw(usleep);

my $node = start_node('main',
	settings =>
	  [ 'autovacuum = off', 'jit = off', 'max_parallel_workers_per_gather = 0', q{bloomx.total_cache_size = '6MB'} ]);

# A filter for a million keys takes 2.5 MB, so two of those fit, or one for 2.4 million.
sql(
	$node, q{
	CREATE FUNCTION filled(n float8, first integer) RETURNS bloom LANGUAGE sql
	RETURN (SELECT bloom_agg(i, n, 0.0001) FROM generate_series(first, first + 999) AS i);
	CREATE TABLE stored (name text, f bloom);
	INSERT INTO stored SELECT name, filled(n, 1)
	FROM (VALUES ('a', 1e6), ('b', 1e6), ('c', 1e6), ('full', 2.4e6), ('large', 4e6)) AS v (name, n);
	CREATE TABLE probes AS SELECT generate_series(1, 20000) AS i;
	CREATE FUNCTION hits(which text) RETURNS bigint LANGUAGE sql
	RETURN (SELECT count(*) FROM probes WHERE (SELECT f FROM stored WHERE name = which) @> i);
	CREATE FUNCTION pages(stored regclass) RETURNS bigint LANGUAGE sql
	RETURN (SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE oid = stored)}
);

# Does a new connection get the right answer from the pool?  It then reads only the header.
sub is_shared
{
	my ($name) = @_;
	my ($hits, $pages) = split /\n/, sql($node, "BEGIN; SELECT hits('$name'); SELECT pages('stored')");

	$hits == 1000 or BAIL_OUT("$name has $hits keys");
	return $pages <= 2;
}

sub becomes_shared
{
	my ($name) = @_;

	for (1 .. 5 * $PostgreSQL::Test::Utils::timeout_default)
	{
		return 1 if is_shared($name);
		usleep(200_000);
	}
	return 0;
}

sub set_limit
{
	my ($size) = @_;

	sql($node, "ALTER SYSTEM SET bloomx.total_cache_size = '$size'");
	$node->reload;
	$node->poll_query_until('postgres', "SELECT current_setting('bloomx.total_cache_size') = '$size'");
	return;
}

my $idle = $node->background_psql('postgres');

is($idle->query_safe(q{BEGIN; SELECT hits('a'), hits('b')}), '1000|1000', 'one connection loads two filters');
ok(is_shared('a') && is_shared('b'), 'others use its copies');

my $plan = sql(
	$node, q{
	SET max_parallel_workers_per_gather = 2; SET parallel_leader_participation = off;
	SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
	EXPLAIN (ANALYZE, BUFFERS) SELECT count(*) FROM probes WHERE (SELECT f FROM stored WHERE name = 'a') @> i}
);

like($plan, qr/Workers Launched: [12]/, 'a parallel query runs');
cmp_ok(($plan =~ /shared hit=(\d+)/)[0], '<', 300, 'and its workers do not read the 310 pages of the filter');

ok(becomes_shared('full'), 'idle copies give way, although a transaction that used them is open');
is($idle->query_safe(q{SELECT hits('a'), hits('b'), hits('large')}),
	'1000|1000|1000', 'what does not fit is answered too');
is($idle->query_safe(q{SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'bloomx private copy'; COMMIT}),
	0, 'a private copy ends with its statement');
cmp_ok((split /\n/, sql($node, q{BEGIN; SELECT hits('large'); SELECT pages('stored')}))[1],
	'<', 10000, 'and spares a large statement most of its slices');

# Every load of this filter fails at its end.
sql(
	$node, q{
	CREATE TABLE damaged (f bytea);
	ALTER TABLE damaged ALTER f SET STORAGE EXTERNAL;
	INSERT INTO damaged SELECT set_byte(filled(1e6, 1)::bytea, 2000000, 85);
	UPDATE pg_attribute SET atttypid = 'bloom'::regtype WHERE attrelid = 'damaged'::regclass AND attname = 'f'}
);
set_limit('16MB');
for (1 .. 8)
{
	like(($node->psql('postgres', 'SELECT count(*) FROM probes WHERE (TABLE damaged) @> i'))[2],
		qr/is damaged/, 'a load that fails is an error');
}
set_limit('6MB');

# Version n of a filter has the keys from 1000 n + 1.  Writers replace it in every way, while the
# readers take each other's room, time out and are ended, mostly in the middle of a load.
sql(
	$node, q{
	CREATE TABLE versions AS SELECT slot, 0 AS n, filled(5e5, 1) AS f FROM generate_series(1, 6) AS slot;
	CREATE TABLE wrong (detail text);
	CREATE PROCEDURE verify(wanted integer) LANGUAGE sql AS $$
		INSERT INTO wrong SELECT format('%s of version %s: %s', slot, n, keys)
		FROM versions, LATERAL (SELECT ARRAY[count(*), min(i)] FROM probes WHERE f @> i) AS p (keys)
		WHERE slot = wanted AND keys <> ARRAY[1000, 1000 * n + 1]::bigint[]$$;
	CREATE PROCEDURE change(wanted integer, way integer) LANGUAGE plpgsql AS $$
	BEGIN
		IF way = 0 THEN
			LOCK versions;
			CREATE TEMP TABLE saved ON COMMIT DROP AS SELECT slot, (n + 1) % 20 AS n FROM versions;
			TRUNCATE versions;
			INSERT INTO versions SELECT slot, n, filled(5e5, 1000 * n + 1) FROM saved;
		ELSE
			UPDATE versions SET n = (n + 1) % 20, f = filled(4e5 + way * 1e4, 1000 * ((n + 1) % 20) + 1) WHERE slot = wanted;
		END IF;
		CALL verify(wanted);
	END $$}
);

my $seconds = $ENV{POOL_SECONDS} // 5;
my ($writers, $written) = start_pgbench(
	$node, q{
	\set way random(0, 20)
	\set slot random(1, 6)
	CALL change(:slot, :way);
	\if :way = 1
	VACUUM FULL versions;
	\endif}, '-T', $seconds
);
my ($readers, $read) = start_pgbench($node, "\\set slot random(1, 6)\nCALL verify(:slot);", '-c3', '-T', $seconds);
my $victims = 0;

srand 1;
for (my $end = time + $seconds ; time < $end ; $victims++)
{
	my $victim = $node->background_psql('postgres', on_error_stop => 0);
	my $pid = $victim->query_safe('SELECT pg_backend_pid()');

	$victim->query(sprintf 'SET statement_timeout = %d; CALL verify(%d); RESET ALL', 1 + rand 8, 1 + rand 6) for 1 .. 5;
	$victim->query_until(qr/started/,
		"\\echo started\nDO 'BEGIN LOOP CALL verify((1 + random() * 5)::integer); COMMIT; END LOOP; END';\n");
	usleep(rand 30_000);
	$idle->query_safe("SELECT pg_terminate_backend($pid)");
	$victim->{run}->kill_kill;
	set_limit($victims % 2 ? '6MB' : '24MB') if $victims % 5 == 0;
}
ok($writers->finish, 'the writer finishes') or diag $$written;
ok($readers->finish, 'the readers finish') or diag $$read;
is(sql($node, 'TABLE wrong'), q{}, 'no answer came from another version');

set_limit('6MB');
ok(becomes_shared('full'), 'all the room is still there');
set_limit('16MB');
ok(becomes_shared('large'), 'and no load is left over that would keep the pool from growing');

set_limit('0');
ok(!is_shared('c') && !is_shared('c'), 'the pool can be turned off');
$idle->quit;
done_testing();
