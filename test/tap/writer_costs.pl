# A row's cost does not grow with what other transactions hold, have prepared, or have committed.
use strict;
use warnings;
use BloomCounts qw(connect_to growth_of rows_fetched pages_read commit_each);
use BloomTest qw(start_node sql start_statement finish_statement);
use Test::More;

my $node =
  start_node('main', settings => [ 'max_connections = 80', 'max_prepared_transactions = 2', 'autovacuum = off' ]);
my $writer = connect_to($node);

plan skip_all => 'a server with assertions reads everything again' if sql($node, 'SHOW debug_assertions') eq 'on';

sub new_table
{
	my ($name) = @_;

	sql($node,
		"DROP TABLE IF EXISTS $name, ${name}_k_bloom; CREATE UNLOGGED TABLE $name (k bigint); SELECT bloom_unique('$name', 'k')"
	);
	return;
}

sub insert
{
	my ($table, $first, $count) = @_;
	return "INSERT INTO $table SELECT generate_series($first, $first + $count - 1)";
}

# Returns connections that have inserted so many keys each, and are still open.
sub hold
{
	my ($table, $connections, $keys) = @_;
	my @holders = map { connect_to($node) } 1 .. $connections;

	$holders[$_]->column('BEGIN; ' . insert($table, $_ * $keys, $keys)) for 0 .. $#holders;
	return @holders;
}

sub log_rows { return sql($node, 'SELECT count(*) FROM u_k_bloom WHERE bucket = 2147483647') }

sub waits_for_key
{
	my ($key) = @_;
	my $job = start_statement($node, "INSERT INTO u VALUES ($key)");

	sql($node, q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'});
	return finish_statement($job) =~ /canceling statement/;
}

my $rows_written = q{pg_stat_get_xact_tuples_inserted('u_k_bloom'::regclass)};

# Together these have more keys than the claim table has room for.
new_table('u');
my @holders = hold('u', 15, 60_000);
$writer->column('BEGIN');
cmp_ok(growth_of($writer, $rows_written, insert('u', -250_000, 250_000)),
	'<', 100, 'the sixteenth loader writes few runs');
ok(waits_for_key($_), "key $_ is held") for -250_000, -1, 0, 450_000, 899_999;
$_->column('COMMIT') for $writer, @holders;
is(sql($node, q{SELECT bloom_check('u_k_bloom'), count(*) FROM u}), '(0,0)|1150000', 'and all keys arrive');
$_->disconnect for @holders;

new_table($_) for qw(u other);
@holders = hold('other', 64, 5000);
$writer->column('BEGIN');
cmp_ok(growth_of($writer, $rows_written, insert('u', 0, 500_000)), '<', 200, 'so does one beside 64 idle transactions');
$writer->column('ROLLBACK');
$_->disconnect for @holders;

# The first small transactions make prefilters for the large one's runs, which later connections find.
new_table('u');
@holders = hold('u', 1, 1_100_000);
sql($node, insert('u', -2000 * $_, 2000)) for 1 .. 3;
my $newcomer = connect_to($node);
$newcomer->column('BEGIN');
cmp_ok(growth_of($newcomer, pages_read('u_k_bloom'), insert('u', -10_000, 1000)),
	'<', 400, 'a new connection reads little of an open load');
$newcomer->column('ROLLBACK');
ok(waits_for_key($_), "and waits for its key $_") for 0, 700_000, 1_099_999;
$holders[0]->column('ROLLBACK');
sql($node, 'VACUUM u_k_bloom');
is(($newcomer->column('INSERT INTO u VALUES (0), (700000) RETURNING k'))[1],
	700_000, 'whose keys are free after a rollback');

new_table('u');
$writer->column($_)
  for map { ("BEGIN; INSERT INTO u VALUES ($_); PREPARE TRANSACTION 'p'", q{COMMIT PREPARED 'p'}) } 1 .. 400;
cmp_ok(log_rows(), '<', 60, 'prepared transactions merge the log');
$writer->column('BEGIN; ' . insert('u', 1000, 300_000) . q{; PREPARE TRANSACTION 'fold'});
$writer->column(commit_each(400, 'INSERT INTO u VALUES (-i)'));
cmp_ok(log_rows(), '<', 120, 'and others merge beside one that has folded it');
$writer->column(q{COMMIT PREPARED 'fold'});
is(sql($node, q{SELECT bloom_check('u_k_bloom'), folds FROM bloom_stats WHERE filter = 'u_k_bloom'::regclass}),
	'(0,0)|1', 'which loses nothing');

# After a restart, the counter starts above a prepared run.
sql($node, q{CREATE TABLE logged (k bigint); SELECT bloom_unique('logged', 'k')});
$writer->column(q{BEGIN; INSERT INTO logged VALUES (0); PREPARE TRANSACTION 'old'});
$node->restart;
$writer = connect_to($node);
$writer->column(commit_each(100, 'INSERT INTO logged VALUES (i)'));
$writer->column(q{COMMIT PREPARED 'old'});
is(sql($node, q{SELECT bloom_check('logged_k_bloom')}),
	'(0,0)', 'a prepared run outlasts a restart and later manifests');

for my $level ('REPEATABLE READ', 'SERIALIZABLE')
{
	my $reader = connect_to($node);
	my $memory = q{(SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name LIKE 'bloomx%')};

	new_table('u');
	$reader->column("BEGIN ISOLATION LEVEL $level; SELECT");
	$writer->column(commit_each(6000, 'INSERT INTO u VALUES (i)'));
	cmp_ok(growth_of($reader, "coalesce($memory, 0)", q{SELECT bloom_seen('u_k_bloom', 0)}),
		'<', 3e6, "$level: an old snapshot's probe takes little memory");
	$writer->column('INSERT INTO u VALUES (0)');
	is(growth_of($reader, rows_fetched('u_k_bloom'), q{SELECT bloom_seen('u_k_bloom', -1)}),
		0, "$level: and the next reads no row");
	$reader->column('ROLLBACK');
}

# Marks spare both kinds of reader the log, unless their key has changed.
my $reader = connect_to($node);
$reader->column(q{SELECT bloom_seen('u_k_bloom', -1), bloom_remember('u_k_bloom', -1)}) for 1 .. 2;
$writer->column(commit_each(200, 'INSERT INTO u VALUES (10000 + i)'));
$reader->column('BEGIN');
is(
	growth_of(
		$reader,
		rows_fetched('u_k_bloom'),
		q{SELECT bloom_seen('u_k_bloom', -2), bloom_remember('u_k_bloom', -2)}
	),
	0,
	'an unchanged key needs no row'
);
is(join(q{ }, $reader->column(q{SELECT bloom_seen('u_k_bloom', 10200); SELECT bloom_remember('u_k_bloom', 10199)})),
	't f', 'and a changed one is found');
$reader->column('ROLLBACK');

done_testing();
