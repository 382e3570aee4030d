# Deals the ordinary steps, and counts which kinds have run.
#
# An operation is a list: its name, its number of cards in the deck, a property that its subject must
# have, a function, and flags.  The function gets a session and a subject, and returns false if it
# cannot run on them now.  The flags are:
#   top         runs only outside a transaction block
#   local       is not replicated, so it does not run while there is a subscriber
#   ddl         is local too, and needs tables that nobody else is altering
#   replicated  is not local after all
#   pending     is "ddl" that also runs while a DETACH is pending
package Upkeep::Steps;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(first shuffle);
use Upkeep::Check qw(check);
use Upkeep::Detach qw(detach_operations);
use Upkeep::Keys qw(key_operations);
use Upkeep::Model qw(chance);
use Upkeep::Partitions qw(partition_operations);
use Upkeep::Race qw(race_operations);
use Upkeep::Rows qw(row_operations);
use Upkeep::Schema qw(@SUBJECTS);
use Upkeep::Tracking qw(tracking_operations);
use Upkeep::Transactions qw(transaction_operations);
use Upkeep::Triggers qw(trigger_operations);
use Upkeep::Unique qw(unique_operations);
use Upkeep::Unlogged qw(unlogged_operations);
use Upkeep::Views qw(@SESSIONS latest foreign_entries);

our @EXPORT_OK = qw(ordinary_step steps_on unplayed play_next play_now);

my (@deck, %played, @favourites);

sub operation
{
	my ($name, $cards, $needs, $function, @flags) = @_;
	return { name => $name, cards => $cards, needs => $needs, function => $function, map { $_ => 1 } @flags };
}

my @operations = map { operation(@{$_}) } transaction_operations(), row_operations(), key_operations(),
  unique_operations(), partition_operations(), detach_operations(), tracking_operations(), trigger_operations(),
  unlogged_operations(), race_operations();

sub unplayed
{
	return grep { !$played{$_} } map { $_->{name} } @operations;
}

# Puts operations on top of the deck.
sub play_next
{
	my @names = @_;
	my %is_named = map { $_ => 1 } @names;

	return push @deck, grep { $is_named{ $_->{name} } } @operations;
}

sub applies
{
	my ($operation, $session, $subject) = @_;
	my $needs = $operation->{needs};

	return 0 if $operation->{top} && $session->{transaction};
	return 1 unless $needs;
	return 0 unless $needs eq 'source' ? !$subject->{alone} : $subject->{$needs};

	# Most statements keep away from a subject that another transaction has locked, so that it can commit.
	my %locks = map { $_->{lock} => 1 } foreign_entries($session, $subject);

	return !$locks{exclusive} && !$locks{truncate} || chance(0.2) unless $operation->{ddl};
	return !$locks{exclusive} && ($operation->{pending} || !latest($session, $subject)->{pending});
}

# Runs an operation on the first of the sessions and subjects that it applies to, and returns those.
sub play_one
{
	my ($operation, $sessions, $subjects) = @_;

	for my $session (shuffle @{$sessions})
	{
		for my $subject ($operation->{needs} ? shuffle @{$subjects} : $subjects->[0])
		{
			next unless applies($operation, $session, $subject) && $operation->{function}->($session, $subject);
			$played{ $operation->{name} }++;
			return ($session, $subject);
		}
	}
	return;
}

sub play_now
{
	my ($name, $sessions, $subject) = @_;
	return play_one((first { $_->{name} eq $name } @operations), $sessions, [$subject]);
}

# Runs the next operation of a shuffled deck that applies and is not to be skipped.
sub play
{
	my ($sessions, $subjects, $skips) = @_;
	my @players;

	until (@players)
	{
		@deck = shuffle map { ($_) x $_->{cards} } @operations unless @deck;
		my $operation = pop @deck;

		@players = play_one($operation, $sessions, $subjects) unless $skips && $skips->($operation);
	}
	return @players;
}

# Steps stay with two subjects for a while, so that transactions meet.  A probe could make a filter write
# what it holds in memory, so some steps have several operations of one session.  Options narrow the
# choice to one "subject" and to some "sessions", and give a function that "skips" operations.
sub ordinary_step
{
	my (%options) = @_;

	@favourites = (shuffle @SUBJECTS)[ 0, 1 ] if !@favourites || chance(0.03);
	my $subjects = $options{subject} ? [ $options{subject} ] : chance(0.7) ? \@favourites : \@SUBJECTS;
	my ($session, $subject) = play($options{sessions} // \@SESSIONS, $subjects, $options{skips});

	play([$session], [$subject], $options{skips}) while chance(0.12);
	return;
}

# Takes and checks some steps on one subject, as part of a longer event.
sub steps_on
{
	my ($subject, $count, %options) = @_;

	for (1 .. $count)
	{
		ordinary_step(subject => $subject, %options);
		check();
	}
	return;
}

1;
