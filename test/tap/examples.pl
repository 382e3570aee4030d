# Runs the examples of the README and the docs from the pages' own text.
#
# Each page gets new databases, and one psql session for each.  Those named shard* are on a
# second server.  BloomPage.pm says how a page marks its examples, and citus.pl runs the Citus page.
use strict;
use warnings;
use BloomPage qw(steps_of open_session run_in_session check_step);
use BloomTest qw(start_node sql);
use Cwd qw(getcwd);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $main = start_node('main', bare => 1);
my $other = start_node('other', bare => 1);
my $root = getcwd;

sub node_of { my ($database) = @_; return $database =~ /^shard/ ? $other : $main }

sub run_step
{
	my ($step, $sessions) = @_;
	my ($output, $errors) = (q{}, q{});

	if ($step->{language} eq 'sh')
	{
		local %ENV = (%ENV, PGHOST => $main->host, PGPORT => $main->port, PGDATABASE => 'example');
		IPC::Run::run([ 'bash', '-euo', 'pipefail', '-c', $step->{code} ], '>', \$output, '2>', \$errors)
		  or $errors .= 'failed';
		return ($output, $errors);
	}

	my $session = $sessions->{ $step->{database} };
	my ($host, $port) = ($other->host, $other->port);
	my $code = $step->{code} =~ s/host 'shard\.example\.com', port '5432'/host '$host', port '$port'/r;

	return run_in_session($session, $code);
}

for my $page ("$root/README.md", grep { !m{/citus\.md$} } glob "$root/docs/*.md $root/docs/recipes/*.md")
{
	my @steps = steps_of($page);
	my %sessions;

	chdir PostgreSQL::Test::Utils::tempdir or die "chdir: $!\n";
	for my $database (map { $_->{database} } @steps)
	{
		next if $sessions{$database};
		sql(node_of($database), "DROP DATABASE IF EXISTS $database WITH (FORCE); CREATE DATABASE $database");
		$sessions{$database} = open_session(node_of($database), $database);
	}
	check_step($page =~ s{^\Q$root\E/}{}r, $_, run_step($_, \%sessions)) for @steps;
	$_->quit for values %sessions;
	chdir $root or die "chdir: $!\n";
}

done_testing();
