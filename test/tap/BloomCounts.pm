# Counting the work that statements do, for the tests of costs that must not grow.
package BloomCounts;

use strict;
use warnings;
use Exporter 'import';
use Upkeep::Connection;

our @EXPORT_OK = qw(connect_to growth_of rows_fetched pages_read commit_each);

sub connect_to { my ($node) = @_; return Upkeep::Connection->new($node, 'postgres') }

# By how much statements raise a counter, within the connection's open transaction.
sub growth_of
{
	my ($connection, $counter, $statements) = @_;
	my ($before) = $connection->column("SELECT $counter");

	$connection->column($statements);
	return ($connection->column("SELECT $counter"))[0] - $before;
}

# Counters for a filter table: the entries of its index, and the pages of its TOAST table.
sub rows_fetched { my ($filter) = @_; return "pg_stat_get_xact_tuples_returned('${filter}_pkey'::regclass)" }

sub pages_read
{
	my ($filter) = @_;
	return "pg_stat_get_xact_blocks_fetched((SELECT reltoastrelid FROM pg_class WHERE oid = '$filter'::regclass))";
}

# A block that runs the statements for each i from 1 to the count, and commits each time.
sub commit_each
{
	my ($count, $statements) = @_;
	return "DO \$\$ BEGIN FOR i IN 1..$count LOOP $statements; COMMIT; END LOOP; END \$\$";
}

1;
