# Operations that create, attach, drop and truncate tables.
package Upkeep::Partitions;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use Upkeep::Check qw(check_and_doubt);
use Upkeep::Model qw(
  pick chance sorted_values is_live live_tables live_leaves subtree rows_in remove_rows keys_of tracked_filters
  is_stale is_settled is_unique has_unlogged_table feed doubt_keys make_stale doubt_staleness);
use Upkeep::Rows qw(new_rows insert_sql record_rows refusal_of_rows);
use Upkeep::Schema qw($COLUMNS tree_sql unnoticed_sql new_table bounds_sql copy_data);
use Upkeep::Sessions qw(run attempt roll_back_failure perform);
use Upkeep::Unlogged qw(check_persistence);
use Upkeep::Views qw(latest has_old_snapshot record);

our @EXPORT_OK = qw(partition_operations removable set_attached);

my $MOST_TABLES = 8;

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

# The SQLSTATE, if any, with which the filters may refuse a table.
sub refusal_of_table
{
	my ($subject, $state, $table) = @_;
	my @names = subtree($state, $table->{name});

	return q{} unless is_live($state, $table->{home});
	return '0A000' if (any { $state->{tables}{$_}{unlogged} } @names) && !has_unlogged_table($state);
	return is_unique($state) && %{ $state->{filters}{ $subject->{unique}{name} }{stale} } ? '55000' : q{};
}

# Attaching locks a default partition, and the tables that foreign keys lead to.  A table that has no
# rows now may have some for an older snapshot.
sub attach_table
{
	my ($session, $subject, $table, $is_unnoticed) = @_;
	my $was_stale = is_stale(latest($session, $subject));
	my $lock = $subject->{default} || $subject->{parents} || $was_stale ? 'exclusive' : 'attach';
	my $statement = "ALTER TABLE $table->{home} ATTACH PARTITION $table->{name} " . bounds_sql($table);
	my $result =
	  attempt($session, $is_unnoticed ? unnoticed_sql($statement) : $statement, subject => $subject, lock => $lock);
	my $state = latest($session, $subject);

	if ($result->{state})
	{
		die "$session->{name} fails: $result->{message}\n"
		  if $is_unnoticed || $result->{state} ne refusal_of_table($subject, $state, $table);
		return roll_back_failure($session);
	}
	my @rows = is_live($state, $table->{home}) ? rows_in($state, subtree($state, $table->{name})) : ();
	my $change = sub {
		my ($changed) = @_;

		set_attached($changed, { %{$table}, is_unused => 0 }, 1);
		make_stale($changed, 'unnoticed', @rows && !$was_stale ? 'must' : 'may') if $is_unnoticed;
		feed($changed, $state, 'sure', keys_of(@rows));
		$changed->{barriers}++ unless $table->{is_unused};
		$changed->{reshapes}++;
	};

	record($session, $subject, $lock, $change, rereads => 1);
	check_persistence($session, $subject) if $subject->{fleeting};
	return $is_unnoticed ? check_and_doubt($session, $subject, 'unnoticed') : 1;
}

sub attach_new
{
	my ($session, $subject, $is_unnoticed) = @_;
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
	my $state = latest($session, $subject);
	my $table = pick(outside_tables($state)) or return;

	return if $subject->{fleeting} && !is_settled($state);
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
# a snapshot, as a block does.
sub copy_freeze
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $leaf = pick(live_leaves($state));
	my @rows = new_rows($subject, $state, $leaf);
	my $empty = truncated($subject, $state, $leaf->{name});

	return if has_old_snapshot($session) || $session->{block} || refusal_of_rows($session, $subject, @rows);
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
		[ 'DROP of a partition', 5, 'partitioned', sub { drop(@_, \&removable) }, 'ddl' ],
		[ 'DROP of a detached table', 3, 'partitioned', sub { drop(@_, \&outside_tables) }, 'ddl' ],
		[ 'TRUNCATE of the source', 3, 'source', \&truncate_source, 'ddl' ],
		[ 'TRUNCATE of a partition', 7, 'partitioned', \&truncate_partition, 'ddl', 'replicated' ],
		[ 'COPY FREEZE', 3, 'source', \&copy_freeze, 'ddl' ]
	);
}

1;
