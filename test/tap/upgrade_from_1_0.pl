# What release 1.0 stored opens whole and goes on tracking.  test/run.sh builds that
# release from git history, into the server in INSTALL_1_0.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

plan skip_all => 'building release 1.0 needs the git history and PostgreSQL 15 to 18' unless $ENV{INSTALL_1_0};

my $old = start_node('old', install_path => $ENV{INSTALL_1_0});
my $version = q{SELECT extversion FROM pg_extension WHERE extname = 'bloomx'};

is(sql($old, $version), '1.0', 'the old server runs 1.0');
sql(
	$old, q{
	CREATE DATABASE updated_empty TEMPLATE postgres;
	CREATE ROLE app;
	GRANT CREATE ON SCHEMA public TO app;
	CREATE FUNCTION keys(first integer, last integer) RETURNS text[] LANGUAGE sql
	RETURN ARRAY(SELECT 'key' || generate_series(first, last));

	CREATE VIEW built AS SELECT bloom_agg(key) AS sized, bloom_agg(key, 5000, 1e-9) AS shaped,
		bloom_agg(key) FILTER (WHERE false) AS empty FROM unnest(keys(1, 5000)) AS key;

	CREATE TABLE stored (name text, count integer, f bloom);
	INSERT INTO stored VALUES
		('empty', 0, bloom_new(1000, 1e-9)),
		('exact', 10, bloom_add_all(bloom_new(1000, 1e-9), keys(1, 10))),
		('layered', 5000, bloom_add_all(bloom_new(5000, 1e-9), keys(1, 5000))),
		('grown', 5000, bloom_add_all(bloom_add_all(bloom_new(100, 1e-9), keys(1, 100)), keys(101, 5000)));

	SELECT bloom_create_table('unused', 5000, 1e-9), bloom_create_table('urls', 1000, 1e-9);
	SELECT bloom_load('urls', 'SELECT unnest(keys(1, 1000))');
	SELECT FROM bloom_remember_each('urls', keys(1001, 20000));
	SELECT FROM bloom_remember_each('urls', keys(20001, 20100));

	CREATE TABLE plain (id integer, key text);
	CREATE TABLE parted (id integer, key text) PARTITION BY RANGE (id);
	CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (1) TO (10000);
	CREATE TABLE parted_2 PARTITION OF parted FOR VALUES FROM (10000) TO (30000);
	CREATE TABLE vacant (key text);
	ALTER TABLE parted OWNER TO app;
	INSERT INTO plain SELECT i, 'key' || i FROM generate_series(1, 20000) AS i;
	SELECT bloom_track('plain', 'key', 1e-9), bloom_track('plain', 'id, key', 1e-9),
		bloom_track('parted', 'key', 1e-9), bloom_track('vacant', 'key', 1e-9);
	INSERT INTO plain SELECT i, 'key' || i FROM generate_series(20001, 20100) AS i;
	INSERT INTO parted TABLE plain;
	DELETE FROM plain WHERE id IN (1, 20100);
	DELETE FROM parted WHERE id IN (1, 20100)}
);
is(sql($old, "SELECT bool_or(bucket >= 0), bool_or(segment >= 0 AND bloom_count(filter) > 64) FROM $_"),
	't|t', "$_ has log rows and folded segments")
  for qw(urls plain_key_bloom plain_id_key_bloom);
sql($old, "CREATE DATABASE $_ TEMPLATE postgres") for qw(not_updated updated);

my $description = q{
	SELECT md5(sized::bytea), md5(shaped::bytea), md5(empty::bytea) FROM built;
	SELECT name, md5(f::bytea), bloom_count(f) FROM stored ORDER BY name;
	SELECT filter, source, key_columns, p, key_type FROM bloom_tables WHERE filter::text !~ 'unused|vacant' ORDER BY filter::text;
	SELECT filter, source, keys, p FROM bloom_tables WHERE filter::text ~ 'unused|vacant' ORDER BY filter::text};
my $original = sql($old, $description);

# The keys of deleted rows count too: a filter that was refilled from its source would lack them.
sub opens_whole
{
	my ($node, $database) = @_;

	is(sql($node, $description, $database), $original, 'values and filter tables are described as they were');
	is(
		sql(
			$node, q{
		SELECT count(*) FROM stored, generate_series(1, 6000) AS i WHERE bloom_contains(f, 'key' || i) <> (i <= count);
		SELECT count(*) FROM stored WHERE NOT bloom_add(f, 'more') @> 'more'::text}, $database
		),
		"0\n0",
		'values hold their keys and take more'
	);
	is(
		sql(
			$node, q{
		SELECT f | bloom_add_all(bloom_new(5000, 1e-9), keys(1, 5000)) = f, p FROM stored, bloom_info(f) WHERE name = 'layered'},
			$database
		),
		't|1e-09',
		'a value keeps its p, and unites with a new one of its shape'
	);
	for my $probe (
		q{'urls', 'key' || i},
		q{'plain_key_bloom', 'key' || i},
		q{'parted_key_bloom', 'key' || i},
		q{'plain_id_key_bloom', bloom_key(i, 'key' || i)}
	  )
	{
		is(
			sql(
				$node, "SELECT count(*), max(i) FROM generate_series(1, 21000) AS i WHERE bloom_seen($probe)",
				$database
			),
			'20100|20100',
			"bloom_seen($probe) finds its keys and no others"
		);
	}
	return is(sql($node, q{SELECT bloom_seen('unused', 'key1'), bloom_seen('vacant_key_bloom', 'key1')}, $database),
		'f|f', 'empty filter tables are empty');
}

sub goes_on
{
	my ($node, $database) = @_;
	my $seen = q{
		SELECT count(*) FROM plain WHERE bloom_seen('plain_key_bloom', key) AND bloom_seen('plain_id_key_bloom', bloom_key(id, key));
		SELECT count(*) FROM parted WHERE bloom_seen('parted_key_bloom', key);
		SELECT count(*) FROM vacant WHERE bloom_seen('vacant_key_bloom', key)};

	is(
		sql(
			$node, q{
		SELECT count(*) FROM unnest(bloom_remember_each('urls', keys(20001, 40000))) AS is_new WHERE is_new;
		SELECT true = ALL (bloom_seen_each('urls', keys(1, 40000)));
		SELECT bloom_remember('unused', 1);
		SELECT bloom_remember('unused', 1)}, $database
		),
		"19900\nt\nt\nf",
		'filter tables remember'
	);
	sql(
		$node, q{
		INSERT INTO plain SELECT i, 'new' || i FROM generate_series(1, 20000) AS i;
		UPDATE plain SET key = 'updated' WHERE key = 'key2';
		INSERT INTO vacant VALUES ('first');
		INSERT INTO parted_1 VALUES (1, 'direct');
		SET ROLE app;
		CREATE TABLE parted_3 PARTITION OF parted FOR VALUES FROM (30000) TO (40000);
		CREATE TABLE parted_4 AS SELECT 40000 AS id, 'attached' AS key;
		ALTER TABLE parted ATTACH PARTITION parted_4 FOR VALUES FROM (40000) TO (50000);
		RESET ROLE;
		SET session_replication_role = replica;
		INSERT INTO parted VALUES (30000, 'as replica')}, $database
	);
	is(sql($node, $seen, $database), "40098\n20101\n1", 'tracking goes on');
	sql(
		$node, q{
		SELECT bloom_rebuild('plain_key_bloom'), bloom_rebuild('plain_id_key_bloom');
		INSERT INTO plain VALUES (0, 'after the rebuild');
		TRUNCATE parted;
		INSERT INTO parted VALUES (1, 'after the truncate')}, $database
	);
	return is(
		sql(
			$node, "$seen; SELECT bloom_seen('plain_key_bloom', 'key1'), bloom_seen('parted_key_bloom', 'key2')",
			$database
		),
		"40099\n1\n1\nf|f",
		'a rebuild and a TRUNCATE drop old keys, and no others'
	);
}

sub check
{
	my ($name, $node, $database) = @_;

	return subtest $name => sub {
		opens_whole($node, $database);
		goes_on($node, $database);
	};
}

# The old data directory, under the new library.
$old->stop;
$old->backup_fs_cold('files');
$old->start;
my $new = PostgreSQL::Test::Cluster->new('new');
$new->init_from_backup($old, 'files');
$new->start;

check('before ALTER EXTENSION UPDATE', $new, 'not_updated');
sql($new, 'ALTER EXTENSION bloomx UPDATE', $_) for qw(updated updated_empty not_updated);
isnt(sql($new, $version, 'updated'), '1.0', 'the extension is updated');
check('after ALTER EXTENSION UPDATE', $new, 'updated');
is(sql($new, q{SELECT count(*) FROM plain WHERE bloom_seen('plain_key_bloom', key)}, 'not_updated'),
	'40099', 'the update keeps what the new library wrote before it');

for my $format (qw(plain custom))
{
	sql($new, "CREATE DATABASE $format");
	is(copy_database([ $old, 'postgres' ], [ $new, $format ], "--format=$format"),
		q{}, "a $format dump of 1.0 restores")
	  and check("from the $format dump", $new, $format);
}

# In this mode pg_dump spells out every member of an extension, with its comment and rights.
sub catalog
{
	my ($database) = @_;
	my ($dump) = run_command([ 'pg_dump', '--binary-upgrade', '--schema-only', $new->connstr($database) ]);

	return [ grep { !/^(?:--|\\|$)|binary_upgrade_set_next/ } split /\n/, $dump ];
}

sql($new, 'CREATE DATABASE installed');
sql($new, 'CREATE EXTENSION bloomx', 'installed');
my $installed = catalog('installed');
ok((grep { /^CREATE FUNCTION public\.bloom_track\(/ } @{$installed}), q{the dump lists the extension's members});
is_deeply(catalog('updated_empty'), $installed, 'an updated install has the catalog of a new one');

done_testing();
