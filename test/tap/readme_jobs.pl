# The README's tracked job and the recipe's job with a filter row, taken from their text, are safe beside each other and under a publication.
use strict;
use warnings;
use BloomTest qw(start_node sql start_statement finish_statement);
use PostgreSQL::Test::Utils;
use Test::More;

my @blocks = slurp_file('README.md') =~ /```sql\n(.*?)```/gs;
my ($row_job) = grep { /CREATE TABLE seen/ } slurp_file('docs/recipes/nightly-dedup.md') =~ /```sql\n(.*?)```/gs;
my ($track, $tracked_job) = map { /\A(.*?bloom_track\(.*?;)(.*)/s } @blocks;
my $pages = q{
	CREATE EXTENSION bloomx;
	CREATE TABLE pages AS SELECT 'url' || generate_series(1, 1000) AS url, 'old' AS title;
	CREATE TABLE incoming AS SELECT 'url' || i AS url, j::text AS title FROM generate_series(901, 1100) AS i, generate_series(1, 2) AS j;
};
my $tables = q{
	CREATE TABLE t AS SELECT 'key' || generate_series(1, 1000) AS key;
	CREATE TABLE incoming AS SELECT 'key' || i AS new_key FROM generate_series(901, 1100) AS i, generate_series(1, 2);
};
my $keys = 'SELECT count(*), count(DISTINCT key) FROM t';
my $node = start_node('main', streaming => 'logical', bare => 1);

sql($node, $pages . $track);
my $first = $node->background_psql('postgres');
$first->query_safe("BEGIN; $tracked_job");
my $second = start_statement($node, $tracked_job);
$first->query_safe('COMMIT');
$first->quit;
is(finish_statement($second), q{}, 'the tracked insert runs in two connections at once');
is(sql($node, 'SELECT count(*), count(DISTINCT url) FROM pages'), '1100|1100', 'and inserts each key once');

sql($node, 'CREATE DATABASE published');
sql($node, "$tables CREATE EXTENSION bloomx; CREATE PUBLICATION everything FOR ALL TABLES", 'published');
is(($node->psql('published', $row_job))[2], q{}, 'the filter row is updated under a publication of all tables');
is(sql($node, $keys, 'published'), '1100|1100', 'and the job inserts each key once');

done_testing();
