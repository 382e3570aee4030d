# Pruning works on a standby, and beside pg_stat_statements and auto_explain in either order of loading.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $LOCKED = q{SELECT string_agg(DISTINCT relation::regclass::text, ' ') FROM pg_locks
	WHERE pid = pg_backend_pid() AND relation::regclass::text ~ '^t_\d+$'};
my $node = start_node('main', streaming => 1);

plan skip_all => 'this PostgreSQL has no pg_stat_statements'
  unless sql($node, q{SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_stat_statements'});

sql(
	$node, q{
	CREATE TABLE t (day integer, id integer) PARTITION BY LIST (day);
	SELECT format('CREATE TABLE t_%s PARTITION OF t FOR VALUES IN (%1$s)', generate_series(0, 9)) \gexec
	INSERT INTO t SELECT i % 10, i FROM generate_series(1, 100) AS i;
	SELECT bloom_unique('t', 'id');
	CREATE EXTENSION pg_stat_statements}
);

for my $libraries ('bloomx, pg_stat_statements, auto_explain', 'auto_explain, pg_stat_statements, bloomx')
{
	$node->append_conf('postgresql.conf', $_)
	  for "shared_preload_libraries = '$libraries'", 'pg_stat_statements.track_planning = on',
	  'auto_explain.log_analyze = on';
	$node->restart;
	my $start = -s $node->logfile;

	is(
		sql(
			$node, qq{
			SELECT FROM pg_stat_statements_reset();
			SET auto_explain.log_min_duration = 0;
			BEGIN; SELECT day FROM t WHERE id = 3; SELECT day FROM t WHERE id = 13; UPDATE t SET day = day WHERE id = 23; $LOCKED; COMMIT}
		),
		"3\n3\nt_3",
		"$libraries: the queries are pruned"
	);
	is(sql($node, q{SELECT calls, rows FROM pg_stat_statements WHERE query LIKE '%WHERE id = $1' ORDER BY query}),
		"2|2\n1|1", 'they are counted as they were written');
	like(
		slurp_file($node->logfile, $start),
		qr/WHERE id = 13;?\n\s*Seq Scan on t_3 t .*actual/,
		'the plan that ran is logged'
	);
}

$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');

$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
is(sql($standby, "BEGIN; SELECT day FROM t WHERE id = 4; $LOCKED"), "4\nt_4", 'a standby prunes');
sql($node, 'UPDATE t SET day = 5 WHERE id = 4; INSERT INTO t VALUES (6, 101)');
$node->wait_for_catchup($standby);
is(sql($standby, "BEGIN; SELECT day FROM t WHERE id = 4; $LOCKED"), "5\nt_5", 'it follows a row that has moved');
is(sql($standby, 'SELECT pruned, fallbacks FROM bloom_stats'), '2|0', 'it has counters of its own');

done_testing();
