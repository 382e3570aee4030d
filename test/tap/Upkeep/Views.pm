# What each session should see.
#
# A transaction is a list of entries, each with a change to one subject's state.  Its view is
# the committed state, or its snapshot, with these changes applied.
#
# An entry's "lock" says what kind of statement made it:
#   write      changed rows
#   claim      called bloom_remember, or bloom_forget on a filter that stands alone
#   load       called bloom_load
#   repair     rebuilt or repaired a current filter, or forgot a key of a tracked one
#   attach     attached a partition, and does not keep readers out
#   truncate   emptied tables
#   exclusive  anything else, which may keep everybody out and may change which statements are valid
package Upkeep::Views;

use strict;
use warnings;
use Exporter 'import';
use Upkeep::Model qw(changed committed);

our @EXPORT_OK = qw(
  @SESSIONS @PREPARED %STATES change_everywhere take_touched touch latest visible is_behind has_old_snapshot
  open_transactions other_transactions entries_of foreign_entries record);

# The first session is never in a transaction block.
our @SESSIONS = map { { name => $_ } } qw(A B C D);

# The prepared transactions, and the committed state of each subject by its name.
our (@PREPARED, %STATES);

my %touched;

sub touch { my ($subject) = @_; return $touched{ $subject->{name} } = $subject }

# Returns the subjects that have changed for any session since the last call.
sub take_touched { return delete @touched{ sort keys %touched } }

sub entries_of
{
	my ($transaction, $subject) = @_;
	return $transaction ? grep { $_->{subject} == $subject } @{ $transaction->{entries} } : ();
}

sub open_transactions
{
	return grep { $_ } (map { $_->{transaction} } @SESSIONS), @PREPARED;
}

sub other_transactions
{
	my ($session) = @_;
	return grep { $_ != ($session->{transaction} // 0) } open_transactions();
}

sub foreign_entries
{
	my ($session, $subject) = @_;
	return map { entries_of($_, $subject) } other_transactions($session);
}

# An entry remembers the view that ends with it, and the state from which that was made.
sub view
{
	my ($session, $subject, $states, $kind) = @_;
	my $base = $states->{ $subject->{name} };
	my @entries = entries_of($session->{transaction}, $subject) or return $base;
	my $known = $entries[-1]{views}{$kind} //= { base => 0 };

	@{$known}{qw(base view)} = ($base, changed($base, map { $_->{change} } @entries)) if $known->{base} != $base;
	return $known->{view};
}

sub snapshot_of { my ($session) = @_; return $session->{transaction} && $session->{transaction}{snapshot} }

sub has_old_snapshot { my ($session) = @_; return !!snapshot_of($session) }

# Has a change to the subject been committed since the session's snapshot?
sub is_behind
{
	my ($session, $subject) = @_;
	my $snapshot = snapshot_of($session);

	return $snapshot && $snapshot->{ $subject->{name} } != $STATES{ $subject->{name} };
}

sub latest { my ($session, $subject) = @_; return view($session, $subject, \%STATES, 'latest') }

sub visible
{
	my ($session, $subject) = @_;
	return is_behind($session, $subject)
	  ? view($session, $subject, snapshot_of($session), 'visible')
	  : latest($session, $subject);
}

# Commits changes.
sub change_everywhere
{
	my ($subject, @changes) = @_;

	$STATES{ $subject->{name} } = committed($STATES{ $subject->{name} }, @changes);
	return touch($subject);
}

# Notes what a statement did.  Besides its lock and its change, an entry may have:
#   rows     the ids of the rows that it has locked
#   adds     the keys of the rows that it has stored, and "removes" those of the rows that it has replaced
#   feeds    set if it has added a key to the tracked filters for certain
#   claims   the keys that it has claimed, and "holds" those that it was told were new, or that it "forgets"
#   lasts    the block to whose end these keys stay old for the transaction itself
#   empties  the name of a filter that it has truncated
#   rereads  set if it read the latest rows, which a transaction's snapshot may not see
sub record
{
	my ($session, $subject, $lock, $change, %entry) = @_;

	return change_everywhere($subject, $change) unless $session->{transaction};
	$entry{rereads} &&= is_behind($session, $subject);
	push @{ $session->{transaction}{entries} }, { %entry, subject => $subject, lock => $lock, change => $change };
	return touch($subject);
}

1;
