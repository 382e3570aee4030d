# Errors, warnings and notices, in parts that a test can match by a key word.
package BloomMessages;

use strict;
use warnings;
use Exporter 'import';

our @EXPORT_OK = qw(messages outcome);

# Runs statements up to the first error, and returns what the server said, as "ERROR:  55000: ..." with any DETAIL and HINT.
sub messages
{
	my ($node, $statements, $database) = @_;
	my (undef, undef, $errors) = $node->psql($database // 'postgres',
		$statements, extra_params => [qw(-v VERBOSITY=verbose -v SHOW_CONTEXT=never)]);

	return $errors =~ s/^LOCATION:.*\n?//mgr;
}

# The SQLSTATE of the first error, or ok.
sub outcome
{
	my @arguments = @_;
	my $messages = messages(@arguments);

	return $messages =~ /ERROR:  (\w{5}):/ ? $1 : $messages =~ /FATAL|error:/ ? $messages : 'ok';
}

1;
