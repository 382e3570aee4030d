# bloom_unique on a partitioned table behaves as a unique index does on a plain one.
#
# Each step of a random history goes to both tables, which must agree on who waits for whom,
# on each SQLSTATE and on all rows.  UNIQUE_SEED is the seed of the first history, and
# UNIQUE_HISTORIES is their number.  Each later history has the next seed.  A history ends
# early at one of the differences that docs/partitions.md lists.  The last third of them
# run while the claim table is full.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use List::Util qw(any first);
use Test::More;
use Upkeep::Connection;

my $FIRST_SEED = $ENV{UNIQUE_SEED} // 1;
my $HISTORIES = $ENV{UNIQUE_HISTORIES} // 120;
my ($STEPS, $KEYS, $PARTITIONS, $POLL_SECONDS) = (40, 5, 3, 0.001);
my @CLIENTS = (0 .. 3);
my @LEVELS = ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE');

# The test ends deadlocks itself.  Without index scans, both tables get the same predicate locks.
my $node = start_node(
	'main',
	settings => [
		'max_prepared_transactions = 100',
		q{deadlock_timeout = '1h'},
		'enable_indexscan = off',
		'enable_bitmapscan = off',
		'session_preload_libraries = bloomx',
		'bloomx.min_partitions_to_prune = 1',
		'autovacuum = off',
		'log_min_messages = fatal'
	]
);

sql(
	$node, q{
	CREATE SCHEMA indexed CREATE TABLE t (id integer, part integer, key integer UNIQUE, owner integer, note integer);
	CREATE SCHEMA filtered CREATE TABLE t (LIKE indexed.t) PARTITION BY LIST (part);
	CREATE TABLE filtered.t_0 PARTITION OF filtered.t FOR VALUES IN (0);
	CREATE TABLE filtered.t_1 PARTITION OF filtered.t FOR VALUES IN (1);
	CREATE TABLE filtered.t_2 PARTITION OF filtered.t DEFAULT;
	SELECT bloom_unique('filtered.t', 'key', name => 'keys')}
);

my $control = Upkeep::Connection->new($node, 'postgres');
my @sides = map { connect_side($_) } qw(indexed filtered);

# The state of one history.  @savepoints has a client's depth, or undef outside a transaction.
my (@savepoints, @has_failed, @level_of, @prepared, @levels, @log, %touched_by, $has_touches, $serial);

# The outcomes of the latest step on each side, and the clients that waited before it.
# @skipping has the keys of a client's latest step, if that is to skip the taken ones.
my (@outcomes, %was_waiting, @skipping);
my %tally;

sub connect_side
{
	my ($name) = @_;
	my @connections = map { Upkeep::Connection->new($node, 'postgres') } @CLIENTS;

	$_->column("SET search_path = $name, public") for @connections;
	return { name => $name, connections => \@connections, running => {} };
}

sub pick { my @choices = @_; return $choices[ rand @choices ] }

# Running a step.

# Returns a hash from each running client to what it waits for, or nothing unless all of them wait.
sub waits_of
{
	my ($side) = @_;
	my %name_of = (0 => 'prepared', map { $side->{connections}[$_]{pid} => $_ } @CLIENTS);
	my %waits;

	for my $client (sort keys %{ $side->{running} })
	{
		my $pid = $side->{connections}[$client]{pid};
		my ($blocker) = $control->column("SELECT unnest(pg_blocking_pids($pid))") or return;
		my ($lock) = $control->column("SELECT locktype FROM pg_locks WHERE pid = $pid AND NOT granted") or return;

		$waits{$client} = $lock eq 'tuple' ? 'a queue' : $name_of{$blocker};
	}
	return \%waits;
}

# Statements that wake together would race.  So a client is cancelled if it is the second to
# wait for another, is in the queue for a row, or is in a deadlock.
sub client_to_cancel
{
	my ($waits) = @_;
	my %is_awaited;

	for my $client (sort keys %{$waits})
	{
		return $client if $waits->{$client} eq 'a queue' || $is_awaited{ $waits->{$client} }++;
	}
	for my $client (sort keys %{$waits})
	{
		my $next = $client;

		for (@CLIENTS)
		{
			$next = $waits->{$next} // last;
			return $client if $next eq $client;
		}
	}
	return;
}

# Goes on until each statement has ended or waits.  Returns a hash from clients to their outcomes.
sub settle
{
	my ($side) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my (%outcomes, $cancelled);

	while (time <= $deadline)
	{
		for my $client (keys %{ $side->{running} })
		{
			my $result = $side->{connections}[$client]->receive($POLL_SECONDS) or next;

			delete $side->{running}{$client};
			$outcomes{$client} = $result->{state} || join q{ }, 'ok', sort map { $_->[0] } @{ $result->{rows} };
		}
		next if defined $cancelled && $side->{running}{$cancelled};
		my $waits = waits_of($side) or next;

		$cancelled = client_to_cancel($waits);
		return { %outcomes, map { $_ => "waits for $waits->{$_}" } keys %{$waits} } unless defined $cancelled;
		$control->column("SELECT pg_cancel_backend($side->{connections}[$cancelled]{pid})");
	}
	die join("\n", @log, "$side->{name}: a statement neither ends nor waits") . "\n";
}

sub describe
{
	my ($outcomes) = @_;
	return join '; ', map { "$_ $outcomes->{$_}" } sort keys %{$outcomes};
}

# Runs a step on both sides, and returns whether they agree.  A step has "sql", and may have
# "data" for a COPY, or other SQL for the "filtered" side.
sub run_step
{
	my ($client, %step) = @_;

	@outcomes = ();
	$skipping[$client] = $step{skipping} // [];
	%was_waiting = %{ $sides[0]{running} };
	for my $side (@sides)
	{
		$side->{running}{$client} = 1;
		$side->{connections}[$client]->send_query($step{ $side->{name} } // $step{sql}, $step{data});
		push @outcomes, settle($side);
	}
	my ($expected, $got) = map { describe($_) } @outcomes;

	push @log, join q{ }, "$client:", $step{filtered} // $step{sql}, split(/\n/, $step{data} // q{}), "-- $expected";
	$touched_by{$client} = 1 if $step{keeps_key} && defined $savepoints[$client];
	for my $ended (keys %{ $outcomes[0] })
	{
		my ($kind) = split q{ }, $outcomes[0]{$ended};

		$tally{$kind}++;
		$tally{"$kind after a wait"}++ if $ended != $client && $kind ne 'waits';
		$has_failed[$ended] = 1 if $kind =~ /^\d/ && defined $savepoints[$ended];
	}
	push @log, "   but with bloom_unique -- $got" if $got ne $expected;
	return $got eq $expected;
}

# Choosing a step.

sub any_key { return rand() < 0.05 ? 'NULL' : int rand $KEYS }

# Only its owner changes a row that may move, since a move fails whoever waits for the row.
sub new_row
{
	my ($client, $part) = @_;
	return (++$serial, $part // int rand $PARTITIONS, any_key(), pick($client, 'NULL'), 0);
}

# The condition for one row.  Several would be changed in an order that depends on the table.
sub one_row
{
	my ($client, $must_own) = @_;
	my $owned = (any { $_->{client} == $client } @prepared) ? 'false' : "owner = $client";
	my $allowed = $must_own ? $owned : "(owner IS NULL OR $owned)";

	return "id = (SELECT min(id) FROM t WHERE $allowed AND coalesce(key, 0) = " . int(rand $KEYS) . ')';
}

sub insert
{
	my ($client) = @_;
	return (
		sql => 'INSERT INTO t VALUES ' . join ', ',
		map { '(' . join(', ', new_row($client)) . ')' } 1 .. pick(1, 1, 1, 2)
	);
}

sub skip_taken
{
	my ($client) = @_;
	my %step = insert($client);

	return (
		sql => "$step{sql} ON CONFLICT " . pick(q{}, '(key) ') . 'DO NOTHING RETURNING t',
		skipping => [ $step{sql} =~ /[(]\d+, \d+, (\w+)/g ]
	);
}

# COPY checks its rows partition by partition, so these all go to one.
sub copy
{
	my ($client) = @_;
	my $part = int rand $PARTITIONS;

	return (
		sql => q{COPY t FROM STDIN (FORMAT csv, NULL 'NULL')},
		filtered => 'COPY ' . pick('t', "t_$part") . q{ FROM STDIN (FORMAT csv, NULL 'NULL')},
		data => join(q{}, map { join(',', new_row($client, $part)) . "\n" } 1 .. pick(1, 2))
	);
}

sub update
{
	my ($client) = @_;
	my $key = pick(any_key(), "(key + 1) % $KEYS");

	return (sql => "UPDATE t SET key = $key WHERE " . one_row($client) . " AND key IS DISTINCT FROM $key RETURNING t");
}

sub move
{
	my ($client) = @_;
	my $key = pick('key', "(key + 1) % $KEYS");

	return (sql => "UPDATE t SET part = (part + 1) % $PARTITIONS, key = $key WHERE "
		  . one_row($client, 1)
		  . ' RETURNING t');
}

sub touch
{
	my ($client) = @_;
	return (sql => 'UPDATE t SET note = note + 1 WHERE ' . one_row($client) . ' RETURNING t', keeps_key => 1);
}

sub remove
{
	my ($client) = @_;
	return (sql => 'DELETE FROM t WHERE ' . one_row($client) . ' RETURNING t');
}

# A query by key takes fewer predicate locks than a scan, so serializable transactions do without it.
sub find
{
	my ($client) = @_;
	my $key = int rand $KEYS;

	return (sql => 'SELECT t FROM t') if is_serializable($client);
	return (sql => "SELECT t FROM t WHERE key = $key") if rand() < 0.5;
	return (
		sql => "SELECT t FROM t WHERE key = $key",
		filtered => "SELECT t FROM bloom_find(NULL::t, 'keys', $key) AS t"
	);
}

# These claims outgrow shared memory, so that the transaction's earlier ones move to the filter table.
sub overflow
{
	my $first = 100_000 * ++$serial;

	return (
		sql => 'SELECT 70000 FROM t HAVING count(*) >= 0',
		filtered =>
		  "SELECT count(*) FROM generate_series(1, 70000) AS i WHERE bloom_remember('keys', $first + i::bigint)"
	);
}

sub is_serializable
{
	my ($client) = @_;
	return defined $savepoints[$client] && $level_of[$client] eq 'SERIALIZABLE';
}

sub begin
{
	my ($client) = @_;

	($savepoints[$client], $level_of[$client], $touched_by{$client}) = (0, pick(@levels));
	return (sql => "BEGIN ISOLATION LEVEL $level_of[$client]");
}

sub finish
{
	my ($client, $command) = @_;

	($savepoints[$client], $has_failed[$client]) = ();
	return (sql => $command) if $command ne 'PREPARE';
	$touched_by{prepared} ||= $touched_by{$client};
	push @prepared, { client => $client, name => ++$serial };
	return map { $_->{name} => "PREPARE TRANSACTION '$_->{name} $serial'" } @sides;
}

# It fails on both sides if PREPARE did.
sub finish_prepared
{
	my $name = splice(@prepared, rand @prepared, 1)->{name};
	my $command = pick(qw(COMMIT COMMIT ROLLBACK));

	return map { $_->{name} => "$command PREPARED '$_->{name} $name'" } @sides;
}

sub use_savepoint
{
	my ($client) = @_;
	my $command =
		$has_failed[$client] ? 'ROLLBACK TO'
	  : $savepoints[$client] ? pick('SAVEPOINT', 'RELEASE', 'ROLLBACK TO', 'ROLLBACK TO')
	  : 'SAVEPOINT';

	$savepoints[$client] += { SAVEPOINT => 1, RELEASE => -1 }->{$command} // 0;
	$has_failed[$client] = 0;
	return (sql => "$command s");
}

sub choose_step
{
	my ($client) = @_;
	my $depth = $savepoints[$client];

	return $depth ? use_savepoint($client) : finish($client, 'ROLLBACK') if $has_failed[$client];
	if (!defined $depth)
	{
		return finish_prepared() if @prepared && rand() < 0.4;
		return begin($client) if rand() < 0.75;
	}
	else
	{
		return use_savepoint($client) if rand() < 0.2;
		return finish($client, pick(qw(COMMIT COMMIT COMMIT ROLLBACK PREPARE PREPARE))) if rand() < 0.25;
		return overflow() if rand() < 0.01 && !is_serializable($client);
	}
	return pick(\&insert, \&insert, \&skip_taken, \&skip_taken, \&copy, \&update, \&update, \&move, \&remove, \&remove,
		\&find, $has_touches ? \&touch : ())->($client);
}

# Histories.

sub idle_clients
{
	return grep { !$sides[0]{running}{$_} } @CLIENTS;
}

# Ends the transactions that are still open, and returns whether the sides agree on that too.
sub wind_down
{
	while (defined(my $client = first { defined $savepoints[$_] } idle_clients()))
	{
		run_step($client, finish($client, 'COMMIT')) or return 0;
	}
	return 1 unless @prepared;
	return run_step((idle_clients())[0], finish_prepared()) && wind_down();
}

# After a difference the sides are in different states, so the connections are replaced.
sub abandon
{
	$control->column("SELECT pg_terminate_backend($_->{pid}, 60000)") for map { @{ $_->{connections} } } @sides;
	$control->column("ROLLBACK PREPARED '$_'") for $control->column('SELECT gid FROM pg_prepared_xacts');
	@sides = map { connect_side($_->{name}) } @sides;
	return;
}

# Returns whether the sides agree throughout.  One client always stays free to end a prepared transaction.
sub run_history
{
	my ($seed) = @_;

	srand $seed;
	(@savepoints, @has_failed, @prepared, @log, %touched_by) = ();
	$has_touches = $seed % 3 == 0;
	@levels = $seed % 4 < @LEVELS ? $LEVELS[ $seed % 4 ] : @LEVELS;
	$serial = 0;
	$control->column('DELETE FROM indexed.t; DELETE FROM filtered.t');
	$control->column('VACUUM indexed.t, filtered.t, filtered.keys') if $seed % 20 == 0;
	run_step(0, insert(pick(@CLIENTS))) or return 0 for 1 .. 3;

	for (1 .. $STEPS)
	{
		my @idle = idle_clients();
		my $client = pick(@idle);

		last if @idle == 1;
		run_step($client, choose_step($client)) or return 0;
	}
	return
		 wind_down()
	  && run_step(0, sql => 'SELECT t FROM t')
	  && run_step(0, sql => q{SELECT '(0,0)'}, filtered => q{SELECT bloom_check('keys')});
}

# Has bloom_unique skipped a row, or gone on to the statement's second one?
sub has_gone_on
{
	my ($client) = @_;
	my $rows = @{ $skipping[$client] // [] };

	return $outcomes[1]{$client} =~ /^ok/ ? (() = $outcomes[1]{$client} =~ /[(]/g) < $rows : $rows > 1;
}

# An index fails unless the snapshot sees the very row that has the key.  bloom_unique skips if the
# snapshot has any row with that key.
sub is_skip_of_replaced_row
{
	my ($client) = @_;

	return 0 unless $outcomes[0]{$client} eq '40001' && has_gone_on($client);
	return 1 if $outcomes[1]{$client} !~ /^ok/;
	for my $key (grep { $_ ne 'NULL' } @{ $skipping[$client] })
	{
		$sides[1]{connections}[$client]->send_query("SELECT FROM t WHERE key + 0 = $key");
		my $result = $sides[1]{connections}[$client]->receive;

		return $result->{state} eq '40001' unless @{ $result->{rows} };
	}
	return 1;
}

# An index waits for the updater of a row whose key stays, and bloom_unique reports or skips the duplicate at once.
sub is_early_duplicate
{
	my ($client) = @_;
	my ($blocker) = $outcomes[0]{$client} =~ /^waits for (\w+)/;

	# That wait may have been a deadlock, which was ended by cancelling the updater.
	return $touched_by{$client} && any { $outcomes[1]{$_} eq '23505' || has_gone_on($_) }
	  grep { $_ != $client } keys %{ $outcomes[1] }
	  if $was_waiting{$client} && $outcomes[0]{$client} eq '57014' && $outcomes[1]{$client} =~ /^waits/;
	return 0 if $outcomes[1]{$client} ne '23505' && !has_gone_on($client);
	return $outcomes[0]{$client} eq '57014' ? any { $_ } values %touched_by : defined $blocker && $touched_by{$blocker};
}

# An index tells a serializable transaction that it lost a conflict while it waited.  With
# bloom_unique it may go on, but it must not commit.
sub is_late_failure
{
	my ($client) = @_;
	my $connection = $sides[1]{connections}[$client];

	return 0 unless is_serializable($client) && $outcomes[0]{$client} eq '40001' && $was_waiting{$client};
	return $outcomes[1]{$client} =~ /^(?:23505|57014|waits)/ if $outcomes[1]{$client} !~ /^ok/;
	$connection->send_query('COMMIT');
	return $connection->receive->{state} eq '40001';
}

# The two tables have different predicate locks, so one may see a conflict that is none.
sub is_needless_failure
{
	my ($client) = @_;
	my $is_ending = $log[-2] =~ /^$client: (?:COMMIT --|PREPARE)/;

	return ($is_ending ? $level_of[$client] eq 'SERIALIZABLE' : is_serializable($client))
	  && $outcomes[1]{$client} eq '40001';
}

# The server wakes a prepared transaction's waiters before it forgets that one's conflicts.  So
# after ROLLBACK PREPARED, a waiter on either side fails now and then for a conflict that is none.
sub has_lost_race
{
	my ($client) = @_;
	return
		 is_serializable($client)
	  && $was_waiting{$client}
	  && $outcomes[0]{$client} eq '40001'
	  && $log[-2] =~ /^\d: ROLLBACK PREPARED/;
}

# One client's different outcome can change those of the clients that wait for it.
sub is_known_difference
{
	return any
	{
			 has_lost_race($_)
		  || is_early_duplicate($_)
		  || is_skip_of_replaced_row($_)
		  || is_late_failure($_)
		  || is_needless_failure($_)
	  }
	  grep { defined $outcomes[0]{$_} && $outcomes[0]{$_} ne $outcomes[1]{$_} } @CLIENTS;
}

# Other transactions claim more keys than shared memory holds, and stay open.
sub fill_claim_table
{
	my @holders = map { Upkeep::Connection->new($node, 'postgres') } 1 .. 12;

	$control->column(q{SELECT bloom_load(bloom_create_table('crowd'), 'SELECT 0')});
	$_->column(
		"BEGIN; SELECT count(*) FROM generate_series(1, 60000) AS i WHERE bloom_remember('crowd', $_->{pid} * 1e5::bigint + i)"
	) for @holders;
	return @holders;
}

my (@differing, @holders);

for my $seed ($FIRST_SEED .. $FIRST_SEED + $HISTORIES - 1)
{
	@holders = fill_claim_table() if $seed == $FIRST_SEED + int($HISTORIES * 2 / 3);
	next if run_history($seed);
	if (is_known_difference())
	{
		$tally{'known difference'}++;
	}
	else
	{
		push @differing, $seed;
		diag join "\n", "The history with seed $seed:", @log if @differing <= 3;
	}
	abandon();
}
is("@differing", q{}, 'the two tables agree in every history');
note explain \%tally;
SKIP:
{
	my @kinds = ('waits', '23505', '40001', 'ok after a wait', '23505 after a wait', '40001 after a wait');

	skip 'a short run need not have every outcome', scalar @kinds if $HISTORIES < 100;
	ok($tally{$_}, "the histories have the outcome \"$_\"") for @kinds;
}

done_testing();
