# An immediate shutdown under load, and a streaming standby that is promoted.
use strict;
use warnings;
use BloomTest qw(start_node sql start_pgbench);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary =
  start_node('primary', streaming => 1, settings => [ 'wal_consistency_checking = heap', 'wal_keep_size = 2GB' ]);
sql(
	$primary, q{
	CREATE TABLE t (key bigint);
	CREATE UNLOGGED TABLE staging AS SELECT 1 AS key;
	SELECT bloom_track('t', 'key', 1e-9), bloom_track('staging', 'key'), bloom_create_table('f', 1000, 1e-9),
		bloom_track('t', 'key', name => 'counted');
	CREATE TABLE seen AS SELECT bloom_agg(i) AS f FROM generate_series(1, 100000) AS i}
);
$primary->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

my ($pgbench) = start_pgbench(
	$primary, q{
	\set first random(1, 1000000000)
	BEGIN;
	INSERT INTO t SELECT generate_series(:first, :first + 99);
	SELECT bloom_remember_each('f', ARRAY(SELECT generate_series(:first, :first + 99)));
	COMMIT;}, qw(-c 4 -T 120)
);
$primary->poll_query_until('postgres', 'SELECT count(*) > 20000 FROM t') or die "no load\n";
$primary->stop('immediate');
$pgbench->finish;
$primary->start;

# Every committed key is there, and the count shows that no others are.
my $check = q{
	SELECT bool_and(bloom_seen('t_key_bloom', key) AND bloom_seen('f', key)), bloom_check('counted'),
		(SELECT max(keys) FROM bloom_table_info('f')) < count(*) * 1.01,
		(SELECT bool_and((SELECT f FROM seen) @> i) FROM generate_series(1, 100000) AS i)
	FROM t};
my $more = q{INSERT INTO t SELECT key FROM generate_series(%d, %d) AS key WHERE bloom_remember('f', key)};
is(sql($primary, $check), 't|(0,0)|t|t', 'every committed key is seen after a crash');
sql($primary, sprintf $more, -1000, -1);
is(sql($primary, $check), 't|(0,0)|t|t', 'tracking goes on');

is(sql($primary, q{SELECT bloom_seen('staging_key_bloom', 1)}), 'f', 'an unlogged filter is as empty as its source');
is(sql($primary, q{INSERT INTO staging VALUES (2); SELECT bloom_seen_each('staging_key_bloom', ARRAY[1, 2])}),
	'{f,t}', 'and goes on tracking');

$primary->wait_for_catchup($standby);
is(sql($standby, $check), 't|(0,0)|t|t', 'the standby sees every key');
like(
	($standby->psql('postgres', q{SELECT bloom_remember('f', 1)}))[2],
	qr/read-only transaction/,
	'and refuses to remember'
);
like(
	($standby->psql('postgres', q{SELECT bloom_seen('staging_key_bloom', 1)}))[2],
	qr/during recovery/,
	'or to read an unlogged filter'
);

# One standby connection, with its cache loaded, before and after a change.
my $reader = $standby->background_psql('postgres');
my $count =
  q{SELECT count(*) FILTER (WHERE bloom_seen('f', i)), count(*) FILTER (WHERE (SELECT f FROM seen) @> i) > 999 FROM generate_series(-2000, -1001) AS i};
is($reader->query_safe($count), '0|f', 'keys are absent on the standby');
sql($primary,
	sprintf($more, -2000, -1001) . '; UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM t WHERE key < 0))');
$primary->wait_for_catchup($standby);
is($reader->query_safe($count), '1000|t', 'until they are replayed');
$reader->quit;

$standby->promote;
sql($standby, sprintf $more, -3000, -2001);
is(sql($standby, $check), 't|(0,0)|t|t', 'tracking goes on after promotion');

done_testing();
