# pg_repack loses no change that is made while it runs.
use strict;
use warnings;
use BloomTest qw(start_node sql start_pgbench);
use IPC::Run;
use Test::More;

my $node = start_node('main');

plan skip_all => 'this PostgreSQL has no pg_repack'
  unless sql($node, q{SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_repack'});

# The table "remembered" is the exact set of what "urls" was told.
sql(
	$node, q{
	CREATE EXTENSION pg_repack;
	CREATE SEQUENCE ids;
	CREATE TABLE t (key text PRIMARY KEY);
	CREATE TABLE remembered (key text PRIMARY KEY);
	SELECT bloom_track('t', 'key', 1e-9), bloom_track('t', 'key', name => 'counted'),
		bloom_create_table('urls', 1000, 1e-9);
	CREATE PROCEDURE add_keys(how_many integer) LANGUAGE sql AS $$
		INSERT INTO t SELECT 'key' || nextval('ids') FROM generate_series(0, how_many);
		DELETE FROM t WHERE key = (SELECT 'key' || currval('ids'));
		WITH new AS MATERIALIZED (SELECT 'url' || nextval('ids') AS key FROM generate_series(1, how_many))
		INSERT INTO remembered SELECT key FROM new WHERE bloom_remember('urls', key) $$;
	CALL add_keys(1000)}
);
my $written = 1000;
my @repack = ('pg_repack', '-h', $node->host, '-p', $node->port, '-d', 'postgres');

sub all_keys_are_seen
{
	my ($name) = @_;

	return is(
		sql(
			$node, q{
		SELECT count(*) FROM t WHERE bloom_seen('t_key_bloom', key);
		SELECT count(*) FROM remembered WHERE bloom_seen('urls', key);
		SELECT * FROM bloom_check('counted')}
		),
		"$written\n$written\n0|0",
		$name
	);
}

# Between its copy and its swap, pg_repack waits for older transactions.  An open one
# holds it there while keys are logged and folded.
for my $table (qw(t t_key_bloom counted urls))
{
	my $file = "SELECT pg_relation_filenode('$table')";
	my $old_file = sql($node, $file);
	my $older = $node->background_psql('postgres');

	$older->query_safe('BEGIN');
	my $run = IPC::Run::start([ @repack, '-t', $table ], '>&', \my $output);

	$node->poll_query_until('postgres', qq{SELECT to_regclass('repack.table_' || '$table'::regclass::oid) IS NOT NULL})
	  or die "pg_repack did not copy $table\n";
	sql($node, 'CALL add_keys(20000); CALL add_keys(100); CALL add_keys(1)');
	$written += 20_101;
	$older->query_safe('COMMIT');
	$older->quit;
	ok($run->finish, "$table: pg_repack succeeds") or diag $output;
	isnt(sql($node, $file), $old_file, "$table: it is rewritten");
	all_keys_are_seen("$table: no key is lost");
}

my ($writers, $report) = start_pgbench($node, 'CALL add_keys(20)', qw(--client=2 --transactions=300));
do
{
	$node->command_ok(\@repack, 'the database is repacked beside writers');
	$writers->pump_nb;
} while $writers->pumpable;
ok($writers->finish, 'the writers go on') or diag ${$report};
$written += 2 * 300 * 20;
all_keys_are_seen('none of their keys is lost');

done_testing();
