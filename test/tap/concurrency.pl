# Eight connections on overlapping keys, with folds under way.
use strict;
use warnings;
use BloomTest qw(start_node sql start_pgbench);
use Test::More;

my $node = start_node('main', settings => ['max_prepared_transactions = 2']);

# Clients move through the keys together, so most claims are disputed.  One
# transaction in eight rolls back.
for my $isolation ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')
{
	sql(
		$node, q{
		DROP TABLE IF EXISTS f, told_new, offered;
		DROP SEQUENCE IF EXISTS ticks;
		SELECT bloom_create_table('f', 1000, 1e-9);
		CREATE TABLE told_new (key bigint);
		CREATE TABLE offered (key bigint);
		CREATE SEQUENCE ticks}
	);
	my ($pgbench, $output) = start_pgbench(
		$node, qq{
		\\set size random_exponential(1, 300, 6)
		\\set fate random(1, 8)
		BEGIN ISOLATION LEVEL $isolation;
		WITH batch AS MATERIALIZED (
			SELECT ARRAY(SELECT nextval * 15 + (random() * 600)::bigint FROM generate_series(1, :size)) AS keys
			FROM nextval('ticks')),
		answers AS (
			INSERT INTO told_new
			SELECT key FROM batch, unnest(keys, bloom_remember_each('f', keys)) AS a (key, is_new) WHERE is_new)
		INSERT INTO offered SELECT unnest(keys) FROM batch;
		\\if :fate = 1
			ROLLBACK;
		\\else
			COMMIT;
		\\endif}, qw(-c 8 -j 2 -t 250 --max-tries=1 --failures-detailed)
	);

	ok($pgbench->finish, "$isolation: no error but serialization failures") or diag ${$output};
	like(${$output}, qr/deadlock failures: 0 /, "$isolation: no deadlock");
	like(${$output}, qr/serialization failures: 0 /, "$isolation: no failure at all") if $isolation eq 'READ COMMITTED';
	is(
		sql(
			$node, q{
		SELECT count(*) > 5000, count(*) - count(DISTINCT key), count(*) - (SELECT count(DISTINCT key) FROM offered),
			bool_and(bloom_seen('f', key)), (SELECT count(*) > 0 FROM f WHERE bloom_count(filter) > 0)
		FROM told_new}
		),
		't|0|0|t|t',
		"$isolation: each committed key was new exactly once, across folds"
	);
}

# Tracked inserts, deletes and probes, beside rebuilds.
sql(
	$node, q{
	CREATE TABLE t (key bigint);
	CREATE INDEX ON t (key);
	SELECT bloom_track('t', 'key'), bloom_track('t', 'key', keep_deleted => true, name => 'kept')}
);
my ($pgbench, $output) = start_pgbench(
	$node, q{
	\set first random(1, 1000000000)
	\set size random_exponential(1, 300, 6)
	\set fate random(1, 100)
	INSERT INTO t SELECT generate_series(:first, :first + :size);
	SELECT 1 / bool_and(bloom_seen('t_key_bloom', key) AND bloom_seen('kept', key))::integer
	FROM generate_series(:first, :first + :size) AS key;
	\if :fate = 1
		SELECT bloom_rebuild('t_key_bloom');
	\elif :fate = 2
		SELECT bloom_rebuild('kept');
	\elif :fate < 30
		DELETE FROM t WHERE key BETWEEN :first AND :first + :size / 2;
		SELECT 1 / (NOT bloom_seen('t_key_bloom', :first))::integer;
	\endif}, qw(-c 8 -j 2 -t 150)
);
ok($pgbench->finish, 'inserts and deletes are seen at once') or diag ${$output};
is(sql($node, q{SELECT bool_and(bloom_seen('t_key_bloom', key) AND bloom_seen('kept', key)) FROM t}),
	't', 'and after rebuilds that ran beside them');
is(sql($node, q{SELECT * FROM bloom_check('t_key_bloom')}), '0|0', 'every count is right');

# Prepared transactions, which also outlast a restart.
for my $name (1, 2)
{
	sql(
		$node, qq{
		BEGIN;
		SELECT bloom_remember_each('f', ARRAY(SELECT -$name - 2 * generate_series(0, 9999)));
		INSERT INTO t VALUES (-$name);
		PREPARE TRANSACTION '$name'}
	);
}
$node->restart;
my $seen = q{SELECT bloom_seen_each('f', ARRAY[-1, -2]), bloom_seen_each('t_key_bloom', ARRAY[-1, -2])};
is(sql($node, $seen), '{f,f}|{f,f}', 'prepared keys are not seen yet');
like(
	($node->psql('postgres', q{SET lock_timeout = 50; SELECT bloom_remember('f', -1)}))[2],
	qr/lock timeout/,
	'but stay claimed'
);
sql($node, q{COMMIT PREPARED '1'; ROLLBACK PREPARED '2'});
is(sql($node, $seen), '{t,f}|{t,f}', 'and follow the outcome');

done_testing();
