# bloom_check works on a standby, and the primary's repair mends the standby's filter too.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Cluster;
use Test::More;

my $primary = start_node('primary', streaming => 1);

sql(
	$primary, q{
	CREATE TABLE t (id integer) PARTITION BY RANGE (id);
	CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (1) TO (501);
	CREATE TABLE t_2 PARTITION OF t DEFAULT;
	INSERT INTO t SELECT generate_series(1, 1000);
	SELECT bloom_track('t', 'id', name => 'counted'), bloom_track('t', 'id', keep_deleted => true, name => 'kept');
	SELECT bloom_create_table('alone'), bloom_load('alone', 'TABLE t')}
);
$primary->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'backup', has_streaming => 1);
$standby->start;

# Runs statements on the primary, and returns the result or the SQLSTATE of each filter's check on the standby.
sub checks_after
{
	my ($statements) = @_;

	sql($primary, $statements);
	$primary->wait_for_catchup($standby);
	return join q{ }, map { on_standby("SELECT bloom_check('$_')") } qw(counted kept alone);
}

sub on_standby
{
	my ($query) = @_;
	my (undef, $output, $errors) = $standby->psql('postgres', "\\set VERBOSITY sqlstate\n$query");

	return $errors =~ /ERROR: +(\w+)/ ? $1 : $output;
}

is(checks_after('DELETE FROM t WHERE id % 10 = 0'), '(0,0) (0,0) (0,0)', 'sound filters pass');
is(
	checks_after(
			'ALTER TABLE t_1 DISABLE TRIGGER ALL; UPDATE t SET id = id + 9 WHERE id = 1; DELETE FROM t WHERE id = 2;'
		  . 'ALTER TABLE t_2 DISABLE TRIGGER ALL; INSERT INTO t VALUES (2000)'
	),
	'(2,2) (1,0) (0,0)',
	'stale filters are compared with their source'
);
is(on_standby(q{SELECT bloom_repair('counted')}), '25006', 'a standby cannot repair');
is(checks_after('SELECT bloom_repair()'), '(0,0) (0,0) (0,0)', q{the primary's repair arrives});

my $damage = q{
	SELECT format('DROP TRIGGER %I ON %s', tgname, filter), format('UPDATE %s SET checksum = checksum # 1 WHERE segment >= 0', filter)
	FROM bloom_tables JOIN pg_trigger ON tgrelid = filter \gexec};
is(checks_after($damage), 'XX001 XX001 XX001', 'altered rows are found');
is(checks_after('SELECT bloom_repair()'), '(0,0) (0,0) XX001', 'and mended where there is a source');
is(on_standby(q{SELECT bloom_seen_each('counted', ARRAY[1, 10, 2000])}), '{f,t,t}', 'the standby has the right keys');

done_testing();
