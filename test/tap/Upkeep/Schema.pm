# The subjects, and the SQL for their tables, rows and keys.
package Upkeep::Schema;

use strict;
use warnings;
use Exporter 'import';
use Upkeep::Block qw(block_function_sql);
use Upkeep::Model qw($BLOCK $BLOCK_SIZE chance serial new_filter);

our @EXPORT_OK = qw(
  @SUBJECTS $STRIDE $COLUMNS filters_of setup_sql new_tree tree_sql extras_sql track_sql function_sql unnoticed_sql
  new_table bounds_sql rows_sql copy_data ids_sql);

# The model's key k is the number k * $STRIDE in the column n.  A block adds each row's "place" to it.
our $STRIDE = 10_000_000;
our $COLUMNS = 'id, place, part, n, key';

sub unique_filter
{
	my ($name) = @_;
	return { name => $name, columns => 'id, place', mode => 'counts', is_unique => 1 };
}

# A filter's "columns" are what bloom_track gets, and "key" makes the same key from n and key.  Only a
# filter that "switches" changes its keep_deleted.  A source may be partitioned, have a default
# partition, reference a table of "parents", be referenced by a table of "children", have triggers
# with transition tables, have a key that calls a function, and have tables that are "fleeting", which
# means unlogged at times.  It may also have a "unique" filter on the ids of its rows.
# For a while, a subject "is_large" and may get the block, or "is_flooded" and must get it.
our @SUBJECTS = (
	{
		name => 'plain',
		parents => 1,
		filters => [ { name => 'plain_keys', columns => 'key', key => 'key', mode => 'counts', switches => 1 } ]
	},
	{
		name => 'twice',
		partitioned => 1,
		default => 1,
		transitions => 1,
		filters => [
			{ name => 'twice_numbers', columns => 'n', key => 'n', mode => 'counts' },
			{ name => 'twice_keys', columns => 'key', key => 'key', mode => 'keeps', switches => 1 }
		]
	},
	{
		name => 'linked',
		partitioned => 1,
		parents => 1,
		children => 1,
		filters => [
			{
				name => 'linked_pairs',
				columns => 'upper(key), (n + 1)',
				key => 'bloom_key(upper(key), n + 1)',
				mode => 'counts',
				switches => 1
			}
		]
	},
	{
		name => 'derived',
		partitioned => 1,
		function => 1,
		filters => [ { name => 'derived_keys', columns => 'derive(n)', key => 'derive(n)', mode => 'counts' } ]
	},
	{
		name => 'queue',
		partitioned => 1,
		filters => [ { name => 'queue_bits', columns => 'key', key => 'key', mode => 'keeps', p => 1e-9 } ]
	},
	{
		name => 'single',
		partitioned => 1,
		parents => 1,
		unique => unique_filter('single_ids'),
		filters => [ { name => 'single_keys', columns => 'n', key => 'n', mode => 'counts' } ]
	},
	{
		name => 'scratch',
		fleeting => 1,
		unique => unique_filter('scratch_ids'),
		filters => [ { name => 'scratch_keys', columns => 'key', key => 'key', mode => 'counts' } ]
	},
	{
		name => 'mixed',
		partitioned => 1,
		fleeting => 1,
		filters => [ { name => 'mixed_keys', columns => 'key', key => 'key', mode => 'counts' } ]
	},
	{ name => 'hashes', alone => 1, filters => [ { name => 'hashes', key => 'n', mode => 'alone' } ] },
	{ name => 'bits', alone => 1, filters => [ { name => 'bits', key => 'key', mode => 'alone', p => 1e-9 } ] }
);

sub filters_of
{
	my ($subject) = @_;
	return (@{ $subject->{filters} }, $subject->{unique} // ());
}

# A partition of the root covers 1000 values of "part", and each level below it a tenth of the one above.
sub new_table
{
	my ($subject, $home, $is_leaf, $slot) = @_;
	my $serial = serial();
	my $width = $home->{home} ? $home->{width} / 10 : 1000;

	return {
		name => "$subject->{name}_$serial",
		home => $home->{name},
		attached => 1,
		leaf => $is_leaf,
		low => $home->{home} ? $home->{low} + $slot * $width : $serial * $width,
		width => $width
	};
}

# The tables of a new source, with the root first.
sub new_tree
{
	my ($subject) = @_;
	my $root = { name => $subject->{name}, attached => 1, leaf => !$subject->{partitioned}, low => 0 };

	return $root if $root->{leaf};
	my ($leaf, $branch) = map { new_table($subject, $root, $_) } 1, 0;
	my @default = $subject->{default} ? { %{ new_table($subject, $root, 1) }, low => -1, default => 1 } : ();

	return ($root, $leaf, $branch, new_table($subject, $branch, 1, 0), @default);
}

sub bounds_sql
{
	my ($table) = @_;

	return $table->{default} ? 'DEFAULT' : sprintf 'FOR VALUES FROM (%d) TO (%d)', $table->{low},
	  $table->{low} + $table->{width};
}

# Creates a table that is no partition yet.  Half of them have another order of columns, and a dropped one.
sub table_sql
{
	my ($table, $type) = @_;
	my @columns = ('id bigint', 'place integer', 'part integer', 'n bigint', "key $type", 'parent bigint', 'note text');
	my $is_reordered = chance(0.5);

	return
		"CREATE TABLE $table->{name} ("
	  . join(', ', $is_reordered ? ('dropped integer', reverse @columns) : @columns)
	  . ', PRIMARY KEY (id, place, part))'
	  . ($table->{leaf} ? q{} : ' PARTITION BY RANGE (part)')
	  . ($is_reordered ? "; ALTER TABLE $table->{name} DROP dropped" : q{});
}

# Creates tables, and attaches all but the first to their homes.
sub tree_sql
{
	my ($type, $top, @below) = @_;

	return join '; ', (map { table_sql($_, $type) } $top, @below),
	  map { "ALTER TABLE $_->{home} ATTACH PARTITION $_->{name} " . bounds_sql($_) } @below;
}

# The foreign keys and the triggers of a source.
sub extras_sql
{
	my ($subject) = @_;
	my $name = $subject->{name};
	my $cascade = 'ON UPDATE CASCADE ON DELETE CASCADE';
	my %transitions = (INSERT => 'NEW TABLE new', UPDATE => 'OLD TABLE old NEW TABLE new', DELETE => 'OLD TABLE old');
	my @statements;

	push @statements, "ALTER TABLE $name ADD FOREIGN KEY (parent, part, n, key) REFERENCES ${name}_parents $cascade"
	  if $subject->{parents};
	push @statements, "ALTER TABLE ${name}_children ADD FOREIGN KEY (id, place, part) REFERENCES $name $cascade"
	  if $subject->{children};
	push @statements,
	  map { "CREATE TRIGGER after_$_ AFTER $_ ON $name REFERENCING $transitions{$_} EXECUTE FUNCTION do_nothing()" }
	  sort keys %transitions
	  if $subject->{transitions};
	return @statements;
}

# With no mode, a filter that is taken over keeps the one that it has.
sub track_sql
{
	my ($subject, $filter, $mode) = @_;
	my $keep_deleted = !$mode ? 'NULL' : $mode eq 'keeps' ? 'true' : 'false';

	return "bloom_unique('$subject->{name}', '$filter->{columns}', name => '$filter->{name}')" if $filter->{is_unique};
	return sprintf q{bloom_track('%s', '%s', %s, keep_deleted => %s, name => '%s')}, $subject->{name},
	  $filter->{columns}, $filter->{p} // 0, $keep_deleted, $filter->{name};
}

sub function_sql
{
	my ($offset) = @_;
	return "CREATE OR REPLACE FUNCTION derive(n bigint) RETURNS bigint IMMUTABLE LANGUAGE sql RETURN n + $offset";
}

sub unnoticed_sql
{
	my ($statements) = @_;
	return "CALL set_event_triggers('DISABLE'); $statements; CALL set_event_triggers('ENABLE ALWAYS')";
}

# Returns the statements that create a subject, and its first state.
sub subject_sql
{
	my ($subject) = @_;
	my ($name, @filters) = ($subject->{name}, filters_of($subject));
	my @tables = $subject->{alone} ? () : new_tree($subject);
	my $state = {
		rows => {},
		tables => { map { $_->{name} => $_ } @tables },
		filters => { map { $_->{name} => new_filter($_) } @filters },
		barriers => 0,
		reshapes => 0,
		rewrites => 0,
		repacks => 0,
		type => 'text',
		offset => 0
	};
	my @statements;

	return ("SELECT bloom_create_table('$name', 1000, " . ($filters[0]{p} // 0) . ')', $state) if $subject->{alone};
	push @statements,
	  "CREATE TABLE ${name}_parents (id bigint, part integer, n bigint, key text, PRIMARY KEY (id, part, n, key))"
	  if $subject->{parents};
	push @statements, "CREATE TABLE ${name}_children (id bigint PRIMARY KEY, place integer, part integer)"
	  if $subject->{children};
	push @statements, tree_sql('text', @tables), extras_sql($subject),
	  map { 'SELECT ' . track_sql($subject, $_, $_->{mode}) } @filters;
	return (join('; ', @statements), $state);
}

# Returns the statements that create everything, and the first states by name.
sub setup_sql
{
	my @statements = (<<'SQL', function_sql(0), block_function_sql());
CREATE EXTENSION bloomx;
CREATE TABLE heartbeat (beat bigint PRIMARY KEY);
CREATE FUNCTION do_nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

-- Runs a query in a subtransaction, so that an error does not end the transaction.  Rolling
-- the subtransaction back leaves the transaction with its snapshot and without the query's locks.
CREATE FUNCTION try(query text, keeps_locks boolean, OUT answer text) LANGUAGE plpgsql AS $$
BEGIN
	IF query LIKE 'PREPARE%' THEN
		EXECUTE query;
	ELSE
		EXECUTE query INTO answer;
	END IF;
	IF NOT keeps_locks THEN
		RAISE SQLSTATE 'UNDO0';
	END IF;
EXCEPTION
	WHEN SQLSTATE 'UNDO0' THEN NULL;
	WHEN OTHERS THEN answer := format('ERROR %s %s', SQLSTATE, SQLERRM);
END $$;

CREATE PROCEDURE set_event_triggers(state text) LANGUAGE plpgsql AS $$
DECLARE
	name name;
BEGIN
	FOR name IN SELECT evtname FROM pg_event_trigger LOOP
		EXECUTE format('ALTER EVENT TRIGGER %I %s', name, state);
	END LOOP;
END $$
SQL
	my %states;

	for my $subject (@SUBJECTS)
	{
		(my $statements, $states{ $subject->{name} }) = subject_sql($subject);
		push @statements, $statements;
	}
	return (join('; ', @statements), \%states);
}

# A query for rows of the model, with the columns in $COLUMNS.
sub rows_sql
{
	my @rows = @_;
	my $values = join ', ', map { "($_->{id}, $_->{part}, " . ($_->{key} * $STRIDE || 'NULL') . '::bigint)' } @rows;
	my $from = "FROM (VALUES $values) AS v (id, part, n)";

	return "SELECT id, 0 AS place, part, n, 'key' || n AS key $from" unless grep { $_->{key} == $BLOCK } @rows;
	return "SELECT id, place, part, n + place AS n, 'key' || n + place AS key FROM (SELECT *, generate_series(0, "
	  . "CASE n / $STRIDE WHEN $BLOCK THEN $BLOCK_SIZE - 1 ELSE 0 END) AS place $from) AS v";
}

sub copy_data
{
	my @rows = @_;
	my $data = q{};

	for my $row (@rows)
	{
		for my $place (0 .. ($row->{key} == $BLOCK ? $BLOCK_SIZE - 1 : 0))
		{
			my $n = $row->{key} * $STRIDE + $place;

			$data .= "$row->{id}\t$place\t$row->{part}\t" . ($n ? "$n\tkey$n\n" : "\\N\t\\N\n");
		}
	}
	return $data;
}

sub ids_sql
{
	my @rows = @_;
	return 'id IN (' . join(', ', map { $_->{id} } @rows) . ')';
}

1;
