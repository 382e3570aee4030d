# Writers go on while a table is first read or read again, and an interruption loses no key.
#
# The key is a function that waits for an advisory lock at one row, so the test decides
# how far the scan gets.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main');
my $track = q{CALL bloom_track_concurrently('t', 'gate(id)')};
my $rebuild = q{SELECT bloom_rebuild('t_gate_id_bloom')};
my $scanner = q{FROM pg_stat_activity WHERE wait_event = 'advisory' AND query ~ 'bloom_(track|rebuild)'};
my $next_id = 100_000;

sql($node, <<'SQL');
CREATE FUNCTION gate(id bigint) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
	IF id = 500 THEN
		PERFORM pg_advisory_xact_lock_shared(1);
	END IF;
	RETURN id;
END $$;
CREATE TABLE t AS SELECT generate_series(1::bigint, 1000) AS id;
SQL

sub filter_state { return sql($node, 'SELECT state FROM bloom_tables') }

sub missed { return sql($node, q{SELECT count(*) FROM t WHERE NOT bloom_seen('t_gate_id_bloom', id)}) }

sub miscounted { return sql($node, q{SELECT missing + extra FROM bloom_check('t_gate_id_bloom')}) }

# Writes enough for a fold to be due, and would hang if it had to wait for the scan.
# It deletes a row that the scan has passed, one that it has yet to reach, and a new one.
sub write_rows
{
	$next_id += 30_000;
	return sql(
		$node, qq{
		SET lock_timeout = '60s';
		INSERT INTO t SELECT generate_series($next_id, $next_id + 29999);
		DELETE FROM t WHERE id IN ($next_id / 30000, 1000 - $next_id / 30000, $next_id)}
	);
}

# Runs the statement up to the gate, writes, calls the function, and opens the gate.
sub during_scan
{
	my ($statement, $action) = @_;
	my $keeper = $node->background_psql('postgres');
	my $session = $node->background_psql('postgres', on_error_stop => 0);

	$keeper->query('SELECT pg_advisory_lock(1)');
	$session->query_until(qr/sent/, "\\echo sent\n$statement;\n");
	$node->poll_query_until('postgres', "SELECT count(*) = 1 $scanner") or die "the scan did not start\n";
	write_rows();
	$action->();

	# After a crash there is nobody left to say goodbye to.
	for my $connection ($keeper, $session)
	{
		eval { $connection->quit; 1 } or $connection->{run}->kill_kill;
	}
	return;
}

sub cancel
{
	sql($node, "SELECT pg_cancel_backend(pid) $scanner");
	return $node->poll_query_until('postgres', "SELECT count(*) = 0 $scanner");
}

sub crash
{
	$node->stop('immediate');
	return $node->start;
}

sub refuses
{
	my (undef, undef, $error) = $node->psql('postgres', q{SELECT bloom_seen('t_gate_id_bloom', 1)});
	return $error =~ /is stale/;
}

during_scan(
	$track,
	sub {
		is(filter_state(), 'building', 'a filter is building during its first scan');
		ok(refuses(), 'and refuses probes');
		cancel();
	}
);
is(filter_state(), 'stale', 'a cancel leaves it stale');
during_scan($track, \&crash);
write_rows();
ok(refuses(), 'it refuses probes after a crash too');
during_scan($track, \&write_rows);
is(filter_state(), 'current', 'the same call finishes the job');
is(missed(), 0, 'and no key is missed');
is(miscounted(), 0, 'or counted wrongly');

during_scan($rebuild, sub { is(missed(), 0, 'the old filter answers during a rebuild'); cancel() });
is(missed(), 0, 'and after a cancel');
during_scan($rebuild, \&crash);
is(missed(), 0, 'and after a crash');
during_scan($rebuild, \&write_rows);
is(missed(), 0, 'a rebuild keeps the keys that were written meanwhile');
is(sql($node, 'SELECT keys FROM bloom_tables'), sql($node, 'SELECT count(*) FROM t'), 'and has no others');
is(miscounted(), 0, 'and counts each once');

done_testing();
