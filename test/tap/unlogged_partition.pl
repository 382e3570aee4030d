# The rows that a crash takes from an unlogged partition can be loaded again.
use strict;
use warnings;
use BloomMessages qw(outcome);
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main');
my $load = q{INSERT INTO e SELECT 1, k FROM generate_series(1, 100) AS k WHERE bloom_remember('e_k_bloom', k)};

sql(
	$node, qq{
	CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
	CREATE UNLOGGED TABLE e1 PARTITION OF e FOR VALUES IN (1);
	CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
	SELECT bloom_unique('e', 'k');
	$load}
);

# This changes no partition.  PostgreSQL 18 refuses it.
like(outcome($node, 'ALTER TABLE e SET LOGGED'), qr/^(?:ok|42809)$/, 'the parent is set to LOGGED');
$node->stop('immediate');
$node->start;
is(sql($node, 'SELECT count(*) FROM e'), 0, 'a crash empties the partition');
sql($node, "ALTER TABLE e1 SET LOGGED; $load");
is(sql($node, q{SELECT count(*), bloom_check('e_k_bloom') FROM e}), '100|(0,0)', 'every row is stored again');

done_testing();
