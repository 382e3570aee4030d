# Shared memory outlives xids.  What a claim has left there must mean nothing once its xid seems to be in the future.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;
use Upkeep::Connection;

my $node = start_node('main', settings => [ 'autovacuum = off', 'autovacuum_freeze_max_age = 2000000000' ]);

# Every database would have to be frozen.
sql($node, "ALTER DATABASE $_ IS_TEMPLATE false; DROP DATABASE $_") for qw(template0 template1);
sql(
	$node, q{
	CREATE FUNCTION skip_xids(integer) RETURNS void AS 'bloomx_test', 'bloomx_test_skip_xids' LANGUAGE c;
	CREATE TABLE u (k integer);
	SELECT bloom_unique('u', 'k'), bloom_create_table('alone'), bloom_create_table('others')}
);
my $claimer = Upkeep::Connection->new($node, 'postgres');

# The rows of a query, or its error.
sub outcome
{
	my ($query) = @_;

	$claimer->send_query($query);
	my $result = $claimer->receive($PostgreSQL::Test::Utils::timeout_default) or die "no answer: $query\n";

	note $result->{message} if $result->{state};
	return $result->{state} || join q{ }, map { @{$_} } @{ $result->{rows} };
}

# With 2^14 claiming transactions in all, a short counter of them is back where it was for the first.
my ($first_xid) = $claimer->column(
	q{SELECT pg_current_xact_id(), bloom_remember('alone', 1);
	INSERT INTO u VALUES (1), (2), (3); DELETE FROM u WHERE k = 3}
);
$claimer->column(q{DO $$ BEGIN FOR i IN 1..16383 LOOP PERFORM bloom_remember('others', i); COMMIT; END LOOP; END $$});

for (1 .. 3)
{
	$claimer->column($_)
	  for 'SELECT skip_xids(750000000)', 'SELECT pg_current_xact_id()', 'VACUUM FREEZE', 'CHECKPOINT';
}
cmp_ok(outcome('SELECT pg_current_xact_id()') - $first_xid, '>', 2**31, 'half of all xids have passed');

is(outcome(q{SELECT bloom_remember('alone', 1)}), 'f', 'a remembered key is old');
is(outcome('INSERT INTO u VALUES (1)'), '23505', 'a stored key is a duplicate');
is(outcome('DELETE FROM u WHERE k = 2 RETURNING k'), '2', 'a row can be deleted');
is(outcome('INSERT INTO u VALUES (3) RETURNING k'), '3', 'a deleted key is free');
is(outcome(q{SELECT * FROM bloom_check('u_k_bloom')}), '0 0', 'the filter agrees with the table');

done_testing();
