# A tracked table on a subscriber, and a filter table that is itself published.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $publisher = start_node('publisher', streaming => 'logical');
my $subscriber = start_node('subscriber');

sql($_, q{CREATE TABLE t (id integer PRIMARY KEY, key text); SELECT bloom_create_table('f', 100000)})
  for $publisher, $subscriber;
sql($publisher,
	q{INSERT INTO t SELECT i, 'copied' || i FROM generate_series(1, 1000) AS i; CREATE PUBLICATION p FOR TABLE t, f});
my $connection = $publisher->connstr . ' dbname=postgres';
sql(
	$subscriber, qq{
	SELECT bloom_track('t', 'key');
	TRUNCATE f;
	CREATE SUBSCRIPTION s CONNECTION '$connection' PUBLICATION p}
);
$subscriber->wait_for_subscription_sync($publisher, 's');

sql(
	$publisher, q{
	INSERT INTO t SELECT i, 'streamed' || i FROM generate_series(1001, 8000) AS i;
	UPDATE t SET key = 'updated' WHERE id = 1;
	DELETE FROM t WHERE id IN (2, 8000);
	SELECT bloom_load('f', 'SELECT generate_series(1, 100000)');
	SELECT bloom_remember_each('f', ARRAY(SELECT generate_series(100001, 110000)));
	SELECT bloom_remember('f', 0)}
);
$publisher->wait_for_catchup('s');
is(sql($subscriber, q{SELECT count(*), bool_and(bloom_seen('t_key_bloom', key)) FROM t}),
	'7998|t', 'copied, inserted and updated keys are tracked');
is(sql($subscriber, q{SELECT bloom_seen_each('t_key_bloom', '{copied1, copied2, streamed8000}'::text[])}),
	'{f,f,f}', 'replaced and deleted keys are gone');
is(sql($subscriber, q{SELECT bool_and(bloom_seen('f', i)) FROM generate_series(0, 110000) AS i}),
	't', 'a published filter table answers on the subscriber');

sql($publisher, q{TRUNCATE t; INSERT INTO t VALUES (1, 'again')});
$publisher->wait_for_catchup('s');
is(sql($subscriber, q{SELECT keys FROM bloom_table_info('t_key_bloom')}),
	'1', 'a replicated TRUNCATE empties the filter');

done_testing();
