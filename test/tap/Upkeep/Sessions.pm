# Runs the sessions' statements and transactions.  Statements run one at a time.  When one waits, a
# transaction is ended for it, if the wait is allowed.
#
# A transaction has a stack of "levels", each with its kind and the number of entries before it.  First come
# its savepoints, then at most one block, and then the handlers inside that.  A block that starts outside a
# transaction block has a transaction that "is_implicit".
package Upkeep::Sessions;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any first);
use PostgreSQL::Test::Utils;
use Upkeep::Block;
use Upkeep::Connection;
use Upkeep::Log qw(%TALLY log_line);
use Upkeep::Model qw(pick chance serial);
use Upkeep::Views qw(
  @SESSIONS @PREPARED %STATES change_everywhere touch is_behind open_transactions other_transactions entries_of
  record);
use Upkeep::Waits qw(is_blank rivals next_blocker may_commit);

our @EXPORT_OK = qw(
  $NODE $DATABASE $CONTROL connect_all disconnect_all reconnect
  start await execute run attempt roll_back_failure expect_failure run_unless_behind perform
  begin levels enter_level leave_levels roll_back_levels finish prepare finish_all lose_transactions);

our ($NODE, $DATABASE, $CONTROL);

my $POLL_SECONDS = 0.002;
my $LOGGED_DATA = 500;

# Connections.

# The last session keeps no copies of filters, so it probes them in place.
sub reconnect
{
	my ($session) = @_;

	$session->{connection}->disconnect if $session->{connection};
	$session->{connection} = Upkeep::Connection->new($NODE, $DATABASE);
	$session->{statements} = {};
	log_line("$session->{name}: \\connect $DATABASE");
	run($session, 'SET bloomx.cache_size = 0') if $session == $SESSIONS[-1];
	return;
}

sub connect_all
{
	($NODE, $DATABASE) = @_;
	$CONTROL = Upkeep::Connection->new($NODE, $DATABASE);
	reconnect($_) for @SESSIONS;
	return;
}

sub disconnect_all
{
	$_->disconnect for $CONTROL, map { delete $_->{connection} } @SESSIONS;
	return;
}

# Statements.  Their options are those that Upkeep::Waits describes, and:
#   data          the input of a COPY
#   is_quiet      set to keep them out of the log
#   is_cancelled  set to cancel them once they wait for a transaction to end

sub prompt { my ($session) = @_; return $session->{name} . ($session->{block} ? ' in a block: ' : ': ') }

sub start
{
	my ($session, $statements, %wait) = @_;

	log_line(prompt($session) . "$statements;") unless $wait{is_quiet};
	log_line(substr($wait{data}, 0, $LOGGED_DATA) . '\\.') if $wait{data};
	return ($session->{block} // $session->{connection})->send_query($statements, $wait{data});
}

sub end_for
{
	my ($session, $wait, $transaction) = @_;
	return finish($transaction, may_commit($session, $wait, $transaction));
}

# Returns the result of what was started, with the transactions that it "waited_for".
sub await
{
	my ($session, %wait) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my ($pause, $result, @blockers) = ($POLL_SECONDS);

	$wait{lock} //= 'read';
	local $session->{is_waiting} = 1;
	until ($result = ($session->{block} // $session->{connection})->receive($pause))
	{
		my $blocker = other_transactions($session) && next_blocker($CONTROL, $session, \%wait);

		die "$session->{name} does not finish its statement\n" if time > $deadline;
		$pause = $blocker ? $POLL_SECONDS : $pause * 1.5;
		next unless $blocker;
		if ($wait{is_cancelled} && $wait{is_for_transaction})
		{
			$CONTROL->column("SELECT pg_cancel_backend($session->{connection}{pid})");
			return $session->{connection}->receive;
		}
		$TALLY{waits}++;
		end_for($session, \%wait, $blocker);
		push @blockers, $blocker;
	}
	delete $session->{block} if $result->{has_ended};

	# A claim may meet the key that makes it fail before or after one that it would wait for.
	end_for($session, \%wait, $_) for $result->{state} && $wait{keys} ? rivals($session, \%wait) : ();
	$result->{waited_for} = \@blockers;
	return $result;
}

sub execute
{
	my ($session, $statements, %wait) = @_;

	start($session, $statements, %wait);
	my $result = await($session, %wait);

	log_line("$session->{name}: -- fails", " with $result->{message}") if $result->{state};
	return $result;
}

# The same for statements that must succeed.
sub run
{
	my ($session, $statements, %wait) = @_;
	my $result = execute($session, $statements, %wait);

	die "$session->{name} fails: $result->{message}\n" if $result->{state};
	return $result;
}

# The same for statements that may fail.  After a failure, the caller must call roll_back_failure.
sub attempt
{
	my ($session, $statements, %wait) = @_;

	touch($wait{subject});
	return execute($session, $statements, %wait);
}

sub drop_entries
{
	my ($transaction, $level) = @_;

	touch($_->{subject}) for splice @{ $transaction->{entries} }, $level->{mark};
	return 1;
}

# A handler has already rolled a failure back.  Without one, that takes a savepoint or the whole transaction.
sub roll_back_failure
{
	my ($session) = @_;
	my $transaction = $session->{transaction} or return 1;
	my $levels = $transaction->{levels};

	return drop_entries($transaction, pop @{$levels}) if $session->{block};
	pop @{$levels} if @{$levels} && $levels->[-1]{kind} eq 'block';
	return @{$levels} ? roll_back_levels($session, 1) : finish($transaction, 0);
}

# Runs statements that must fail with a message that matches, and rolls them back.
sub expect_failure
{
	my ($session, $statements, $pattern, %wait) = @_;
	my $message = attempt($session, $statements, %wait)->{message} // 'no error';

	die "$session->{name} gets \"$message\", which should match $pattern\n" if $message !~ $pattern;
	return roll_back_failure($session);
}

# Runs statements that may get 40001 if the subject has changed since the snapshot.  Returns their result
# if they succeeded.
sub run_unless_behind
{
	my ($session, $statements, %wait) = @_;
	my $result = attempt($session, $statements, %wait);

	return $result unless $result->{state};
	die "$session->{name} fails: $result->{message}\n"
	  if $result->{state} ne '40001' || !is_behind($session, $wait{subject});
	roll_back_failure($session);
	return;
}

# Runs statements whose change does not depend on what they wait for.
sub perform
{
	my ($session, $subject, $lock, $statements, $change) = @_;

	run($session, $statements, subject => $subject, lock => $lock);
	return record($session, $subject, $lock, $change);
}

# Transactions.

sub new_transaction
{
	my ($session, $isolation) = @_;

	return $session->{transaction} = {
		session => $session,
		isolation => $isolation,
		snapshot => $isolation eq 'READ COMMITTED' ? undef : {%STATES},
		reshapes => { map { $_ => $STATES{$_}{reshapes} } keys %STATES },
		offsets => { map { $_ => $STATES{$_}{offset} } keys %STATES },
		keeps_locks => chance(0.3),
		entries => [],
		levels => []
	};
}

# Two serializable transactions could fail for reasons of their own, so only one is open at a time.
sub begin
{
	my ($session, $isolation) = @_;
	my @serializable = (any { $_->{isolation} eq 'SERIALIZABLE' } open_transactions()) ? () : 'SERIALIZABLE';

	$isolation //= pick('READ COMMITTED', 'READ COMMITTED', 'REPEATABLE READ', 'REPEATABLE READ', @serializable);
	run($session, "BEGIN ISOLATION LEVEL $isolation; SELECT");
	return new_transaction($session, $isolation);
}

# A commit may wait only for the first writer of a blank filter.
sub end_of
{
	my ($transaction) = @_;
	my @subjects = map { $_->{subject} } @{ $transaction->{entries} };

	return (lock => 'commit', subjects => [ grep { is_blank($_) } @subjects ]);
}

# The session's levels of one kind.
sub levels
{
	my ($session, $kind) = @_;
	return grep { $_->{kind} eq $kind } $session->{transaction} ? @{ $session->{transaction}{levels} } : ();
}

sub command_block
{
	my ($session, $command) = @_;
	my $kind = $session->{transaction}{levels}[-1]{kind};

	log_line(prompt($session) . "-- $command " . ($command eq 'enter' ? 'a handler' : "the $kind"));
	$session->{block}->send_command($command);
	my $result = await($session, end_of($session->{transaction}));

	die "$session->{name} fails: $result->{message}\n" if $result->{state} ne ($command eq 'fail' ? 'UNDO1' : q{});
	return;
}

# The kind is "savepoint" or "block" outside a block, and "handler" inside one.
sub enter_level
{
	my ($session, $kind) = @_;

	new_transaction($session, 'READ COMMITTED')->{is_implicit} = 1 unless $session->{transaction};
	my ($entries, $levels) = @{ $session->{transaction} }{qw(entries levels)};

	run($session, 'SAVEPOINT s' . @{$levels}) if $kind eq 'savepoint';
	command_block($session, 'enter') if $kind eq 'handler';
	if ($kind eq 'block')
	{
		my $form = pick(qw(DO function));

		log_line("$session->{name}: -- enter a $form block");
		$session->{block} = Upkeep::Block->new($session->{connection}, $CONTROL, $form);
		my $result = await($session);

		die "$session->{name} fails: $result->{message}\n" if $result->{state};
	}
	return push @{$levels}, { kind => $kind, mark => scalar @{$entries} };
}

# Ends the innermost levels, and keeps their changes.  One RELEASE ends several savepoints.
sub leave_levels
{
	my ($session, $count) = @_;
	my $transaction = $session->{transaction};
	my $levels = $transaction->{levels};
	my $depth = @{$levels} - $count;

	return finish($transaction, 1) if $transaction->{is_implicit} && !$depth;
	while (@{$levels} > $depth && $session->{block})
	{
		command_block($session, 'leave');
		pop @{$levels};
	}
	run($session, "RELEASE s$depth") if splice @{$levels}, $depth;
	touch($_->{subject}) for $transaction->{entries}[-1] // ();
	return 1;
}

# Undoes the innermost levels.  The outermost of them stays if it is a savepoint.
sub roll_back_levels
{
	my ($session, $count) = @_;
	my $transaction = $session->{transaction};
	my $levels = $transaction->{levels};
	my $depth = @{$levels} - $count;

	if ($levels->[$depth]{kind} ne 'savepoint')
	{
		leave_levels($session, $count - 1) if $count > 1;
		command_block($session, 'fail');
		return roll_back_failure($session);
	}
	leave_levels($session, 1) while $session->{block};
	run($session, "ROLLBACK TO s$depth");
	splice @{$levels}, $depth + 1;
	return drop_entries($transaction, $levels->[$depth]);
}

sub end_block
{
	my ($session, $command) = @_;

	while ($session->{block})
	{
		command_block($session, levels($session, 'handler') ? 'leave' : $command);
		pop @{ $session->{transaction}{levels} };
	}
	return;
}

sub prepare
{
	my ($session) = @_;
	my $transaction = $session->{transaction};
	my $gid = serial();

	end_block($session, 'leave');
	run($session, "PREPARE TRANSACTION '$gid'", end_of($transaction));
	$transaction->{gid} = $gid;
	touch($_->{subject}) for @{ $transaction->{entries} };
	return push @PREPARED, delete $session->{transaction};
}

sub finish
{
	my ($transaction, $commits) = @_;
	my ($session, $verb) = ($transaction->{session}, $commits ? 'COMMIT' : 'ROLLBACK');
	my %subjects = map { $_->{subject}{name} => $_->{subject} } @{ $transaction->{entries} };

	if ($transaction->{gid})
	{
		log_line("$verb PREPARED '$transaction->{gid}';");
		$CONTROL->column("$verb PREPARED '$transaction->{gid}'");
		@PREPARED = grep { $_ != $transaction } @PREPARED;
	}
	else
	{
		end_block($session, $commits ? 'leave' : 'fail');
		run($session, $verb, end_of($transaction)) unless $transaction->{is_implicit};
		delete $session->{transaction};
	}
	$transaction->{is_committed} = $commits;
	for my $subject (@subjects{ sort keys %subjects })
	{
		change_everywhere($subject, map { $_->{change} } entries_of($transaction, $subject)) if $commits;
		touch($subject);
	}
	return 1;
}

# Commits all transactions, or those that have changed a subject.
sub finish_all
{
	my ($subject) = @_;

	while (my $transaction = first { !$subject || entries_of($_, $subject) } open_transactions())
	{
		finish($transaction, 1);
	}
	return;
}

# The sessions' connections have ended without a word.
sub lose_transactions
{
	my @sessions = @_;

	for my $session (@sessions)
	{
		my $transaction = delete $session->{transaction} // { entries => [] };

		touch($_->{subject}) for @{ $transaction->{entries} };
		delete @{$session}{qw(connection block)};
	}
	return;
}

1;
