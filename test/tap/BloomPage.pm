# Reads the examples of a page of the manual, and checks what they print.
#
# Blocks run in order:
#   ```sql   in psql; a ```text block right after it is its exact output
#   ```sh    in a shell, if marked <!-- run -->
# A comment on the line before a block can also say:
#   <!-- on NAME -->   run it in database NAME
#   <!-- fails with TEXT -->   it must raise that error
#   <!-- skip -->      it is a fragment
# A page can hide SQL from the reader in <!-- setup ... -->.
package BloomPage;

use strict;
use warnings;
use Exporter 'import';
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(steps_of open_session run_in_session check_step);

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

# A psql session that prints results as the pages show them.
sub open_session
{
	my ($node, $database) = @_;

	return $node->background_psql(
		$database,
		on_error_stop => 0,
		extra_params => [qw(-P format=aligned -P tuples_only=off -P footer=off)]
	);
}

# Returns the output and the errors of some SQL.
sub run_in_session
{
	my ($session, $code) = @_;
	my $output = $session->query($code);
	my $errors = $session->{stderr};

	$session->{stderr} = q{};
	return ($output, $errors);
}

# Tests that a step printed what its page says.
sub check_step
{
	my ($title, $step, $output, $errors) = @_;
	my $name = "$title: " . ($step->{code} =~ s/\n.*//sr);

	like($errors, $step->{mark} =~ /^fails with (.*)/ ? qr/ERROR: +\Q$1\E/ : qr/\A\z/, "$name: runs");
	is(without_padding($output), without_padding($step->{output}), "$name: output") if defined $step->{output};
	return;
}

1;
