# A claim waits as a row's lock does, and nothing else makes a writer wait or fail.
use strict;
use warnings;
use BloomTest qw(start_node sql start_pgbench start_statement finish_statement);
use Test::More;

my $node = start_node('main', settings => [ 'max_prepared_transactions = 2', 'deadlock_timeout = 50ms' ]);
my $open = $node->background_psql('postgres', on_error_stop => 0);
my $open_pid = $open->query_safe('SELECT pg_backend_pid()');

sql(
	$node, q{
	SELECT bloom_load(bloom_create_table('f'), 'SELECT generate_series(1, 200000)');
	SELECT bloom_load(bloom_create_table('other'), 'SELECT 0');
	CREATE TABLE t AS SELECT generate_series(1, 200000) AS id;
	SELECT bloom_track('t', 'id', name => 'counted'), bloom_track('t', 'id', keep_deleted => true, name => 'kept');
	CREATE FUNCTION claim(filter regclass, first integer, last integer) RETURNS bigint LANGUAGE sql
	RETURN (SELECT count(*) FROM generate_series(first, last) AS i WHERE bloom_remember(filter, i))}
);

sub errors_of
{
	my ($statements) = @_;
	return ($node->psql('postgres', $statements))[2];
}

sub waiter_sees
{
	return sql(
		$node, q{SELECT wait_event_type, wait_event, pg_blocking_pids(pid) FROM pg_stat_activity
		WHERE application_name = 'job'}
	);
}

# The first key's claim has been written to the log by the end, and the last one's has not.
for my $filter (qw(f counted))
{
	$open->query_safe("BEGIN; SELECT claim('$filter', 300001, 400000)");
	for my $key (300001, 400000)
	{
		my $job = start_statement($node, "SELECT bloom_remember('$filter', $key)");

		is(waiter_sees(), "Lock|transactionid|{$open_pid}", "$filter, $key: the wait names the holder");
		sql($node, q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'job'});
		like(finish_statement($job), qr/user request/, 'it can be canceled');
		like(
			errors_of("SET lock_timeout = 10; SELECT bloom_remember('$filter', $key)"),
			qr/lock timeout/,
			'it obeys lock_timeout'
		);
	}
	$open->query_safe('ROLLBACK');
}

# Returns the errors of a connection that waits for a lock, and of the open one's next statement.
sub cross
{
	my ($first, $waiting, $second) = @_;

	$open->query_safe("BEGIN; SET LOCAL deadlock_timeout = '1min'; $first");
	my @jobs = map { start_statement($node, $_) } @$waiting;
	$open->query("$second; ROLLBACK");
	my $errors = join q{}, $open->{stderr}, map { finish_statement($_) } @jobs;
	$open->{stderr} = q{};
	return $errors;
}

like(
	cross(
		q{SET LOCAL deadlock_timeout = 50; SELECT bloom_remember('f', -1)},
		[q{SELECT bloom_remember('f', -2), bloom_remember('f', -1)}],
		q{SELECT bloom_remember('f', -2)}
	),
	qr/deadlock detected/,
	'a cycle of claims is detected'
);

# A lookup that waits for a lock holds nothing that the deadlock detector cannot see.
my $toast_index = sql($node,
	q{SELECT indexrelid::regclass FROM pg_index JOIN pg_class ON indrelid = reltoastrelid WHERE oid = 'f'::regclass});

$open->query_safe(q{BEGIN; SELECT bloom_remember_each('f', ARRAY(SELECT generate_series(500001, 500500)))});
my $reindex = start_statement($node, "REINDEX INDEX $toast_index");
my ($claimer, $claimer_output) = start_pgbench($node, q{SELECT bloom_remember_each('f', ARRAY[600000])}, '-t1');

$node->poll_query_until('postgres', q{SELECT count(*) <> 1 FROM pg_locks WHERE NOT granted});
like(
	$open->query(q{SELECT bloom_remember('f', 600000); ROLLBACK}) . $open->{stderr},
	qr/^[tf]|deadlock detected/,
	'a claim beside REINDEX ends'
);
$open->{stderr} = q{};
finish_statement($reindex);
$claimer->finish;

# Savepoints that are never released do not make a transaction write its own keys piecemeal.
sql($node, q{SELECT bloom_remember(bloom_create_table('nested'), 0)});
$open->query_safe('BEGIN');
for my $batch (1 .. 200)
{
	$open->query_safe("SAVEPOINT s; SELECT claim('nested', ${batch}000, ${batch}999)");
	sql($node, "SELECT claim('nested', -$batch, -$batch)") if $batch % 5 == 0;
}
is($open->query_safe(q{SELECT pg_stat_get_xact_tuples_inserted('nested'::regclass) < 1000}),
	't', 'nested savepoints write few rows');
is(
	$open->query_safe(
		q{ROLLBACK TO s; SELECT count(*) FROM generate_series(-200, 201000) AS i WHERE bloom_seen('nested', i); COMMIT}
	),
	199_041,
	'their transaction sees its own keys and those of others'
);
is(sql($node, q{SELECT keys, bloom_check(filter) FROM bloom_tables WHERE filter = 'nested'::regclass}),
	'199041|(0,0)', 'and all of them are stored');

# However many savepoints it has, an idle transaction leaves room for the claims of others.
$open->query_safe(
	q{BEGIN; DO $$ BEGIN FOR i IN 1000001..1330000 LOOP
		BEGIN PERFORM bloom_remember('f', i); EXCEPTION WHEN division_by_zero THEN NULL; END;
	END LOOP; END $$}
);
for my $timeout (5, 20, 50)
{
	$open->query(
		"SAVEPOINT s; SET LOCAL statement_timeout = $timeout; SELECT claim('f', 2000001, 9000000); ROLLBACK TO s");
}
$open->{stderr} = q{};
$open->query_safe("SAVEPOINT s; SELECT claim('f', ${_}0000001, ${_}0060000)") for 1 .. 9;
is(
	sql(
		$node, q{
		BEGIN; SET LOCAL lock_timeout = 1; SELECT claim('other', 1, 100000);
		SELECT pg_stat_get_xact_tuples_inserted('other'::regclass) < 100; ROLLBACK}
	),
	"100000\nt",
	'a writer of another filter neither waits nor writes its keys piecemeal'
);
for my $key (1000001, 1200000, 1330000, 10000001, 90060000)
{
	like(errors_of("SET lock_timeout = 10; SELECT bloom_remember('f', $key)"), qr/lock timeout/, "$key is held");
}
is(sql($node, q{BEGIN; SET LOCAL lock_timeout = 1; SELECT claim('f', 2000001, 2001000); ROLLBACK}),
	1000, 'what was rolled back is not');
$open->query_safe('ROLLBACK TO s; COMMIT');
is(
	sql($node, q{SELECT keys FROM bloom_tables WHERE filter = 'f'::regclass}) -
	  sql($node, q{SELECT bloom_seen('f', 600000)::int}),
	200000 + 330000 + 8 * 60000,
	'and the rest commits'
);

# Many open transactions fill the shared memory, and then write their claims early.
my @holders = map { $node->background_psql('postgres') } 1 .. 9;

$holders[$_]->query_safe("BEGIN; SELECT claim('counted', 1${_}000001, 1${_}060000)") for 0 .. $#holders;
is(sql($node, q{SET lock_timeout = 1; SELECT claim('counted', 199001, 210000)}), 10000, 'a writer beside them goes on');
like(
	errors_of("SET lock_timeout = 10; SELECT bloom_remember('counted', 1${_}059999)"),
	qr/lock timeout/,
	'each holds its keys'
) for 0, 8;
$_->quit for @holders;

# An insert does not wait for the keys that are being forgotten, and its own survive.
is(
	cross(
		q{SELECT cardinality(bloom_forget_each('kept', ARRAY(SELECT generate_series(1, 200000))))},
		['SET lock_timeout = 1; INSERT INTO t SELECT generate_series(1, 200000, 200)'],
		'COMMIT; BEGIN'
	),
	q{},
	'an insert goes on beside bloom_forget_each'
);
is(sql($node, q{SELECT count(*) FROM generate_series(1, 200000) AS i WHERE bloom_seen('kept', i)}),
	1000, 'its keys stay');

# The run of a transaction that has rolled back can vanish while another is using it.
sql($node, q{BEGIN; SELECT claim('other', 1, 50000); PREPARE TRANSACTION 'gone'});
$open->query_safe(q{BEGIN; SELECT bloom_remember('other', -1)});
sql($node, q{ROLLBACK PREPARED 'gone'});
sql($node, 'VACUUM ' . sql($node, q{SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 'other'::regclass}));
is($open->query_safe(q{SELECT bloom_remember('other', -2), claim('other', 1, 50000); ROLLBACK}),
	't|50000', 'its keys are then new');

# Batches that are sorted by key do not deadlock, in whatever order their rows come.
my ($jobs, $output) = start_pgbench(
	$node, q{
	BEGIN;
	INSERT INTO t SELECT id FROM (SELECT generate_series(700001, 705000) AS id ORDER BY random()) AS batch
	WHERE bloom_remember('counted', id) ORDER BY id;
	ROLLBACK;}, '-c4', '-t10'
);

$jobs->finish;
like($$output, qr{actually processed: 40/40}, 'sorted batches do not deadlock');

# ANALYZE invalidates what a connection knows of the filter, in the middle of its claims.
($jobs, $output) = start_pgbench($node, "SELECT bloom_remember('f', -(random() * 1e15)::bigint);\nANALYZE f;", '-T60');
for my $level ('REPEATABLE READ', 'SERIALIZABLE')
{
	is(
		sql(
			$node, qq{
			BEGIN ISOLATION LEVEL $level;
			SELECT true = ANY (bloom_remember_each('f', ARRAY(SELECT generate_series(1, 200000)))), claim('f', 1, 200000);
			COMMIT}
		),
		'f|0',
		"$level: old keys stay old beside ANALYZE"
	);
}
$jobs->kill_kill;
$open->quit;

done_testing();
