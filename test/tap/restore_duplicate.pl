# A restore that meets a duplicate leaves a unique filter stale, and from then on no key gets in unchecked.
use strict;
use warnings;
use BloomMessages qw(outcome);
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('main');
my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
my @restore = ('pg_restore', '-d', $node->connstr('copy'));

sql(
	$node, q{
	CREATE TABLE u AS SELECT 1 AS p, 1 AS k;
	CREATE TABLE e (LIKE u) PARTITION BY LIST (p);
	CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
	CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
	INSERT INTO e TABLE u;
	SELECT bloom_unique('u', 'k'), bloom_unique('e', 'k');
	CREATE DATABASE copy}
);
$node->command_ok([ qw(pg_dump --no-sync -Fc -f), $dump, 'postgres' ], 'the tables are dumped');
$node->command_ok([ @restore, qw(--section=pre-data --section=data), $dump ], 'their rows are restored');
sql($node, 'INSERT INTO u VALUES (2, 1); INSERT INTO e VALUES (2, 1)', 'copy');
$node->command_fails_like([ @restore, '--section=post-data', $dump ],
	qr/duplicate|unique/, 'the triggers meet a duplicate');
$node->poll_query_until('postgres', q{SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pg_restore'})
  or die "the connection of pg_restore is left\n";

for my $table (qw(u e))
{
	my $standing = "SELECT state, is_unique FROM bloom_tables WHERE filter = '${table}_k_bloom'::regclass";

	is(sql($node, $standing, 'copy'), 'stale|t', "$table: the filter is stale");
	is(outcome($node, "BEGIN; INSERT INTO $table VALUES (2, $_)", 'copy'), '55000', "key $_ is refused") for 1, 2;
	is(outcome($node, "DELETE FROM $table WHERE p = 2; SELECT bloom_repair('${table}_k_bloom')", 'copy'),
		'ok', 'the duplicate can be deleted, and the filter repaired');
	is(sql($node, $standing, 'copy'), 'current|t', 'it is then current');
	is(join(q{ }, map { outcome($node, "INSERT INTO $table VALUES (2, $_)", 'copy') } 1, 2),
		'23505 ok', 'and checks keys again');
}

done_testing();
