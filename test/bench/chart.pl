# Draws the headline figures of a run as SVG: perl chart.pl RESULTS.csv >chart.svg
use strict;
use warnings;
use List::Util qw(max);

my @PEERS = map { [ $_, $_, 'peer' ] } 'hash index', 'unique B-tree on a hash', 'unique B-tree';

# Each panel is a work, its unit with the divisor that gives it, and its bars: subject, label and style.
my @PANELS = (
	[
		'Size', 'MB', 1,
		[ 'filter row, Bloom bits', 'filter row', 'bloomx' ],
		[ 'filter table', 'filter table', 'bloomx' ], @PEERS
	],
	[
		'Probe a million rows',
		'ms', 1,
		[ 'bloom_contains, Bloom bits', 'filter row', 'bloomx' ],
		[ 'bloom_seen', 'filter table', 'bloomx' ], @PEERS
	],
	[
		'Dedup and insert a million rows',
		'ms', 1,
		[ 'filter row, Bloom bits', 'filter row', 'bloomx' ],
		[ 'bloom_remember, tracked', 'filter table', 'bloomx' ], @PEERS
	],
	[ '1,000-row transaction', 'ms', 1000, [ 'bloom_remember, tracked', 'filter table', 'bloomx' ], @PEERS ]
);
my ($WIDTH, $BAR_START, $LONGEST_BAR, $LINE) = (720, 180, 450, 20);

my (%values, $keys);
while (my $line = <<>>)
{
	chomp $line;
	my ($size, $work, $subject, undef, $value) = map { tr/"//dr } $line =~ /("[^"]*"|[^,]+)/g;

	$values{$work}{$subject} = $value;
	$keys = $size if $work eq 'Size';
}

sub rounded
{
	my ($value) = @_;

	return sprintf($value < 100 ? '%.1f' : '%.0f', $value) =~ s/(?<=\d)(?=(?:\d{3})+\z)/,/gr;
}

my $y = 0;
my @shapes;
for my $panel (@PANELS)
{
	my ($work, $unit, $divisor, @bars) = @{$panel};

	@bars = grep { defined $values{$work}{ $_->[0] } } @bars or next;
	my $largest = max map { $values{$work}{ $_->[0] } } @bars;

	push @shapes, sprintf '<text x="10" y="%d" font-weight="bold">%s</text>', $y += 1.5 * $LINE, $work;
	for my $bar (@bars)
	{
		my $value = $values{$work}{ $bar->[0] };
		my $length = $LONGEST_BAR * $value / $largest;

		$y += $LINE;
		push @shapes, sprintf('<text x="%d" y="%d" text-anchor="end">%s</text>', $BAR_START - 8, $y, $bar->[1]),
		  sprintf('<rect x="%d" y="%d" width="%.1f" height="14" class="%s"/>', $BAR_START, $y - 12, $length, $bar->[2]),
		  sprintf('<text x="%d" y="%d">%s %s</text>', $BAR_START + $length + 6, $y, rounded($value / $divisor), $unit);
	}
}
push @shapes, sprintf '<text x="10" y="%d">At %s keys. Shorter is better.</text>', $y += 1.5 * $LINE, rounded($keys)
  if $keys;

printf qq{<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">\n},
  $WIDTH, $y + $LINE;
print "<style>.bloomx { fill: #1f6fb2 } .peer { fill: #a9b0b8 }</style>\n";
print qq{<rect width="100%" height="100%" fill="white"/>\n};
print "$_\n" for @shapes, '</svg>';
