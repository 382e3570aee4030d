# A logical migration: the schema is dumped to a subscriber, and every table is
# published.  A tracked filter there is offered both its source's keys and the rows of
# the publisher's filter.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use Test::More;

my $publisher = start_node('publisher', streaming => 'logical');
my $subscriber = start_node('subscriber', bare => 1);

sql(
	$publisher, q{
	CREATE TABLE t (key text PRIMARY KEY);
	INSERT INTO t SELECT 'key' || generate_series(1, 1000);
	SELECT bloom_track('t', 'key', 1e-9), bloom_track('t', 'key', name => 'counted'),
		bloom_create_table('urls', 1000, 1e-9);
	SELECT bloom_remember_each('urls', ARRAY(TABLE t))}
);
is(copy_database([ $publisher, 'postgres' ], [ $subscriber, 'postgres' ], '--schema-only'),
	q{}, 'the schema is restored');
sql($publisher, 'CREATE PUBLICATION everything FOR ALL TABLES');
my $connection = $publisher->connstr . ' dbname=postgres';
sql($subscriber, "CREATE SUBSCRIPTION s CONNECTION '$connection' PUBLICATION everything WITH (disable_on_error)");
$subscriber->poll_query_until('postgres',
	q{SELECT bool_and(srsubstate = 'r' OR NOT subenabled) FROM pg_subscription_rel, pg_subscription})
  or die "the tables were not copied\n";
is(sql($subscriber, 'SELECT subenabled FROM pg_subscription'), 't', 'the tables are copied with no error')
  or die "the subscription has stopped\n";

# Runs statements on the publisher, and counts what the subscriber then holds.
sub replicate
{
	my ($statements) = @_;

	sql($publisher, $statements);
	$publisher->wait_for_catchup('s');
	is(sql($subscriber, q{SELECT * FROM bloom_check('counted')}), '0|0', 'the counts are right');
	return sql(
		$subscriber, q{
		SELECT count(*), count(*) FILTER (WHERE bloom_seen('t_key_bloom', key)), count(*) FILTER (WHERE bloom_seen('urls', key))
		FROM t}
	);
}

is(replicate(q{INSERT INTO t VALUES ('single')}), '1001|1001|1000', 'copied keys are seen');
is(replicate(join q{}, map { "INSERT INTO t SELECT '$_/' || generate_series(1, 100);\n" } 1 .. 600),
	'61001|61001|1000', 'no key of 600 inserts is missed');
is(replicate(q{SELECT FROM bloom_remember_each('urls', ARRAY(TABLE t))}),
	'61001|61001|61001', 'an untracked filter is replicated');
is(replicate(q{UPDATE t SET key = 'updated' WHERE key = 'single'}), '61001|61001|61000', 'an updated key is seen');

sql($subscriber, q{INSERT INTO t VALUES ('local')});
is(replicate(q{SELECT bloom_rebuild('t_key_bloom'), bloom_rebuild('counted')}),
	'61002|61002|61000', q{the publisher's rebuild leaves the subscriber's own key});
is(replicate(q{TRUNCATE t, t_key_bloom, counted, urls; INSERT INTO t VALUES ('key1')}),
	'1|1|0', 'a TRUNCATE leaves working filters');

sql($subscriber, q{DROP SUBSCRIPTION s; INSERT INTO t VALUES ('after')});
is(
	sql(
		$subscriber,
		q{SELECT bloom_seen_each('t_key_bloom', '{key1, key2, after}'::text[]), bloom_remember('urls', 'after')}
	),
	'{t,f,t}|t',
	'the subscriber goes on alone'
);

done_testing();
