# A new install has the same objects as each updated release, and one migration gives every database the same schema.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('main', bare => 1);

# The dump of a new database, without the lines that only name OIDs, transactions or the dump itself.
sub schema_after
{
	my ($database, $statements, @options) = @_;

	sql($node, "CREATE DATABASE $database");
	sql($node, $statements, $database);
	my ($dump) = run_command([ 'pg_dump', '--schema-only', @options, $node->connstr($database) ]);

	return [ grep { !/^(?:--|\\|SET relfrozenxid|SELECT pg_catalog.binary_upgrade_set_next)/ } split /\n+/, $dump ];
}

# With that option the dump has the extension's members, with their comments and rights.
my $new = schema_after('new', 'CREATE EXTENSION bloomx', '--binary-upgrade');

cmp_ok(scalar(grep { /^CREATE FUNCTION/ } @{$new}), '>', 100, 'the dump has the members');
for my $version (qw(1.0 1.1 1.2))
{
	my $update = "CREATE EXTENSION bloomx VERSION '$version'; ALTER EXTENSION bloomx UPDATE";

	is_deeply(schema_after("from_$version" =~ tr/./_/r, $update, '--binary-upgrade'), $new, "an update from $version");
}

my $migration = q{
	CREATE EXTENSION bloomx;
	CREATE TABLE t (day integer, id uuid, email text) PARTITION BY LIST (day);
	CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
	INSERT INTO t VALUES (1, gen_random_uuid(), 'a');
	SELECT bloom_unique('t', 'id'), bloom_track('t', 'lower(email)', 0.001)};
my $first = schema_after('first', $migration);

is(scalar(grep { /^CREATE CONSTRAINT TRIGGER/ } @{$first}), 5, 'the dump has the triggers');
is_deeply(schema_after('second', $migration), $first, 'two databases have the same schema');

done_testing();
