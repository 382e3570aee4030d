# Operations that begin and end transactions, savepoints, blocks and handlers.
package Upkeep::Transactions;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(first);
use Upkeep::Model qw(pick chance);
use Upkeep::Sessions qw(
  $CONTROL reconnect begin levels enter_level leave_levels roll_back_levels finish prepare lose_transactions);
use Upkeep::Views qw(@SESSIONS @PREPARED);

our @EXPORT_OK = qw(transaction_operations may_prepare);

my $MOST_PREPARED = 2;

sub may_prepare
{
	my ($session) = @_;
	return $session->{transaction} && !$session->{transaction}{is_implicit};
}

sub finish_prepared
{
	my ($commits) = @_;
	return finish(pick(@PREPARED) // return, $commits);
}

sub enter
{
	my ($session, $kind) = @_;

	return if $session == $SESSIONS[0] || ($kind eq 'handler') != !!$session->{block};
	return if $kind eq 'savepoint' && !$session->{transaction};
	return enter_level($session, $kind);
}

# Ends one of the session's levels of a kind, which is usually the innermost, and all those inside it.
sub end_level
{
	my ($session, $kind, $way) = @_;
	my @choices = levels($session, $kind) or return;
	my $level = chance(0.6) ? $choices[-1] : pick(@choices);
	my @levels = @{ $session->{transaction}{levels} };

	return $way->($session, @levels - first { $levels[$_] == $level } 0 .. $#levels);
}

# The transaction is rolled back when its connection ends, and has ended when its process is gone.
# A block does not listen to its client.
sub hang_up
{
	my ($session) = @_;
	my $pid = $session->{connection}{pid};

	if ($session->{block}) { $CONTROL->column("SELECT pg_terminate_backend($pid)") }
	else { $session->{connection}->disconnect }
	1 while $CONTROL->column(
		"SELECT pid FROM pg_locks WHERE pid = $pid UNION " . "SELECT pid FROM pg_stat_activity WHERE pid = $pid");
	lose_transactions($session);
	reconnect($session);
	return 1;
}

sub transaction_operations
{
	return (
		[ 'BEGIN', 60, q{}, sub { $_[0] != $SESSIONS[0] && begin($_[0]) }, 'top' ],
		[ 'COMMIT', 24, q{}, sub { $_[0]{transaction} && finish($_[0]{transaction}, 1) } ],
		[ 'ROLLBACK', 5, q{}, sub { $_[0]{transaction} && finish($_[0]{transaction}, 0) } ],
		[ 'SAVEPOINT', 26, q{}, sub { enter($_[0], 'savepoint') } ],
		[ 'RELEASE', 7, q{}, sub { end_level($_[0], 'savepoint', \&leave_levels) } ],
		[ 'ROLLBACK TO', 12, q{}, sub { end_level($_[0], 'savepoint', \&roll_back_levels) } ],
		[ 'block', 16, q{}, sub { enter($_[0], 'block') } ],
		[ 'end of a block', 4, q{}, sub { end_level($_[0], 'block', \&leave_levels) } ],
		[ 'error in a block', 1, q{}, sub { end_level($_[0], 'block', \&roll_back_levels) } ],
		[ 'handler', 50, q{}, sub { enter($_[0], 'handler') } ],
		[ 'end of a handler', 16, q{}, sub { end_level($_[0], 'handler', \&leave_levels) } ],
		[ 'error in a handler', 16, q{}, sub { end_level($_[0], 'handler', \&roll_back_levels) } ],
		[ 'PREPARE', 10, q{}, sub { may_prepare($_[0]) && @PREPARED < $MOST_PREPARED && prepare($_[0]) } ],
		[ 'COMMIT PREPARED', 10, q{}, sub { finish_prepared(1) } ],
		[ 'ROLLBACK PREPARED', 4, q{}, sub { finish_prepared(0) } ],
		[ 'new connection', 2, q{}, sub { hang_up($_[0]) } ]
	);
}

1;
