# A statement that SPI stops at a row limit fires no AFTER STATEMENT trigger.  Its keys are tracked all the same.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main', settings => ['max_prepared_transactions = 1']);
sql(
	$node, q{
	CREATE FUNCTION run(statement text, row_limit integer) RETURNS bigint AS 'bloomx_test', 'bloomx_test_execute' LANGUAGE c;
	CREATE TABLE t (key text);
	SELECT bloom_track('t', 'key', 1e-9), bloom_track('t', 'key', name => 'counted')}
);

my %endings = (
	committed => [ 'COMMIT', 't' ],
	prepared => [ q{PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'}, 't' ],
	undone => [ 'ROLLBACK TO s; COMMIT', 'f' ]
);
for my $key (sort keys %endings)
{
	my ($ending, $is_kept) = @{ $endings{$key} };
	my $probe = "SELECT bloom_seen('t_key_bloom', '$key'), bloom_seen('counted', '$key')";
	my (undef, $output, $errors) = $node->psql('postgres',
		"BEGIN; SAVEPOINT s; SELECT run('INSERT INTO t VALUES (''$key'') RETURNING key', 1); $probe; $ending");

	is($output, "1\nt|t", "$key: the transaction sees its key");
	is($errors, q{}, "$key: it ends with no error");
	is(sql($node, "$probe, EXISTS (SELECT FROM t WHERE key = '$key')"),
		"$is_kept|$is_kept|$is_kept", "$key: the filter agrees with the table");
}

is(sql($node, q{SELECT run('DELETE FROM t RETURNING key', 1); SELECT * FROM bloom_check('counted')}),
	"1\n0|0", 'a DELETE is counted as far as it got');

done_testing();
