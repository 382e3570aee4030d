# The rare steps: crashes, restores, logical replication and pg_upgrade.
package Upkeep::Events;

use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use Exporter 'import';
use File::Path qw(remove_tree);
use IPC::Run;
use List::Util qw(any first);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Time::HiRes qw(sleep);
use Upkeep::Check qw(check check_in);
use Upkeep::Connection;
use Upkeep::Detach qw(finish_detach);
use Upkeep::Log qw(log_line);
use Upkeep::Model qw(
  pick serial sorted_values live_rows keys_of tracked_filters has_unlogged_table feed doubt_keys make_stale
  doubt_staleness);
use Upkeep::Schema qw(@SUBJECTS setup_sql);
use Upkeep::Sessions qw(
  $NODE $DATABASE $CONTROL connect_all disconnect_all run perform prepare finish_all lose_transactions);
use Upkeep::Steps qw(ordinary_step steps_on play_next play_now);
use Upkeep::Tracking qw(mend rebuild);
use Upkeep::Transactions qw(may_prepare);
use Upkeep::Unlogged qw(make_logged unlogged_losses lose_unlogged);
use Upkeep::Views qw(@SESSIONS @PREPARED %STATES change_everywhere touch latest);

our @EXPORT_OK = qw(start_server rare_events frequent_events crash vacuum_all wait_until);

# Autovacuum would take locks at times that no seed decides.
my @SETTINGS = (
	'autovacuum = off',
	'bloomx.min_partitions_to_prune = 1',
	'client_min_messages = error',
	'jit = off',
	'log_min_messages = log',
	'max_logical_replication_workers = 8',
	'max_prepared_transactions = 4',
	'max_replication_slots = 20',
	'max_sync_workers_per_subscription = 4',
	'max_wal_senders = 10',
	'max_wal_size = 128MB',
	'max_worker_processes = 16',
	'session_preload_libraries = bloomx',
	'wal_level = logical',
	'wal_retrieve_retry_interval = 10ms'
);
my @SOURCES = grep { !$_->{alone} } @SUBJECTS;
my $MAIN = $SESSIONS[0];

sub new_node { return start_node('node_' . serial(), bare => 1, settings => \@SETTINGS) }

sub new_database
{
	my $name = 'copy_' . serial();

	sql($NODE, "CREATE DATABASE $name");
	return $name;
}

sub start_server
{
	my ($statements, $states) = setup_sql();

	$NODE = new_node();
	sql($NODE, 'CREATE ROLE alice; CREATE ROLE bob');
	connect_all($NODE, new_database());
	run($MAIN, $statements);
	%STATES = %{$states};
	return;
}

sub vacuum_all
{
	return run($MAIN, 'VACUUM (SKIP_LOCKED, TRUNCATE false)', lock => 'exclusive');
}

# Ends all transactions, and what they left half done.
sub settle
{
	my @subjects = @_;

	finish_all();
	finish_detach($MAIN, $_) for @subjects;
	return;
}

# Prepared transactions survive, and the others are lost.
sub crash
{
	my $session = pick(@SESSIONS);
	my @fleeting = grep { $_->{fleeting} } @SUBJECTS;

	prepare($session) if may_prepare($session) && @PREPARED < 3;
	my @losses = map { unlogged_losses($MAIN, $_) } @fleeting;

	# PostgreSQL cannot recover if it loses the record of a rollback that removed an unlogged table's new file.
	$CONTROL->column(q{SELECT pg_logical_emit_message(true, 'flush', '')});
	log_line('-- crash');
	$NODE->stop('immediate');
	lose_transactions(@SESSIONS);
	$NODE->start;
	connect_all($NODE, $DATABASE);
	lose_unlogged($MAIN, $_, shift @losses) for @fleeting;
	touch($_) for @SUBJECTS;
	return;
}

# Some steps go to tables that have just become unlogged, and then the server crashes.
sub crash_unlogged
{
	for my $subject (grep { $_->{fleeting} } @SUBJECTS)
	{
		finish_all($subject);
		finish_detach($MAIN, $subject);
		mend($MAIN, $subject);
		play_now('SET LOGGED or UNLOGGED on ' . ($subject->{partitioned} ? 'a partition' : 'the source'),
			[$MAIN], $subject)
		  until has_unlogged_table(latest($MAIN, $subject));
		check();
		steps_on($subject, 15);
	}
	crash();
	check();
	steps_on($_, 10) for grep { $_->{fleeting} } @SUBJECTS;
	return;
}

# Steps stay with one subject while its DETACH is pending.
sub pending_detach
{
	my ($subject) = @_;

	finish_all($subject);
	finish_detach($MAIN, $subject);
	mend($MAIN, $subject);
	play_now($_, [$MAIN], $subject) for 'CREATE TABLE PARTITION OF', ('INSERT') x 3;
	play_now('DETACH CONCURRENTLY, interrupted', [$MAIN], $subject) or return;
	check();
	play_next(
		'INSERT into a detached table',
		'bloom_rebuild',
		'bloom_repair',
		'new triggers during a DETACH',
		'INSERT of an id that is leaving',
		'INSERT of an id twice into a leaving table'
	);
	steps_on($subject, 20, skips => sub { $_[0]{name} eq 'DETACH FINALIZE' });
	play_next('DROP TRIGGER');
	return steps_on($subject, 10);
}

sub dump_into
{
	my ($database, $options) = @_;

	log_line("-- pg_dump $options");
	my $errors = copy_database([ $NODE, $DATABASE ], [ $NODE, $database ], split q{ }, $options);

	die "pg_dump $options: $errors\n" if $errors;
	return;
}

sub move_to
{
	my ($database) = @_;
	my $old = $DATABASE;

	disconnect_all();
	connect_all($NODE, $database);
	$CONTROL->column("DROP DATABASE $old WITH (FORCE)");
	return;
}

# Rows that are restored into finished tables may come before their parents.
sub drop_parents
{
	for my $subject (grep { $_->{parents} } @SUBJECTS)
	{
		my @tables = grep { $_->{leaf} } sorted_values(latest($MAIN, $subject)->{tables});

		perform(
			$MAIN, $subject, 'write',
			join('; ', map { "UPDATE $_->{name} SET parent = NULL" } @tables),
			sub { $_ = { %{$_}, parent => 0 } for values %{ $_[0]{rows} } }
		);
	}
	return;
}

# Goes on in a new database, made by one dump for each list of options.  A filter with keep_deleted
# keeps the dumped keys and gains those of its source.  Only a data-only dump may lose the former.
# A filter that lacks triggers is then left without any row, since nothing makes it read its source.
sub restore
{
	my @dumps = @_;
	my $is_data_only = any { /--data-only/ } @dumps;
	my $is_empty = "@dumps" eq '--schema-only';
	my $change = sub {
		my ($state) = @_;

		$state->{rows} = {} if $is_empty;
		doubt_keys($_) for $is_data_only ? tracked_filters($state) : ();
		$_->{blank} = 1
		  for $is_data_only ? grep { $_->{stale}{gone} || $_->{stale}{dropped} } tracked_filters($state) : ();
		@{$_}{qw(sure unsure blank)} = ({}, {}, 1) for $is_empty ? values %{ $state->{filters} } : ();
		feed($state, $state, 'sure', keys_of(live_rows($state)));
		doubt_staleness($state);
	};

	settle(@SOURCES);
	drop_parents() if $is_data_only;

	# A stale unique filter would refuse the rows that are restored into its finished table.
	mend($MAIN, $_) for $is_data_only ? grep { $_->{unique} } @SOURCES : ();
	my $database = new_database();

	dump_into($database, $_) for @dumps;
	move_to($database);
	change_everywhere($_, $change) for @SUBJECTS;
	return;
}

sub wait_until
{
	my ($connection, $condition) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	while (($connection->column("SELECT $condition"))[0] ne 't')
	{
		die "timed out waiting for $condition\n" if time > $deadline;
		sleep 0.002;
	}
	return;
}

sub wait_for_subscriber
{
	my ($subscriber) = @_;
	my $beat = serial();

	$CONTROL->column("INSERT INTO heartbeat VALUES ($beat)");
	return wait_until($subscriber->{connection}, "EXISTS (SELECT FROM heartbeat WHERE beat = $beat)");
}

# A new database subscribes to all tables, is checked with the other sessions for some steps, and
# then takes over.  Its tracked filters start with the keys of the rows, so the publisher's do too.
# Unlogged tables are not replicated.
sub replicate
{
	settle(@SOURCES);
	for my $subject (@SOURCES)
	{
		mend($MAIN, $subject);
		make_logged($MAIN, $subject);
		rebuild($MAIN, $subject, $_) for @{ $subject->{filters} };
	}
	my $database = new_database();

	dump_into($database, '--schema-only');
	my $subscriber = { name => 'subscriber', connection => Upkeep::Connection->new($NODE, $database) };
	my $publisher = sprintf 'host=%s port=%d dbname=%s', $NODE->host, $NODE->port, $DATABASE;

	run($MAIN, 'CREATE PUBLICATION everything FOR ALL TABLES');
	run($MAIN, q{SELECT pg_create_logical_replication_slot('everything', 'pgoutput')});
	log_line('-- subscribe');
	$subscriber->{connection}->column(
		"CREATE SUBSCRIPTION everything CONNECTION '$publisher' PUBLICATION everything WITH (create_slot = false)");
	wait_until($subscriber->{connection}, q{bool_and(srsubstate = 'r') FROM pg_subscription_rel});
	check_in([$subscriber], @SUBJECTS);
	for (1 .. 150)
	{
		ordinary_step(skips => sub { ($_[0]{local} || $_[0]{ddl}) && !$_[0]{replicated} });
		my @subjects = check();

		wait_for_subscriber($subscriber);
		check_in([$subscriber], @subjects);
	}
	finish_all();
	wait_for_subscriber($subscriber);
	run($subscriber, 'DROP SUBSCRIPTION everything');
	$subscriber->{connection}->disconnect;
	move_to($database);
	touch($_) for @SUBJECTS;
	return;
}

# An upgrade to the same version does all that one to a later version does.
sub upgrade
{
	my ($old, $new) = ($NODE, PostgreSQL::Test::Cluster->new('node_' . serial()));
	my $programs = $old->config_data('--bindir');
	my $directory = PostgreSQL::Test::Utils::tempdir;
	my $output;

	settle(@SOURCES);
	disconnect_all();
	log_line('-- pg_upgrade');
	$old->stop;
	$new->init(extra => [qw(--encoding=UTF8 --locale=C)]);
	$new->append_conf(
		'postgresql.conf', join "\n",
		'log_statement = none',
		'shared_buffers = 128MB',
		'max_connections = 30', @SETTINGS
	);
	IPC::Run::run(
		[
			'pg_upgrade', '--no-sync', '-d', $old->data_dir, '-D', $new->data_dir,
			'-b', $programs, '-B', $programs, '-s', $new->host,
			'-p', $old->port, '-P', $new->port
		],
		'>&',
		\$output,
		init => sub { chdir $directory or die "chdir: $!\n" }
	) or die "pg_upgrade: $output\n";
	remove_tree($old->data_dir);
	$new->start;
	connect_all($new, $DATABASE);

	# Filters must refuse at first, but later commands may read their sources or empty them.
	change_everywhere($_, sub { make_stale($_[0], 'upgraded', live_rows($_[0]) ? 'must' : 'may') }) for @SUBJECTS;
	check();
	play_now('INSERT', [$MAIN], $_) for grep { $_->{unique} } @SUBJECTS;
	change_everywhere($_, sub { make_stale($_[0], 'upgraded', 'may') }) for @SOURCES;
	return;
}

sub frequent_events
{
	my @detachable = grep { $_->{partitioned} && !$_->{default} && !$_->{children} } @SUBJECTS;
	my $unique = first { $_->{unique} } @detachable;

	return (
		[ crash => \&crash ],
		[ 'crash with unlogged tables' => \&crash_unlogged ],
		[ 'pending detach' => sub { pending_detach(pick(@detachable)) } ],
		[ 'pending detach with a unique filter' => sub { pending_detach($unique) } ]
	);
}

sub rare_events
{
	return (
		[ 'plain restore' => sub { restore('--format=plain') } ],
		[ 'parallel restore' => sub { restore('--format=custom') } ],
		[ 'restore of INSERT statements' => sub { restore('--rows-per-insert=1000') } ],
		[ 'restore by sections' => sub { restore(qw(--section=pre-data --section=data --section=post-data)) } ],
		[ 'restore of the schema' => sub { restore('--schema-only') } ],
		[ 'restore of the schema and then the data' => sub { restore('--schema-only', '--data-only') } ],
		[
			'parallel restore with disabled triggers' =>
			  sub { restore('--schema-only', '--data-only --disable-triggers --format=custom') }
		],
		[ 'logical replication' => \&replicate ],
		[ 'pg_upgrade' => \&upgrade ]
	);
}

1;
