# A schema-only dump gives empty, working filters, and a data-only dump fills them.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use Test::More;

my $node = start_node('main');

# Tables are loaded in the order of their names.  So the filters of "t" come before their
# source, and those of "early" between two partitions.
my $schema = q{
	CREATE EXTENSION IF NOT EXISTS bloomx;
	CREATE TABLE t (key text);
	CREATE TABLE early (key text) PARTITION BY HASH (key);
	CREATE TABLE early_0 PARTITION OF early FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE late_1 PARTITION OF early FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	SELECT bloom_track('t', 'key', 1e-9), bloom_track('early', 'key', 1e-9), bloom_create_table('urls', 1000, 1e-9);
	ALTER TABLE t_key_bloom RENAME TO a_filter;
	SELECT bloom_track('t', 'key', name => 'a_counted'), bloom_track('early', 'key', name => 'early_counted');
};

sub add_keys
{
	my ($database, $first, $last) = @_;

	return sql(
		$node, qq{
		INSERT INTO t SELECT 'key' || generate_series($first, $last);
		INSERT INTO early SELECT 'key' || generate_series($first, $last);
		SELECT count(*) FROM generate_series($first, $last) AS i WHERE bloom_remember('urls', 'key' || i)}, $database
	);
}

# Both tables and all five filters hold the keys from 1 to the count, and no others.
sub holds
{
	my ($database, $count, $name) = @_;

	return is(
		sql(
			$node, qq{
		SELECT count(*) FROM t;
		SELECT count(*) FROM early;
		SELECT count(*) FILTER (WHERE bloom_seen(filter, 'key' || i) <> (i <= $count))
		FROM unnest('{a_filter, early_key_bloom, urls, a_counted, early_counted}'::regclass[]) AS filter, generate_series(1, 21000) AS i
		GROUP BY filter;
		SELECT bloom_check('a_counted'), bloom_check('early_counted')}, $database
		),
		"$count\n$count\n0\n0\n0\n0\n0\n(0,0)|(0,0)",
		$name
	);
}

sql($node, $schema);
add_keys('postgres', 1, 20_000);
add_keys('postgres', 20_001, 20_010);

my $source = [ $node, 'postgres' ];
sql($node, 'CREATE DATABASE dumped; CREATE DATABASE scripted');
is(copy_database($source, [ $node, 'dumped' ], '--schema-only'), q{}, 'the schema is restored');
sql($node, $schema, 'scripted');

sql($node, 'CREATE DATABASE used TEMPLATE dumped');
holds('used', 0, 'its filters are empty');
is(add_keys('used', 1, 100), '100', 'they take keys');
holds('used', 100, 'and find them');
is(sql($node, 'SELECT count(*), count(source) FROM bloom_tables WHERE p = 1e-9', 'used'),
	'3|2', 'they keep p and their sources');

for my $template (qw(dumped scripted))
{
	for my $options (q{}, '--disable-triggers', '--rows-per-insert=500', '--format=custom',
		'--format=custom --disable-triggers')
	{
		subtest "$template schema, then --data-only $options" => sub {
			sql($node, "DROP DATABASE IF EXISTS loaded; CREATE DATABASE loaded TEMPLATE $template");
			is(copy_database($source, [ $node, 'loaded' ], '--data-only', split q{ }, $options), q{}, 'no error')
			  or return;
			holds('loaded', 20_010, 'all rows and keys are there');
			sql($node, 'ALTER DATABASE loaded SET session_replication_role = replica');
			add_keys('loaded', 20_011, 20_020);
			holds('loaded', 20_020, 'tracking goes on, also for a replica');
		};
	}
}

done_testing();
