# Operations that create, attach, detach, drop and truncate tables.
package Upkeep::Partitions;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use Upkeep::Model qw(
  pick chance sorted_values is_live live_tables keys_of tracked_filters is_stale
  feed doubt_keys make_stale doubt_staleness);
use Upkeep::Rows qw(live_leaves new_rows insert_sql record_rows);
use Upkeep::Schema qw($COLUMNS new_table tree_sql bounds_sql copy_data);
use Upkeep::Sessions qw(
  @SESSIONS log_line latest has_old_snapshot run record perform begin finish_all);

our @EXPORT_OK = qw(partition_operations finish_detach truncate_source);

my $MOST_TABLES = 8;

# The names of a table and of those below it.  Unless $all is set, only attached ones count.
sub subtree
{
	my ($state, $name, $all) = @_;

	return ($name,
		map { subtree($state, $_->{name}, $all) }
		grep { ($_->{home} // q{}) eq $name && ($all || $_->{attached}) } sorted_values($state->{tables}));
}

sub rows_in
{
	my ($state, @names) = @_;
	my %is_named = map { $_ => 1 } @names;

	return grep { $is_named{ $_->{table} } } sorted_values($state->{rows});
}

sub remove_rows
{
	my ($state, @names) = @_;

	delete @{ $state->{rows} }{ map { $_->{id} } rows_in($state, @names) };
	return;
}

sub set_attached
{
	my ($state, $table, $is_attached) = @_;

	$state->{tables}{ $table->{name} } = { %{$table}, attached => $is_attached };
	return;
}

# A new partition for a table of the tree, and sometimes one below it.
sub new_tables
{
	my ($subject, $state) = @_;
	my $home = pick(grep { !$_->{leaf} } live_tables($state));
	my %is_taken = map { $_->{low} => 1 } grep { ($_->{home} // q{}) eq $home->{name} } values %{ $state->{tables} };
	my $slot = pick(grep { !$home->{home} || !$is_taken{ $home->{low} + $_ * $home->{width} / 10 } } 0 .. 9);
	my $top = new_table($subject, $home, ($home->{width} // 1000) < 1000 || chance(0.7), $slot);

	return if keys %{ $state->{tables} } >= $MOST_TABLES;
	return ($top, $top->{leaf} ? () : new_table($subject, $top, 1, 0));
}

sub create_partition
{
	my ($session, $subject) = @_;
	my @tables = new_tables($subject, latest($session, $subject)) or return;
	my @statements = map {
			"CREATE TABLE $_->{name} PARTITION OF $_->{home} "
		  . bounds_sql($_)
		  . ($_->{leaf} ? q{} : ' PARTITION BY RANGE (part)')
	} @tables;

	return perform($session, $subject, 'exclusive', join('; ', @statements),
		sub { set_attached($_[0], $_, 1) for @tables });
}

# Creates a table outside the tree, usually with rows, and returns it.
sub create_outside
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my ($top, @below) = new_tables($subject, $state) or return;
	my @rows = chance(0.85) ? new_rows($subject, $state, $below[0] // $top) : ();

	perform(
		$session, $subject, 'attach',
		tree_sql($state->{type}, $top, @below) . (@rows ? '; ' . insert_sql($top->{name}, @rows) : q{}),
		sub {
			my ($changed) = @_;

			set_attached($changed, $_, $_ != $top) for $top, @below;
			$changed->{rows}{ $_->{id} } = $_ for @rows;
		}
	);
	return { %{$top}, is_unused => !@rows };
}

# Attaching locks a default partition, and the tables that foreign keys lead to.  A table that has no
# rows now may have some for an older snapshot.
sub attach_table
{
	my ($session, $subject, $table, $is_unnoticed) = @_;
	my $is_quiet = !$subject->{default} && !$subject->{parents} && !is_stale(latest($session, $subject));
	my $lock = $is_quiet ? 'attach' : 'exclusive';
	my $statement = "ALTER TABLE $table->{home} ATTACH PARTITION $table->{name} " . bounds_sql($table);

	$statement = "CALL set_event_triggers('DISABLE'); $statement; CALL set_event_triggers('ENABLE ALWAYS')"
	  if $is_unnoticed;
	run($session, $statement, subject => $subject, lock => $lock);
	my $state = latest($session, $subject);
	my @keys = is_live($state, $table->{home}) ? keys_of(rows_in($state, subtree($state, $table->{name}))) : ();
	my $change = sub {
		my ($changed) = @_;

		set_attached($changed, { %{$table}, is_unused => 0 }, 1);
		make_stale($changed, 'unnoticed', 'may') if $is_unnoticed;
		feed($changed, 'sure', @keys);
		$changed->{barriers}++ unless $table->{is_unused};
		$changed->{reshapes}++;
	};

	return record($session, $subject, $lock, $change, rereads => 1);
}

sub attach_new
{
	my ($session, $subject, $is_unnoticed) = @_;
	return if $is_unnoticed && $subject->{unique};
	my $table = create_outside($session, $subject) or return;

	return attach_table($session, $subject, $table, $is_unnoticed);
}

sub outside_tables
{
	my ($state) = @_;
	return grep { !$_->{attached} } sorted_values($state->{tables});
}

sub attach_again
{
	my ($session, $subject) = @_;
	my $table = pick(outside_tables(latest($session, $subject))) or return;

	return attach_table($session, $subject, $table);
}

# The default partition stays, and so does one other leaf.
sub removable
{
	my ($state) = @_;
	my @leaves = grep { !$_->{default} } live_leaves($state);

	return grep {
		my %goes = map { $_ => 1 } subtree($state, $_->{name});
		$_->{home} && !$_->{default} && any { !$goes{ $_->{name} } } @leaves
	} live_tables($state);
}

# What made the filter stale may leave with the table.
sub detached
{
	my ($table) = @_;
	return sub { set_attached($_[0], $table, 0); doubt_staleness($_[0]) };
}

# DETACH CONCURRENTLY adds a constraint for the bounds unless there is one, and the server gives it the
# wrong column in a sub-partition with another order.  So such a table has its own for that time.
sub set_bounds
{
	my ($session, $subject, $table, $is_wanted) = @_;
	my $check = sprintf 'part IS NOT NULL AND part >= %d AND part < %d', $table->{low}, $table->{low} + $table->{width};
	my $action = $is_wanted ? "ADD CONSTRAINT bounds CHECK ($check)" : 'DROP CONSTRAINT bounds';

	return $table->{leaf}
	  || run($session, "ALTER TABLE $table->{name} $action", subject => $subject, lock => 'exclusive');
}

sub detach
{
	my ($session, $subject, $option) = @_;
	my $table = pick(removable(latest($session, $subject))) or return;

	return if $option && $subject->{default} && $table->{home} eq $subject->{name};
	set_bounds($session, $subject, $table, 1) if $option;
	perform($session, $subject, 'exclusive', "ALTER TABLE $table->{home} DETACH PARTITION $table->{name} $option",
		detached($table));
	return !$option || set_bounds($session, $subject, $table, 0);
}

# The command is cancelled while it waits for a reader.  Older snapshots go on seeing the partition.
sub interrupt_detach
{
	my ($session, $subject) = @_;
	my $reader = pick(@SESSIONS[ 1 .. $#SESSIONS ]);

	return if $subject->{default} || $subject->{children} || $reader == $session;
	finish_all($subject);

	# The server would not give a new trigger to a partition that is being detached.
	return if is_stale(latest($session, $subject), 'dropped');
	my $table = pick(removable(latest($session, $subject))) or return;
	my $statement = "ALTER TABLE $table->{home} DETACH PARTITION $table->{name} CONCURRENTLY";

	set_bounds($session, $subject, $table, 1);
	begin($reader) unless $reader->{transaction};
	run($reader, "LOCK ONLY $table->{home} IN ACCESS SHARE MODE");
	run($session, 'SET lock_timeout = 1');
	log_line("$session->{name}: $statement;");
	$session->{connection}->send_query($statement);
	my $state = $session->{connection}->receive->{state};

	die "an interrupted DETACH gives \"$state\"\n" if $state ne '55P03' && $state ne '57014';
	my $pending = run($session,
		"RESET lock_timeout; SELECT FROM pg_inherits WHERE inhrelid = '$table->{name}'::regclass AND inhdetachpending");

	return set_bounds($session, $subject, $table, 0) unless @{ $pending->{rows} };
	return record($session, $subject, 'exclusive',
		sub { detached($table)->(@_); $_[0]{pending} = $table->{name}; $_[0]{reshapes}++ });
}

sub finish_detach
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $table = $state->{tables}{ $state->{pending} // return };

	perform(
		$session, $subject, 'exclusive',
		"ALTER TABLE $table->{home} DETACH PARTITION $table->{name} FINALIZE",
		sub { delete $_[0]{pending} }
	);
	return set_bounds($session, $subject, $table, 0);
}

# A partition that a foreign key references must be detached first.
sub drop
{
	my ($session, $subject, $candidates) = @_;
	my $state = latest($session, $subject);
	my $table = pick($candidates->($state)) or return;
	my @names = subtree($state, $table->{name}, 1);
	my $detach =
	  $subject->{children} && $table->{attached} ? "ALTER TABLE $table->{home} DETACH PARTITION $table->{name}; " : q{};

	return perform(
		$session, $subject,
		'exclusive',
		"${detach}DROP TABLE " . join(', ', @names),
		sub {
			my ($changed) = @_;

			remove_rows($changed, @names);
			delete @{ $changed->{tables} }{@names};
			doubt_staleness($changed);
		}
	);
}

# Only the TRUNCATE of the root empties a filter with keep_deleted.
sub truncated
{
	my ($subject, $state, $name) = @_;
	my @names = subtree($state, $name);
	my $is_live = is_live($state, $name);

	return sub {
		my ($changed) = @_;

		remove_rows($changed, @names);
		$changed->{barriers}++ if $is_live;
		for my $filter ($name eq $subject->{name} ? tracked_filters($changed) : ())
		{
			doubt_keys($filter);
			$filter->{unsure} = {} unless %{ $filter->{stale} };
		}
	};
}

sub truncate_table
{
	my ($session, $subject, $name) = @_;

	run($session, "TRUNCATE $name CASCADE", subject => $subject, lock => 'truncate');
	return record($session, $subject, 'truncate', truncated($subject, latest($session, $subject), $name));
}

sub truncate_source { my ($session, $subject) = @_; return truncate_table($session, $subject, $subject->{name}) }

sub truncate_partition
{
	my ($session, $subject) = @_;
	my $table = pick(grep { $_->{home} } sorted_values(latest($session, $subject)->{tables})) or return;

	return truncate_table($session, $subject, $table->{name});
}

# Frozen rows are visible to every snapshot.  The server refuses them in a transaction that keeps
# snapshots, as one does that has claimed keys, even if it has rolled those back.
sub copy_freeze
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $leaf = pick(live_leaves($state));
	my @rows = new_rows($subject, $state, $leaf);
	my $empty = truncated($subject, $state, $leaf->{name});

	return if has_old_snapshot($session);
	return if $session->{transaction} && $session->{transaction}{has_claimed};
	run(
		$session, "TRUNCATE $leaf->{name} CASCADE; COPY $leaf->{name} ($COLUMNS) FROM STDIN (FREEZE)",
		subject => $subject,
		lock => 'truncate',
		data => copy_data(@rows)
	);
	record($session, $subject, 'truncate', $empty);
	return record_rows($session, $subject, [], \@rows);
}

sub partition_operations
{
	return (
		[ 'CREATE TABLE PARTITION OF', 4, 'partitioned', \&create_partition, 'ddl' ],
		[ 'ATTACH of a new table', 8, 'partitioned', \&attach_new, 'ddl' ],
		[ 'ATTACH of a detached table', 7, 'partitioned', \&attach_again, 'ddl' ],
		[ 'ATTACH without event triggers', 1, 'partitioned', sub { attach_new(@_, 1) }, 'ddl', 'top' ],
		[ 'DETACH', 5, 'partitioned', sub { detach(@_, q{}) }, 'ddl' ],
		[ 'DETACH CONCURRENTLY', 2, 'partitioned', sub { detach(@_, 'CONCURRENTLY') }, 'ddl', 'top' ],
		[ 'DETACH CONCURRENTLY, interrupted', 2, 'partitioned', \&interrupt_detach, 'ddl', 'top' ],
		[ 'DETACH FINALIZE', 6, 'partitioned', \&finish_detach, 'local', 'top' ],
		[ 'DROP of a partition', 5, 'partitioned', sub { drop(@_, \&removable) }, 'ddl' ],
		[ 'DROP of a detached table', 3, 'partitioned', sub { drop(@_, \&outside_tables) }, 'ddl' ],
		[ 'TRUNCATE of the source', 3, 'source', \&truncate_source, 'ddl' ],
		[ 'TRUNCATE of a partition', 7, 'partitioned', \&truncate_partition, 'ddl', 'replicated' ],
		[ 'COPY FREEZE', 3, 'source', \&copy_freeze, 'ddl' ]
	);
}

1;
