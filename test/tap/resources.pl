# Memory, files and the cache, under cancellation and over time.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main', settings => [ 'autovacuum = off', 'jit = off', 'max_parallel_workers_per_gather = 0' ]);
sql(
	$node, q{
	CREATE TABLE stored AS SELECT bloom_agg(i, 2e7, 0.0001) AS f FROM generate_series(1, 1000) AS i;
	CREATE TABLE t AS SELECT generate_series(1, 300000) AS key;
	SELECT bloom_track('t', 'key'), bloom_create_table('f', 1e6);
	CREATE VIEW memory AS SELECT sum(used_bytes) AS bytes FROM pg_backend_memory_contexts;
	CREATE VIEW found AS SELECT count(*) FROM generate_series(1, 5000) AS i WHERE (SELECT f FROM stored) @> i}
);

my $session = $node->background_psql('postgres', on_error_stop => 0);

# Runs statements, and returns their output and their errors.
sub attempt
{
	my ($statements) = @_;
	my $output = $session->query($statements);
	my $errors = $session->{stderr};

	$session->{stderr} = q{};
	return ($output, $errors);
}

sub memory { return $session->query_safe('TABLE memory') }

# A new connection's one-key statement.
my $toast = sql($node, q{SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'stored'});
cmp_ok(
	sql(
		$node, qq{
	BEGIN;
	SELECT FROM stored WHERE f @> 1;
	SELECT pg_stat_get_xact_blocks_fetched('$toast'::regclass) + pg_stat_get_xact_blocks_fetched('${toast}_index'::regclass)}
	),
	'<',
	20,
	'one key reads under 20 buffers'
);

# Endless or oversized work is stopped, and leaves nothing behind.
my $endless = 'SELECT generate_series(1, 1e15::bigint)';
$session->query_safe(q{SET work_mem = '64kB'; SET maintenance_work_mem = '1MB'; SELECT bloom_load('f', 'SELECT 1')});
for my $statement ("SELECT bloom_agg(i) FROM ($endless) AS s (i)", "SELECT bloom_load('f', '$endless')")
{
	for my $limit ([ 'statement_timeout', 300, qr/statement timeout/ ], [ 'temp_file_limit', 2048, qr/temp.*limit/ ])
	{
		my ($setting, $value, $message) = @{$limit};
		my $before = memory();

		like((attempt("SET $setting = $value; $statement; RESET $setting"))[1], $message, "$setting stops: $statement");
		is($session->query_safe('SELECT count(*) FROM pg_ls_tmpdir()'), '0', 'no file is left');
		cmp_ok(memory() - $before, '<', 200_000, 'no memory is left');
	}
}
like((attempt(q{SET temp_file_limit = 100; SELECT bloom_rebuild('t_key_bloom'); RESET temp_file_limit}))[1],
	qr/temp.*limit/, 'a rebuild fails');
is($session->query_safe(q{SELECT bool_and(bloom_seen('t_key_bloom', key)) FROM t}), 't', 'and the filter is as it was');

# Cancelling at ever later moments is bound to hit the middle of the cache load.
my $before = memory();
my ($cancelled, $timeout, $count) = (0, 0, q{});
while ($count eq q{})
{
	$timeout = $timeout * 2 + 1;
	($count) = attempt("SET statement_timeout = $timeout; TABLE found; RESET statement_timeout");
	$cancelled++ if $count eq q{};
}

# A timeout at the very end of a statement cancels the next one, which may have been the RESET.
attempt('RESET statement_timeout');
cmp_ok($cancelled, '>', 0, 'the first probes were cancelled');
is($count, '1000', 'no half-filled entry is used');
cmp_ok(memory() - $before, '<', 1.05 * sql($node, 'SELECT pg_column_size(f) FROM stored'), 'one copy is held');

# Memory stays flat within a statement, and across many.  The view is read through a
# function, because a subquery would scan one stored result again.
sql(
	$node, q{
	CREATE FUNCTION memory_now() RETURNS numeric LANGUAGE plpgsql AS 'BEGIN RETURN bytes FROM memory; END';
	CREATE FUNCTION leak(bytes integer) RETURNS boolean AS 'bloomx_test', 'bloomx_test_leak' LANGUAGE c}
);

# The memory that a statement gains after the first tenth of its rows.
sub growth
{
	my ($rows, $probe) = @_;
	my ($early, $late) = split /\n/, $session->query_safe(
		qq{
		SELECT memory_now() FROM (SELECT generate_series(1, $rows)) AS s (i)
		WHERE CASE WHEN $probe THEN i ELSE i END IN ($rows / 10, $rows)}
	);

	return $late - $early;
}

cmp_ok(growth(100_000, 'leak(8)'), '>', 100_000, 'a leak of eight bytes a row is noticed');
cmp_ok(growth(10_000_000, $_), '<', 100_000, "ten million rows: $_")
  for '(SELECT f FROM stored) @> i', q{i % 5 > 0 OR bloom_seen('t_key_bloom', i)};
my $statements = join q{}, map {
	"SELECT FROM stored WHERE f @> $_ AND bloom_seen('f', $_) AND bloom_remember('f', 1);\nINSERT INTO t VALUES (-$_);\n"
} 1 .. 2500;
my ($early, $late) = split /\n/, sql($node, "$statements TABLE memory; $statements $statements TABLE memory");
cmp_ok($late - $early, '<', 200_000, 'ten thousand statements');

# Folds reuse the space of earlier ones, without waiting for VACUUM.
is(
	sql(
		$node, q{
	SELECT FROM bloom_load(bloom_create_table('busy', 1e6), 'SELECT generate_series(-100000, 0)');
	DO $$
	BEGIN
		FOR i IN 0..99 LOOP
			PERFORM bloom_remember_each('busy', ARRAY(SELECT i * 2000 + generate_series(1, 2000)));
			COMMIT;
		END LOOP;
	END $$;
	SELECT pg_relation_size(reltoastrelid) < 2 * bloom_estimate_bytes(1e6) FROM pg_class WHERE relname = 'busy'}
	),
	't',
	'segments rewritten five times take less than twice their size'
);

# A TOAST id is given to another filter of the same size, between two statements
# of a connection and between two calls of one PL/pgSQL expression.
sql(
	$node, q{
	CREATE FUNCTION set_next_oid(oid) RETURNS void AS 'bloomx_test', 'bloomx_test_set_next_oid' LANGUAGE c;
	CREATE TABLE reused (f bloom);
	CREATE PROCEDURE refill(first integer) LANGUAGE sql AS $$
		TRUNCATE reused;
		SELECT set_next_oid(4000000000);
		INSERT INTO reused SELECT bloom_agg(i, 1e5, 1e-9) FROM generate_series(first, first + 999) AS i $$}
);
my $reused = sql($node, q{SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'reused'});
for my $first (1, 2001)
{
	sql($node, "CALL refill($first)");
	is(
		$session->query_safe(
			qq{
		SELECT (SELECT DISTINCT chunk_id FROM $reused), min(i), count(*)
		FROM generate_series(1, 5000) AS i WHERE (SELECT f FROM reused) @> i}
		),
		"4000000000|$first|1000",
		"same id, keys from $first"
	);
}
is(
	(
		attempt(
			q{
	CREATE FUNCTION refill_and_probe() RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		f bloom;
	BEGIN
		FOR start IN 1..5001 BY 1000 LOOP
			CALL refill(start);
			f := (SELECT r.f FROM reused AS r);
			FOR i IN start .. start + 999 LOOP
				ASSERT bloom_contains(f, i);
			END LOOP;
		END LOOP;
	END $$;
	SELECT refill_and_probe()}
		)
	)[1],
	q{},
	'same id, within one statement'
);

$session->quit;
done_testing();
