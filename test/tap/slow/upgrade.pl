# pg_upgrade to the server in NEW_INSTALL, which test/run.sh stages from NEW_PG_CONFIG.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

plan skip_all => 'NEW_PG_CONFIG is not set' unless $ENV{NEW_INSTALL};

my $old = start_node('old');
sql(
	$old, q{
	CREATE TABLE t AS SELECT 'key' || generate_series(1, 200000) AS key;
	CREATE TABLE seen AS SELECT bloom_agg(key) AS f FROM t;
	CREATE TABLE whole AS SELECT bloom_agg(key, NULL, 0) AS f FROM t;
	SELECT bloom_track('t', 'key'), bloom_track('t', 'upper(key)', 0.0001);
	SELECT bloom_create_table('ids', 10), bloom_load('ids', 'SELECT generate_series(1, 400000)');
	SELECT bloom_forget('ids', 7);
	INSERT INTO t VALUES ('still in the log'), ('doomed')}
);
my $checksums = sql($old, 'SHOW data_checksums') eq 'on';
my $old_bin = $old->config_data('--bindir');
$old->stop;

my $new = PostgreSQL::Test::Cluster->new('new', install_path => $ENV{NEW_INSTALL});
$new->init(
	extra => [
		qw(--encoding=UTF8 --locale=C),
		$checksums ? '--data-checksums' : $new->pg_version >= 18 ? '--no-data-checksums' : ()
	]
);
chdir PostgreSQL::Test::Utils::tempdir or die "chdir: $!\n";
$new->command_ok(
	[
		'pg_upgrade', '--no-sync', '-d', $old->data_dir, '-D', $new->data_dir, '-b', $old_bin, '-B',
		"$ENV{NEW_INSTALL}/bin", '-s', $new->host, '-p', $old->port, '-P', $new->port
	],
	'pg_upgrade from ' . $old->pg_version . ' to ' . $new->pg_version
);
diag substr slurp_file($_), -1000 for glob $new->data_dir . '/pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log';
chdir q{/} or die "chdir: $!\n";
$new->start;

like(($new->psql('postgres', q{SELECT bloom_seen('t_key_bloom', 'key1')}))[2],
	qr/is stale/, 'a tracked filter is stale');
sql($new, q{DELETE FROM t WHERE key = 'doomed'; SELECT bloom_repair()});
is(sql($new, q{SELECT bloom_seen('t_key_bloom', 'doomed'), bloom_seen('t_upper_key_bloom', 'DOOMED')}),
	'f|t', 'until a repair, which keeps deleted keys where they are kept');

is(sql($new, q{SELECT bloom_agg(key) = (SELECT f FROM seen) FROM t WHERE key LIKE 'key%'}),
	't', 'a value is rebuilt to the same bytes');
sql($new, q{INSERT INTO t SELECT 'new' || generate_series(1, 20000)});
is(sql($new, q{SELECT count(*), bool_and(bloom_seen('t_key_bloom', key)) FROM t}),
	'220001|t', 'a filter table keeps its keys, and tracking goes on');
is(sql($new, q{SELECT bool_and(bloom_seen('t_upper_key_bloom', upper(key))) FROM t}), 't', 'also on an expression');
is(sql($new, q{SELECT bloom_agg(key, NULL, 0) = (SELECT f FROM whole) FROM t WHERE key LIKE 'key%'}),
	't', 'whole hashes are rebuilt to the same bytes');
is(sql($new, q{SELECT i FROM generate_series(1, 400000) AS i WHERE NOT bloom_seen('ids', i)}),
	7, 'a forgotten key stays forgotten');

done_testing();
