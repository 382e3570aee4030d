# A prepared transaction holds its claims and its counts, also across a crash.
use strict;
use warnings;
use BloomTest qw(start_node sql start_statement finish_statement);
use Test::More;

my $node = start_node('main', settings => ['max_prepared_transactions = 4']);
my @tracked = qw(counted kept);

sql(
	$node, q{
	CREATE TABLE t AS SELECT 0 AS id;
	SELECT bloom_track('t', 'id', name => 'counted'), bloom_track('t', 'id', keep_deleted => true, name => 'kept');
	SELECT bloom_create_table('alone'), bloom_remember('alone'::text::regclass, 0)}
);

# Whether a claim of the key has to wait for another transaction.
sub is_held
{
	my ($filter, $key) = @_;
	my $job = start_statement($node, "SELECT bloom_remember('$filter', $key)");

	sql($node, q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'});
	return finish_statement($job) =~ /canceling statement/;
}

# It claims the keys 1 to 100, stores a row for key 1, and deletes the row of key 0.
my $prepare = q{
	BEGIN;
	SELECT bloom_remember('counted', i), bloom_remember('kept', i) FROM generate_series(1, 100) AS i;
	INSERT INTO t VALUES (1);
	DELETE FROM t WHERE id = 0;
	PREPARE TRANSACTION 'claims'};
my $answers = q{
	SELECT bloom_remember_each(filter, ARRAY[0, 1, 2]), bloom_check(filter)
	FROM unnest('{counted, kept}'::regclass[]) AS filter};

sql($node, $prepare);
ok(is_held($_, 2), "$_: a prepared claim makes others wait") for @tracked;
sql($node, q{ROLLBACK PREPARED 'claims'});
is(sql($node, $answers), "{f,t,t}|(0,0)\n{f,t,t}|(0,0)", 'a rollback leaves the filters as they were');

sql($node, $prepare);
$node->stop('immediate');
$node->start;
sql($node, q{INSERT INTO t SELECT generate_series(1001, 31000); SELECT bloom_rebuild('counted'), bloom_repair('kept')});
for my $filter (@tracked)
{
	ok(is_held($filter, 1), "$filter: a used claim is held after a crash, a fold and a rewrite");
	ok(is_held($filter, 2), "$filter: so is an unused one");
	ok(!is_held($filter, 0), "$filter: a prepared delete makes nobody wait");
}
sql($node, q{COMMIT PREPARED 'claims'});
is(sql($node, $answers), "{t,f,t}|(0,0)\n{f,f,t}|(0,0)", 'the commit stores only the key that has a row');

# An open transaction that has read the filter learns of a prepared transaction's commit.
my $open = $node->background_psql('postgres');
my %add = (alone => q{SELECT bloom_remember('alone', 200)}, kept => 'INSERT INTO t VALUES (200)');

for my $filter (sort keys %add)
{
	sql($node, "BEGIN; $add{$filter}; PREPARE TRANSACTION 'added'");
	$open->query_safe("BEGIN; SELECT bloom_remember('$filter', 201)");
	sql($node, q{COMMIT PREPARED 'added'});
	is($open->query_safe("SELECT bloom_forget('$filter', 200); COMMIT"), 't', "$filter: its key can be forgotten");
	is(sql($node, "SELECT bloom_seen('$filter', 200)"), 'f', "$filter: and is then absent");
}

sql($node, q{BEGIN; UPDATE t SET id = 300 WHERE id = 200; PREPARE TRANSACTION 'updated'});
$open->query_safe(q{BEGIN; SELECT bloom_remember('counted', 201)});
sql($node, q{COMMIT PREPARED 'updated'});
is($open->query_safe(q{SELECT bloom_remember_each('counted', ARRAY[200, 300]); COMMIT}),
	'{t,f}', 'counted: a claimer sees the keys that it freed and stored');
$open->quit;

# A crash empties an unlogged filter, but not a logged partition that a prepared transaction has written.
sql(
	$node, q{
	CREATE TABLE mixed (id integer) PARTITION BY LIST (id);
	CREATE TABLE mixed_logged PARTITION OF mixed DEFAULT;
	CREATE UNLOGGED TABLE mixed_unlogged PARTITION OF mixed FOR VALUES IN (0);
	SELECT bloom_track('mixed', 'id');
	BEGIN; INSERT INTO mixed VALUES (1); PREPARE TRANSACTION 'logged'}
);
$node->stop('immediate');
$node->start;
my $writer = start_statement($node, 'INSERT INTO mixed VALUES (2)');
sql($node, q{COMMIT PREPARED 'logged'});
is(finish_statement($writer), q{}, 'the first writer after the crash succeeds');
is(sql($node, q{SELECT state FROM bloom_tables WHERE source = 'mixed'::regclass}),
	'stale', 'the filter does not take itself for whole');
sql($node, 'SELECT bloom_repair()');
is(sql($node, q{SELECT bloom_seen_each('mixed_id_bloom', ARRAY[1, 2])}), '{t,t}', 'and a repair finds both rows');

# Keys that were written and rolled back leave a prepared transaction no lock that the first writer would wait for.
sql($node, q{CREATE TABLE undone (id integer); SELECT bloom_track('undone', 'id'); TRUNCATE undone_id_bloom});
sql(
	$node, q{
	BEGIN; SAVEPOINT s; INSERT INTO undone VALUES (1); SELECT bloom_repair('undone_id_bloom'); ROLLBACK TO s;
	PREPARE TRANSACTION 'undone'}
);
is(
	sql(
		$node,
		q{SELECT count(*) FROM pg_locks WHERE relation = 'undone_id_bloom'::regclass AND mode <> 'AccessShareLock'}
	),
	0,
	'a transaction whose writes were rolled back is prepared without the lock of a writer'
);
sql($node, q{COMMIT PREPARED 'undone'});

done_testing();
