# A command that harms tracking is obeyed, or else bloomx says what it has done instead.
use strict;
use warnings;
use BloomMessages qw(messages outcome);
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main');
my $state = 'SELECT state FROM bloom_tables';

sql($node, q{CREATE TABLE t AS SELECT 1 AS k; SELECT bloom_track('t', 'k')});

my $trigger = sql($node,
	q{SELECT tgname FROM pg_trigger WHERE tgrelid = 't'::regclass AND pg_get_triggerdef(oid) ~ 'AFTER INSERT'});

sql($node, qq{ALTER TABLE t ENABLE REPLICA TRIGGER "$trigger"});
is(sql($node, "SELECT tgenabled FROM pg_trigger WHERE tgname = '$trigger'"), 'R', 'ENABLE REPLICA TRIGGER is obeyed');
is(sql($node, $state), 'stale', 'and makes the filter stale');
is(outcome($node, q{INSERT INTO t VALUES (2); SELECT bloom_seen('t_k_bloom', 2)}), '55000', 'so probes are refused');
is(sql($node, q{SELECT FROM bloom_repair('t_k_bloom'); SELECT bloom_seen('t_k_bloom', 2)}), 't', 'until a repair');

# pg_restore --disable-triggers gives this command, so it cannot be an error.
for my $which (qw(ALL USER))
{
	my $messages = messages($node, "ALTER TABLE t_k_bloom DISABLE TRIGGER $which");

	like($messages, qr/NOTICE: .*(?:trigger|guard)/is, "DISABLE TRIGGER $which on a filter gives a notice");
	unlike($messages, qr/ERROR:/, 'and no error');
	is(sql($node, "SELECT DISTINCT tgenabled FROM pg_trigger WHERE tgrelid = 't_k_bloom'::regclass; $state"),
		"A\ncurrent", 'the guard stays enabled');
}
is(messages($node, 'ALTER TABLE t_k_bloom ENABLE TRIGGER ALL'), q{}, 'enabling it needs no notice');

sql($node, 'ALTER TABLE t DISABLE TRIGGER ALL; INSERT INTO t VALUES (3)');
like(
	messages($node, 'ALTER TABLE t ALTER k TYPE bigint'),
	qr/NOTICE: .*enabl/is,
	q{a key's new type enables the triggers, with a notice}
);
is(sql($node, "$state; INSERT INTO t VALUES (4); SELECT bloom_seen_each('t_k_bloom', ARRAY[3, 4, 5])"),
	"current\n{t,t,f}", 'and the filter is right');
unlike(messages($node, 'ALTER TABLE t ALTER k TYPE integer'), qr/enabl|ERROR:/i, 'there is none if they were enabled');

is(messages($node, 'REVOKE ALL ON t FROM PUBLIC'), q{}, 'a REVOKE that leaves the functions alone gives no warning');
like(
	messages($node, 'REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC'),
	qr/WARNING: .*^HINT: [^\n]*GRANT EXECUTE/ms,
	q{one that takes the triggers' functions from writers gives a warning with the GRANT}
);
is(
	sql(
		$node, q{
		SELECT proname FROM pg_proc
		WHERE pronamespace = 'public'::regnamespace AND prokind <> 'p' AND has_function_privilege('public', oid, 'EXECUTE')}
	),
	q{},
	'and is obeyed'
);

done_testing();
