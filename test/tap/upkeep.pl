# Random writes, transactions and upkeep in several connections.  After each step, every connection
# probes every key in the filters that the step has touched, and no key may be missing or extra.
#
# A counting filter is compared with its source under the same snapshot, and other filters with a
# model.  A refusal or a wait is accepted only where the model has a reason for it.  UPKEEP_SEED and
# UPKEEP_STEPS choose another run, and upkeep_statements.log among the logs lists its statements.
# Two runs of one seed write the same log.
#
# The modules in Upkeep/:
#   Model, Views, Schema      what the subjects should hold, what each session should see, and their SQL
#   Connection, Block         a connection, and one client statement that runs many steps
#   Sessions, Waits, Log      statements and transactions, whom they may wait for, and the log
#   Probes, Check             the queries and the comparison after each step
#   Transactions, Rows, Keys, Unique, Partitions, Detach, Tracking, Triggers, Unlogged, Race
#                             the operations, each module with a list to add to
#   Steps                     the deck of those operations
#   Events, Batches, Repack   crashes, restores, replication and pg_upgrade; large batches; and pg_repack
use strict;
use warnings;
use List::Util qw(shuffle);
use POSIX qw(ceil);
use PostgreSQL::Test::Utils;
use Test::More;
use Upkeep::Batches qw(large_batch_events flood_events);
use Upkeep::Check qw(check);
use Upkeep::Detach qw(finish_detach);
use Upkeep::Events qw(start_server rare_events frequent_events vacuum_all);
use Upkeep::Log qw(%TALLY open_log log_line recent_lines);
use Upkeep::Repack qw(has_repack repack_events);
use Upkeep::Schema qw(@SUBJECTS);
use Upkeep::Sessions qw(disconnect_all finish_all);
use Upkeep::Steps qw(ordinary_step unplayed play_next);
use Upkeep::Tracking qw(mend);
use Upkeep::Views qw(@SESSIONS touch);

my $seed = $ENV{UPKEEP_SEED} // 1;
my $steps = $ENV{UPKEEP_STEPS} // 1500;
my $STEPS_PER_VACUUM = 500;
my $step = 0;
my $has_repack;

# Returns the slow events of the run in a random order.  Even the shortest run has nearly each kind.
sub schedule
{
	return shuffle(
		(rare_events()) x ceil($steps / 20_000),
		(large_batch_events()) x ceil($steps / 10_000),
		flood_events($steps),
		($has_repack ? repack_events() : ()) x ceil($steps / 10_000),
		(frequent_events()) x ceil($steps / 4000)
	);
}

# Libraries draw random numbers too, as for the names of files, so each step starts from a seed of its own.
sub take_step
{
	my ($name, $function) = @_;

	log_line('-- step ' . ++$step . $name);
	srand $seed * 1_000_003 + $step;
	$function->();
	check();
	vacuum_all() if $step % $STEPS_PER_VACUUM == 0;
	return;
}

sub run_steps
{
	srand $seed;
	my @events = schedule();
	my $interval = $steps / (@events + 1);

	for my $i (0 .. $#events)
	{
		take_step(q{}, \&ordinary_step) while $step < ($i + 1) * $interval;
		take_step(": $events[$i][0]", $events[$i][1]);
	}
	take_step(q{}, \&ordinary_step) while $step < $steps;

	# Some operations need a rare state, so a short run may have to go on until they have had their turn.
	take_step(q{}, sub { play_next(unplayed()); ordinary_step() }) while unplayed() && $step < $steps + 2000;

	finish_all();
	for my $subject (@SUBJECTS)
	{
		finish_detach($SESSIONS[0], $subject);
		mend($SESSIONS[0], $subject);
		touch($subject);
	}
	check();
	return disconnect_all();
}

srand $seed;
open_log("$PostgreSQL::Test::Utils::log_path/upkeep_statements.log");
start_server();
$has_repack = has_repack();

if (!ok(eval { run_steps(); 1 }, "seed $seed: no key is missing or extra"))
{
	diag join "\n", recent_lines(), "seed $seed, step $step: $@";
	done_testing();
	exit 1;
}
note "$step steps";
SKIP:
{
	skip 'this PostgreSQL has no pg_repack', 1 unless $has_repack;
	pass('pg_repack has run on a filter and on a source');
}
is(join(', ', unplayed()), q{}, 'every kind of operation has run');
for my $kind (
	'answers',
	'answers under old snapshots',
	'answers with the block',
	'answers in blocks',
	'answers during a pending detach',
	'answers of a unique filter',
	'calls of bloom_check',
	'queries that may be pruned',
	'refusals with 40001',
	'refusals with 55000',
	'rows refused by a stale unique filter',
	'waits'
  )
{
	cmp_ok($TALLY{$kind} // 0, '>', 0, ($TALLY{$kind} // 0) . " $kind");
}
cmp_ok(
	$TALLY{answers}, '>',
	3 * ($TALLY{'refusals with 40001'} + $TALLY{'refusals with 55000'}),
	'most probes get answers'
);

done_testing();
