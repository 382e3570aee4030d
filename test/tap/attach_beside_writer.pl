# ATTACH PARTITION locks the default partition.  It must not then wait for a writer
# that has yet to insert there.
use strict;
use warnings;
use BloomTest qw(start_node sql start_statement finish_statement);
use Test::More;

my $node = start_node('main');

# A transaction may hold a few keys in memory, where it has written a large batch to the filter.
for my $rows (1, 300_000)
{
	sql(
		$node, q{
		DROP TABLE IF EXISTS t, t_key_bloom, kept, incoming;
		CREATE TABLE t (part integer, key text) PARTITION BY LIST (part);
		CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
		CREATE TABLE t_default PARTITION OF t DEFAULT;
		CREATE TABLE incoming AS SELECT 2 AS part, 'attached' || generate_series(1, 1000) AS key;
		SELECT bloom_track('t', 'key'), bloom_track('t', 'key', keep_deleted => true, name => 'kept')}
	);
	my $writer = $node->background_psql('postgres', on_error_stop => 0);

	$writer->query_safe("BEGIN; INSERT INTO t SELECT 1, 'first' || generate_series(1, $rows)");
	my $attach = start_statement($node, 'ALTER TABLE t ATTACH PARTITION incoming FOR VALUES IN (2)');

	$writer->query(q{INSERT INTO t VALUES (3, 'default'); COMMIT});
	is($writer->{stderr}, q{}, "$rows rows: the writer finishes");
	is(finish_statement($attach), q{}, "$rows rows: so does ATTACH PARTITION");
	is(
		sql($node, q{SELECT count(*) FROM t WHERE bloom_seen('t_key_bloom', key) AND bloom_seen('kept', key)}),
		$rows + 1001,
		"$rows rows: every key is seen"
	);
	$writer->quit;
}

done_testing();
