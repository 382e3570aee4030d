# The manual's commands for dumping one tracked table, and a dump that was edited.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('main');
my $directory = PostgreSQL::Test::Utils::tempdir;

# Key 1 is deleted and forgotten, and key 2 is only deleted.
sql(
	$node, q{
	CREATE TABLE t AS SELECT generate_series(1, 5) AS id;
	CREATE TABLE parted (id integer) PARTITION BY LIST (id);
	CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (3);
	CREATE TABLE parted_2 PARTITION OF parted DEFAULT;
	SELECT bloom_track('t', 'id'), bloom_track('t', 'id', keep_deleted => true, name => 't_kept'), bloom_track('parted', 'id');
	DELETE FROM t WHERE id <= 2;
	INSERT INTO parted TABLE t;
	SELECT bloom_forget('t_kept', 1);
	CREATE DATABASE edited;
	CREATE DATABASE with_filters;
	CREATE DATABASE with_partitions;
	CREATE DATABASE without_filters}
);

# The keys from 1 to 9 that each filter of a database has.
sub contents
{
	my ($database, $statements) = @_;
	return sql(
		$node, qq{
		$statements;
		SELECT filter, ARRAY(SELECT i FROM generate_series(1, 9) AS i WHERE bloom_seen(filter, i)), bloom_check(filter)
		FROM bloom_tables ORDER BY filter::text}, $database
	);
}

my @from = ($node, 'postgres');
is(copy_database(\@from, [ $node, 'with_filters' ], qw(-e bloomx -t t -t t_id_bloom -t t_kept)),
	q{}, 'a table is restored with its filters and the extension');
is(
	contents('with_filters', 'UPDATE t SET id = 6 WHERE id = 3'),
	"t_id_bloom|{4,5,6}|(0,0)\nt_kept|{2,3,4,5,6}|(0,0)",
	'and tracking goes on'
);
is(copy_database(\@from, [ $node, 'with_partitions' ], qw(-e bloomx -t parted -t parted_*)),
	q{}, 'so is a partitioned table');
is(contents('with_partitions', 'TRUNCATE parted_1'), 'parted_id_bloom|{4,5}|(0,0)', 'and its partitions are followed');

# Without its filters, the table needs no extension, once the triggers are left out.
my $archive = "$directory/archive";
$node->command_ok([ qw(pg_dump --no-sync -Fc -t t -t parted -t parted_? -f), $archive, 'postgres' ],
	'tables are dumped alone');
IPC::Run::run([ 'pg_restore', '-l', $archive ], '|', [ 'grep', '-v', 'TRIGGER .* bloomx_' ], '>', "$directory/list")
  or die "the archive was not listed\n";
$node->command_ok([ qw(pg_restore --exit-on-error -d without_filters -L), "$directory/list", $archive ],
	'and restored without the triggers');
is(sql($node, 'INSERT INTO t TABLE parted; SELECT count(*) FROM t', 'without_filters'), 6, 'they have their rows');

# A row is added to the source's COPY, and another is taken out.
IPC::Run::run([ 'pg_dump', $node->connstr('postgres') ], '>', \my $script) or die "pg_dump failed\n";
$script =~ s/^(COPY public[.]t [(]id[)] FROM stdin;\n)3\n/${1}9\n/m or die "the dump has no rows of t\n";
sql($node, $script, 'edited');
is(
	contents('edited', q{}),
	"parted_id_bloom|{3,4,5}|(0,0)\nt_id_bloom|{4,5,9}|(0,0)\nt_kept|{2,3,4,5,9}|(0,0)",
	'the filters follow the rows of an edited dump'
);

done_testing();
