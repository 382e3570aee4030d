# pg_dump and restore, also into another encoding, and binary COPY.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('main');
my $directory = PostgreSQL::Test::Utils::tempdir;

sql($node, q{CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0});
sql(
	$node, q{
	CREATE EXTENSION bloomx;
	CREATE TABLE t (tenant integer, key text) PARTITION BY LIST (tenant);
	CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
	INSERT INTO t SELECT 1, U&'caf\00e9 ' || generate_series(1, 20000);
	SELECT bloom_track('t', 'key'), bloom_track('t', 'tenant, key');
	INSERT INTO t VALUES (1, U&'\00df still in the log'), (1, 'deleted');
	DELETE FROM t WHERE key = 'deleted';
	CREATE TABLE filters AS
	SELECT bloom_agg(key) AS layered, bloom_agg(key) FILTER (WHERE length(key) = 6) AS exact,
		bloom_add_all(bloom_new(100), array_agg(key)) AS grown, bloom_new(1e6) AS empty
	FROM t}, 'latin'
);

my $digests = 'SELECT md5(layered::bytea || exact::bytea || grown::bytea || empty::bytea) FROM filters';
my $original = sql($node, $digests, 'latin');
my $tracked =
  q{SELECT count(*), bool_and(bloom_seen('t_key_bloom', key) AND bloom_seen('t_tenant_key_bloom', bloom_key(tenant, key))) FROM t};

for my $format (qw(plain inserts custom))
{
	my $file = "$directory/$format";
	my $target = $node->connstr($format);

	sql($node, "CREATE DATABASE $format");
	command_ok(
		[
			'pg_dump', $format eq 'inserts' ? '--rows-per-insert=1000' : "--format=$format",
			'-f', $file, $node->connstr('latin')
		],
		"$format: dump"
	);
	command_ok(
		$format eq 'custom'
		? [ 'pg_restore', '--exit-on-error', '-j', '2', '-d', $target, $file ]
		: [ 'psql', '-X', '-v', 'ON_ERROR_STOP=1', '-f', $file, $target ],
		"$format: restore into UTF8"
	);
	is(sql($node, $digests, $format), $original, "$format: same bytes");
	is(sql($node, 'SELECT bloom_agg(key) = (SELECT layered FROM filters) FROM t', $format),
		't', "$format: accented keys hash as they did");
	is(sql($node, $tracked, $format), '20001|t', "$format: filter tables hold every key");
	sql(
		$node, q{
		CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
		SET session_replication_role = replica;
		INSERT INTO t1 VALUES (1, 'direct');
		INSERT INTO t VALUES (2, 'later');
		CREATE TABLE t3 AS SELECT 3 AS tenant, 'attached' AS key;
		ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3);
		UPDATE t SET key = 'updated' WHERE key LIKE '% 1'}, $format
	);
	is(sql($node, $tracked, $format), '20004|t', "$format: tracking goes on");
	is(sql($node, 'SELECT DISTINCT keys, missing, extra FROM bloom_tables, bloom_check(filter)', $format),
		'20004|0|0', "$format: deleted and replaced keys are gone");
	is(
		sql(
			$node, q{
		DROP TABLE t_key_bloom;
		TRUNCATE t;
		INSERT INTO t VALUES (1, 'a');
		SELECT keys FROM bloom_tables;
		SELECT FROM bloom_untrack('t_tenant_key_bloom');
		SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'bloomx%' AND tgrelid <> 't_tenant_key_bloom'::regclass}, $format
		),
		"1\n0",
		"$format: and can be ended"
	);
}

# Binary COPY, whole and damaged.
sql($node, qq{COPY (SELECT exact FROM filters) TO '$directory/binary' (FORMAT binary)}, 'latin');
sql($node, qq{CREATE TABLE copied (f bloom); COPY copied FROM '$directory/binary' (FORMAT binary)});
is(sql($node, 'SELECT f FROM copied'), sql($node, 'SELECT exact FROM filters', 'latin'), 'binary COPY keeps the value');
is(
	sql(
		$node, qq{
	CREATE FUNCTION copy_in(bytes bytea) RETURNS text LANGUAGE plpgsql AS \$\$
	BEGIN
		EXECUTE format('COPY (SELECT %L::bytea) TO ''$directory/damaged'' (FORMAT binary)', bytes);
		COPY copied FROM '$directory/damaged' (FORMAT binary);
		RETURN 'accepted';
	EXCEPTION WHEN OTHERS THEN
		RETURN SQLSTATE;
	END \$\$;
	SELECT DISTINCT copy_in(damaged)
	FROM (SELECT exact::bytea FROM (SELECT f FROM copied UNION ALL SELECT bloom_agg(i) FROM generate_series(1, 99) AS i) AS s (exact)) AS v (good),
		generate_series(0, length(good) - 1) AS i,
		unnest(ARRAY[substr(good, 1, i), set_byte(good, i, get_byte(good, i) # 128), good || substr(good, 1, i + 1)]) AS damaged}
	),
	'22P03',
	'and refuses every cut, change and extension'
);

done_testing();
