# Probes every key in every session, and compares the answers with the source and the model.
package Upkeep::Check;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(all any sum0);
use Upkeep::Log qw(%TALLY log_line);
use Upkeep::Model qw(
  $BLOCK $BLOCK_SIZE pick chance last_serial is_live is_feeding live_rows keys_of is_unique make_stale);
use Upkeep::Probes qw(probed_of_block probe_sql unique_probe_sql pruned_probe_sql);
use Upkeep::Schema qw(@SUBJECTS filters_of);
use Upkeep::Sessions qw(start await run);
use Upkeep::Views qw(
  @SESSIONS take_touched latest visible is_behind has_old_snapshot entries_of foreign_entries record);

our @EXPORT_OK = qw(check check_in check_and_doubt allowed_refusals must_refuse);

# Is the session's snapshot older than the filter's first keys?  Its own later keys do not change that.
sub was_blank
{
	my ($session, $subject, $name) = @_;
	return $session->{transaction}{snapshot}{ $subject->{name} }{filters}{$name}{blank};
}

# Once the transaction has truncated the filter, no row shows that another's new file was only a copy.
sub has_emptied_copy
{
	my ($session, $subject, $name) = @_;
	my ($now, $then) = map { $_->{filters}{$name}{copies} } latest($session, $subject), visible($session, $subject);

	return $now != $then && any { ($_->{empties} // q{}) eq $name } entries_of($session->{transaction}, $subject);
}

# The SQLSTATEs with which a filter may refuse the session, in a statement that may be storing some rows.
sub allowed_refusals
{
	my ($session, $subject, $name, @rows) = @_;
	my $latest = latest($session, $subject);

	return %{ $latest->{filters}{$name}{stale} } ? { 55000 => 1 } : {} unless is_behind($session, $subject);
	my $visible = visible($session, $subject);
	my $is_stale = any { %{ $_->{filters}{$name}{stale} } } $latest, $visible;
	my $has_rows_in_new_table = any { is_feeding($latest, $_->{table}) && !is_feeding($visible, $_->{table}) } @rows,
	  values %{ $visible->{rows} };
	my %allowed;

	$allowed{55000} = 1 if $is_stale;
	$allowed{40001} = 1
	  if $latest->{barriers} != $visible->{barriers}
	  || $has_rows_in_new_table
	  || $is_stale
	  || $visible->{filters}{$name}{blank}
	  || was_blank($session, $subject, $name)
	  || has_emptied_copy($session, $subject, $name)
	  || any { $_->{rereads} } entries_of($session->{transaction}, $subject);
	return \%allowed;
}

sub must_refuse
{
	my ($session, $subject, $name) = @_;

	return any { $_ eq 'must' } values %{ latest($session, $subject)->{filters}{$name}{stale} };
}

# Has another transaction truncated, rewritten or taken over the filter since the snapshot?  The
# transaction's own commands may have filled it anew since then.
sub is_lost_to_snapshot
{
	my ($session, $subject, $name) = @_;

	return 0 unless is_behind($session, $subject);
	my ($now, $then) = map { $_->{filters}{$name} } latest($session, $subject), visible($session, $subject);

	# A filter that was empty for the snapshot has lost nothing, and its answers are compared as usual.
	return 0 if was_blank($session, $subject, $name);
	return 0 if $now->{rewrites} == $then->{rewrites} || $now->{generation} != $then->{generation};
	return all { $_->{lock} eq 'write' || $_->{lock} eq 'claim' } entries_of($session->{transaction}, $subject);
}

sub start_asking
{
	my ($session, $query, $may_fail) = @_;
	my $transaction = $session->{transaction};

	if ($transaction && ($may_fail || !$transaction->{keeps_locks}))
	{
		$query = "SELECT try(\$\$$query\$\$, " . ($transaction->{keeps_locks} ? 'true' : 'false') . ')';
	}
	return start($session, $query, is_quiet => 1);
}

# Returns a query's one value, or "ERROR" with the SQLSTATE and the message.
sub answer_of
{
	my ($session) = @_;
	my $result = await($session);

	return $result->{state} ? "ERROR $result->{message}" : $result->{rows}[0][0];
}

sub ask
{
	my ($session, $query) = @_;

	start_asking($session, $query, 0);
	return answer_of($session);
}

# A connection prepares one form of probe for each filter, which is faster and tests that plans are
# invalidated.  During a DETACH CONCURRENTLY, the server would reuse a plan for another snapshot's partitions.
# It would also plan a block's loop under the block's first snapshot, which a call of try() avoids.
sub start_probe
{
	my ($probe) = @_;
	my ($session, $subject, $filter) = @{$probe}{qw(session subject filter)};
	my $form = pick(qw(condition value array));
	my $statement = "$filter->{name}_probe";
	my $query = sub { $filter->{is_unique} ? unique_probe_sql($subject, @_) : probe_sql($subject, $filter, $form) };
	my $is_pending = latest($session, $subject)->{pending};
	my $may_fail = %{ $probe->{allowed} } || ($is_pending && $session->{block});

	return start_asking($session, $query->(last_serial()), $may_fail)
	  if $probe->{may_lag} || $subject->{is_large} || ($is_pending && has_old_snapshot($session));
	unless ($session->{statements}{$statement}++)
	{
		my $answer = ask($session, "PREPARE $statement AS " . $query->('(SELECT $1::integer)'));

		die "$answer\n" if $answer;
	}
	return start_asking($session, "EXECUTE $statement" . ($filter->{is_unique} ? '(' . last_serial() . ')' : q{}),
		$may_fail);
}

sub compare_source
{
	my ($state, $keys, $count) = @_;
	my @rows = live_rows($state);
	my ($found, $expected) = map {
		join q{,},
		  sort { $a <=> $b }
		  @{$_}
	} $keys, [ keys_of(@rows) ];

	return if $found eq $expected && $count == sum0 map { $_->{key} == $BLOCK ? $BLOCK_SIZE : 1 } @rows;
	die "the source has $count rows with the keys $found, and the model has $expected\n";
}

sub compare_filter
{
	my ($state, $latest, $name, $seen, $in_source, $may_exceed) = @_;
	my $filter = $state->{filters}{$name};
	my ($sure, $unsure) = $filter->{mode} eq 'counts' ? ($in_source, {}) : @{$filter}{qw(sure unsure)};
	my $is_replaced = $filter->{generation} != $latest->{filters}{$name}{generation};

	# A new table of the same name never had the keys that a dropped one kept.  It must have those of its source.
	my @missing = grep { !$seen->{$_} && (!$is_replaced || $in_source->{$_}) } keys %{$sure};
	my @extra = $may_exceed ? () : grep { !exists $sure->{$_} && !exists $unsure->{$_} } keys %{$seen};

	# The transaction's own commands may have made a stale filter read rows that are newer than the model's.
	@extra = grep { !$in_source->{$_} } @extra if %{ $filter->{stale} };
	push @missing, grep { !$seen->{$_} && !$filter->{forgotten}{$_} } keys %{$in_source}
	  if $filter->{mode} ne 'counts' && $latest->{filters}{$name}{mode} ne 'alone';
	return unless @missing || @extra;
	@{$_} = sort { $a <=> $b } @{$_} for \@missing, \@extra;
	die "$name (mode $filter->{mode}) lacks the keys (@missing) and has the extra keys (@extra)\n";
}

# bloom_check reports the keys that were forgotten while a row had them, and nothing else.  It reads the
# latest rows, so their number is known only if the probe has seen the same ones.
sub compare_bloom_check
{
	my ($session, $subject, $name, $seen, $in_source) = @_;
	my $state = latest($session, $subject);
	my $keeps = $state->{filters}{$name}{mode} eq 'keeps';
	my @missing = $keeps ? grep { !$seen->{$_} } keys %{$in_source} : ();
	my $is_known = !$keeps || !(is_behind($session, $subject) || $state->{pending});
	my $count = $is_known ? sum0 map { $_ == $BLOCK ? $BLOCK_SIZE : 1 } @missing : '[0-9]+';
	my $answer = ask($session, "SELECT bloom_check('$name')::text");

	die "bloom_check of $name gives $answer, and should give ($count,0)\n" if $answer !~ /^[(]$count,0[)]$/;
	return $TALLY{'calls of bloom_check'}++;
}

# Returns the keys that the filter has, and those that the source has.
sub compare_keys
{
	my ($probe, $answer) = @_;
	my ($session, $subject, $name) = (@{$probe}{qw(session subject)}, $probe->{filter}{name});
	my ($seen_keys, $seen_of_block, $source_keys, $row_count) = split /[|]/, $answer;
	my @source_keys = split /,/, $source_keys;
	my %seen = map { $_ => 1 } split(/,/, $seen_keys), $seen_of_block ? $BLOCK : ();
	my %in_source = map { $_ => 1 } @source_keys;
	my ($state, $latest, $is_behind) = map { scalar $_->($session, $subject) } \&visible, \&latest, \&is_behind;
	my $probed = probed_of_block($subject);

	die "$name has $seen_of_block of the block's $probed keys\n" if $seen_of_block % $probed;
	compare_source($state, \@source_keys, $row_count) unless $is_behind || $probe->{may_lag};

	# A source that has been rewritten may lack rows, while its filter has the snapshot's keys.
	# A filter that no longer counts may have kept them too.
	if ($state->{rewrites} != $latest->{rewrites} || $state->{filters}{$name}{mode} ne $latest->{filters}{$name}{mode})
	{
		my %in_snapshot = map { $_ => 1 } keys_of(values %{ $state->{rows} });

		# pg_repack copies rows that the snapshot has seen deleted, and deletes them only later.
		if ($state->{repacks} != $latest->{repacks})
		{
			my %is_real = map { $_ => 1 } keys_of(grep { is_live($latest, $_->{table}) } live_rows($state));

			delete @in_source{ grep { !$is_real{$_} } keys %in_source };
		}
		$in_source{$_} = 1 for grep { $seen{$_} } keys %in_snapshot;
	}
	compare_filter($state, $latest, $name, \%seen, \%in_source, $probe->{may_lag});
	$TALLY{'answers with the block'}++ if $seen_of_block;
	$TALLY{'answers under old snapshots'}++ if $is_behind;
	$TALLY{'answers in blocks'}++ if $session->{block};
	$TALLY{'answers during a pending detach'}++ if $latest->{pending};
	$TALLY{answers}++;
	return (\%seen, \%in_source);
}

# A source that has been rewritten may lack rows for older snapshots.
sub compare_ids
{
	my ($probe, $answer) = @_;
	my ($session, $subject) = @{$probe}{qw(session subject)};

	die "$probe->{filter}{name} is wrong about the $answer\n"
	  if $answer ne 'ids ' && visible($session, $subject)->{rewrites} == latest($session, $subject)->{rewrites};
	$TALLY{'answers of a unique filter'}++;
	return ({}, {});
}

# Only the client's own statements are pruned, and they never fail for the filter's sake.  pg_repack
# shows an older snapshot rows that it had seen deleted.
sub compare_pruned
{
	my ($session, $subject, $filter) = @_;
	my $query = pruned_probe_sql($subject, $filter, last_serial());
	my $transaction = $session->{transaction};

	return if $session->{block} || visible($session, $subject)->{repacks} != latest($session, $subject)->{repacks};
	$query = "SAVEPOINT probe; $query; ROLLBACK TO probe; RELEASE probe"
	  if $transaction && !$transaction->{keeps_locks};
	start($session, $query, is_quiet => 1);
	my $answer = answer_of($session);

	die "$query gives $answer\n" if $answer ne 'same';
	return $TALLY{'queries that may be pruned'}++;
}

sub judge
{
	my ($probe) = @_;
	my ($session, $subject, $allowed, $name) = (@{$probe}{qw(session subject allowed)}, $probe->{filter}{name});
	my $answer = answer_of($session);
	my $calls_check = chance(0.02);

	compare_pruned($session, $subject, $probe->{filter})
	  if $subject->{partitioned} && !$probe->{may_lag} && chance(0.3);
	if (my ($state) = $answer =~ /^ERROR (\w+)/)
	{
		die "$answer\n" unless $allowed->{$state};
		return $TALLY{"refusals with $state"}++;
	}
	die "$name answers although it is stale\n" if must_refuse($session, $subject, $name);
	die "$name answers a snapshot from before it was rewritten\n" if is_lost_to_snapshot($session, $subject, $name);
	my @keys = ($probe->{filter}{is_unique} ? \&compare_ids : \&compare_keys)->($probe, $answer);

	compare_bloom_check($session, $subject, $name, @keys) if $calls_check && !%{$allowed};
	return;
}

# The sessions probe a filter side by side.  A unique filter that stands alone knows no partitions.
sub check_filter
{
	my ($subject, $filter, $may_lag, @sessions) = @_;
	my @probes;

	@sessions = grep { is_unique(visible($_, $subject)) && is_unique(latest($_, $subject)) } @sessions
	  if $filter->{is_unique};
	for my $session (@sessions)
	{
		my $allowed = allowed_refusals($session, $subject, $filter->{name});

		$allowed->{'42P01'} = 1 if $may_lag;
		push @probes,
		  { session => $session, subject => $subject, filter => $filter, allowed => $allowed, may_lag => $may_lag };
	}
	for my $action (\&start_probe, \&judge)
	{
		for my $probe (@probes)
		{
			eval { $action->($probe); 1 } or die "$filter->{name} in $probe->{session}{name}: $@";
		}
	}
	return;
}

sub take_new_lock
{
	my ($session) = @_;
	return run($session, q{SELECT try('TABLE heartbeat', false)}, is_quiet => 1);
}

# A transaction that has all its locks may go on scanning the old partitions until it takes another
# lock, and may take a name for that of a dropped filter.  The filter may be ahead of such a scan, but
# must not lack its keys.
sub catch_up_with_catalog
{
	my ($session, $subject) = @_;
	my $transaction = $session->{transaction} or return;
	my $reshapes = latest($session, $subject)->{reshapes};

	return if $reshapes == $transaction->{reshapes}{ $subject->{name} };
	$transaction->{reshapes}{ $subject->{name} } = $reshapes;
	check_filter($subject, $_, 1, $session) for @{ $subject->{filters} };
	return take_new_lock($session);
}

# Until then the server also computes a probe's argument with a function's old body, so the probe would
# not ask for the keys that it is meant to.  A stale filter must refuse whatever it is asked.
sub catch_up_with_function
{
	my ($session, $subject) = @_;
	my $transaction = $session->{transaction} or return;
	my $offset = latest($session, $subject)->{offset};

	return if $offset == $transaction->{offsets}{ $subject->{name} };
	return if all { must_refuse($session, $subject, $_->{name}) } filters_of($subject);
	$transaction->{offsets}{ $subject->{name} } = $offset;
	return take_new_lock($session);
}

sub is_locked_out
{
	my ($session, $subject) = @_;
	return any { $_->{lock} eq 'exclusive' || $_->{lock} eq 'truncate' } foreign_entries($session, $subject);
}

sub check_in
{
	my ($sessions, @subjects) = @_;

	for my $subject (@subjects)
	{
		my @sessions = grep { !is_locked_out($_, $subject) } @{$sessions};

		catch_up_with_function($_, $subject) for @sessions;
		catch_up_with_catalog($_, $subject) for @sessions;
		check_filter($subject, $_, 0, @sessions) for filters_of($subject);
	}
	return;
}

# Checks the subjects that have changed since the last check, or else any one.  Returns them.
sub check
{
	my @subjects = take_touched();

	@subjects = pick(@SUBJECTS) unless @subjects;
	log_line('-- check ' . join q{ }, map { $_->{name} } @subjects);
	check_in(\@SESSIONS, @subjects);
	return @subjects;
}

# Filters that have just become stale for this reason must refuse, but later commands may read the
# source or empty it.
sub check_and_doubt
{
	my ($session, $subject, $reason) = @_;

	check();
	return record($session, $subject, 'exclusive', sub { make_stale($_[0], $reason, 'may') });
}

1;
