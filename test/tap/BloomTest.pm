# What the TAP tests share.
package BloomTest;

use strict;
use warnings;
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(start_node sql start_pgbench start_statement finish_statement copy_database);

# A running UTF-8 server with bloomx in its database "postgres".
sub start_node
{
	my ($name, %options) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name, install_path => $options{install_path});

	$node->init(allows_streaming => $options{streaming}, extra => [qw(--encoding=UTF8 --locale=C)]);
	$node->append_conf('postgresql.conf', $_)
	  for 'log_statement = none', 'shared_buffers = 128MB', 'max_connections = 30', @{ $options{settings} // [] };
	$node->start;
	sql($node, 'CREATE EXTENSION bloomx') unless $options{bare};
	return $node;
}

sub sql
{
	my ($node, $statements, $database) = @_;
	return $node->safe_psql($database // 'postgres', $statements);
}

# Starts pgbench on a script.  Returns its harness, and a reference to its output.
sub start_pgbench
{
	my ($node, $script, @options) = @_;
	my $file = PostgreSQL::Test::Utils::tempdir . '/script';
	my $output = q{};

	append_to_file($file, $script);
	my $harness =
	  IPC::Run::start([ 'pgbench', '-n', '-f', $file, '--random-seed=1', @options, $node->connstr('postgres') ],
		'>&', \$output);

	return ($harness, \$output);
}

# Starts statements in a new connection, and returns once they have ended or wait for a lock.
sub start_statement
{
	my ($node, $statements, $database) = @_;
	my $job = { errors => q{}, output => q{} };
	my @psql = ('psql', '-Xq', '-c', $statements, $node->connstr($database // 'postgres') . ' application_name=job');

	$job->{harness} = IPC::Run::start(\@psql, '>', \$job->{output}, '2>', \$job->{errors});
	$job->{harness}->pump_nb
	  while $job->{harness}->pumpable
	  && !sql($node,
		q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'job' AND wait_event_type = 'Lock'});
	return $job;
}

# Waits for what start_statement began, and returns its errors.
sub finish_statement
{
	my ($job) = @_;

	$job->{harness}->finish;
	return $job->{errors};
}

# Dumps a database and restores it into another, which must exist.  Each is given as
# [node, name].  The options are pg_dump's; with --format=custom, pg_restore runs two
# jobs and takes --disable-triggers.  Returns the messages of a program that failed,
# or an empty string.
sub copy_database
{
	my ($from, $to, @options) = @_;
	my $file = PostgreSQL::Test::Utils::tempdir . '/dump';
	my ($source, $target) = map { $_->[0]->connstr($_->[1]) } $from, $to;
	my @restore =
	  (grep { $_ eq '--format=custom' } @options)
	  ? (
		'pg_restore', '--exit-on-error', '--jobs=2', (grep { /^--(?:disable-triggers|data-only)$/ } @options),
		'-d', $target, $file
	  )
	  : ('psql', '-Xq', '-v', 'ON_ERROR_STOP=1', '-f', $file, $target);

	for my $command ([ 'pg_dump', '--no-sync', @options, '-f', $file, $source ], \@restore)
	{
		my ($output, $errors);

		IPC::Run::run($command, '>', \$output, '2>', \$errors)
		  or return "$command->[0] failed: " . substr $errors, 0, 1000;
	}
	unlink $file;
	return q{};
}

1;
