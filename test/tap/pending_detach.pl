# After DETACH CONCURRENTLY is cancelled, queries leave the partition out, but a dump still shows it as attached.
use strict;
use warnings;
use BloomMessages qw(messages outcome);
use BloomTest qw(start_node sql copy_database);
use Test::More;
use Upkeep::Connection;

my $node = start_node('main');
my ($reader, $detacher) = map { Upkeep::Connection->new($node, 'postgres') } 1 .. 2;
my $asks_to_finalize = qr/ERROR:  55000: .*^HINT: [^\n]*FINALIZE/ms;

# Makes a table e with keys 1 and 3 in e1 and key 2 in e2, runs the statements, and leaves the detach of e1 pending.
sub leave_pending
{
	my ($statements) = @_;

	sql(
		$node, qq{
		SET client_min_messages = error;
		DROP TABLE IF EXISTS e, e1, e_k_bloom;
		CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
		CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
		CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
		INSERT INTO e VALUES (1, 1), (2, 2), (1, 3);
		$statements}
	);
	$reader->column('BEGIN; TABLE e');
	$detacher->send_query('ALTER TABLE e DETACH PARTITION e1 CONCURRENTLY');
	$node->poll_query_until('postgres', "SELECT pg_blocking_pids($detacher->{pid}) = '{$reader->{pid}}'")
	  or die "the detach does not wait\n";
	$reader->column("SELECT pg_cancel_backend($detacher->{pid})");
	$detacher->receive->{state} eq '57014' or die "the detach was not cancelled\n";
	$reader->column('COMMIT');
	return;
}

my $finalize = 'ALTER TABLE e DETACH PARTITION e1 FINALIZE';
my $unique = q{SELECT bloom_unique('e', 'k')};
my $standing = q{SELECT state, bloom_seen_each(filter, ARRAY[1, 2]), bloom_check(filter) FROM bloom_tables};

# A second row with one of the partition's keys would make the dump impossible to restore.
leave_pending($unique);
is(sql($node, q{SELECT bloom_seen('e_k_bloom', 1), bloom_remember('e_k_bloom', 1)}),
	'f|t', 'a key of the leaving partition is absent and new');
like(messages($node, "BEGIN; $_"), $asks_to_finalize, "but it is refused: $_")
  for 'INSERT INTO e VALUES (2, 1)', 'INSERT INTO e2 VALUES (2, 1)', 'UPDATE e SET k = 1',
  q{INSERT INTO e SELECT 2, 1 WHERE bloom_remember('e_k_bloom', 1)};
is(outcome($node, 'INSERT INTO e VALUES (2, 2)'), '23505', 'a key of another partition is a duplicate');
like(outcome($node, 'BEGIN; INSERT INTO e1 VALUES (1, 2)'), qr/^(?:23505|55000)$/, 'also for the leaving partition');
is(outcome($node, 'INSERT INTO e VALUES (2, 4)'), 'ok', 'a new key is stored');
is(outcome($node, 'DELETE FROM e1 WHERE k = 3; INSERT INTO e VALUES (2, 3)'), 'ok', 'and so is one whose row is gone');

is(outcome($node, 'INSERT INTO e VALUES (2, 1)'), '55000', 'the key is refused before a rebuild');
for my $function (qw(bloom_rebuild bloom_repair))
{
	is(outcome($node, "SELECT $function('e_k_bloom')"), 'ok', "$function works");
	is(sql($node, $standing), 'current|{f,t}|(0,0)', 'and leaves the filter right');
	like(messages($node, 'BEGIN; INSERT INTO e VALUES (2, 1)'), $asks_to_finalize, 'with the key still refused');
}
sql($node, 'CREATE DATABASE copy');
is(copy_database([ $node, 'postgres' ], [ $node, 'copy' ]), q{}, 'a dump is restored');
is(sql($node, 'SELECT state, is_unique, bloom_check(filter) FROM bloom_tables', 'copy'),
	'current|t|(0,0)', 'with a filter that is right');
is(outcome($node, 'INSERT INTO e VALUES (2, 1)', 'copy'), '23505', 'and that has the keys of that partition');

sql($node, $finalize);
is(outcome($node, 'INSERT INTO e VALUES (2, 1)'), 'ok', 'the key is free once the partition has left');
is(sql($node, $standing), 'current|{t,t}|(0,0)', 'and the filter is right');

# The server gives no new trigger to the leaving partition, so whatever creates triggers must wait for FINALIZE.
my $catalog = q{
	SELECT array_agg((oid, tgenabled) ORDER BY oid) FROM pg_trigger;
	SELECT filter, state FROM bloom_tables;
	SELECT pg_typeof(k) FROM e};
my $drop_trigger = q{
	SELECT format('DROP TRIGGER %I ON e', tgname) FROM pg_trigger
	WHERE tgrelid = 'e'::regclass AND pg_get_triggerdef(oid) ~ 'AFTER DELETE' \gexec};

for my $case (
	[ q{}, $unique ],
	[ q{}, q{SELECT bloom_track('e', 'k')} ],
	[ q{}, q{CALL bloom_track_concurrently('e', 'k')} ],
	[ $unique, 'ALTER TABLE e ALTER k TYPE bigint' ],
	[ "$unique; $drop_trigger", q{SELECT bloom_repair('e_k_bloom')} ]
  )
{
	my ($preparation, $statement) = @{$case};

	leave_pending($preparation);
	my $before = sql($node, $catalog);

	like(messages($node, $statement), $asks_to_finalize, "$statement asks for FINALIZE");
	is(sql($node, $catalog), $before, 'and changes nothing');
	is(outcome($node, "$finalize; $statement"), 'ok', 'it works afterwards');
	is(sql($node, $standing), 'current|{f,t}|(0,0)', 'and the filter is right');
}

done_testing();
