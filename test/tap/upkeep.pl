# Random writes, transactions and upkeep in several connections.  After each step, every connection
# probes every key in the filters that the step has touched, and no key may be missing or extra.
#
# A counting filter is compared with its source under the same snapshot, and other filters with a
# model.  A refusal or a wait is accepted only where the model has a reason for it.  UPKEEP_SEED and
# UPKEEP_STEPS choose another run, and upkeep_statements.log among the logs lists its statements.
#
# The modules in Upkeep/:
#   Model, Schema                      what the subjects should hold, and their SQL
#   Connection, Sessions               connections, transactions, snapshots and waits
#   Check                              the comparison after each step
#   Rows, Keys, Partitions, Tracking   the operations, each module with a list to add to
#   Steps                              the deck of those operations
#   Events                             large batches, crashes, restores, replication and pg_upgrade
use strict;
use warnings;
use List::Util qw(shuffle);
use POSIX qw(ceil);
use PostgreSQL::Test::Utils;
use Test::More;
use Upkeep::Check qw(check);
use Upkeep::Events qw(start_server rare_events large_batch crash vacuum_all);
use Upkeep::Schema qw(@SUBJECTS);
use Upkeep::Sessions qw(@SESSIONS %TALLY open_log log_line recent_lines disconnect_all touch finish_all);
use Upkeep::Steps qw(ordinary_step unplayed play_next);
use Upkeep::Partitions qw(finish_detach);
use Upkeep::Tracking qw(mend);

my $seed = $ENV{UPKEEP_SEED} // 1;
my $steps = $ENV{UPKEEP_STEPS} // 1500;
my $STEPS_PER_VACUUM = 500;
my $step = 0;

# Returns the slow events of the run in a random order.  Even the shortest run has each kind.
sub schedule
{
	my @large = map {
		my $subject = $_;
		[ "large batch in $subject->{name}" => sub { large_batch($subject) } ]
	} @SUBJECTS;

	return shuffle(
		(rare_events()) x ceil($steps / 20_000),
		(@large) x ceil($steps / 10_000),
		([ crash => \&crash ]) x (1 + ceil($steps / 2000))
	);
}

sub take_step
{
	my ($name, $function) = @_;

	log_line('-- step ' . ++$step . $name);
	$function->();
	check();
	vacuum_all() if $step % $STEPS_PER_VACUUM == 0;
	return;
}

sub run_steps
{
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

if (!ok(eval { run_steps(); 1 }, "seed $seed: no key is missing or extra"))
{
	diag join "\n", recent_lines(), "seed $seed, step $step: $@";
	done_testing();
	exit 1;
}
note "$step steps";
is(join(', ', unplayed()), q{}, 'every kind of operation has run');
for my $kind (
	'answers',
	'answers under old snapshots',
	'answers with the block',
	'answers of a unique filter',
	'calls of bloom_check',
	'refusals with 40001',
	'refusals with 55000',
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
