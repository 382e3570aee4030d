# The statements that Drizzle 0.45 and Django 3.2 send skip taken keys, and lock only their row's partition.
#
# Drizzle binds parameters without types, and Django writes its values into the text.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use Test::More;
use Upkeep::Connection;

my ($A, $B) = map { "00000000-0000-0000-0000-00000000000$_" } qw(a b);
my $COLUMNS = '"app_event"."id", "app_event"."day", "app_event"."note"';
my $IS_A = qq{"app_event"."id" = '$A'::uuid};

# Each has the command tag, the day whose partition is locked, the text and any parameters.
my @STATEMENTS = (
	[
		'INSERT 0 1', 3, 'insert into "app_event" ("id", "day", "note") values ($1, $2, $3) on conflict do nothing',
		$A, '2026-01-03', 'a'
	],
	[
		'INSERT 0 1',
		6,
		'insert into "app_event" ("id", "day", "note") values ($1, $2, $3), ($4, $5, $6) on conflict ("id") do nothing returning "id", "day", "note"',
		$A,
		'2026-01-05',
		'x',
		$B,
		'2026-01-06',
		'b'
	],
	[ 'SELECT 1', 3, 'select "id", "day", "note" from "app_event" where "app_event"."id" = $1', $A ],
	[ 'SELECT 1', 3, 'select "id", "day", "note" from "app_event" "ev" where "ev"."id" = $1 limit $2', $A, 1 ],
	[ 'SELECT 1', 3, 'select "id", "day", "note" from "app_event" where "app_event"."id" = $1 for update', $A ],
	[ 'UPDATE 1', 3, 'update "app_event" set "note" = $1 where "app_event"."id" = $2', 'n', $A ],
	[ 'DELETE 1', 3, 'delete from "app_event" where "app_event"."id" = $1 returning "id"', $A ],
	[ 'DELETE 1', 6, 'delete from "app_event" where "app_event"."id" in ($1, $2)', $A, $B ],

	[ 'INSERT 0 1', 3, qq{INSERT INTO "app_event" ("id", "day", "note") VALUES ('$A'::uuid, '2026-01-03'::date, 'a')} ],
	[
		'INSERT 0 1',
		6,
		qq{INSERT INTO "app_event" ("id", "day", "note") VALUES ('$A'::uuid, '2026-01-05'::date, 'x'), ('$B'::uuid, '2026-01-06'::date, 'b') ON CONFLICT DO NOTHING}
	],
	[ 'SELECT 1', 3, qq{SELECT $COLUMNS FROM "app_event" WHERE $IS_A LIMIT 21} ],
	[ 'SELECT 1', 3, qq{SELECT (1) AS "a" FROM "app_event" WHERE $IS_A LIMIT 1} ],
	[ 'SELECT 1', 3, qq{SELECT $COLUMNS FROM "app_event" WHERE $IS_A LIMIT 21 FOR UPDATE} ],
	[ 'UPDATE 1', 3, qq{UPDATE "app_event" SET "note" = 'n' WHERE $IS_A} ],
	[ 'UPDATE 1', 3, qq{UPDATE "app_event" SET "day" = '2026-01-03'::date, "note" = 'n' WHERE $IS_A} ],
	[ 'DELETE 1', 3, qq{DELETE FROM "app_event" WHERE "app_event"."id" IN ('$A'::uuid)} ],
	[ 'DELETE 1', 6, qq{DELETE FROM "app_event" WHERE "app_event"."id" IN ('$A'::uuid, '$B'::uuid)} ]
);
my $node = start_node('main', settings => [q{shared_preload_libraries = 'bloomx'}]);

sql(
	$node, q{
	CREATE TABLE app_event (id uuid NOT NULL, day date NOT NULL, note text NOT NULL) PARTITION BY RANGE (day);
	SELECT format('CREATE TABLE day_%s PARTITION OF app_event FOR VALUES FROM (%L) TO (%L)', d, date '2025-12-31' + d, date '2026-01-01' + d)
	FROM generate_series(1, 30) AS d \gexec
	CREATE INDEX ON app_event (id);
	SELECT bloom_unique('app_event', 'id')}
);
my $connection = Upkeep::Connection->new($node, 'postgres');

for my $statement (@STATEMENTS)
{
	my ($tag, $day, $text, @parameters) = @{$statement};

	$connection->column('DEALLOCATE ALL; BEGIN');
	@parameters ? $connection->send_prepared($text, @parameters) : $connection->send_query($text);
	my $result = $connection->receive;
	my @locked = $connection->column(
		q{SELECT DISTINCT relation::regclass FROM pg_locks WHERE relation::regclass::text ~ '^day_\d+$'; COMMIT});

	is("$result->{tag} in @locked", "$tag in day_$day", $text);
}

done_testing();
