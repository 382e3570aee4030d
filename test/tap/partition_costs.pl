# A write or a command reads no more of the catalog or the filter as partitions and commands add up.
use strict;
use warnings;
use BloomCounts qw(connect_to growth_of rows_fetched commit_each);
use BloomTest qw(start_node sql);
use Test::More;

my $PARTITIONS = 200;
my $node = start_node('main', settings => [ 'autovacuum = off', 'max_locks_per_transaction = 256' ]);

plan skip_all => 'a server with assertions reads everything again' if sql($node, 'SHOW debug_assertions') eq 'on';

sql(
	$node, qq{CREATE TABLE e (p integer, k bigint) PARTITION BY LIST (p);
	SELECT format('CREATE TABLE e%s PARTITION OF e FOR VALUES IN (%1\$s)', generate_series(1, $PARTITIONS)) \\gexec
	SELECT bloom_unique('e', 'k'); CREATE SEQUENCE keys}
);

my $session = connect_to($node);
my $insert = q{INSERT INTO e VALUES (1, nextval('keys'))};
my $trigger_scans = q{pg_stat_get_xact_numscans('pg_trigger_tgrelid_tgname_index'::regclass)};

# The growth of a counter in a transaction of its own.
sub cost_of
{
	my ($counter, $statements) = @_;

	$session->column('BEGIN');
	my $growth = growth_of($session, $counter, $statements);
	$session->column('COMMIT');
	return $growth;
}

cmp_ok(
	cost_of($trigger_scans, $insert),
	'<',
	$PARTITIONS + 30,
	q{a connection's first insert reads each partition's triggers once}
);
for my $command (
	'CREATE TEMPORARY TABLE passing ()',
	'INSERT INTO e2 VALUES (2, NULL); ANALYZE e2',
	'CREATE FUNCTION one() RETURNS integer RETURN 1'
  )
{
	sql($node, $command);
	cmp_ok(cost_of($trigger_scans, $insert), '<', 10, "and none after: $command");
}
sql($node, 'CREATE TABLE e0 AS SELECT 0 AS p, -1::bigint AS k');
cmp_ok(cost_of($trigger_scans, 'ALTER TABLE e ATTACH PARTITION e0 FOR VALUES IN (0)'), '<', 100, 'nor does an attach');
cmp_ok(
	cost_of(rows_fetched('e_k_bloom'), "TRUNCATE $_"),
	'<',
	20 * $PARTITIONS,
	'a TRUNCATE reads the stamps only a few times'
) for 'e', join ', ', map { "e$_" } 1 .. $PARTITIONS;

my $switching = join q{ }, map { "ALTER TABLE e$_ DISABLE TRIGGER ALL;" } 1 .. $PARTITIONS;
$switching .= $switching =~ s/DISABLE/ENABLE/gr;
cmp_ok(cost_of($trigger_scans, $switching), '<', 60 * $PARTITIONS, q{switching every partition's triggers is linear});
is(sql($node, 'SELECT state FROM bloom_tables'), 'current', 'and leaves the filter current');

my $holder = connect_to($node);
$session->column('INSERT INTO e VALUES (3, -3)');
$holder->column('BEGIN; TABLE e');
$session->column('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
$node->psql('postgres', q{SET lock_timeout = '100ms'; ALTER TABLE e DETACH PARTITION e3 CONCURRENTLY});
$holder->column('COMMIT');
is(sql($node, 'SELECT count(*) FROM pg_inherits WHERE inhdetachpending'), 1, 'a detach is pending');
is(
	join(q{ },
		map { $session->column($_) } q{SELECT bloom_seen('e_k_bloom', -3); COMMIT},
		q{SELECT bloom_seen('e_k_bloom', -3)}),
	't f',
	'which an old view does not hide'
);
$session->column($insert);
cmp_ok(cost_of($trigger_scans, $insert), '<', 10, 'and an insert reads no triggers');

sql(
	$node, q{DROP TABLE e, e_k_bloom;
	CREATE TABLE e (p integer, k bigint) PARTITION BY LIST (p);
	CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
	CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
	SELECT bloom_unique('e', 'k')}
);
$session->column(commit_each(300, 'TRUNCATE e2; INSERT INTO e2 SELECT 2, -generate_series(1, 1000)'));
cmp_ok(sql($node, 'SELECT sum(coalesce(pg_column_size(filter), pg_column_size(hashes))) FROM e_k_bloom'),
	'<', 500_000, 'the counts of a partition that is loaded again and again do not add up');

$holder->column('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
$session->column(commit_each(500, 'TRUNCATE e2'));
$session->column(qq{$insert; SELECT bloom_seen('e_k_bloom', 0)});
sql($node, $insert);
cmp_ok(cost_of(rows_fetched('e_k_bloom'), q{SELECT bloom_seen('e_k_bloom', currval('keys') + 1)}),
	'<', 100, 'a reader passes none of the markers that an old snapshot keeps');

done_testing();
