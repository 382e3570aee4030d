# REPACK CONCURRENTLY hides a table's rows from older snapshots.  Such a snapshot must not
# take a filter for an empty one.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main', streaming => 'logical');

plan skip_all => 'REPACK came with PostgreSQL 19' if sql($node, 'SHOW server_version_num') < 190_000;

sql(
	$node, q{
	CREATE TABLE t AS SELECT generate_series(1, 100) AS id;
	SELECT bloom_track('t', 'id', name => 'counted'), bloom_track('t', 'id', keep_deleted => true, name => 'kept');
	SELECT bloom_create_table('alone'), bloom_load('alone', 'TABLE t');
	CREATE FUNCTION seen(filter regclass) RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		RETURN (SELECT count(*) FROM generate_series(1, 200) AS i WHERE bloom_seen(filter, i));
	EXCEPTION WHEN serialization_failure THEN
		RETURN SQLSTATE;
	END $$}
);
my $older = $node->background_psql('postgres');

for my $filter (qw(alone counted kept))
{
	$older->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	sql($node, "REPACK (CONCURRENTLY) $filter");
	like($older->query_safe("SELECT seen('$filter'); COMMIT"),
		qr/^(?:100|40001)$/, "$filter: an older snapshot finds the keys or fails to serialize");
	is($older->query_safe("SELECT seen('$filter')"), 100, "$filter: a new one finds them");
}
$older->quit;

done_testing();
