# The log of a run's statements, and the tally of what it has seen.  Two runs of one seed write the same
# log, so whatever depends on a filter's random seed, such as the key that an error names, stays out of it.
package Upkeep::Log;

use strict;
use warnings;
use Exporter 'import';

our @EXPORT_OK = qw(%TALLY open_log log_line recent_lines);

our %TALLY;

my $RECENT_LINES = 60;
my ($log, @recent);

sub open_log
{
	my ($file) = @_;

	open $log, '>', $file or die "$file: $!\n";    ## no critic (RequireBriefOpen)
	return;
}

# The remark is shown only if the run fails.
sub log_line
{
	my ($line, $remark) = @_;

	print {$log} "$line\n";
	push @recent, $line . ($remark // q{});
	shift @recent if @recent > $RECENT_LINES;
	return;
}

sub recent_lines { return @recent }

1;
