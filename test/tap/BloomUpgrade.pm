# What an earlier release stored opens whole and goes on working.  test/run.sh builds each
# release from the git history, into the server in INSTALL_1_0 or INSTALL_1_1.
#
# The schema "bits" has filters of Bloom bits.  From 1.1 on, "whole" has the same with whole
# hashes, some of them forgotten.  upgrade_model.sql records the keys that each must hold.
package BloomUpgrade;

use strict;
use warnings;
use BloomTest qw(start_node sql start_statement finish_statement copy_database);
use Exporter 'import';
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(start_release check_upgrade reopen opens_whole is_updated goes_on);

my $VERSION_QUERY = q{SELECT extversion FROM pg_extension WHERE extname = 'bloomx'};
my $DESCRIPTION = q{
	SELECT md5(sized::bytea), md5(shaped::bytea), md5(empty::bytea) FROM built;
	SELECT name, md5(f::bytea), bloom_count(f) FROM stored ORDER BY name;
	SELECT filter, source, key_columns, p, key_type FROM bloom_tables WHERE filter::text !~ 'unused|vacant' ORDER BY filter::text;
	SELECT filter, source, keys, p FROM bloom_tables WHERE filter::text ~ 'unused|vacant' ORDER BY filter::text};

# The schemas that the release under test has, and what it gave for $DESCRIPTION.
my (@schemas, $description);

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
SELECT bloom_track('s.plain', 'key', $p), bloom_track('s.plain', 'id, key', $p),
	bloom_track('s.parted', 'key', $p), bloom_track('s.vacant', 'key', $p);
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
			q{
			CREATE FUNCTION s.same(key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN key; END';
			SELECT bloom_track('s.parted', 's.same(key)');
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
	is(sql($node, $VERSION_QUERY), $release, "the old server runs $release");
	sql($node, 'CREATE DATABASE empty TEMPLATE postgres; CREATE ROLE app');
	sql($node, slurp_file(__FILE__ =~ s/BloomUpgrade[.]pm$/upgrade_model.sql/r));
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

sub check_standby
{
	my ($old) = @_;
	my $standby = reopen($old, 'standby', as_standby => 1);

	opens_whole($standby, 'postgres');
	write_in_every_way($old, 'replayed');
	$old->wait_for_catchup($standby);
	holds_its_keys($standby, 'replayed', 'it follows a primary that has the old library');
	return $standby;
}

sub check_before_update
{
	my ($new, $standby) = @_;
	my $reader = $standby->background_psql('not_updated');

	opens_whole($new, 'not_updated');
	like(
		($new->psql('not_updated', q{SELECT bloom_track('bits.vacant', 'id', 1e-9)}))[2],
		qr/older than its library/,
		'tracking another key has to wait for the update'
	);
	is($reader->query_safe('SELECT count(*) FROM mistakes()'), '0', 'a connection to a standby reads the old rows');
	goes_on($new, 'not_updated');
	$new->wait_for_catchup($standby);
	is($reader->query_safe('SELECT count(*) FROM mistakes()'), '0', 'and the rows that replace them');
	$reader->quit;

	sql($new, 'CREATE DATABASE written TEMPLATE not_updated');
	rebuilds($new, 'not_updated');
	sql($new, 'ALTER EXTENSION bloomx UPDATE', 'written');
	holds_its_keys($new, 'written', 'the update keeps what the new library wrote before it');
	return is_updated($new, 'written');
}

sub check_update
{
	my ($new) = @_;

	sql($new, 'ALTER EXTENSION bloomx UPDATE', 'updated');
	is(
		sql($new, $VERSION_QUERY, 'updated'),
		sql($new, q{SELECT default_version FROM pg_available_extensions WHERE name = 'bloomx'}),
		'the extension is updated'
	);
	is(
		sql(
			$new,
			for_all(
				join ' UNION ',
				map { "SELECT bucket FROM s.$_ WHERE segment = -1 AND bucket < 10" }
				  qw(urls plain_key_bloom parted_key_bloom)
			),
			'updated'
		),
		join("\n", (3) x @schemas),
		'and its tables are converted'
	);
	opens_whole($new, 'updated');
	is_updated($new, 'updated');
	goes_on($new, 'updated');
	sql($new, 'SELECT bloom_repair(filter) FROM bloom_tables WHERE source IS NOT NULL;' . note_rows('true'), 'updated');
	holds_its_keys($new, 'updated', 'a repair keeps the deleted keys');
	return rebuilds($new, 'updated');
}

# This is the changelog's step to the new default.
sub check_switch
{
	my ($new) = @_;

	sql(
		$new, q{
		ALTER EXTENSION bloomx UPDATE;
		SELECT bloom_rebuild(filter, keep_deleted => false) FROM bloom_tables WHERE source IS NOT NULL AND p = 0;
		DELETE FROM whole.plain WHERE id % 1000 = 0;
		DELETE FROM whole.parted WHERE ctid = (SELECT min(ctid) FROM whole.parted_1 WHERE id = 2) OR id = 3;
		TRUNCATE whole.parted_3_0;
		CALL note_rows('whole.plain', false);
		CALL note_rows('whole.parted', false)}, 'switched'
	);
	holds_its_keys($new, 'switched', 'a filter that is switched to counting follows deletes');
	return is(
		sql($new, 'SELECT DISTINCT missing, extra FROM bloom_tables, bloom_check(filter) WHERE p = 0', 'switched'),
		'0|0', 'and has the right counts');
}

sub check_dump
{
	my ($from, $new, $database, $option) = @_;

	sql($new, "CREATE DATABASE $database");
	is(copy_database($from, [ $new, $database ], $option), q{}, 'it restores') or return;
	sql($new, note_rows('true'), $database);
	holds_its_keys($new, $database, 'filter tables hold the dumped keys and those of their sources');
	return is_updated($new, $database);
}

# The old release leaves a prepared transaction in each of these databases.  The new one
# begins the first statement, which may have to wait, before it ends that with the second.
sub prepared_cases
{
	my $write = for_all(
		q{
		CALL add_rows('s.plain', 31000, 31099);
		CALL add_rows('s.parted', 31000, 31099);
		CALL remember('s.urls', 30050, 30150)}
	);

	return (
		committed => [ $write, 'COMMIT' ],
		rolled_back => [ $write, 'ROLLBACK' ],
		updated_beside => [ 'ALTER EXTENSION bloomx UPDATE', 'COMMIT' ]
	);
}

sub prepare
{
	my ($old, $database) = @_;

	return sql(
		$old,
		'BEGIN;' . for_all(
			q{
			CALL remember('s.urls', 30000, 30099);
			CALL remember('s.unused', 1, 5);
			CALL add_rows('s.plain', 30000, 30099);
			CALL add_rows('s.parted', 30000, 30099)}
		  )
		  . for_whole(q{CALL forget('s.urls', 700, 799); CALL forget('s.plain_key_bloom', 700, 799)})
		  . "PREPARE TRANSACTION '$database'",
		$database
	);
}

sub check_prepared
{
	my ($new) = @_;
	my %cases = prepared_cases();

	holds_its_keys($new, 'committed', 'its changes are not seen yet');
	for my $database (sort keys %cases)
	{
		my ($statements, $ending) = @{ $cases{$database} };
		my $job = start_statement($new, $statements, $database);

		sql($new, "$ending PREPARED '$database'", $database);
		is(finish_statement($job), q{}, "$database: the statement beside it finishes");
		holds_its_keys($new, $database, "$database: the filters follow the outcome");
	}
	return is_updated($new, 'updated_beside');
}

# In this mode pg_dump spells out every member of an extension, with its comment and rights.
sub catalog
{
	my ($node, $database) = @_;
	my ($dump) = run_command([ 'pg_dump', '--binary-upgrade', '--schema-only', $node->connstr($database) ]);

	return [ grep { !/^(?:--|\\|$)|binary_upgrade_set_next/ } split /\n/, $dump ];
}

sub check_catalog
{
	my ($new) = @_;

	sql($new, 'CREATE DATABASE installed');
	sql($new, 'CREATE EXTENSION bloomx', 'installed');
	sql($new, 'ALTER EXTENSION bloomx UPDATE', 'empty');
	my $installed = catalog($new, 'installed');

	ok((grep { /^CREATE FUNCTION public\.bloom_track\(/ } @{$installed}), q{the dump lists the extension's members});
	return is_deeply(catalog($new, 'empty'), $installed, 'an updated install has the catalog of a new one');
}

# Runs the checks that every release must pass.  Returns a server that has the old one's
# databases and the new library.
sub check_upgrade
{
	my ($old) = @_;
	my %prepared = prepared_cases();
	my $new;

	sql($old, "CREATE DATABASE $_ TEMPLATE postgres") for qw(replayed not_updated updated), keys %prepared;
	prepare($old, $_) for keys %prepared;
	subtest 'on a standby' => sub { $new = check_standby($old) };
	$new->promote;
	subtest 'with a prepared transaction' => sub { check_prepared($new) };
	sql($new, "DROP DATABASE $_") for 'replayed', keys %prepared;

	my $standby = reopen($new, 'second_standby', as_standby => 1);

	subtest 'before ALTER EXTENSION UPDATE' => sub { check_before_update($new, $standby) };
	$standby->stop;
	subtest 'after ALTER EXTENSION UPDATE' => sub { check_update($new) };
	if (grep { $_ eq 'whole' } @schemas)
	{
		sql($new, 'CREATE DATABASE switched TEMPLATE postgres', 'template1');
		subtest 'without keep_deleted' => sub { check_switch($new) };
	}
	for my $option (qw(--format=plain --format=custom --rows-per-insert=1000))
	{
		my $database = 'from' . $option =~ s/\W+/_/gr;

		subtest "from a dump with $option" =>
		  sub { check_dump([ $old, 'postgres' ], $new, $database, $option) and goes_on($new, $database) };
	}
	subtest 'from a dump that the new library made before the update' =>
	  sub { check_dump([ $new, 'not_updated' ], $new, 'from_new_library', '--format=plain') };
	subtest 'the catalog' => sub { check_catalog($new) };
	return $new;
}

1;
