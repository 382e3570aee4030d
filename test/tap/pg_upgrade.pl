# After pg_upgrade a tracked filter refuses until bloom_repair, whatever happened to it before.
# Both clusters have the same version, so no second server is needed.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $old = start_node('old');

# Each table has a counting filter and one that keeps deleted keys.  Key 0 is deleted and
# forgotten, and key -1 is only deleted.
for my $table (qw(untouched reenabled unnoticed empty))
{
	sql(
		$old, qq{
		CREATE TABLE $table (id integer);
		SELECT bloom_track('$table', 'id'), bloom_track('$table', 'id', keep_deleted => true, name => '${table}_kept');
		INSERT INTO $table VALUES (0), (-1);
		DELETE FROM $table;
		SELECT bloom_forget('${table}_kept', 0)}
	);
}
sql(
	$old, q{
	INSERT INTO untouched SELECT generate_series(1, 1000);
	SELECT bloom_create_table('alone'), bloom_load('alone', 'TABLE untouched');

	ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
	ALTER TABLE unnoticed DISABLE TRIGGER ALL;
	INSERT INTO unnoticed TABLE untouched;
	SELECT format('ALTER TABLE unnoticed ENABLE ALWAYS TRIGGER %I', tgname)
	FROM pg_trigger WHERE tgrelid = 'unnoticed'::regclass \gexec
	ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS}
);

# The tracked filters that are current.
sub current
{
	my ($node) = @_;
	return sql($node, q{SELECT string_agg(DISTINCT source::text, ' ') FROM bloom_tables WHERE state = 'current'});
}

is(current($old), 'empty reenabled untouched', 'a filter that missed rows is stale before the upgrade');
my $programs = $old->config_data('--bindir');
$old->stop;

my $new = PostgreSQL::Test::Cluster->new('new');
$new->init(extra => [qw(--encoding=UTF8 --locale=C)]);
chdir PostgreSQL::Test::Utils::tempdir or die "chdir: $!\n";
$new->command_ok(
	[
		'pg_upgrade', '--no-sync', '-d', $old->data_dir, '-D', $new->data_dir,
		'-b', $programs, '-B', $programs, '-s', $new->host,
		'-p', $old->port, '-P', $new->port
	],
	'pg_upgrade succeeds'
);
chdir q{/} or die "chdir: $!\n";
$new->start;

is(current($new), q{}, 'every tracked filter is stale afterwards');
like(
	($new->psql('postgres', q{SELECT bloom_seen('untouched_id_bloom', 1)}))[2],
	qr/is stale.*bloom_repair/s,
	'a probe names the way out'
);
is(sql($new, q{SELECT count(*) FROM untouched WHERE bloom_seen('alone', id)}), 1000, 'an untracked filter answers');

# The keys from -1 to 1000 that each of a table's two filters has, and what a check finds.
sub contents
{
	my ($table) = @_;
	return sql(
		$new, qq{
		SELECT min(id), count(*), bloom_check(filter)
		FROM unnest('{${table}_id_bloom, ${table}_kept}'::regclass[]) AS filter, generate_series(-1, 1000) AS id
		WHERE bloom_seen(filter, id) GROUP BY filter ORDER BY filter::text}
	);
}

sql(
	$new, q{
	ALTER TABLE reenabled DISABLE TRIGGER ALL;
	INSERT INTO reenabled SELECT generate_series(1, 1000);
	ALTER TABLE reenabled ENABLE TRIGGER ALL}
);
is(contents('reenabled'), "1|1000|(0,0)\n-1|1001|(0,0)", 'enabling the triggers reads every row');

sql($new, 'DELETE FROM untouched WHERE id = 1; SELECT bloom_repair(); DELETE FROM untouched WHERE id = 2');
is(current($new), 'empty reenabled unnoticed untouched', 'one call repairs all filters');
is(contents('unnoticed'), "1|1000|(0,0)\n-1|1001|(0,0)", 'rows that were missed before the upgrade are seen');
is(contents('untouched'), "3|998|(0,0)\n-1|1001|(0,0)", 'deletes before and after the repair are followed');
sql($new, 'INSERT INTO empty VALUES (1)');
is(contents('empty'), "1|1|(0,0)\n-1|2|(0,0)", 'a table that was empty during the upgrade is followed too');

done_testing();
