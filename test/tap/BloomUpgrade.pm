# Each way in which the database of BloomRelease.pm can meet the new library.
package BloomUpgrade;

use strict;
use warnings;
use BloomRelease qw(reopen version_in for_all for_whole note_rows write_in_every_way
  holds_its_keys opens_whole is_updated goes_on rebuilds);
use BloomTest qw(sql start_statement finish_statement copy_database);
use Exporter 'import';
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(check_upgrade);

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
	) if version_in($new, 'not_updated') eq '1.1';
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

# The first write converts a table.
sub check_first_write
{
	my ($new) = @_;
	my ($snapshot, $first) = map { $new->background_psql('first_write') } 1 .. 2;
	my $write = q{CALL remember('s.urls', %1$d, %2$d); CALL add_rows('s.plain', %1$d, %2$d)};
	my $count = 'SELECT count(*) FROM mistakes()';

	$snapshot->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$first->query_safe('BEGIN; SAVEPOINT undone;' . for_all(sprintf $write, 30_000, 30_999) . 'ROLLBACK TO undone');
	is($first->query_safe($count), '0', 'one that is rolled back leaves the old keys');
	$first->query_safe(for_all(sprintf $write, 31_000, 31_099));
	my $second = start_statement($new, for_all(sprintf $write, 31_050, 31_149), 'first_write');

	$first->query_safe('COMMIT');
	is(finish_statement($second), q{}, 'two at once both finish');
	holds_its_keys($new, 'first_write', 'and lose no key');
	is($snapshot->query_safe($count), '0', 'an older snapshot keeps its keys');
	$_->quit for $snapshot, $first;
	return;
}

# These commands are the first to write their tables, and the update comes after them.
sub check_administration
{
	my ($new) = @_;

	sql(
		$new,
		for_all(
			q{
			CALL load_keys('s.urls', 20000, 21000);
			CALL load_keys(bloom_create_table('s.later', 1000, 1e-9), 1, 100);
			SELECT bloom_untrack('s.plain_id_key_bloom');
			ALTER TABLE s.plain_id_key_bloom RENAME TO alone_id_key_bloom;
			INSERT INTO changes (subject, numbers, are_held)
			SELECT 's.alone', held_by('s.plain'), true;
			ALTER TABLE s.parted DISABLE TRIGGER ALL;
			CALL add_rows('s.parted', 32000, 32099);
			ALTER TABLE s.parted ENABLE TRIGGER ALL;
			CALL note_rows('s.parted', true);
			CALL add_rows('s.plain', 33000, 33099)}
		),
		'administered'
	);
	holds_its_keys($new, 'administered', 'filters are loaded, made, untracked and caught up');
	sql($new, 'ALTER EXTENSION bloomx UPDATE', 'administered');
	holds_its_keys($new, 'administered', 'and the update keeps them');
	return is_updated($new, 'administered');
}

sub check_update
{
	my ($new) = @_;

	sql($new, 'ALTER EXTENSION bloomx UPDATE', 'updated');
	is(
		version_in($new, 'updated'),
		sql($new, q{SELECT default_version FROM pg_available_extensions WHERE name = 'bloomx'}),
		'the extension is updated'
	);
	my $layouts = join ' UNION ',
	  map { "SELECT bucket FROM s.$_ WHERE segment = -1 AND bucket < 10" } qw(urls plain_key_bloom parted_key_bloom);

	like(sql($new, for_all($layouts), 'updated'), qr/\A3(?:\n3)?\z/, 'and its tables are converted');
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
	my ($new, %cases) = @_;

	holds_its_keys($new, 'committed', 'its changes are not seen yet') if $cases{committed};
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

# From 1.1 on, all goes on working between the new library and the update.
sub check_without_update
{
	my ($old) = @_;
	my %prepared = prepared_cases();
	my $new;

	sql($old, "CREATE DATABASE $_ TEMPLATE postgres") for qw(replayed first_write administered), keys %prepared;
	prepare($old, $_) for keys %prepared;
	subtest 'on a standby' => sub { $new = check_standby($old) };
	$new->promote;
	subtest 'with a prepared transaction' => sub { check_prepared($new, %prepared) };
	subtest 'the first write' => sub { check_first_write($new) };
	subtest 'other commands before the update' => sub { check_administration($new) };
	sql($new, "DROP DATABASE $_") for qw(replayed first_write administered), keys %prepared;

	my $standby = reopen($new, 'second_standby', as_standby => 1);

	subtest 'before ALTER EXTENSION UPDATE' => sub { check_before_update($new, $standby) };
	$standby->stop;
	return $new;
}

# The triggers of 1.0 count nothing, so its tracked tables and their filters wait for the update.
sub check_refusals
{
	my ($old) = @_;
	my %prepared = prepared_cases();

	sql($old, 'CREATE DATABASE updated_beside TEMPLATE postgres');
	prepare($old, 'updated_beside');

	my $new = reopen($old, 'new');
	my $seen = q{SELECT bloom_seen_each('bits.urls', ARRAY['key1', 'key20100', 'key20101'])};

	is(sql($new, $seen, 'not_updated'), '{t,t,f}', 'a filter that stands alone answers before the update');
	for my $statement (q{CALL add_rows('bits.plain', 1, 1)}, q{SELECT bloom_seen('bits.plain_key_bloom', 'key1')})
	{
		like(($new->psql('not_updated', $statement))[2], qr/ALTER EXTENSION bloomx UPDATE/, "$statement asks for it");
	}
	subtest 'with a prepared transaction' => sub { check_prepared($new, %prepared{updated_beside}) };
	return $new;
}

# Runs the checks that every release must pass.  Returns a server that has the old one's
# databases and the new library.
sub check_upgrade
{
	my ($old) = @_;
	my $is_first = version_in($old, 'postgres') eq '1.0';

	sql($old, "CREATE DATABASE $_ TEMPLATE postgres") for qw(not_updated updated);

	my $new = $is_first ? check_refusals($old) : check_without_update($old);

	subtest 'after ALTER EXTENSION UPDATE' => sub { check_update($new) };
	if (!$is_first)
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
