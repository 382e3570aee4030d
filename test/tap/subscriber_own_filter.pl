# A publisher's TRUNCATE of its filter reaches the subscriber's table of that name.  So a subscriber whose kept keys
# must last gives its filter another name, and has an ordinary table under the publisher's.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $publisher = start_node('publisher', streaming => 'logical');
my $subscriber = start_node('subscriber', settings => ['wal_retrieve_retry_interval = 10ms']);
my $connection = $publisher->connstr . ' dbname=postgres';
my $table = 'CREATE TABLE t (k integer PRIMARY KEY)';

sql($publisher, "$table; SELECT bloom_track('t', 'k'); CREATE PUBLICATION everything FOR ALL TABLES");
sql(
	$subscriber, qq{
	$table;
	SELECT bloom_track('t', 'k', keep_deleted => true, name => 'own');
	CREATE TABLE t_k_bloom (segment integer, bucket integer, entry bigint, checksum bigint, filter text, hashes bytea,
		PRIMARY KEY (segment, bucket, entry));
	CREATE SUBSCRIPTION s CONNECTION '$connection' PUBLICATION everything}
);
$subscriber->wait_for_subscription_sync($publisher, 's');

# Runs statements on the publisher, and returns the keys that the subscriber's filter then has.
sub replicate
{
	my ($statements) = @_;

	sql($publisher, $statements);
	$publisher->wait_for_catchup('s');
	return sql($subscriber,
		q{SELECT array_agg(k ORDER BY k) FROM generate_series(1, 9) AS k WHERE bloom_seen('own', k)});
}

is(replicate('INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE k = 1'), '{1,2}',
	'the subscriber keeps a deleted key');
is(replicate(q{TRUNCATE t_k_bloom; SELECT bloom_repair('t_k_bloom'); INSERT INTO t VALUES (3)}),
	'{1,2,3}', q{the key outlasts a TRUNCATE of the publisher's filter});
is(replicate("DELETE FROM t; DROP TABLE t; $table; SELECT bloom_track('t', 'k'); INSERT INTO t VALUES (4)"),
	'{1,2,3,4}', 'and a takeover there');

done_testing();
