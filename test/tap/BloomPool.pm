# Stored filters for the tests of the pool's limits.
package BloomPool;

use strict;
use warnings;
use BloomTest qw(sql);
use Exporter 'import';

our @EXPORT_OK = qw(create_stored_filters);

# Makes 16 filters of 1,000 keys, and hits(which), which probes one of them for enough keys to have it copied.
sub create_stored_filters
{
	my ($node) = @_;

	sql(
		$node, q{
		CREATE UNLOGGED TABLE stored AS SELECT id, (SELECT bloom_agg(i, 1e6, 0.0001) FROM generate_series(id, id + 999) AS i) AS f
		FROM generate_series(1, 16) AS id;
		CREATE TABLE probes AS SELECT generate_series(1, 20000) AS i;
		CREATE FUNCTION hits(which integer) RETURNS bigint LANGUAGE sql
		RETURN (SELECT count(*) FROM probes WHERE (SELECT f FROM stored WHERE id = which) @> i)}
	);
	return;
}

1;
