# Deals the ordinary steps, and counts which kinds have run.
#
# An operation is a list: its name, its number of cards in the deck, a property that its subject must
# have, a function, and flags.  The function gets a session and a subject, and returns false if it
# cannot run on them now.  The flags are:
#   top         runs only outside a transaction block
#   local       is not replicated, so it does not run while there is a subscriber
#   ddl         is local too, and needs tables that nobody else is altering
#   replicated  is not local after all
package Upkeep::Steps;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(shuffle);
use Upkeep::Keys qw(key_operations);
use Upkeep::Model qw(pick chance);
use Upkeep::Partitions qw(partition_operations);
use Upkeep::Rows qw(row_operations);
use Upkeep::Schema qw(@SUBJECTS);
use Upkeep::Sessions qw(
  @SESSIONS latest foreign_entries reconnect lose_transactions
  begin savepoint release roll_back_to finish prepare prepared_transactions run);
use Upkeep::Tracking qw(tracking_operations);

our @EXPORT_OK = qw(ordinary_step unplayed play_next);

my $MOST_PREPARED = 2;
my (@deck, %played, @favourites);

sub savepoints { my ($session) = @_; return $session->{transaction} ? @{ $session->{transaction}{savepoints} } : 0 }

sub finish_prepared
{
	my ($commits) = @_;
	return finish(pick(prepared_transactions()) // return, $commits);
}

# The transaction is rolled back when its connection ends, and has ended when its process is gone.
sub hang_up
{
	my ($session) = @_;
	my $pid = $session->{connection}{pid};

	$session->{connection}->disconnect;
	lose_transactions($session);
	reconnect($session);
	1 while @{ run($session, "SELECT FROM pg_stat_activity WHERE pid = $pid", is_quiet => 1)->{rows} };
	return 1;
}

sub transaction_operations
{
	return (
		[ 'BEGIN', 60, q{}, sub { $_[0] != $SESSIONS[0] && begin($_[0]) }, 'top' ],
		[ 'COMMIT', 22, q{}, sub { $_[0]{transaction} && finish($_[0]{transaction}, 1) } ],
		[ 'ROLLBACK', 5, q{}, sub { $_[0]{transaction} && finish($_[0]{transaction}, 0) } ],
		[ 'SAVEPOINT', 24, q{}, sub { $_[0]{transaction} && savepoint($_[0]) } ],
		[ 'RELEASE', 7, q{}, sub { savepoints($_[0]) && release($_[0]) } ],
		[ 'ROLLBACK TO', 12, q{}, sub { savepoints($_[0]) && roll_back_to($_[0]) } ],
		[
			'PREPARE', 10, q{}, sub { $_[0]{transaction} && prepared_transactions() < $MOST_PREPARED && prepare($_[0]) }
		],
		[ 'COMMIT PREPARED', 10, q{}, sub { finish_prepared(1) } ],
		[ 'ROLLBACK PREPARED', 4, q{}, sub { finish_prepared(0) } ],
		[ 'new connection', 2, q{}, sub { hang_up($_[0]) } ]
	);
}

sub operation
{
	my ($name, $cards, $needs, $function, @flags) = @_;
	return { name => $name, cards => $cards, needs => $needs, function => $function, map { $_ => 1 } @flags };
}

my @operations = map { operation(@{$_}) } transaction_operations(), row_operations(), key_operations(),
  partition_operations(), tracking_operations();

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
	return !$locks{exclusive} && !latest($session, $subject)->{pending};
}

# Runs the next operation of a shuffled deck that applies to one of the sessions and subjects.
sub play
{
	my ($sessions, $subjects, $is_published) = @_;

	while (1)
	{
		@deck = shuffle map { ($_) x $_->{cards} } @operations unless @deck;
		my $operation = pop @deck;

		next if $is_published && ($operation->{local} || $operation->{ddl}) && !$operation->{replicated};
		for my $session (shuffle @{$sessions})
		{
			for my $subject ($operation->{needs} ? shuffle @{$subjects} : $subjects->[0])
			{
				next unless applies($operation, $session, $subject) && $operation->{function}->($session, $subject);
				$played{ $operation->{name} }++;
				return ($session, $subject);
			}
		}
	}
	return;
}

# Steps stay with two subjects for a while, so that transactions meet.  A probe could make a filter write
# what it holds in memory, so some steps have several operations of one session.
sub ordinary_step
{
	my (%options) = @_;

	@favourites = (shuffle @SUBJECTS)[ 0, 1 ] if !@favourites || chance(0.03);
	my $subjects = $options{subject} ? [ $options{subject} ] : chance(0.7) ? \@favourites : \@SUBJECTS;
	my ($session, $subject) = play(\@SESSIONS, $subjects, $options{is_published});

	play([$session], [$subject], $options{is_published}) while chance(0.12);
	return;
}

1;
