# What a subject should hold.  A subject is a source with its filters, or a filter alone.
#
# The model's keys are 1 to $KEYS, 0 for NULL, and $BLOCK.  A row or a key with the value
# $BLOCK stands for $BLOCK_SIZE real ones, which are enough to make a filter fold its log.
#
# A subject's state has:
#   rows      by id, each with its key, its table and the value "part" that leads there
#   tables    by name, each with its bounds, the "home" that it can be a partition of, and
#             whether it is "attached" there, is a "leaf" and is "unlogged"
#   pending   the table, if any, whose DETACH CONCURRENTLY was interrupted
#   barriers  the number of commands so far after which older snapshots may get 40001
#   reshapes  the number of changes to the catalog that a transaction may notice late
#   rewrites  the number of commands that hid rows of the source from older snapshots
#   repacks   the number of those that were pg_repack
#   filters   by name, each with:
#     mode       "counts", "keeps" (keep_deleted) or "alone"
#     sure       the keys that it must have, unless it counts, each with the time of its commit
#     unsure     the keys that it may have, because they came while it was stale
#     forgotten  the keys that it may lack although a row has them
#     stale      reasons, each saying that it "must" or "may" refuse
#     muted      the tables on which its insert trigger may not fire
#     rewrites   the number of times that it alone was truncated, rewritten or taken over
#     copies     the number of times that VACUUM FULL copied it
#     generation the number of times that it was dropped and made anew
#     recounts   the number of times that it was rebuilt or has read its source
#     forgets    by key, the number of times that it was forgotten
#     is_unique  set if it was made by bloom_unique, whose keys are not the model's but the ids of rows
#     blank      set while the table may have no metadata, so that writers wait for the first one
#
# A change to the model is a function that alters a state.  Rows and tables are replaced and
# never altered, so copies of a state share them.
package Upkeep::Model;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(min shuffle);

our @EXPORT_OK = qw(
  $KEYS $BLOCK $BLOCK_SIZE pick some chance serial last_serial sorted_values new_filter changed committed
  is_live is_leaving is_feeding live_tables live_leaves live_rows subtree rows_in remove_rows keys_of
  tracked_filters is_stale is_settled is_unique has_unlogged_table has_key
  add_keys feed key_remover doubt_keys make_stale doubt_staleness catch_up renew_rows);

our $KEYS = 96;
our $BLOCK = $KEYS + 1;
our $BLOCK_SIZE = 17_000;

my ($serial, $clock) = (0, 0);

sub pick { my @choices = @_; return $choices[ rand @choices ] }

sub some { my ($most, @choices) = @_; return (shuffle @choices)[ 0 .. min(int rand $most, $#choices) ] }

sub chance { my ($probability) = @_; return rand() < $probability }

sub serial { return ++$serial }

sub last_serial { return $serial }

# The order of a hash differs between runs, so every random choice is made from a sorted list.
sub sorted_values { my ($hash) = @_; return @{$hash}{ sort keys %{$hash} } }

sub new_filter
{
	my ($filter) = @_;

	return {
		%{$filter}{qw(mode is_unique)},
		blank => $filter->{mode} eq 'alone',
		(map { $_ => 0 } qw(rewrites copies generation recounts)),
		map { $_ => {} } qw(sure unsure forgotten forgets stale muted)
	};
}

sub copy_of
{
	my ($hash) = @_;
	return { map { $_ => ref $hash->{$_} ? { %{ $hash->{$_} } } : $hash->{$_} } keys %{$hash} };
}

sub changed
{
	my ($state, @changes) = @_;

	return $state unless @changes;
	$state = copy_of($state);
	$_ = copy_of($_) for values %{ $state->{filters} };
	$_->($state) for @changes;
	return $state;
}

sub committed
{
	my ($state, @changes) = @_;

	$state = changed($state, @changes);
	$clock++;
	for my $filter (values %{ $state->{filters} })
	{
		my $added = delete $filter->{added} or next;

		for (keys %{$added})
		{
			my ($set, $key) = split;

			$filter->{$set}{$key} = $clock if exists $filter->{$set}{$key};
		}
	}
	return $state;
}

sub is_live
{
	my ($state, $name) = @_;
	my $table = $state->{tables}{$name};

	return $table && $table->{attached} && (!$table->{home} || is_live($state, $table->{home}));
}

# A table whose DETACH is pending still feeds the filter, since older snapshots see its rows.
sub is_leaving
{
	my ($state, $name) = @_;
	my $table = $state->{pending} && $name && $state->{tables}{$name} or return 0;

	return $name eq $state->{pending} || ($table->{attached} && is_leaving($state, $table->{home}));
}

sub is_feeding { my ($state, $name) = @_; return is_live($state, $name) || is_leaving($state, $name) }

sub live_tables
{
	my ($state) = @_;
	return grep { is_live($state, $_->{name}) } sorted_values($state->{tables});
}

sub live_rows
{
	my ($state) = @_;
	my %is_live = map { $_->{name} => 1 } live_tables($state);

	return grep { $is_live{ $_->{table} } } sorted_values($state->{rows});
}

sub live_leaves
{
	my ($state) = @_;
	return grep { $_->{leaf} } live_tables($state);
}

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

sub keys_of
{
	my @rows = @_;
	return grep { $_ } map { $_->{key} } @rows;
}

sub tracked_filters
{
	my ($state) = @_;
	return grep { $_->{mode} ne 'alone' } values %{ $state->{filters} };
}

sub is_stale
{
	my ($state, $reason) = @_;
	return scalar grep { $reason ? $_->{stale}{$reason} : %{ $_->{stale} } } values %{ $state->{filters} };
}

# Are all filters tracked and current?
sub is_settled
{
	my ($state) = @_;
	return !is_stale($state) && tracked_filters($state) == keys %{ $state->{filters} };
}

sub has_unlogged_table
{
	my ($state) = @_;
	return scalar grep { $_->{unlogged} } live_tables($state);
}

sub is_unique
{
	my ($state) = @_;
	return scalar grep { $_->{is_unique} } tracked_filters($state);
}

# Returns a function that gives 1 or 0 for a key, or undef if either answer is right.
sub has_key
{
	my ($state, $name) = @_;
	my $filter = $state->{filters}{$name};
	my $sure = $filter->{mode} eq 'counts' ? { map { $_ => 1 } keys_of(live_rows($state)) } : $filter->{sure};
	my $unsure = $filter->{mode} eq 'counts' ? {} : $filter->{unsure};

	return sub { my ($key) = @_; return exists $sure->{$key} ? 1 : exists $unsure->{$key} ? undef : 0 };
}

sub add_keys
{
	my ($filter, $set, @keys) = @_;

	$filter->{$set}{$_} //= 0 for @keys;
	$filter->{added}{"$set $_"} = 1 for @keys;
	$filter->{blank} = 0 if @keys && $filter->{mode} eq 'alone';
	return;
}

# Gives the keys of new rows to the filters that were tracked in the writer's latest state, whatever
# they are in an older snapshot.
sub feed
{
	my ($state, $latest, $set, @keys) = @_;

	for my $name (grep { $latest->{filters}{$_}{mode} ne 'alone' } keys %{ $state->{filters} })
	{
		my $filter = $state->{filters}{$name};

		add_keys($filter, %{ $filter->{stale} } ? 'unsure' : $set, @keys) unless $filter->{is_unique};
	}
	return;
}

# Returns a function that removes keys from a filter, but not those that others commit from now on.
sub key_remover
{
	my @keys = @_;
	my $now = $clock;

	return sub {
		my ($filter) = @_;

		for my $set (@{$filter}{qw(sure unsure)})
		{
			delete @{$set}{ grep { ($set->{$_} // 0) <= $now } @keys };
		}
	};
}

sub doubt_keys
{
	my ($filter) = @_;

	$filter->{unsure} = { %{ $filter->{unsure} }, %{ $filter->{sure} } };
	$filter->{sure} = {};
	return;
}

# A stale filter may catch up with any later command, and that brings back forgotten keys.
sub make_stale
{
	my ($state, $reason, $certainty, @filters) = @_;

	for my $filter (@filters ? @filters : tracked_filters($state))
	{
		$filter->{stale}{$reason} = $certainty;
		add_keys($filter, 'unsure', keys_of(live_rows($state)));
	}
	return;
}

sub doubt_staleness
{
	my ($state) = @_;

	for my $filter (tracked_filters($state))
	{
		$_ = 'may' for values %{ $filter->{stale} };
	}
	return;
}

# The filter has read its source, which has these keys.  That ends the reasons that it had by then.
sub catch_up
{
	my ($filter, $reasons, @keys) = @_;

	add_keys($filter, 'sure', @keys);
	delete @{ $filter->{stale} }{ @{$reasons} };
	@{$filter}{qw(forgotten muted blank)} = ({}, {}, 0);
	return;
}

# The rows have been written anew, so older snapshots may not see them and can no longer change them.
sub renew_rows
{
	my ($state, $version) = @_;

	$_ = { %{$_}, version => $version } for values %{ $state->{rows} };
	$state->{rewrites}++;
	return;
}

1;
