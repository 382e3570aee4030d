# Runs docs/recipes/citus.md on a coordinator and two workers, with Bloom bits and with whole
# hashes, and checks what that page promises.
use strict;
use warnings;
use BloomPage qw(steps_of open_session run_in_session check_step);
use BloomTest qw(start_node sql);
use Test::More;

my $coordinator = start_node('coordinator', bare => 1);

plan skip_all => 'this PostgreSQL has no Citus'
  unless sql($coordinator, q{SELECT count(*) FROM pg_available_extensions WHERE name = 'citus'});

my @workers = map { start_node("worker_$_", bare => 1) } 1, 2;
my $host = $coordinator->host;
my @steps = steps_of('docs/recipes/citus.md');
my $database;

for my $node ($coordinator, @workers)
{
	$node->append_conf('postgresql.conf', $_)
	  for q{shared_preload_libraries = 'citus, bloomx'}, "citus.local_hostname = '$host'", 'citus.shard_count = 4',
	  'citus.enable_statistics_collection = off', 'max_connections = 100', 'work_mem = 64kB';
	$node->restart;
}

sub query { my ($statements) = @_; return sql($coordinator, $statements, $database) }

sub error_of { my ($statements) = @_; return ($coordinator->psql($database, $statements))[2] }

sub start_cluster
{
	($database) = @_;
	for my $node ($coordinator, @workers)
	{
		sql($node, "CREATE DATABASE $database");
		sql($node, 'CREATE EXTENSION citus', $database);
	}
	query("SELECT citus_set_coordinator_host('$host', ${\ $coordinator->port})");
	query("SELECT citus_add_node('$host', ${\ $_->port})") for @workers;
	return;
}

# The page's statement that matches a pattern.
sub statement_like
{
	my ($pattern) = @_;
	my ($found) = grep { $_ =~ $pattern } map { split /;/, $_->{code} } @steps;

	return $found // die "the page has no statement like $pattern\n";
}

sub runs_on_workers
{
	my ($name, $statement) = @_;
	my $plan = query("EXPLAIN (COSTS OFF) $statement");

	like($plan, qr/\ACustom Scan \(Citus Adaptive\)\n +Task Count: 4\n/, "$name runs on the workers");
	return unlike($plan, qr/Subplan|intermediate_result/, "$name sends no rows between servers");
}

sub move_shard
{
	my ($table) = @_;

	return query(
		qq{
		SELECT citus_move_shard_placement(shardid, nodename, nodeport, nodename, ${\ $workers[1]->port}, 'block_writes')
		FROM (SELECT * FROM citus_shards WHERE table_name = '$table'::regclass AND nodeport = ${\ $workers[0]->port} LIMIT 1) AS s}
	);
}

sub check_page
{
	my ($p) = @_;
	my $session = open_session($coordinator, $database);
	my @jobs = grep { $_->{code} =~ /^BEGIN/ } @steps;
	my $counts = q{
		SELECT count(*), count(*) FILTER (WHERE f @> url) FROM pages, seen;
		SELECT count(*), count(*) FILTER (WHERE f @> url) FROM links JOIN filters USING (bucket)};

	check_step("p = $p", $_, run_in_session($session, $_->{code} =~ s/0\.0001/$p/gr)) for @steps;
	for my $lock (statement_like(qr/FOR UPDATE/), statement_like(qr/LOCK filters/))
	{
		run_in_session($session, "BEGIN; $lock;");
		like(
			error_of("BEGIN; SET LOCAL citus.propagate_set_commands = local; SET LOCAL lock_timeout = 100; $lock"),
			qr/lock timeout/,
			'jobs take turns'
		);
		run_in_session($session, 'COMMIT;');
	}
	$session->quit;

	runs_on_workers('the build of buckets', statement_like(qr/bloom_agg.*GROUP BY bucket/));
	runs_on_workers('the insert by buckets', statement_like(qr/JOIN filters.*WHERE NOT/));
	runs_on_workers('the update of buckets', statement_like(qr/UPDATE filters/));
	like(
		query('EXPLAIN (COSTS OFF) ' . statement_like(qr/WITH added/)),
		qr/Task Count: 4\n.*Insert on pages_\d+.*Scan on seen_\d+.*bloom_contains/s,
		q{the insert by one filter probes the workers' copies}
	);
	is(
		query(
			qq{
		CREATE TABLE copied AS TABLE links;
		SELECT f::bytea = (SELECT bloom_agg(url, 1e5, $p)::bytea FROM copied), (bloom_info(f)).p = $p FROM seen;
		CREATE TABLE copied_filters AS TABLE filters;
		SELECT count(*) FROM copied_filters JOIN (SELECT bucket, bloom_agg(url, 1000, $p) FROM copied GROUP BY 1) AS l USING (bucket)
		WHERE f::bytea = bloom_agg::bytea}
		),
		"t|t\n128",
		'the filters have the bytes of a local build'
	);

	move_shard('links');
	is(
		query(
			qq{SELECT count(*) FROM citus_shards WHERE table_name = 'filters'::regclass AND nodeport = ${\ $workers[0]->port}}
		),
		1,
		'filters move with their shard'
	);
	is(query($counts), "50100|50100\n50100|50100", 'no key is missed after a shard move');
	query(
		q{
		INSERT INTO incoming SELECT 'url' || generate_series(1, 50200);
		INSERT INTO batch SELECT hashtext(url) & 127, url FROM incoming}
	);
	query($_->{code}) for @jobs;
	return is(query($counts), "50200|50200\n50200|50200", 'the jobs go on after it');
}

for my $content ([ bits => '0.0001' ], [ hashes => '0' ])
{
	start_cluster($content->[0]);
	subtest "the page with $content->[0]" => sub { check_page($content->[1]) };
}

my $splits =
  query(q{SELECT count(*) FROM pg_settings WHERE name = 'citus.allow_aggregate_worker_combine_on_internal_types'});

note query('SELECT version(), citus_version()');

# Every key comes twice, and a shard's hashes exceed work_mem.
query(
	q{
	CREATE TABLE local_keys AS
	SELECT i, i::bigint AS big, 'key' || i AS t, ('key' || i)::varchar AS v, md5(i::text)::uuid AS u, int4send(i) AS b
	FROM generate_series(1, 2), generate_series(1, 60000) AS i;
	INSERT INTO local_keys (i) VALUES (0);
	CREATE TABLE spread_keys (LIKE local_keys);
	SELECT create_distributed_table('spread_keys', 'i');
	INSERT INTO spread_keys TABLE local_keys}
);

subtest 'bloom_agg has the bytes of a local build' => sub {
	for my $shape (q{}, ', NULL, 0.01', ', 60001, 0.01', ', 1e6, 0.0001', ', NULL, 0')
	{
		my $filters = join ', ', map { "md5(bloom_agg($_$shape)::bytea)" } qw(i big t v u b);

		# These leave all rows, some shards empty, only NULL keys, and no row.
		for my $rows ('true', 'i < 3', 'i < 1', 'i < 0')
		{
			my $list = $rows eq 'i < 0'
			  && $shape eq ', NULL, 0' ? q{bloom_add(bloom_agg(t, NULL, 0) | bloom_new(NULL, 0), 'a')} : $filters;

			is(
				query("SELECT $list FROM spread_keys WHERE $rows"),
				query("SELECT $list FROM local_keys WHERE $rows"),
				"bloom_agg(key$shape) WHERE $rows"
			);
		}
	}
	my $groups =
	  'SELECT i % 3, md5(bloom_agg(t)::bytea), md5(bloom_agg(t, NULL, 0)::bytea) FROM %s GROUP BY 1 ORDER BY 1';

	is(query($groups =~ s/%s/spread_keys/r), query($groups =~ s/%s/local_keys/r), 'in groups');
	is(
		query('SELECT md5(bloom_union_agg(f)::bytea) FROM filters'),
		query('SELECT md5(bloom_agg(url, NULL, 0)::bytea) FROM links'),
		'and so has bloom_union_agg'
	);
};

SKIP:
{
	skip 'this Citus does not split bloom_agg', 1 unless $splits;

	subtest 'what a split bloom_agg sends' => sub {
		my $header = 100;
		my $sent = sub {
			my ($shape) = @_;
			my $plan = query("EXPLAIN (ANALYZE, VERBOSE) SELECT bloom_agg(t, $shape) FROM spread_keys");

			like($plan, qr/Citus Adaptive.*actual.* rows=4\b.*worker_binary_partial_agg/s, "$shape: one row a shard");
			return query(
				qq{
				SELECT sum(result::bigint) FROM run_command_on_shards('spread_keys', \$\$
					SELECT length(worker_binary_partial_agg('bloom_agg(text, float8, float8)'::regprocedure, (t, n, p)))
					FROM %s, (VALUES ($shape)) AS s (n, p) \$\$)}
			);
		};

		cmp_ok($sent->($_), '<=', 8 * 60_000 + 4 * $header, "$_: 8 bytes for each distinct key")
		  for 'NULL::float8, 0::float8', 'NULL::float8, 0.01::float8', '1e6::float8, 0.0001::float8';
		cmp_ok(
			$sent->('6e4::float8, 0.01::float8'),
			'<=',
			4 * (query('SELECT bloom_estimate_bytes(6e4, 0.01)') + $header),
			'or a filter, if that is smaller'
		);

		# Byte 0 of a state is in its magic number, byte 4 in its key type, and byte 6 in its form.
		query(
			q{CREATE TABLE states AS SELECT worker_binary_partial_agg('bloom_agg(text)'::regprocedure, 'a'::text) AS s}
		);
		my $combine =
		  q{SELECT coord_binary_combine_agg('bloom_agg(text)'::regprocedure, %s, NULL::bloom) @> 'a'::text FROM states};

		is(query(sprintf $combine, 's'), 't', 'a whole state is taken');
		like(error_of(sprintf $combine, $_), qr/invalid partial state/, "a damaged one is not: $_")
		  for 'substr(s, 1, 10)', 'substr(s, 1, 30)', 'set_byte(s, 0, 0)', 'set_byte(s, 4, 99)',
		  map { "set_byte(s, 6, $_)" } 1 .. 4;
		like(
			error_of(
				q{
			SELECT coord_binary_combine_agg('bloom_union_agg(bloom)'::regprocedure, set_byte(s, length(s) - 1, 7), NULL::bloom)
			FROM (SELECT bloom_add(bloom_new(NULL, 0), 1)::bytea) AS states (s)}
			),
			qr/damaged/,
			'nor is a damaged part of a union'
		);
	};
}

subtest 'what cannot be right is refused' => sub {
	query(
		q{
		CREATE EXTENSION citext;
		CREATE TABLE names (id integer, name citext);
		SELECT create_distributed_table('names', 'id');
		INSERT INTO names VALUES (1, 'Ann'), (2, 'ANN')}
	);
	like(error_of("SELECT $_ FROM names, seen GROUP BY f"), qr/citext values cannot be bloom keys/, $_)
	  for 'bloom_agg(name)', 'bloom_agg(name, 10, 0)', 'bool_or(f @> name)', 'bool_or(name <@ f)',
	  'bloom_add(f, min(name))', 'bloom_add_all(f, array_agg(name))', 'bloom_contains_each(f, array_agg(name))',
	  'bloom_remove(f, min(name))', 'bloom_remove_all(f, array_agg(name))';
	is(query('SELECT bloom_count(bloom_agg(lower(name::text) COLLATE "C")) FROM names'), 1, 'a written cast is taken');
	is(error_of("SELECT $_"), q{}, "the page admits that this is not refused: $_")
	  for 'bloom_new(10) @> ANY (ARRAY[name]) FROM names', 'bloom_agg(name) FROM names WHERE id = 1';
	query(q{SELECT bloom_create_table('local_filter', 10)});
	like(error_of("SELECT count(*) FROM pages WHERE $_('local_filter', url)"), qr/does not exist/, "$_ on the workers")
	  for qw(bloom_seen bloom_remember);
	like(error_of(q{SELECT bloom_track('pages', 'url')}), qr/Citus/, 'tracking a distributed table');

  SKIP:
	{
		skip 'this PostgreSQL has no ICU', 1
		  if error_of(q{CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)})
		  =~ /ERROR/;
		query('ALTER TABLE names ADD alias text COLLATE caseless');
		like(
			error_of('SELECT bloom_agg(alias, 10, 0) FROM names'),
			qr/nondeterministic collation/,
			'a caseless collation'
		);
	}
};

subtest 'the planner node and the event triggers' => sub {
	my $probe = 'SELECT count(*) FROM incoming WHERE bloom_contains((SELECT f FROM seen), url)';

	like(query("EXPLAIN $probe"), qr/Task.*BloomProbe/s, 'the workers probe in batches');
	is(query($probe), query('SELECT count(*) FROM incoming'), 'and find every key');
	is(query("SELECT count(*) FROM $_"), 50_100, $_)
	  for 'pages, (SELECT bloom_agg(url, NULL, 0) AS f FROM copied) AS s WHERE f @> url',
	  '(SELECT url FROM pages ORDER BY 1 OFFSET 0) AS s WHERE (SELECT bloom_agg(url, NULL, 0) FROM copied) @> url',
	  'copied WHERE bloom_contains((SELECT f FROM seen), url)', 'copied, seen WHERE f @> url';
	is(
		query(
			q{
		SELECT bloom_track('copied', 'url');
		ALTER TABLE pages ADD note varchar(10);
		ALTER TABLE pages ALTER note TYPE text;
		ALTER TABLE pages RENAME note TO remark;
		ALTER TABLE copied ALTER url TYPE varchar;
		INSERT INTO copied SELECT 0, url FROM pages;
		SELECT count(*) FROM copied WHERE NOT bloom_seen('copied_url_bloom', url)}
		),
		"copied_url_bloom\n0",
		'distributed and tracked tables can be altered side by side'
	);
};

start_cluster('updated');
query(
	q{
	CREATE EXTENSION bloomx VERSION '1.0';
	CREATE TABLE t AS SELECT generate_series(1, 50) AS id;
	SELECT create_distributed_table('t', 'id');
	CREATE VIEW counted AS SELECT bloom_count(bloom_agg(id)) FROM t;
	ALTER EXTENSION bloomx UPDATE}
);
is(query('TABLE counted'), 50, 'a cluster updates from 1.0, and keeps its views');

query(
	q{
	CREATE TABLE spread AS SELECT generate_series(1, 20) AS number;
	SELECT create_distributed_table('spread', 'number');
	CREATE TABLE orders (day integer, id integer) PARTITION BY LIST (day);
	SELECT format('CREATE TABLE orders_%s PARTITION OF orders FOR VALUES IN (%1$s)', generate_series(0, 9)) \gexec
	SELECT FROM bloom_unique('orders', 'id');
	INSERT INTO orders SELECT i % 10, i % 50 FROM generate_series(1, 100) AS i ON CONFLICT DO NOTHING}
);
is(query(q{SELECT day FROM orders WHERE id = 13; SELECT day FROM orders JOIN spread ON number = id WHERE id = 14}),
	"3\n4", 'a local table is queried by its key, also in a join with a distributed one');
is(query(q{SELECT pruned FROM bloom_stats WHERE filter = 'orders_id_bloom'::regclass}), 2, 'and is pruned');

done_testing();
