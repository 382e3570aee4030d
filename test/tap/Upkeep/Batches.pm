# The steps with large batches of keys.
package Upkeep::Batches;

use strict;
use warnings;
use Exporter 'import';
use POSIX qw(ceil);
use Upkeep::Check qw(check check_in);
use Upkeep::Detach qw(finish_detach);
use Upkeep::Events qw(crash);
use Upkeep::Keys qw(forget_keys);
use Upkeep::Model qw($BLOCK $BLOCK_SIZE pick chance sorted_values);
use Upkeep::Rows qw(write_rows);
use Upkeep::Schema qw(@SUBJECTS filters_of ids_sql);
use Upkeep::Sessions qw(run begin enter_level leave_levels roll_back_levels finish finish_all);
use Upkeep::Steps qw(steps_on play_next play_now);
use Upkeep::Tracking qw(mend rebuild truncate_filter);
use Upkeep::Views qw(@SESSIONS latest);

our @EXPORT_OK = qw(large_batch_events flood_events);

# A transaction writes its changes early once it has over 131,072 claims, or over 1,048,576 changes.
my $MANY_CLAIMS = 136_000;
my $MANY_CHANGES = 1_054_000;

my $MAIN = $SESSIONS[0];

sub remove_block
{
	my ($subject) = @_;

	finish_all($subject);
	finish_detach($MAIN, $subject);
	mend($MAIN, $subject);
	for my $row (grep { $_->{key} == $BLOCK } sorted_values(latest($MAIN, $subject)->{rows}))
	{
		write_rows($MAIN, $subject, "DELETE FROM $row->{table} WHERE " . ids_sql($row), [$row], []);
	}
	for my $filter (@{ $subject->{filters} })
	{
		next if latest($MAIN, $subject)->{filters}{ $filter->{name} }{mode} eq 'counts';
		if (!$filter->{p}) { forget_keys($MAIN, $subject, $filter, $BLOCK) }
		elsif ($subject->{alone}) { truncate_filter($MAIN, $subject) }
		else { rebuild($MAIN, $subject, $filter) }
	}
	return;
}

sub clear_away
{
	my ($subject) = @_;

	remove_block($subject);
	check();
	finish_all();
	run(
		$MAIN,
		'VACUUM ' . join ', ',
		map { $_->{name} } filters_of($subject),
		grep { $_->{leaf} } sorted_values(latest($MAIN, $subject)->{tables})
	);
	return;
}

# For some steps, one subject may get the block, and all of the block's keys are probed.
sub large_batch
{
	my ($subject) = @_;

	local $subject->{is_large} = 1;
	play_next($subject->{alone} ? pick(qw(bloom_remember bloom_load)) : pick('INSERT', 'COPY', 'INSERT of new keys'));
	steps_on($subject, 8);
	crash() if chance(0.1);
	return clear_away($subject);
}

sub check_all_keys
{
	my ($session, $subject) = @_;

	check();
	local $subject->{probes_all} = 1;
	return check_in([$session], $subject);
}

# A session puts a very large block into a subtransaction of a block, after some steps outside that.  The
# subtransaction then commits or rolls back.  The earlier steps are those that end no level.
sub flood
{
	my ($subject, $size, $operation, $commits) = @_;
	my $session = pick(@SESSIONS[ 1 .. $#SESSIONS ]);
	my $is_light = qr/^(?:INSERT|INSERT of new keys|dry run|bloom_remember|bloom_forget alone)$/;
	my %own_steps = (sessions => [$session], skips => sub { $_[0]{name} !~ $is_light });

	finish_all();
	finish_detach($MAIN, $subject);
	mend($MAIN, $subject);
	begin($session) if chance(0.7);
	enter_level($session, 'block');
	steps_on($subject, 2, %own_steps);
	enter_level($session, 'handler') for 0 .. int rand 2;
	steps_on($subject, 1, %own_steps);

	local $BLOCK_SIZE = $size;
	local $subject->{is_large} = 1;
	local $subject->{is_flooded} = 1;
	play_now($operation, [$session], $subject) or die "$operation cannot run\n";
	$subject->{is_flooded} = 0;
	check() if chance(0.5);
	($commits ? \&leave_levels : \&roll_back_levels)->($session, 1);
	check_all_keys($session, $subject);
	finish($session->{transaction}, $commits ? chance(0.7) : 1);
	check_all_keys($MAIN, $subject);
	return clear_away($subject);
}

sub large_batch_events
{
	return map {
		my $subject = $_;
		[ "large batch in $subject->{name}" => sub { large_batch($subject) } ]
	} @SUBJECTS;
}

# A short run has two floods of claims, and only a long one has floods of changes.
sub flood_events
{
	my ($steps) = @_;
	my %subjects = map { $_->{name} => $_ } @SUBJECTS;
	my @claimers = (
		[ hashes => 'bloom_remember' ],
		[ bits => 'bloom_remember' ],
		[ twice => 'dry run' ],
		[ derived => 'INSERT of new keys' ],
		[ queue => 'INSERT of new keys' ],
		[ scratch => 'INSERT' ]
	);
	my @events;

	for my $i (1 .. 2 * ceil($steps / 20_000))
	{
		my ($name, $operation) = @{ pick(@claimers) };

		push @events,
		  [ "flood of claims in $name" => sub { flood($subjects{$name}, $MANY_CLAIMS, $operation, $i % 2) } ];
	}
	for my $commits ($steps >= 50_000 ? (0, 1) : $steps >= 20_000 ? pick(0, 1) : ())
	{
		push @events, [ 'flood of changes' => sub { flood($subjects{derived}, $MANY_CHANGES, 'INSERT', $commits) } ];
	}
	return @events;
}

1;
