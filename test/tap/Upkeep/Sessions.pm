# The connections, their transactions, and what each of them should see.
#
# A transaction is a list of entries, each with a change to one subject's state.  Its view is
# the committed state, or its snapshot, with these changes applied.  Statements run one at a
# time.  When one waits, the transaction that it waits for is ended, if the wait is allowed.
#
# An entry's "lock" says what kind of statement made it:
#   write      changed rows
#   claim      called bloom_remember, or bloom_forget on a filter that stands alone
#   load       called bloom_load
#   repair     rebuilt or repaired a current filter, or forgot a key of a tracked one
#   attach     attached a partition, and does not keep readers out
#   truncate   emptied tables
#   exclusive  anything else, which may keep everybody out and may change which statements are valid
package Upkeep::Sessions;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any first);
use Upkeep::Connection;
use Upkeep::Model qw(pick chance serial changed committed);

our @EXPORT_OK = qw(
  @SESSIONS %TALLY $NODE $DATABASE $CONTROL open_log log_line recent_lines connect_all disconnect_all reconnect
  set_states change_everywhere take_touched touch latest visible is_behind has_old_snapshot entries_of foreign_entries
  execute run attempt run_unless_behind record perform
  begin savepoint release roll_back_to finish prepare prepared_transactions finish_all lose_transactions);

# The first session is never in a transaction block.
our @SESSIONS = map { { name => $_ } } qw(A B C D);
our (%TALLY, $NODE, $DATABASE, $CONTROL);

my $POLL_SECONDS = 0.003;
my $LOGGED_DATA = 500;
my $RECENT_LINES = 60;
my ($states, @prepared, %touched, $log, @recent);

sub open_log
{
	my ($file) = @_;

	open $log, '>', $file or die "$file: $!\n";    ## no critic (RequireBriefOpen)
	return;
}

sub log_line
{
	my ($line) = @_;

	print {$log} "$line\n";
	push @recent, $line;
	shift @recent if @recent > $RECENT_LINES;
	return;
}

sub recent_lines { return @recent }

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

# States.

sub set_states { ($states) = @_; return }

sub touch { my ($subject) = @_; return $touched{ $subject->{name} } = $subject }

# Returns the subjects that have changed for any session since the last call.
sub take_touched { return delete @touched{ sort keys %touched } }

sub entries_of
{
	my ($transaction, $subject) = @_;
	return $transaction ? grep { $_->{subject} == $subject } @{ $transaction->{entries} } : ();
}

sub prepared_transactions { return @prepared }

sub open_transactions
{
	return grep { $_ } (map { $_->{transaction} } @SESSIONS), @prepared;
}

sub foreign_entries
{
	my ($session, $subject) = @_;
	return map { entries_of($_, $subject) } grep { $_ != ($session->{transaction} // 0) } open_transactions();
}

sub view
{
	my ($session, $subject, $base) = @_;
	return changed($base->{ $subject->{name} }, map { $_->{change} } entries_of($session->{transaction}, $subject));
}

sub snapshot_of { my ($session) = @_; return $session->{transaction} && $session->{transaction}{snapshot} }

sub latest { my ($session, $subject) = @_; return view($session, $subject, $states) }

sub visible { my ($session, $subject) = @_; return view($session, $subject, snapshot_of($session) || $states) }

# Has a change to the subject been committed since the session's snapshot?
sub is_behind
{
	my ($session, $subject) = @_;
	my $snapshot = snapshot_of($session);

	return $snapshot && $snapshot->{ $subject->{name} } != $states->{ $subject->{name} };
}

sub has_old_snapshot { my ($session) = @_; return !!snapshot_of($session) }

# Commits a change that no session made.
sub change_everywhere
{
	my ($subject, @changes) = @_;

	$states->{ $subject->{name} } = committed($states->{ $subject->{name} }, @changes);
	return touch($subject);
}

# Statements.

sub is_blank
{
	my ($subject) = @_;
	return any { $_->{blank} } values %{ $states->{ $subject->{name} }{filters} };
}

sub may_wait
{
	my ($wait, $transaction) = @_;
	my ($lock, $subject) = @{$wait}{qw(lock subject)};

	return 1 if $lock eq 'exclusive' || $lock eq 'truncate' || $lock eq 'attach';
	return 0 if $lock eq 'read';
	return any { may_wait({ lock => 'write', subject => $_ }, $transaction) } @{ $wait->{subjects} }
	  if $lock eq 'commit';
	my @entries = entries_of($transaction, $subject);
	my %holds = map { $_->{lock} => 1 } @entries;

	return 1 if $holds{exclusive} || $holds{truncate} || $holds{load};
	return 1 if @entries && is_blank($subject);
	return scalar @entries if $lock eq 'repair' || $lock eq 'load';
	return 1 if $holds{attach} && $wait->{is_outside};
	return 0 if $lock eq 'write';

	# A claimer waits for those who claim or add one of its keys, and not for those who delete its row.
	my %keys = map { $_ => 1 } map { (@{ $_->{claims} // [] }, @{ $_->{adds} // [] }) } @entries;

	return $holds{repair} || $holds{attach} || any { $keys{$_} } @{ $wait->{keys} };
}

# Ends one transaction that the session waits for, and returns it.  It commits only if the
# waiting statement stays valid.  The server reports a prepared transaction as process 0.
sub end_blocker
{
	my ($session, $wait) = @_;
	my %blocks = map { $_ => 1 } $CONTROL->column("SELECT unnest(pg_blocking_pids($session->{connection}{pid}))");
	my @blockers = map { $_->{transaction} // () } grep { $blocks{ $_->{connection}{pid} } } @SESSIONS;

	die "$session->{name} is in a deadlock\n" if any { $_->{session}{is_waiting} } @blockers;
	die "$session->{name} waits for $_->{session}{name}\n" for grep { !may_wait($wait, $_) } @blockers;
	if ($blocks{0} && !@blockers)
	{
		@blockers = grep { may_wait($wait, $_) } @prepared or die "$session->{name} waits for a prepared transaction\n";
	}
	my $blocker = $blockers[0] or return;
	my %is_harmless = map { $_ => 1 } qw(write claim load repair), @{ $wait->{survives} // [] };
	my $must_roll_back = $wait->{subject} && any { !$is_harmless{ $_->{lock} } } entries_of($blocker, $wait->{subject});

	$TALLY{waits}++;
	finish($blocker, !$must_roll_back && chance(0.8));
	return $blocker;
}

# Runs statements, and returns their result with the transactions that they "waited_for".  Options:
#   lock, subject  what the statements do, and to what
#   keys           the keys that they claim
#   is_outside     set if they write to a table that is not attached
#   survives       other locks whose holders may commit while the statements wait
#   data           the input of a COPY
sub execute
{
	my ($session, $statements, %wait) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my ($result, @blockers);

	$session->{transaction}{has_claimed} = 1
	  if $session->{transaction} && $wait{lock} && ($wait{lock} ne 'write' || $wait{subject}{unique});

	$wait{lock} //= 'read';
	log_line("$session->{name}: $statements;") unless $wait{is_quiet};
	log_line(substr($wait{data}, 0, $LOGGED_DATA) . '\\.') if $wait{data};
	$session->{connection}->send_query($statements, $wait{data});
	local $session->{is_waiting} = 1;
	my $pause = $POLL_SECONDS;
	until ($result = $session->{connection}->receive($pause))
	{
		my @ended = open_transactions() ? end_blocker($session, \%wait) : ();

		push @blockers, @ended;
		$pause = @ended ? $POLL_SECONDS : $pause * 1.5;
		die "$session->{name} does not finish $statements\n" if time > $deadline;
	}
	log_line("$session->{name}: -- $result->{message}") if $result->{state};
	return { %{$result}, waited_for => \@blockers };
}

# The same for statements that must succeed.
sub run
{
	my ($session, $statements, %wait) = @_;
	my $result = execute($session, $statements, %wait);

	die "$session->{name} fails: $result->{message}\n" if $result->{state};
	return $result;
}

# The same for statements that may fail.  A failure is rolled back, to the last savepoint if there is one.
sub attempt
{
	my ($session, $statements, %wait) = @_;
	my $result = execute($session, $statements, %wait);
	my $transaction = $session->{transaction};

	touch($wait{subject});
	return $result unless $result->{state} && $transaction;
	$result->{undo} = sub { @{ $transaction->{savepoints} } ? roll_back_to($session) : finish($transaction, 0) };
	return $result;
}

# The same for statements that may get 40001 if the subject has changed since the snapshot.  Returns
# whether they succeeded.
sub run_unless_behind
{
	my ($session, $statements, %wait) = @_;
	my $result = attempt($session, $statements, %wait);

	return 1 unless $result->{state};
	die "$session->{name} fails: $result->{message}\n"
	  if $result->{state} ne '40001' || !is_behind($session, $wait{subject});
	$result->{undo}->();
	return 0;
}

# Notes what a statement did.  Besides its lock and its change, an entry may have:
#   rows     the ids of the rows that it has locked
#   adds     the keys that it has added
#   claims   the keys that it has claimed, and "holds" those that it was told were new, or that it "forgets"
#   rereads  set if it read the latest rows, which a transaction's snapshot may not see
sub record
{
	my ($session, $subject, $lock, $change, %entry) = @_;

	return change_everywhere($subject, $change) unless $session->{transaction};
	$entry{rereads} &&= is_behind($session, $subject);
	push @{ $session->{transaction}{entries} }, { %entry, subject => $subject, lock => $lock, change => $change };
	return touch($subject);
}

# Runs statements whose change does not depend on what they wait for.
sub perform
{
	my ($session, $subject, $lock, $statements, $change) = @_;

	run($session, $statements, subject => $subject, lock => $lock);
	return record($session, $subject, $lock, $change);
}

# Transactions.

# Two serializable transactions could fail for reasons of their own, so only one is open at a time.
sub begin
{
	my ($session) = @_;
	my @serializable = (any { $_->{level} eq 'SERIALIZABLE' } open_transactions()) ? () : 'SERIALIZABLE';
	my $level = pick('READ COMMITTED', 'READ COMMITTED', 'REPEATABLE READ', 'REPEATABLE READ', @serializable);

	run($session, "BEGIN ISOLATION LEVEL $level; SELECT");
	return $session->{transaction} = {
		session => $session,
		level => $level,
		snapshot => $level eq 'READ COMMITTED' ? undef : { %{$states} },
		reshapes => { map { $_ => $states->{$_}{reshapes} } keys %{$states} },
		keeps_locks => chance(0.3),
		entries => [],
		savepoints => []
	};
}

sub savepoint
{
	my ($session) = @_;

	run($session, 'SAVEPOINT s');
	return push @{ $session->{transaction}{savepoints} }, scalar @{ $session->{transaction}{entries} };
}

sub release
{
	my ($session) = @_;

	run($session, 'RELEASE s');
	pop @{ $session->{transaction}{savepoints} };
	return 1;
}

sub roll_back_to
{
	my ($session) = @_;
	my $transaction = $session->{transaction};

	run($session, 'ROLLBACK TO s');
	touch($_->{subject}) for splice @{ $transaction->{entries} }, $transaction->{savepoints}[-1];
	return 1;
}

# A commit may wait only for the first writer of a blank filter.
sub end_of
{
	my ($transaction) = @_;
	my @subjects = map { $_->{subject} } @{ $transaction->{entries} };

	return (lock => 'commit', subjects => [ grep { is_blank($_) } @subjects ]);
}

sub prepare
{
	my ($session) = @_;
	my $transaction = $session->{transaction};

	$transaction->{gid} = serial();
	run($session, "PREPARE TRANSACTION '$transaction->{gid}'", end_of($transaction));
	touch($_->{subject}) for @{ $transaction->{entries} };
	return push @prepared, delete $session->{transaction};
}

sub finish
{
	my ($transaction, $commits) = @_;
	my $verb = $commits ? 'COMMIT' : 'ROLLBACK';
	my %subjects = map { $_->{subject}{name} => $_->{subject} } @{ $transaction->{entries} };

	if ($transaction->{gid})
	{
		run({ name => 'control', connection => $CONTROL }, "$verb PREPARED '$transaction->{gid}'");
		@prepared = grep { $_ != $transaction } @prepared;
	}
	else
	{
		run($transaction->{session}, $verb, end_of($transaction));
		delete $transaction->{session}{transaction};
	}
	$transaction->{is_committed} = $commits;
	for my $subject (values %subjects)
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
		delete $session->{connection};
	}
	return;
}

1;
