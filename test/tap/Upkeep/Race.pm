# Operations in which sessions run at their own pace.  Their outcome does not depend on who is faster.
package Upkeep::Race;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use PostgreSQL::Test::Utils;
use Upkeep::Log qw(log_line);
use Upkeep::Model qw($BLOCK pick live_leaves);
use Upkeep::Probes qw(mismatches_sql);
use Upkeep::Rows qw(new_rows free_rows insert_sql record_rows);
use Upkeep::Schema qw(track_sql ids_sql);
use Upkeep::Sessions qw(run finish finish_all);
use Upkeep::Tracking qw(record_reading mend);
use Upkeep::Views qw(@SESSIONS latest);

our @EXPORT_OK = qw(race_operations);

# The statements of one writer in a race, and the rows that they delete and insert.  The result
# for a filter with keep_deleted would depend on whether a row is deleted before it is read.
sub race_script
{
	my ($subject, $state, $free, @between) = @_;
	my (@statements, @old, @new);

	for (1 .. 4)
	{
		my @rows = grep { $_->{key} != $BLOCK } new_rows($subject, $state, live_leaves($state));
		my @gone = splice @{$free}, 0, 3;

		push @statements, insert_sql($subject->{name}, @rows);
		push @statements, "DELETE FROM $subject->{name} WHERE " . ids_sql(@gone) if @gone;
		push @statements, pick(@between) // ();
		push @old, @gone;
		push @new, @rows;
	}
	return { statements => \@statements, old => \@old, new => \@new };
}

# Two sessions write, repair and probe at their own pace while a third rebuilds a filter or builds it anew.
sub race
{
	my (undef, $subject, $is_new) = @_;
	my ($session, @writers) = @SESSIONS[ 0 .. 2 ];
	my $filter = pick(@{ $subject->{filters} });
	my $name = $filter->{name};

	finish_all($subject);
	finish($_, 1) for map { $_->{transaction} // () } @writers;
	mend($session, $subject);
	my $state = latest($session, $subject);
	my $mode = $state->{filters}{$name}{mode};
	my @free = $mode eq 'counts' ? free_rows($session, $subject) : ();
	my @between = $is_new ? () : ("SELECT FROM bloom_repair('$name')");

	push @between, mismatches_sql($subject, $filter) if @between && $mode eq 'counts';
	my @scripts = map { race_script($subject, $state, \@free, @between) } @writers;

	run($session, "DROP TABLE $name CASCADE", subject => $subject, lock => 'exclusive') if $is_new;
	for my $i (0 .. $#writers)
	{
		log_line("$writers[$i]{name}: $_; -- in a race") for @{ $scripts[$i]{statements} };
		$writers[$i]{connection}->send_query($_) for @{ $scripts[$i]{statements} };
	}
	run(
		$session,
		$is_new
		? 'CALL ' . track_sql($subject, $filter, $mode) =~ s/bloom_track/bloom_track_concurrently/r
		: "SELECT bloom_rebuild('$name')",
		subject => $subject,
		lock => 'exclusive'
	);
	record_reading($session, $subject, $name, 'exclusive', drops => 1, is_new => $is_new);
	for my $i (0 .. $#writers)
	{
		for my $statement (@{ $scripts[$i]{statements} })
		{
			my $result = $writers[$i]{connection}->receive($PostgreSQL::Test::Utils::timeout_default)
			  or die "$statement does not finish\n";

			die "$statement fails: $result->{message}\n" if $result->{state};
			die "$name differs from its source in a race\n" if any { $_->[0] } @{ $result->{rows} };
		}
		record_rows($writers[$i], $subject, @{ $scripts[$i] }{qw(old new)});
	}
	return 1;
}

sub race_operations
{
	return (
		[ 'race with bloom_rebuild', 1, 'source', sub { race(@_, 0) }, 'ddl', 'top' ],
		[ 'race with bloom_track_concurrently', 1, 'source', sub { race(@_, 1) }, 'ddl', 'top' ]
	);
}

1;
