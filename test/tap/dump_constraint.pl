# A constraint can probe a filter table while both are being restored.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use Test::More;

my $node = start_node('main');

# Data is loaded by name: "before" meets the filter without rows, and "with_rows" without its index.
sql(
	$node, q{
	SELECT bloom_create_table('urls', 1000, 1e-9);
	SELECT bloom_load('urls', $$SELECT 'banned' || generate_series(1, 5000)$$);
	SELECT bloom_remember('urls', 'logged');
	CREATE TABLE before (e text CHECK (NOT bloom_seen('urls', e)));
	CREATE TABLE with_rows (LIKE before INCLUDING ALL);
	INSERT INTO before SELECT 'allowed' || generate_series(1, 100);
	INSERT INTO with_rows TABLE before}
);

for my $format (qw(plain custom))
{
	subtest $format => sub {
		sql($node, "CREATE DATABASE $format");
		is(copy_database([ $node, 'postgres' ], [ $node, $format ], "--format=$format"), q{}, 'restores') or return;
		is(sql($node, 'SELECT count(*) FROM before JOIN with_rows USING (e)', $format), '100', 'with every row');
		like(
			($node->psql($format, "INSERT INTO with_rows VALUES ('$_')"))[2],
			qr/violates check constraint/,
			"refuses $_"
		) for qw(banned1 logged);
	};
}

done_testing();
