# A database of an earlier release, and what must hold for it under the new library.
# test/run.sh builds each release from the git history, into the server in INSTALL_1_0,
# INSTALL_1_1 or INSTALL_1_2.
#
# The schema "bits" has filters of Bloom bits.  From 1.1 on, "whole" has the same with whole
# hashes, some of them forgotten.  upgrade_model.sql records the keys that each must hold.
package BloomRelease;

use strict;
use warnings;
use BloomTest qw(start_node sql);
use Exporter 'import';
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(start_release reopen version_in for_all for_whole note_rows write_in_every_way
  holds_its_keys opens_whole is_updated goes_on rebuilds);

my $DESCRIPTION = q{
	SELECT md5(sized::bytea), md5(shaped::bytea), md5(empty::bytea) FROM built;
	SELECT name, md5(f::bytea), bloom_count(f) FROM stored ORDER BY name;
	SELECT filter, source, key_columns, p, key_type FROM bloom_tables WHERE filter::text !~ 'unused|vacant' ORDER BY filter::text;
	SELECT filter, source, keys, p FROM bloom_tables WHERE filter::text ~ 'unused|vacant' ORDER BY filter::text};

# The schemas that the release under test has, and what it gave for $DESCRIPTION.
my (@schemas, $description);

# From 1.2 on, a tracked filter has to be told to keep deleted keys.
my $keep;

# The statements once for each schema, which they name as "s".
sub for_schemas
{
	my ($statements, @names) = @_;

	return join q{}, map { $statements =~ s/\bs[.]/$_./gr . ";\n" } @names;
}

sub for_all { my ($statements) = @_; return for_schemas($statements, @schemas) }

sub for_whole
{
	my ($statements) = @_;

	return for_schemas($statements, grep { $_ eq 'whole' } @schemas);
}

sub version_in
{
	my ($node, $database) = @_;

	return sql($node, q{SELECT extversion FROM pg_extension WHERE extname = 'bloomx'}, $database);
}

sub store_values
{
	my ($node) = @_;

	return sql(
		$node, q{
		CREATE VIEW built AS SELECT bloom_agg(key) AS sized, bloom_agg(key, 5000, 1e-9) AS shaped,
			bloom_agg(key) FILTER (WHERE false) AS empty FROM unnest(keys(1, 5000)) AS key;
		CREATE TABLE stored (name text, count integer, f bloom);
		INSERT INTO stored VALUES
			('empty', 0, bloom_new(1000, 1e-9)),
			('exact', 10, bloom_add_all(bloom_new(1000, 1e-9), keys(1, 10))),
			('layered', 5000, bloom_add_all(bloom_new(5000, 1e-9), keys(1, 5000))),
			('grown', 5000, bloom_add_all(bloom_add_all(bloom_new(100, 1e-9), keys(1, 100)), keys(101, 5000)));}
		  . for_whole(
			q{INSERT INTO stored SELECT 'list', 5000, bloom_remove_all(bloom_agg(key, NULL, 0), keys(5001, 5500))
			FROM unnest(keys(1, 5500)) AS key}
		  )
	);
}

# Each statement commits by itself.  A large one is folded into the segments, and small ones
# stay in the log.  The loads make some bases so large that a fold puts runs beside them.
sub store_tables
{
	my ($node) = @_;

	for my $schema (@schemas)
	{
		my $p = $schema eq 'whole' ? 0 : 1e-9;

		sql($node, "CREATE SCHEMA $schema; GRANT ALL ON SCHEMA $schema TO app;" . for_schemas(<<"SQL", $schema));
SELECT bloom_create_table('s.unused', 5000, $p), bloom_create_table('s.urls', 1000, $p);
CREATE TABLE s.plain (id integer, key text);
CREATE TABLE s.vacant (LIKE s.plain);
CREATE TABLE s.parted (LIKE s.plain) PARTITION BY RANGE (id);
CREATE TABLE s.parted_1 PARTITION OF s.parted FOR VALUES FROM (1) TO (10000);
CREATE TABLE s.parted_2 PARTITION OF s.parted FOR VALUES FROM (10000) TO (20000);
CREATE TABLE s.parted_3 PARTITION OF s.parted FOR VALUES FROM (20000) TO (50000) PARTITION BY HASH (id);
CREATE TABLE s.parted_3_0 PARTITION OF s.parted_3 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE s.parted_3_1 PARTITION OF s.parted_3 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE s.parted OWNER TO app;
CALL load_keys('s.urls', 1, 1000);
CALL add_rows('s.plain', 1, 1000);
SELECT bloom_track('s.plain', 'key', $p$keep), bloom_track('s.plain', 'id, key', $p$keep),
	bloom_track('s.parted', 'key', $p$keep), bloom_track('s.vacant', 'key', $p$keep);
CALL add_rows('s.parted', 1, 1000)
SQL
	}
	my $forget = q{
		DELETE FROM s.plain WHERE id BETWEEN %1$d AND %1$d + 49;
		DELETE FROM s.parted WHERE id BETWEEN %1$d AND %1$d + 49;
		CALL forget('s.urls', %1$d, %1$d + 99);
		CALL forget('s.plain_key_bloom', %1$d, %1$d + 99);
		CALL forget('s.parted_key_bloom', %1$d, %1$d + 99)};
	my $add = q{
		CALL remember('s.urls', %1$d, %2$d);
		CALL add_rows('s.plain', %1$d, %2$d);
		CALL add_rows('s.parted', %1$d, %2$d)};

	return sql(
		$node,
		join q{},
		for_whole(
			qq{
			CREATE FUNCTION s.same(key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN key; END';
			SELECT bloom_track('s.parted', 's.same(key)', 0$keep);
			CALL load_keys('s.urls', -400000, 0);
			CALL load_keys('s.plain_key_bloom', -400000, 0)}
		),

		# Keys are added twice, forgotten and added again, on both sides of a fold.
		for_all(sprintf $add, 1, 300),
		for_whole(sprintf $forget, 101),
		for_all(sprintf $add, 1001, 18_000),
		for_all(sprintf $add, 18_001, 20_100),
		for_all(sprintf $add, 191, 400),
		for_whole(sprintf $forget, 251),
		for_whole(sprintf $forget, 17_951),
		for_all(sprintf $add, 341, 345),
		for_all(
			q{
			DELETE FROM s.plain WHERE id IN (1, 20100);
			DELETE FROM s.parted WHERE id IN (1, 20100);
			DROP TABLE s.parted_2}
		)
	);
}

# Starts a server with the release, and fills its database "postgres".
sub start_release
{
	my ($release) = @_;
	my $install = $ENV{ 'INSTALL_' . $release =~ tr/./_/r };

	plan skip_all => "building release $release needs the git history and a PostgreSQL that it supports"
	  unless $install;

	my $node = start_node(
		'old',
		install_path => $install,
		streaming => 1,
		settings => [ 'max_prepared_transactions = 3', 'wal_keep_size = 1GB', 'jit = off' ]
	);

	@schemas = ('bits', $release eq '1.0' ? () : 'whole');
	$keep = $release ge '1.2' ? ', keep_deleted => true' : q{};
	is(version_in($node, 'postgres'), $release, "the old server runs $release");
	sql($node, 'CREATE DATABASE empty TEMPLATE postgres; CREATE ROLE app');
	sql($node, slurp_file(__FILE__ =~ s/BloomRelease[.]pm$/upgrade_model.sql/r));
	store_values($node);
	store_tables($node);
	$description = sql($node, $DESCRIPTION);
	holds_its_keys($node, 'postgres', 'the old release agrees with the record');
	return $node;
}

# Copies a server's files to a new one.  Unless it is told another, that has the new library.
sub reopen
{
	my ($node, $name, %options) = @_;
	my $copy = PostgreSQL::Test::Cluster->new($name, install_path => $options{install_path});

	$node->stop;
	$node->backup_fs_cold($name);
	$node->start;
	$copy->init_from_backup($node, $name, has_streaming => $options{as_standby});
	$copy->start;
	return $copy;
}

sub holds_its_keys
{
	my ($node, $database, $name) = @_;
	my (undef, $mistakes, $errors) = $node->psql($database, 'SELECT mistakes()');

	return is($mistakes . $errors, q{}, $name);
}

# This only reads.
sub opens_whole
{
	my ($node, $database) = @_;

	is(sql($node, $DESCRIPTION, $database), $description, 'values and filter tables are described as they were');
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
	return holds_its_keys($node, $database, 'filter tables hold their keys, deleted ones too, and no others');
}

# Checks what the update, or a restore into the new release, must have done.
sub is_updated
{
	my ($node, $database) = @_;

	is(
		sql(
			$node, q{
		SELECT DISTINCT source IS NOT NULL, keep_deleted, state FROM bloom_tables ORDER BY 1}, $database
		),
		"f||\nt|t|current",
		'tracked filters are current, and keep deleted keys'
	);
	return is(sql($node, 'SELECT DISTINCT extra FROM bloom_tables, bloom_check(filter)', $database),
		'0', 'bloom_check finds no damage');
}

sub write_in_every_way
{
	my ($node, $database) = @_;

	return sql(
		$node,
		for_whole(
			q{
			CALL forget('s.urls', 1, 120);
			CALL forget('s.plain_key_bloom', 1, 120);
			CALL forget('s.parted_key_bloom', 341, 500)}
		  )
		  . for_all(
			q{
			CALL remember('s.urls', 111, 260);
			CALL remember('s.urls', 20001, 40000);
			CALL remember('s.unused', 1, 2);
			CALL remember('s.unused', 2, 3);
			CALL add_rows('s.plain', 111, 260);
			CALL add_rows('s.plain', 20001, 40000);
			CALL add_rows('s.vacant', 1, 1);
			CALL add_rows('s.parted_1', 111, 260);
			UPDATE s.plain SET id = 40001, key = 'key40001' WHERE id = 900;
			CALL note('s.plain', 40001, 40001, true);
			DELETE FROM s.plain WHERE id BETWEEN 5000 AND 6000;
			DELETE FROM s.parted WHERE id BETWEEN 5000 AND 6000;
			SET ROLE app;
			CREATE TABLE s.parted_5 PARTITION OF s.parted FOR VALUES FROM (50000) TO (60000);
			CREATE TABLE s.parted_6 AS SELECT 60000 AS id, 'key60000' AS key;
			ALTER TABLE s.parted ATTACH PARTITION s.parted_6 FOR VALUES FROM (60000) TO (70000);
			RESET ROLE;
			CALL note('s.parted', 60000, 60000, true);
			SET session_replication_role = replica;
			CALL add_rows('s.parted', 50000, 50000);
			RESET session_replication_role;
			ALTER TABLE s.parted DETACH PARTITION s.parted_3}
		  ),
		$database
	);
}

# Reading the source adds the keys of its rows, even those that were forgotten.
sub note_rows
{
	my ($keep_others) = @_;

	return for_all(join q{;}, map { "CALL note_rows('s.$_', $keep_others)" } qw(plain parted));
}

sub rebuilds
{
	my ($node, $database) = @_;

	sql(
		$node,
		for_all(q{TRUNCATE s.parted; CALL add_rows('s.parted', 7, 8)})
		  . q{SELECT bloom_rebuild(filter) FROM bloom_tables WHERE source::text ~ 'plain';}
		  . note_rows('false')
		  . for_all(q{CALL add_rows('s.plain', 45000, 45000); DELETE FROM s.plain WHERE id = 20001}),
		$database
	);
	return holds_its_keys($node, $database, 'a rebuild and a TRUNCATE drop old keys, and no others');
}

sub goes_on
{
	my ($node, $database) = @_;

	write_in_every_way($node, $database);
	return holds_its_keys($node, $database, 'they remember, forget and track');
}

1;
