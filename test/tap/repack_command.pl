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

# The command runs a key's functions within a clean-up block of its own, and here they
# are the first of the connection to load a filter.
sql(
	$node, q{
	CREATE TABLE stored AS SELECT bloom_agg(i) AS f FROM generate_series(1, 100000) AS i;
	CREATE FUNCTION is_stored(id integer) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN (SELECT f @> id FROM stored);
	CREATE TABLE repacked (id integer PRIMARY KEY);
	INSERT INTO repacked SELECT generate_series(1, 20000);
	CREATE INDEX ON repacked (is_stored(id))}
);
is(sql($node, 'REPACK (CONCURRENTLY) repacked; SELECT count(*) FROM repacked WHERE is_stored(id)'),
	20000, 'the first use of the cache can be within the command');

done_testing();
