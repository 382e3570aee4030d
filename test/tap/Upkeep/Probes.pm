# The queries that ask a filter about all keys.
package Upkeep::Probes;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(min);
use Upkeep::Model qw($KEYS $BLOCK $BLOCK_SIZE);
use Upkeep::Schema qw($STRIDE);

our @EXPORT_OK = qw(probed_of_block probe_sql unique_probe_sql pruned_probe_sql mismatches_sql);

# While no statement has used the block, this many of its keys are probed.
my $BLOCK_SAMPLE = 4;

# Of a block that is larger than this, so many keys are probed, at even distances, unless the subject "probes_all".
my $MOST_PROBED = 17_000;

# A unique filter is asked about the ids among the last so many serial numbers.
my $RECENT_IDS = 40;

sub probed_of_block
{
	my ($subject) = @_;

	return $BLOCK_SIZE if $subject->{probes_all};
	return $subject->{is_large} ? min($BLOCK_SIZE, $MOST_PROBED) : $BLOCK_SAMPLE;
}

sub universe_sql
{
	my ($count) = @_;
	my $first = $BLOCK * $STRIDE;
	my $distance = $count > $BLOCK_SAMPLE ? int($BLOCK_SIZE / $count) : 1;

	return
		"(SELECT n, 'key' || n AS key FROM (SELECT generate_series($STRIDE, $KEYS * $STRIDE, $STRIDE)::bigint "
	  . "UNION ALL SELECT generate_series($first, $first + ($count - 1) * $distance, $distance)) AS numbers (n)) "
	  . 'AS universe';
}

# The three ways to probe: in a condition, as a value, and with an array.
sub seen_sql
{
	my ($filter, $form, $count) = @_;
	my ($name, $key, $universe) = ($filter->{name}, $filter->{key}, universe_sql($count));
	my $summary = "concat(string_agg((n / $STRIDE)::text, ',') FILTER (WHERE %s AND n < $BLOCK * $STRIDE), "
	  . "'|', count(*) FILTER (WHERE %1\$s AND n >= $BLOCK * $STRIDE))";

	return sprintf "SELECT $summary FROM $universe WHERE bloom_seen('$name', $key)", 'true' if $form eq 'condition';
	return sprintf "SELECT $summary FROM (SELECT n, bloom_seen('$name', $key) AS seen FROM $universe OFFSET 0) AS s",
	  'seen'
	  if $form eq 'value';
	return
	  sprintf "SELECT $summary FROM (SELECT unnest(array_agg(n)) AS n, "
	  . "unnest(bloom_seen_each('$name', array_agg($key))) AS seen FROM $universe) AS s", 'seen';
}

# One statement, and so one snapshot, reads both the filter and its source.
sub probe_sql
{
	my ($subject, $filter, $form) = @_;
	my $source =
	  $subject->{alone}
	  ? q{'|0'}
	  : "SELECT concat(string_agg((n / $STRIDE)::text, ',') FILTER (WHERE place = 0), '|', count(*)) "
	  . "FROM $subject->{name}";

	return 'SELECT (' . seen_sql($filter, $form, probed_of_block($subject)) . ") || '|' || ($source)";
}

# A unique filter must name just the partition of each row and of each recent id, and lead to the row.
# The query lists the ids for which it does not.
sub unique_probe_sql
{
	my ($subject, $last) = @_;
	my ($name, $filter) = ($subject->{name}, $subject->{unique}{name});

	return
		"SELECT concat('ids ', array_agg(id)) FROM (SELECT id, tableoid, part FROM $name WHERE place = 0) AS r "
	  . "FULL JOIN generate_series($last - $RECENT_IDS, $last) AS id USING (id) "
	  . "WHERE (SELECT bloom_partitions('$filter', bloom_key(id, 0))) IS DISTINCT FROM tableoid "
	  . "OR (SELECT part FROM bloom_find(NULL::$name, '$filter', bloom_key(id, 0))) IS DISTINCT FROM part";
}

# Gives "same" if a query for a few keys, or for recent ids, finds the rows that it finds unpruned.
sub pruned_probe_sql
{
	my ($subject, $filter, $last) = @_;
	my @numbers = map { $STRIDE * int(1 + rand $KEYS) } 1 .. 2;
	my @conditions;

	for my $field (split /, /, $filter->{columns})
	{
		my @values =
			$field eq 'id' ? map { $last - int rand $RECENT_IDS } 1 .. 4
		  : $field eq 'place' ? 0
		  : map { $field =~ s/\bn\b/$_\::bigint/r =~ s/\bkey\b/'key$_'/r } @numbers;

		push @conditions, "$field IN (" . join(', ', @values) . ')';
	}
	my $query = "ARRAY(SELECT id FROM $subject->{name} WHERE (" . join(' AND ', @conditions) . ') %s ORDER BY id)';

	return sprintf "SELECT CASE WHEN a = b THEN 'same' ELSE concat(a, b) END FROM (SELECT $query, $query) AS s (a, b)",
	  q{}, 'IS TRUE';
}

# A query for the number of keys on which a counting filter and its source differ.
sub mismatches_sql
{
	my ($subject, $filter) = @_;

	return
		'SELECT count(*) FROM '
	  . universe_sql($BLOCK_SAMPLE)
	  . " WHERE bloom_seen('$filter->{name}', $filter->{key}) <> (n IN (SELECT n FROM $subject->{name} WHERE n > 0))";
}

1;
