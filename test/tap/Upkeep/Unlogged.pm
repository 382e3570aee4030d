# Operations that make tables unlogged and logged, and what a crash does to unlogged ones.
package Upkeep::Unlogged;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use Upkeep::Model qw(
  pick chance serial sorted_values live_leaves rows_in is_settled has_unlogged_table make_stale renew_rows);
use Upkeep::Schema qw(filters_of);
use Upkeep::Sessions qw($NODE run expect_failure finish);
use Upkeep::Views qw(@PREPARED change_everywhere latest is_behind has_old_snapshot entries_of record);

our @EXPORT_OK = qw(unlogged_operations check_persistence make_logged unlogged_losses lose_unlogged);

# The names of the subject's unlogged filters.  The manual leaves open when a filter becomes logged again
# after its last unlogged table has gone, so the model does not keep track.
sub unlogged_filters
{
	my ($session, $subject) = @_;
	my $names = join ', ', map { "'$_->{name}'" } filters_of($subject);
	my $query = "SELECT relname FROM pg_class WHERE relname IN ($names) AND relpersistence = 'u' ORDER BY 1";

	return map { $_->[0] } @{ run($session, $query, is_quiet => 1)->{rows} };
}

# A counting filter is unlogged if one of its tables is.  If $is_exact is set, it is logged otherwise.
sub check_persistence
{
	my ($session, $subject, $is_exact) = @_;
	my $state = latest($session, $subject);

	return 1 if is_behind($session, $subject) || !is_settled($state);
	my @unlogged = unlogged_filters($session, $subject);

	die "a filter of $subject->{name} is logged, and one of its tables is not\n"
	  if has_unlogged_table($state) && @unlogged != keys %{ $state->{filters} };
	die "@unlogged stays unlogged\n" if $is_exact && @unlogged && !has_unlogged_table($state);
	return 1;
}

# The command rewrites a leaf, and the filters whose persistence follows.  The table is a leaf, the root or a filter.
sub alter_persistence
{
	my ($session, $subject, $name, $is_unlogged) = @_;
	my $table = latest($session, $subject)->{tables}{$name};
	my %flips = map { $_ => 1 } unlogged_filters($session, $subject);
	my $version = serial();

	run(
		$session, "ALTER TABLE $name SET " . ($is_unlogged ? 'UNLOGGED' : 'LOGGED'),
		subject => $subject,
		lock => 'exclusive'
	);
	$flips{$_} = !$flips{$_} for unlogged_filters($session, $subject);
	my $change = sub {
		my ($state) = @_;

		for my $filter (grep { $flips{$_} } keys %flips)
		{
			$state->{filters}{$filter}{rewrites}++;
			$state->{barriers}++;
		}
		return unless $table && $table->{leaf};
		$state->{tables}{$name} = { %{$table}, unlogged => $is_unlogged };
		renew_rows($state, $version);
	};

	record($session, $subject, 'exclusive', $change);
	return check_persistence($session, $subject, $name eq $subject->{name});
}

# A transaction that rewrites a table sees the latest rows from then on, whatever its snapshot.
sub may_alter
{
	my ($session, $subject) = @_;
	return !has_old_snapshot($session) && is_settled(latest($session, $subject));
}

# For a partitioned table the command changes no table, and PostgreSQL 18 refuses it.
sub alter_source
{
	my ($session, $subject) = @_;
	my $root = latest($session, $subject)->{tables}{ $subject->{name} };

	return if !may_alter($session, $subject) || (!$root->{leaf} && $NODE->pg_version >= 18);
	return alter_persistence($session, $subject, $root->{name}, $root->{leaf} ? !$root->{unlogged} : chance(0.5));
}

# A logged filter refuses an unlogged partition, so the filter goes first.
sub alter_partition
{
	my ($session, $subject) = @_;
	my $leaf = pick(grep { $_->{home} } live_leaves(latest($session, $subject))) or return;

	return unless may_alter($session, $subject);
	if (!$leaf->{unlogged} && !unlogged_filters($session, $subject))
	{
		return expect_failure(
			$session, "ALTER TABLE $leaf->{name} SET UNLOGGED", qr/^0A000/,
			subject => $subject,
			lock => 'exclusive'
		) if chance(0.3);
		alter_persistence($session, $subject, $_->{name}, 1) for filters_of($subject);
	}
	return alter_persistence($session, $subject, $leaf->{name}, !$leaf->{unlogged});
}

sub make_logged
{
	my ($session, $subject) = @_;
	my @tables = grep { $_->{unlogged} } sorted_values(latest($session, $subject)->{tables});

	alter_persistence($session, $subject, $_->{name}, 0) for @tables;
	return;
}

# Returns the change that a crash makes, given the view of a transaction that survives it, or of none.
sub loss_in
{
	my ($view, @filters) = @_;
	my @unlogged = grep { $view->{tables}{$_}{unlogged} } keys %{ $view->{tables} };
	my @ids = map { $_->{id} } rows_in($view, @unlogged);
	my $keeps_rows = keys %{ $view->{rows} } > @ids;

	return sub {
		my ($state) = @_;

		delete @{ $state->{rows} }{@ids};
		for my $filter ($keeps_rows ? @{ $state->{filters} }{@filters} : ())
		{
			make_stale($state, 'emptied', 'may', $filter) if $filter->{mode} ne 'alone';
		}
	};
}

# Is called before a crash, and returns the filters that it will empty.  Prepared transactions stay
# only if they have done no more than write rows.
sub unlogged_losses
{
	my ($session, $subject) = @_;
	my @others = grep {
		any { $_->{lock} ne 'write' || $_->{claims} }
		  entries_of($_, $subject)
	} @PREPARED;

	finish($_, 1) for @others;
	return [ unlogged_filters($session, $subject) ];
}

# A crash empties unlogged tables, also of what prepared transactions have written there.
sub lose_unlogged
{
	my ($session, $subject, $filters) = @_;

	for my $transaction (grep { entries_of($_, $subject) } @PREPARED)
	{
		my $holder = { transaction => $transaction };

		record($holder, $subject, 'write', loss_in(latest($holder, $subject), @{$filters}));
	}
	return change_everywhere(
		$subject,
		sub { @{$_}{qw(sure unsure blank)} = ({}, {}, 1) for @{ $_[0]{filters} }{ @{$filters} } },
		loss_in(latest($session, $subject), @{$filters})
	);
}

sub unlogged_operations
{
	return (
		[ 'SET LOGGED or UNLOGGED on the source', 3, 'fleeting', \&alter_source, 'ddl' ],
		[ 'SET LOGGED or UNLOGGED on a partition', 3, 'fleeting', \&alter_partition, 'ddl' ]
	);
}

1;
