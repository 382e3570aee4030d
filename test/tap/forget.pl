# Eight connections remember and forget the same keys, through folds, splits and a crash.
use strict;
use warnings;
use BloomTest qw(start_node sql start_pgbench copy_database);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', streaming => 1, settings => ['wal_keep_size = 2GB']);
sql(
	$primary, q{
	SELECT bloom_remember(bloom_create_table('f', 1000), 0);
	CREATE TABLE answers (turn bigserial, key bigint, was_added boolean);
	CREATE SEQUENCE fillers START 1000000 INCREMENT 10000;

	-- The turn is drawn while the key is claimed, so turns give the order of its changes.
	CREATE PROCEDURE change(adding boolean, size integer) LANGUAGE sql AS $$
		INSERT INTO answers (key, was_added)
		SELECT key, adding
		FROM (SELECT ARRAY(SELECT 1 + (random() * 2000)::bigint FROM generate_series(1, size)) OFFSET 0) AS s (keys),
			unnest(keys, CASE WHEN adding THEN bloom_remember_each('f', keys) ELSE bloom_forget_each('f', keys) END)
				AS a (key, changed)
		WHERE changed $$;
	CREATE PROCEDURE fill(size integer) LANGUAGE sql AS $$
		SELECT bloom_remember_each('f', ARRAY(SELECT -first * 8 - generate_series(1, size))) FROM nextval('fillers') AS first $$;

	-- The source of a tracked filter keeps the row of one forgotten key.
	CREATE TABLE t AS SELECT generate_series(1, 3) AS id;
	SELECT bloom_track('t', 'id', keep_deleted => true);
	DELETE FROM t WHERE id = 1;
	SELECT bloom_forget_each('t_id_bloom', ARRAY[1, 2])}
);
$primary->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

# Some transactions add enough other keys to write their claims early.
my $script = q{
	\set size random_exponential(1, 300, 6)
	\set adding random(0, 1)
	\set fate random(1, 200)
	BEGIN;
	CALL change(:adding = 1, :size);
	\if :fate % 20 = 0
		CALL fill(CASE WHEN :fate = 20 THEN 70000 ELSE 5000 END);
	\endif
	\if :fate % 8 = 1
		ROLLBACK;
	\else
		COMMIT;
	\endif};
my $segments = 'SELECT count(DISTINCT segment) FROM f WHERE segment >= 0';

my ($pgbench, $output) = start_pgbench($primary, $script, qw(-c 8 -j 2 -T 120));
$primary->poll_query_until('postgres', "SELECT ($segments) > 1") or die "no split: ${$output}\n";
$primary->stop('immediate');
$pgbench->finish;
$primary->start;
my $at_crash = sql($primary, $segments);
($pgbench, $output) = start_pgbench($primary, $script, qw(-c 8 -j 2 -t 200));
ok($pgbench->finish, 'no transaction fails') or diag ${$output};
cmp_ok(sql($primary, $segments), '>', $at_crash, 'segments were split before and after the crash');

is(
	sql(
		$primary, q{
	SELECT count(*) FILTER (WHERE NOT was_added) > 5000, count(*) FILTER (WHERE was_added = before)
	FROM (SELECT was_added, lag(was_added, 1, false) OVER (PARTITION BY key ORDER BY turn) AS before FROM answers) AS s}
	),
	't|0',
	'for each key, "new" and "was there" alternate'
);

my $disagreements = q{
	SELECT count(*) FILTER (WHERE bloom_seen('f', key) <> was_added), bool_or(NOT was_added),
		bloom_seen_each('t_id_bloom', ARRAY[1, 2, 3])
	FROM (SELECT DISTINCT ON (key) key, was_added FROM answers ORDER BY key, turn DESC) AS last};
my $agreed = '0|t|{f,f,t}';
is(sql($primary, $disagreements), $agreed, 'the filter agrees with the last answer');
sql($primary, 'CALL fill(70000)');
is(sql($primary, $disagreements), $agreed, 'also after a fold');
$primary->wait_for_catchup($standby);
is(sql($standby, $disagreements), $agreed, 'and on a standby');
sql($primary, 'CREATE DATABASE restored; CREATE DATABASE in_sections');
is(copy_database([ $primary, 'postgres' ], [ $primary, 'restored' ], '--format=custom'), q{}, 'it is restored');
is(sql($primary, $disagreements, 'restored'), '0|t|{f,t,t}',
	'and agrees there, but for a forgotten key that has a row');

# A row can enter the source before its triggers are restored.
copy_database([ $primary, 'postgres' ], [ $primary, 'in_sections' ], qw(--section=pre-data --section=data));
sql($primary, 'INSERT INTO t VALUES (4)', 'in_sections');
copy_database([ $primary, 'postgres' ], [ $primary, 'in_sections' ], '--section=post-data');
is(sql($primary, q{SELECT bloom_seen_each('t_id_bloom', ARRAY[1, 3, 4])}, 'in_sections'),
	'{f,t,t}', 'a restore adds its key, and not the forgotten one that has no row');

done_testing();
