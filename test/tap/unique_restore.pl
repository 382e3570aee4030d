# Restores and logical replication keep every row of a table with a unique key, and the key stays unique.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use IPC::Run;
use List::Util qw(shuffle);
use PostgreSQL::Test::Utils;
use Test::More;

my ($ROWS, $PARTITIONS) = (30_000, 30);
my $node = start_node('main', streaming => 'logical');
my $directory = PostgreSQL::Test::Utils::tempdir;
my $schema = join q{ }, 'CREATE TABLE t (part integer, key bigint) PARTITION BY LIST (part);',
  (map { "CREATE TABLE t_$_ PARTITION OF t FOR VALUES IN ($_);" } 0 .. $PARTITIONS - 1),
  q{SELECT bloom_unique('t', 'key', name => 'keys');};
my $all_rows = 'SELECT count(*), sum(hashtext(t::text)) FROM t';

sql($node, "$schema INSERT INTO t SELECT i % $PARTITIONS, i FROM generate_series(1, $ROWS) AS i");
$node->command_ok([ 'pg_dump', '--no-sync', '--format=custom', '-f', "$directory/dump", $node->connstr('postgres') ],
	'the table is dumped');

# One key of each partition is inserted once more, into the next partition.
my $checks = qq{
	$all_rows;
	SELECT state, is_unique, bloom_check(filter) FROM bloom_tables;
	SELECT count(*) FROM t, bloom_partitions('keys', key) AS found WHERE found = t.tableoid AND key % 29 = 0;
	DO \$\$
	DECLARE
		old t;
	BEGIN
		FOR old IN SELECT DISTINCT ON (part) * FROM t LOOP
			BEGIN
				INSERT INTO t VALUES ((old.part + 1) % $PARTITIONS, old.key);
				RAISE 'a duplicate of % was let in', old;
			EXCEPTION WHEN unique_violation THEN
			END;
		END LOOP;
	END \$\$;
	BEGIN;
	INSERT INTO t VALUES (0, 0) RETURNING key;
	ROLLBACK};

sub is_whole
{
	my ($server, $database, $name) = @_;
	my (undef, $output, $errors) = $server->psql($database, $checks);
	my ($rows, $sample) = split /\n/, sql($node, "$all_rows; SELECT count(*) FROM t WHERE key % 29 = 0");

	return is($output . $errors, "$rows\ncurrent|t|(0,0)\n$sample\n0", $name);
}

sub empty_copy
{
	return sql($node, 'DROP DATABASE IF EXISTS copy; CREATE DATABASE copy');
}

# Returns pg_restore's messages, with its status if that is not zero.
sub restore
{
	my @options = @_;
	my $output;
	my $succeeds =
	  IPC::Run::run([ 'pg_restore', @options, '-d', $node->connstr('copy'), "$directory/dump" ], '>&', \$output);

	return $succeeds ? $output : "status $?: $output";
}

# Each argument after the name has the options for one run of pg_restore.
sub restores_whole
{
	my ($name, @runs) = @_;

	empty_copy();
	is(join(q{}, map { restore(@{$_}) } @runs), q{}, "$name: pg_restore reports nothing");
	return is_whole($node, 'copy', "$name: every row is there, and the key is unique");
}

restores_whole("$_ jobs", ["--jobs=$_"]) for 2, 2, 3, 4;
restores_whole('schema, then data', ['--schema-only'], ['--data-only']);
restores_whole('schema, then data in parallel', ['--schema-only'], [ '--data-only', '--jobs=2' ]);
restores_whole("disabled triggers with $_ jobs",
	['--schema-only'], [ '--data-only', '--disable-triggers', "--jobs=$_" ])
  for 1, 2;

# These orders are among those of a parallel restore.  Each trigger comes between the rows of two partitions.
my ($contents) = run_command([ 'pg_restore', '--list', "$directory/dump" ]);
my @entries = grep { !/^;/ } split /\n/, $contents;
my @definitions = grep { !/ (?:TABLE DATA|TRIGGER) / } @entries;
my @loads = grep { / TABLE DATA public t_/ } @entries;
my @others = grep { / TRIGGER | TABLE DATA public keys / } @entries;

is(scalar @loads, $PARTITIONS, 'the table of contents lists the rows of each partition');
for my $seed (1 .. 5)
{
	srand $seed;
	my @order = @loads;
	my @places = sort { $b <=> $a } (shuffle 1 .. $#loads)[ 0 .. $#others ];

	splice @order, shift @places, 0, $_ for shuffle @others;
	append_to_file("$directory/order_$seed", join "\n", @definitions, @order, q{});
	restores_whole("order $seed", [ "--use-list=$directory/order_$seed", $seed > 3 ? '--jobs=2' : () ]);
}

empty_copy();
is(copy_database([ $node, 'postgres' ], [ $node, 'copy' ], @{$_}), q{}, "a script from pg_dump @{$_} runs")
  for ['--schema-only'], [ '--data-only', '--load-via-partition-root' ];
is_whole($node, 'copy', 'scripts restore every row, and the key is unique');

# Rows move between partitions while the subscriber copies those.
my $subscriber = start_node('subscriber', settings => ['wal_retrieve_retry_interval = 10ms']);
my $connection = $node->connstr . ' dbname=postgres';

sql(
	$node, join q{ },
	(map { "ALTER TABLE t_$_ REPLICA IDENTITY FULL;" } 0 .. $PARTITIONS - 1),
	'CREATE PUBLICATION p FOR TABLE t'
);
sql($subscriber, "$schema CREATE SUBSCRIPTION s CONNECTION '$connection' PUBLICATION p");
sql($node, "UPDATE t SET part = (part + 7) % $PARTITIONS WHERE key % 5 = $_ AND key <= 500") for 0 .. 4;
$subscriber->wait_for_subscription_sync($node, 's');
is_whole($subscriber, 'postgres', 'a subscriber copies every row, and refuses local duplicates');

sql(
	$node, qq{
	UPDATE t SET key = -key WHERE key <= 100;
	DELETE FROM t WHERE key BETWEEN 101 AND 200;
	TRUNCATE t_3;
	INSERT INTO t SELECT (i + 1) % $PARTITIONS, i FROM generate_series(1, 2000) AS i WHERE bloom_remember('keys', i)}
);
$node->wait_for_catchup('s');
is_whole($subscriber, 'postgres', 'it follows keys that are freed and taken again');

# A replicated row is not checked, so it can repeat a local row's key.
sql($subscriber, 'INSERT INTO t VALUES (1, 100000)');
sql($node, 'INSERT INTO t VALUES (2, 100000)');
$node->wait_for_catchup('s');
is(sql($subscriber, q{SELECT array_agg(part ORDER BY part) FROM bloom_find(NULL::t, 'keys', 100000)}),
	'{1,2}', 'replication goes on past a duplicate');
like(
	($subscriber->psql('postgres', 'DELETE FROM t_1 WHERE key = 100000; INSERT INTO t VALUES (1, 100000)'))[2],
	qr/duplicate key value violates unique constraint "keys"/,
	'the replicated row keeps the key after the local one is deleted'
);
is_whole($subscriber, 'postgres', 'the two sides are then alike');
is(sql($node, q{SELECT count(*) FROM pg_locks WHERE classid = 'pg_class'::regclass}),
	0, 'no restore has left a lock behind');

done_testing();
