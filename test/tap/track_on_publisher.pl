# The manual's steps for tracking a table that a subscriber already follows.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $publisher = start_node('publisher', streaming => 'logical');
my $subscriber = start_node('subscriber', settings => ['wal_retrieve_retry_interval = 100ms']);
my $connection = $publisher->connstr('postgres');

sql($_, 'CREATE TABLE t (id integer PRIMARY KEY)') for $publisher, $subscriber;
sql($publisher, 'INSERT INTO t VALUES (1), (2); CREATE PUBLICATION everything FOR ALL TABLES');
sql($subscriber, qq{CREATE SUBSCRIPTION s CONNECTION \$\$$connection\$\$ PUBLICATION everything});
$subscriber->wait_for_subscription_sync($publisher, 's');

# Changes the publisher's rows, and returns the subscriber's rows and the keys of its filters.
sub replicate
{
	my ($statements, @filters) = @_;
	my $keys = join q{}, map { ", ARRAY(SELECT i FROM generate_series(1, 9) AS i WHERE bloom_seen('$_', i))" } @filters;

	sql($publisher, $statements);
	$publisher->wait_for_catchup('s');
	return sql($subscriber, "SELECT ARRAY(TABLE t ORDER BY id) $keys");
}

sql($_, q{SELECT bloom_track('t', 'id', name => 'counted')}) for $subscriber, $publisher;
is(replicate('UPDATE t SET id = 3 WHERE id = 1', 'counted'), '{2,3}|{2,3}', 'the subscriber tracks first');

my $track = q{SELECT bloom_track('t', 'id', keep_deleted => true, name => 'kept')};
sql($publisher, "$track; INSERT INTO t VALUES (4)");
$subscriber->wait_for_log(qr/target relation "public.kept" does not exist/);
sql($subscriber, $track);
is(replicate('DELETE FROM t WHERE id = 2', qw(counted kept)),
	'{3,4}|{3,4}|{2,3,4}', 'the same call on the subscriber ends a halt');

sql($subscriber, 'ALTER SUBSCRIPTION s REFRESH PUBLICATION');
$subscriber->wait_for_subscription_sync($publisher, 's');
is(replicate(q{UPDATE t SET id = 5 WHERE id = 3; SELECT bloom_rebuild('kept')}, qw(counted kept)),
	'{4,5}|{4,5}|{2,3,4,5}', 'a refresh of the subscription does no harm');

# A subscriber that wants no filter, or has no bloomx, gets an ordinary table of that name.
sql(
	$subscriber, q{
	CREATE TABLE t_id_bloom (segment integer, bucket integer, entry bigint, checksum bigint, filter text, hashes bytea,
							 PRIMARY KEY (segment, bucket, entry))}
);
is(replicate(q{SELECT bloom_track('t', 'id', name => 't_id_bloom'); INSERT INTO t VALUES (6)}),
	'{4,5,6}', 'an ordinary table will do');
sql($subscriber, 'ALTER SUBSCRIPTION s REFRESH PUBLICATION');
$subscriber->wait_for_subscription_sync($publisher, 's');
is(replicate(q{SELECT bloom_rebuild('t_id_bloom'); INSERT INTO t VALUES (7)}), '{4,5,6,7}', 'also after a refresh');

done_testing();
