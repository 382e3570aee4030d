# Says whom a statement may wait for, which of them ends next, and how.
#
# The server waits for transactions one at a time, in an order that depends on process slots and on the
# filters' random seeds.  So they are ended in the model's order, until the statement goes on.
#
# A statement is described by:
#   lock, subject  what it does, and to what
#   keys           the keys that it claims, and "filter" the name of the filter that it claims them in
#   is_outside     set if it writes to a table that is not attached
#   survives       other locks whose holders may commit while it waits
package Upkeep::Waits;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any first uniq);
use Upkeep::Model qw(chance has_key);
use Upkeep::Views qw(@PREPARED %STATES other_transactions entries_of);

our @EXPORT_OK = qw(is_blank rivals next_blocker may_commit);

sub is_blank
{
	my ($subject) = @_;
	return any { $_->{blank} } values %{ $STATES{ $subject->{name} }{filters} };
}

# Those of a statement's keys that entries have in one of these lists.
sub shared_keys
{
	my ($wait, $lists, @entries) = @_;
	my %is_listed = map { $_ => 1 } map { @{ $_ // [] } } map { @{$_}{ @{$lists} } } @entries;

	return uniq grep { $is_listed{$_} } @{ $wait->{keys} // [] };
}

sub may_wait
{
	my ($wait, $transaction) = @_;
	my ($lock, $subject) = @{$wait}{qw(lock subject)};

	return 1 if $lock eq 'exclusive' || $lock eq 'truncate' || $lock eq 'attach';
	return 0 if $lock eq 'read';
	return any { entries_of($transaction, $_) } @{ $wait->{subjects} } if $lock eq 'commit';
	my @entries = entries_of($transaction, $subject);
	my %holds = map { $_->{lock} => 1 } @entries;

	return 1 if $holds{exclusive} || $holds{truncate} || $holds{load};
	return 1 if @entries && is_blank($subject);
	return scalar @entries if $lock eq 'repair' || $lock eq 'load';
	return 1 if $holds{attach} && $wait->{is_outside};
	return 0 if $lock eq 'write';

	# A claimer waits for those who claim or add one of its keys, and not for those who delete its row.
	return $holds{repair} || $holds{attach} || scalar shared_keys($wait, [qw(claims adds)], @entries);
}

# The transactions that a statement may wait for.
sub rivals
{
	my ($session, $wait) = @_;
	return grep { may_wait($wait, $_) } other_transactions($session);
}

# Returns the transaction to end next, or nothing if the session does not wait.  The server reports
# a prepared transaction as process 0.  A session that waits goes on doing so until one is ended.
sub next_blocker
{
	my ($control, $session, $wait) = @_;
	my $pid = $session->{connection}{pid};
	my %blocks = map { $_ => 1 } $control->column("SELECT unnest(pg_blocking_pids($pid))");
	my @blockers = grep { !$_->{gid} && $blocks{ $_->{session}{connection}{pid} } } other_transactions($session);

	die "$session->{name} is in a deadlock\n" if any { $_->{session}{is_waiting} } @blockers;
	die "$session->{name} waits for $_->{session}{name}\n" for grep { !may_wait($wait, $_) } @blockers;
	if ($blocks{0} && !@blockers)
	{
		@blockers = grep { may_wait($wait, $_) } @PREPARED or die "$session->{name} waits for a prepared transaction\n";
	}
	return unless @blockers;
	my ($type) = $control->column("SELECT locktype FROM pg_locks WHERE pid = $pid AND NOT granted");

	$wait->{is_for_transaction} = $type eq 'transactionid' || $type eq 'virtualxid';
	return $wait->{is_for_transaction}
	  ? first { !$_->{session}{is_waiting} || $_->{gid} } rivals($session, $wait)
	  : $blockers[0];
}

# A filter that only counts rows calls a key old, without waiting, as long as a committed row has it.
sub is_old_at_once
{
	my ($wait, $key) = @_;
	my $state = $STATES{ $wait->{subject}{name} };
	my $filter = $state->{filters}{ $wait->{filter} };

	return $filter && $filter->{mode} eq 'counts' && !$filter->{is_unique} && has_key($state, $wait->{filter})->($key);
}

# Keys are looked up in the order of their hashes.  While a statement waits for one key, it may or may not
# have looked up another, so its answers would not be fixed if a commit changed one that it does not wait for.
sub would_race
{
	my ($session, $wait, $transaction) = @_;
	my @entries = entries_of($transaction, $wait->{subject});
	my %is_held = map { $_ => 1 } map { @{ $_->{holds}{ $wait->{filter} } // [] } } @entries;
	my @contested =
	  shared_keys($wait, [qw(claims adds removes)], map { entries_of($_, $wait->{subject}) } rivals($session, $wait));

	return @contested > 1 && any { !$is_held{$_} || is_old_at_once($wait, $_) }
	  shared_keys($wait, [qw(adds removes)], @entries);
}

# A transaction that a statement waits for commits only if the statement stays valid.
sub may_commit
{
	my ($session, $wait, $transaction) = @_;
	my %is_harmless = map { $_ => 1 } qw(write claim load repair), @{ $wait->{survives} // [] };

	return 0 if $wait->{subject} && any { !$is_harmless{ $_->{lock} } } entries_of($transaction, $wait->{subject});
	return 0 if $wait->{keys} && would_race($session, $wait, $transaction);
	return chance(0.8);
}

1;
