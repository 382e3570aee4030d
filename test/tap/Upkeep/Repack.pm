# The steps that run pg_repack on a filter or on a table of a source.
package Upkeep::Repack;

use strict;
use warnings;
use Exporter 'import';
use IPC::Run;
use Upkeep::Check qw(check);
use Upkeep::Connection;
use Upkeep::Detach qw(finish_detach);
use Upkeep::Events qw(wait_until);
use Upkeep::Log qw(log_line);
use Upkeep::Model qw(pick serial live_leaves renew_rows);
use Upkeep::Schema qw(@SUBJECTS filters_of);
use Upkeep::Sessions qw($NODE $DATABASE $CONTROL start run begin finish finish_all);
use Upkeep::Steps qw(steps_on);
use Upkeep::Tracking qw(mend);
use Upkeep::Views qw(@SESSIONS change_everywhere latest open_transactions);

our @EXPORT_OK = qw(has_repack repack_events);

my $MAIN = $SESSIONS[0];

sub has_repack
{
	return scalar $CONTROL->column(q{SELECT name FROM pg_available_extensions WHERE name = 'pg_repack'});
}

# pg_repack can swap the files only while nobody has a lock on the table.  It then drops its log's
# sequence, whose lock outlasts a rollback to a savepoint.
sub finish_lockers
{
	my ($table) = @_;
	my %locks = map { $_ => 1 } $CONTROL->column(
		"SELECT pid FROM pg_locks JOIN pg_class AS c ON c.oid = relation
		WHERE pid > 0 AND (relation = '$table'::regclass OR relnamespace = 'repack'::regnamespace)"
	);

	for my $transaction (open_transactions())
	{
		finish($transaction, 1) if $transaction->{gid} || $locks{ $transaction->{session}{connection}{pid} };
	}
	return;
}

# Between its copy and its swap, pg_repack waits for the transactions that were open at the copy.  One
# that does nothing holds it there for some steps.  Later snapshots live on, and one is taken at the end.
sub repack
{
	my ($subject, $is_filter) = @_;

	finish_all();
	finish_detach($MAIN, $subject);
	mend($MAIN, $subject);
	my $table = pick($is_filter ? filters_of($subject) : live_leaves(latest($MAIN, $subject)))->{name};
	my $older = Upkeep::Connection->new($NODE, $DATABASE);
	my ($file) = $CONTROL->column("SELECT pg_relation_filenode('$table')");
	my ($reader, $version) = (pick(@SESSIONS[ 1 .. $#SESSIONS ]), serial());

	run($MAIN, 'CREATE EXTENSION pg_repack');
	$older->column('BEGIN');
	log_line("-- pg_repack -t $table");
	my @command = ('pg_repack', '-h', $NODE->host, '-p', $NODE->port, '-d', $DATABASE, '-t', $table);
	my $job = IPC::Run::start([ @command, '--no-kill-backend' ], '>&', \my $output);

	wait_until($CONTROL, "EXISTS (SELECT FROM pg_class WHERE relname = 'table_' || '$table'::regclass::oid)");
	steps_on($subject, 25, skips => sub { $_[0]{ddl} });
	finish_all($subject);
	finish_lockers($table);
	begin($reader, 'REPEATABLE READ') unless $reader->{transaction};
	$older->column('COMMIT');
	$older->disconnect;
	$job->finish or die "pg_repack: $output\n";
	die "pg_repack leaves $table as it was: $output\n"
	  if $file == ($CONTROL->column("SELECT pg_relation_filenode('$table')"))[0];
	run($MAIN, 'DROP EXTENSION pg_repack CASCADE');
	change_everywhere($subject,
		$is_filter
		? sub { $_[0]{filters}{$table}{rewrites}++; $_[0]{barriers}++ }
		: sub { renew_rows($_[0], $version); $_[0]{repacks}++ });
	check();
	return steps_on($subject, 5);
}

# pg_repack passes over unlogged tables.
sub repack_events
{
	my @subjects = grep { !$_->{fleeting} } @SUBJECTS;

	return (
		[ 'pg_repack of a filter' => sub { repack(pick(@subjects), 1) } ],
		[
			'pg_repack of a source' => sub {
				repack(pick(grep { !$_->{alone} } @subjects), 0);
			}
		]
	);
}

1;
