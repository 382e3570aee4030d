# Probes of a hypertable give the same rows with and without batching, and skip the same chunks.
# A hypertable cannot be tracked.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main');

plan skip_all => 'this PostgreSQL has no TimescaleDB'
  unless sql($node, q{SELECT count(*) FROM pg_available_extensions WHERE name = 'timescaledb'});

$node->append_conf('postgresql.conf', $_)
  for q{shared_preload_libraries = 'timescaledb, bloomx'}, 'timescaledb.telemetry_level = off';
$node->restart;
sql(
	$node, q{
	CREATE EXTENSION timescaledb;
	CREATE TABLE events (time timestamptz NOT NULL, key integer);
	SELECT create_hypertable('events', 'time', chunk_time_interval => interval '1 day');
	INSERT INTO events SELECT now() - i * interval '1 hour', i FROM generate_series(1, 150) AS i;
	CREATE TABLE seen AS SELECT bloom_agg(key, NULL, 0) AS f FROM events WHERE key % 3 = 0;
	ANALYZE}
);

sub compare
{
	my ($name) = @_;

	for my $rows ('events WHERE (SELECT f FROM seen) @> key', 'events, seen WHERE f @> key')
	{
		for my $query (
			"SELECT key FROM $rows ORDER BY time",
			"SELECT key FROM $rows AND time > now()::date - 2 AND key < 30 ORDER BY time DESC",
			"SELECT sum(key) FROM $rows AND time > now() - interval '49.5 hours'",
			"WITH added AS (INSERT INTO events SELECT time, -key FROM $rows RETURNING key) SELECT sum(key) FROM added"
		  )
		{
			my @results;

			for my $batching (qw(on off))
			{
				my $start = "SET bloomx.enable_batching = $batching; BEGIN;";

				push @results,
				  [ sql($node, "$start $query"), sort(sql($node, "$start EXPLAIN $query") =~ / on (_hyper\w+)/g) ];
			}
			is_deeply($results[0], $results[1], "$name: $query");
		}
	}
	return;
}

compare('plain');
SKIP:
{
	skip 'this TimescaleDB does not compress', 1 if sql($node, 'SHOW timescaledb.license') eq 'apache';
	sql(
		$node, q{
		ALTER TABLE events SET (timescaledb.compress);
		SELECT compress_chunk(chunk) FROM show_chunks('events', older_than => interval '1 day') AS chunk}
	);
	compare('compressed');
}

sql(
	$node, q{
	CREATE TABLE orders (day integer, id integer) PARTITION BY LIST (day);
	SELECT format('CREATE TABLE orders_%s PARTITION OF orders FOR VALUES IN (%1$s)', generate_series(0, 9)) \gexec
	SELECT FROM bloom_unique('orders', 'id');
	INSERT INTO orders SELECT i % 10, i % 50 FROM generate_series(1, 100) AS i ON CONFLICT DO NOTHING}
);
is(sql($node, q{SELECT day, key FROM orders JOIN events ON key = id WHERE id = 13; SELECT pruned FROM bloom_stats}),
	"3|13\n1", 'a table is pruned in a join with a hypertable');

sql(
	$node, q{
	CREATE TABLE tracked AS SELECT generate_series(1, 500) AS id;
	SELECT bloom_track('tracked', 'id');
	SELECT create_hypertable('tracked', 'id', chunk_time_interval => 100, migrate_data => true)}
);
like(
	($node->psql('postgres', q{SELECT bloom_seen('tracked_id_bloom', 1)}))[2],
	qr/is stale.*is a hypertable/s,
	'a filter is stale once its source has become a hypertable'
);
like(
	($node->psql('postgres', "SELECT bloom_track($_, 'key')"))[2],
	qr/cannot track hypertable "events" or its chunks/,
	"$_ cannot be tracked"
) for q{'events'}, q{(SELECT show_chunks('events') LIMIT 1)};

done_testing();
