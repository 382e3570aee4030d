# What release 1.2 stored opens whole and goes on working, also its counts and unique keys.
use strict;
use warnings;
use BloomRelease qw(start_release);
use BloomTest qw(sql);
use BloomUpgrade qw(check_upgrade);
use Test::More;

my $old = start_release('1.2');

# The filters have counts in their segments and their logs, some of them of partitions that have left.
sql($old, 'CREATE DATABASE counted TEMPLATE empty');
sql(
	$old, q{
	CREATE FUNCTION tuned(k integer) RETURNS integer LANGUAGE sql IMMUTABLE SET work_mem = '1MB' RETURN k / 2;
	CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
	CREATE TABLE e0 PARTITION OF e FOR VALUES IN (0);
	CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
	CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
	CREATE TABLE e3 PARTITION OF e FOR VALUES IN (3);
	INSERT INTO e SELECT i % 4, i FROM generate_series(1, 1000) AS i;
	SELECT bloom_unique('e', 'k'), bloom_track('e', 'tuned(k)', name => 'halves');
	INSERT INTO e SELECT i % 4, i FROM generate_series(1001, 40000) AS i;
	DELETE FROM e WHERE k % 7 = 0;
	DROP TABLE e2;
	TRUNCATE e3;
	INSERT INTO e VALUES (3, 2), (3, 7);
	CREATE TABLE missed (k integer);
	SELECT bloom_track('missed', 'k');
	ALTER TABLE missed DISABLE TRIGGER ALL;
	INSERT INTO missed VALUES (1)}, 'counted'
);

my $mistakes = q{
	SELECT count(*) FROM generate_series(0, 41000) AS i WHERE bloom_seen('e_k_bloom', i) <> (i IN (SELECT k FROM e));
	SELECT count(*) FROM generate_series(0, 21000) AS i WHERE bloom_seen('halves', i) <> (i IN (SELECT k / 2 FROM e));
	SELECT bloom_partitions('e_k_bloom', 2);
	SELECT bloom_check('e_k_bloom'), bloom_check('halves')};
my $none = "0\n0\ne3\n(0,0)|(0,0)";

is(sql($old, $mistakes, 'counted'), $none, 'the filters of 1.2 agree with their source');

my $new = check_upgrade($old);

is(sql($new, q{SELECT bloom_seen_each('e_k_bloom', ARRAY[1, 2, 3, 6])}, 'counted'),
	'{t,t,f,f}', 'a unique filter answers before the update');
sql($new, 'ALTER EXTENSION bloomx UPDATE', 'counted');
is(sql($new, $mistakes, 'counted'), $none, 'after it, all counts are as they were');
is(
	sql($new, 'SELECT filter, state, is_unique FROM bloom_tables ORDER BY filter::text', 'counted'),
	"e_k_bloom|current|t\nhalves|current|f\nmissed_k_bloom|stale|f",
	'and so are the states'
);
like(($new->psql('counted', 'INSERT INTO e VALUES (0, 1)'))[2], qr/duplicate key/, 'an old key is still taken');
sql($new, 'DELETE FROM e WHERE k > 20000; INSERT INTO e SELECT 0, generate_series(20001, 41000)', 'counted');
is(sql($new, $mistakes, 'counted'), $none, 'old keys can be deleted and used again');

done_testing();
