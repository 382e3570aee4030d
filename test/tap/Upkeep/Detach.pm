# Operations that detach a partition, and those that are refused while that is pending.
package Upkeep::Detach;

use strict;
use warnings;
use Exporter 'import';
use Upkeep::Model qw(pick is_settled doubt_staleness);
use Upkeep::Partitions qw(removable set_attached);
use Upkeep::Sessions qw(execute run expect_failure perform begin finish_all);
use Upkeep::Views qw(@SESSIONS latest record);

our @EXPORT_OK = qw(detach_operations finish_detach);

# What made the filter stale may leave with the table.
sub detached
{
	my ($table) = @_;
	return sub { set_attached($_[0], $table, 0); doubt_staleness($_[0]) };
}

# DETACH CONCURRENTLY adds a constraint for the bounds unless there is one, and the server gives it the
# wrong column in a sub-partition with another order.  So such a table has its own for that time.
sub set_bounds
{
	my ($session, $subject, $table, $is_wanted) = @_;
	my $check = sprintf 'part IS NOT NULL AND part >= %d AND part < %d', $table->{low}, $table->{low} + $table->{width};
	my $action = $is_wanted ? "ADD CONSTRAINT bounds CHECK ($check)" : 'DROP CONSTRAINT bounds';

	return $table->{leaf}
	  || run($session, "ALTER TABLE $table->{name} $action", subject => $subject, lock => 'exclusive');
}

sub detach
{
	my ($session, $subject, $option) = @_;
	my $table = pick(removable(latest($session, $subject))) or return;

	return if $option && $subject->{default} && $table->{home} eq $subject->{name};
	set_bounds($session, $subject, $table, 1) if $option;
	perform($session, $subject, 'exclusive', "ALTER TABLE $table->{home} DETACH PARTITION $table->{name} $option",
		detached($table));
	return !$option || set_bounds($session, $subject, $table, 0);
}

# The command is cancelled while it waits for a reader.  Older snapshots go on seeing the partition.
sub interrupt_detach
{
	my ($session, $subject) = @_;
	my $reader = pick(grep { $_ != $session } @SESSIONS[ 1 .. $#SESSIONS ]);

	return if $subject->{default} || $subject->{children};
	finish_all($subject);
	my $table = pick(removable(latest($session, $subject))) or return;
	my $statement = "ALTER TABLE $table->{home} DETACH PARTITION $table->{name} CONCURRENTLY";

	set_bounds($session, $subject, $table, 1);
	begin($reader) unless $reader->{transaction};
	run($reader, "LOCK ONLY $table->{home} IN ACCESS SHARE MODE");
	my $state = execute($session, $statement, subject => $subject, lock => 'exclusive', is_cancelled => 1)->{state};

	die "an interrupted DETACH gives \"$state\"\n" if $state ne '57014';
	return record($session, $subject, 'exclusive',
		sub { detached($table)->(@_); $_[0]{pending} = $table->{name}; $_[0]{reshapes}++ });
}

sub finish_detach
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $table = $state->{tables}{ $state->{pending} // return };

	perform(
		$session, $subject, 'exclusive',
		"ALTER TABLE $table->{home} DETACH PARTITION $table->{name} FINALIZE",
		sub { delete $_[0]{pending} }
	);
	return set_bounds($session, $subject, $table, 0);
}

# Creating triggers is refused, since the server would leave out the partition that is being detached.
sub try_new_triggers
{
	my ($session, $subject) = @_;
	my ($name, $state) = ($subject->{name}, latest($session, $subject));
	my @statements = (
		"SELECT bloom_track('$name', 'id', name => 'spare')",
		"SELECT bloom_unique('$name', 'place, id', name => 'spare')"
	);

	return unless $state->{pending};
	push @statements, "ALTER TABLE $name ALTER key TYPE " . ($state->{type} eq 'text' ? 'varchar(50)' : 'text')
	  if $subject->{filters}[0]{columns} eq 'key' && is_settled($state);
	return expect_failure($session, pick(@statements), qr/^55000.*FINALIZE/, subject => $subject, lock => 'exclusive');
}

sub detach_operations
{
	return (
		[ 'DETACH', 5, 'partitioned', sub { detach(@_, q{}) }, 'ddl' ],
		[ 'DETACH CONCURRENTLY', 2, 'partitioned', sub { detach(@_, 'CONCURRENTLY') }, 'ddl', 'top' ],
		[ 'DETACH CONCURRENTLY, interrupted', 2, 'partitioned', \&interrupt_detach, 'ddl', 'top' ],
		[ 'DETACH FINALIZE', 3, 'partitioned', \&finish_detach, 'local', 'top' ],
		[ 'new triggers during a DETACH', 3, 'partitioned', \&try_new_triggers, 'ddl', 'pending' ]
	);
}

1;
