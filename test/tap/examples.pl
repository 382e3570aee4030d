# Runs the examples of the README and the docs from the pages' own text.
#
# Each page gets new databases, and one psql session for each.  Blocks run in order:
#   ```sql   in psql; a ```text block right after it is its exact output
#   ```sh    in a shell, if marked <!-- run -->
# A comment on the line before a block can also say:
#   <!-- on NAME -->   run it in database NAME; those named shard* are on a second server
#   <!-- fails with TEXT -->   it must raise that error
#   <!-- skip -->      it is a fragment
# A page can hide SQL from the reader in <!-- setup ... -->.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Cwd qw(getcwd);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $main = start_node('main', bare => 1);
my $other = start_node('other', bare => 1);
my $root = getcwd;

sub node_of { my ($database) = @_; return $database =~ /^shard/ ? $other : $main }

sub without_padding { my ($text) = @_; return $text =~ s/ +$//mgr =~ s/\n+\z//r }

# Returns the page's steps: hashes of language, database, code and expected output.
sub steps_of
{
	my ($page) = @_;
	my $text = slurp_file($page);
	my @steps;

	while (
		$text =~ /<!--\ setup\n(?<setup>.*?)-->
		| (?:<!--\ (?<mark>[^\n]*)\ -->\n)? ```(?<language>sql|sh)\n (?<code>.*?) ```\n (?:\n```text\n (?<output>.*?) ```\n)?/gsx
	  )
	{
		my %step = (language => 'sql', mark => q{}, code => $+{setup}, %+);

		next if $step{mark} eq 'skip' || ($step{language} eq 'sh' && $step{mark} ne 'run');
		$step{database} = $step{mark} =~ /^on (\w+)/ ? $1 : 'example';
		push @steps, \%step;
	}
	return @steps;
}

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

	$output = $session->query($code);
	($errors, $session->{stderr}) = ($session->{stderr}, q{});
	return ($output, $errors);
}

for my $page ("$root/README.md", glob "$root/docs/*.md $root/docs/recipes/*.md")
{
	my @steps = steps_of($page);
	my %sessions;

	chdir PostgreSQL::Test::Utils::tempdir or die "chdir: $!\n";
	for my $database (map { $_->{database} } @steps)
	{
		next if $sessions{$database};
		sql(node_of($database), "DROP DATABASE IF EXISTS $database WITH (FORCE); CREATE DATABASE $database");
		$sessions{$database} = node_of($database)->background_psql(
			$database,
			on_error_stop => 0,
			extra_params => [qw(-P format=aligned -P tuples_only=off -P footer=off)]
		);
	}
	for my $step (@steps)
	{
		my $name = ($page =~ s{^\Q$root\E/}{}r) . ': ' . ($step->{code} =~ s/\n.*//sr);
		my ($output, $errors) = run_step($step, \%sessions);

		like($errors, $step->{mark} =~ /^fails with (.*)/ ? qr/ERROR: +\Q$1\E/ : qr/\A\z/, "$name: runs");
		is(without_padding($output), without_padding($step->{output}), "$name: output") if defined $step->{output};
	}
	$_->quit for values %sessions;
	chdir $root or die "chdir: $!\n";
}

done_testing();
