# What release 1.1 stored opens whole and goes on working, and what it knew to be stale stays so.
use strict;
use warnings;
use BloomRelease qw(start_release);
use BloomTest qw(sql);
use BloomUpgrade qw(check_upgrade);
use Test::More;

my $old = start_release('1.1');

# In layout 2, the ninth byte of a run's notes says whether the run removes its keys.
my $runs = q{
	SELECT DISTINCT CASE WHEN segment = -1 THEN 'log' ELSE 'segment' END || ':' ||
		CASE get_byte(hashes, 8) WHEN 1 THEN 'removes' ELSE 'adds' END
	FROM %s WHERE (bucket = 2147483647 OR bucket = -1 AND entry > 0) AND bloom_count(filter) > 0 ORDER BY 1};
for my $filter (qw(urls plain_key_bloom))
{
	is(
		sql($old, sprintf $runs, "whole.$filter"),
		"log:adds\nlog:removes\nsegment:adds\nsegment:removes",
		"whole.$filter has runs of every kind"
	);
	like(sql($old, sprintf $runs, "bits.$filter"), qr/log:adds/, "bits.$filter has keys in its log");
	is(sql($old, "SELECT bool_or(bloom_count(filter) > 64) FROM bits.$filter WHERE bucket = -1 AND entry = 0"),
		't', 'and in its bases');
}

# Each source has had the key 1, and has the key 2, which its filter lacks.
my %ways_to_go_stale = (
	disabled => 'ALTER TABLE disabled DISABLE TRIGGER ALL; INSERT INTO disabled VALUES (2)',
	truncated => q{INSERT INTO truncated VALUES (2); TRUNCATE truncated_id_bloom},
	redefined => q{
		INSERT INTO redefined VALUES (-2);
		CREATE OR REPLACE FUNCTION key_of(id integer) RETURNS integer LANGUAGE sql IMMUTABLE RETURN abs(id)},
	attached => q{
		CREATE TABLE attached_2 AS SELECT 2 AS id;
		ALTER EVENT TRIGGER bloom_track_ddl DISABLE;
		ALTER TABLE attached ATTACH PARTITION attached_2 FOR VALUES IN (2);
		ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS}
);
sql($old, 'CREATE DATABASE stale TEMPLATE empty');
sql($old, 'CREATE FUNCTION key_of(id integer) RETURNS integer LANGUAGE sql IMMUTABLE RETURN id', 'stale');
for my $source (sort keys %ways_to_go_stale)
{
	my $key = $source eq 'redefined' ? 'key_of(id)' : 'id';

	sql(
		$old, qq{
		CREATE TABLE $source (id integer) PARTITION BY LIST (id);
		CREATE TABLE ${source}_others PARTITION OF $source DEFAULT;
		SELECT bloom_track('$source', '$key');
		INSERT INTO $source VALUES (1);
		DELETE FROM $source;
		$ways_to_go_stale{$source}}, 'stale'
	);
}

sub are_refused
{
	my ($node, $when) = @_;

	for my $source (sort keys %ways_to_go_stale)
	{
		my $probe = "SELECT bloom_seen(filter, 2) FROM bloom_tables WHERE source = '$source'::regclass";

		like(join(q{}, ($node->psql('stale', $probe))[ 1, 2 ]), qr/is stale/, "$source: it is stale $when");
	}
	return;
}

are_refused($old, 'under 1.1');
my $new = check_upgrade($old);

are_refused($new, 'under the new library');
sql($new, 'INSERT INTO ' . $_ . ' VALUES (3)', 'stale') for keys %ways_to_go_stale;
are_refused($new, 'after a write');
sql($new, 'ALTER EXTENSION bloomx UPDATE', 'stale');
are_refused($new, 'after the update');
is(
	sql(
		$new, q{
	SELECT FROM bloom_repair();
	SELECT source, bloom_seen_each(filter, ARRAY[1, 2, 3]) FROM bloom_tables ORDER BY source::text}, 'stale'
	),
	"attached|{t,t,t}\ndisabled|{t,t,t}\nredefined|{t,t,t}\ntruncated|{f,t,t}",
	'a repair adds the keys that were missed, and keeps the deleted ones'
);

done_testing();
