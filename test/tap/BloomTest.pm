# What the TAP tests share.
package BloomTest;

use strict;
use warnings;
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(start_node sql start_pgbench);

# A running UTF-8 server with bloomx in its database "postgres".
sub start_node
{
	my ($name, %options) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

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

1;
