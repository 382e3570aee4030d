# Random partitioned tables with a tracked key, and random statements on them.
package PruningCases;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(shuffle);

our @EXPORT_OK = qw(new_case new_statement chance);

my ($KEYS, $PARTS, $ROWS) = (30, 12, 45);

# For each type of a field: its n-th value, and other types that a query may give the value.
my %TYPES = (
	smallint => [ sub { $_[0] }, qw(integer bigint numeric) ],
	bigint => [ sub { $_[0] * (-1)**$_[0] }, qw(smallint integer numeric float8) ],
	positive => [ sub { $_[0] + 1 }, qw(integer bigint) ],
	text => [ \&word, qw(varchar bpchar name) ],
	'text COLLATE "POSIX"' => [ \&word, qw(varchar) ],
	'varchar(4)' => [ \&word, qw(text bpchar) ],
	'char(4)' => [ \&word, qw(text varchar) ],
	uuid => [ sub { sprintf '%032x', $_[0] } ],
	bytea => [ sub { sprintf '\\x%02x', $_[0] } ],
	'numeric(5,1)' => [ sub { $_[0] / 2 . pick(q{}, $_[0] % 2 ? ('0', '04') : '.00') }, qw(float8) ],
	date => [ sub { '2026-01-' . ($_[0] % 28 + 1) }, qw(timestamp) ],
	timestamptz => [ sub { pick("2026-01-01 10:$_[0]+00", "2026-01-01 12:$_[0]+02") }, qw(timestamp) ],
	inet => [ sub { "10.0.0.$_[0]" . pick(q{}, '/32') }, qw(cidr) ],
	mood => [ sub { ('sad', 'fine', 'glad')[ $_[0] % 3 ] } ]
);

sub pick { my @choices = @_; return $choices[ rand @choices ] }

sub chance { my ($probability) = @_; return rand() < $probability }

# Some of these differ only in case or in trailing spaces.
sub word { my ($n) = @_; return ('k', 'K', 'k,')[ $n % 3 ] . int($n / 6) . ($n % 6 < 3 ? q{} : q{ }) }

sub value_of { my ($case, $field, $n) = @_; return $TYPES{ $case->{types}{$field} }[0]->($n // int rand $KEYS) }

# Tables.

sub columns_sql
{
	my ($case) = @_;
	return join ', ', shuffle 'serial integer NOT NULL', 'part integer', 'sub text', 'note integer', 'dropped integer',
	  map { "$_ $case->{types}{$_}" } qw(a b);
}

# The partition key and the bounds of each partition.  The values of "part" and "sub" are 0 to $PARTS - 1, and null.
sub partitioning
{
	my ($column, $count) = @_;
	my $strategy = pick(qw(LIST LIST RANGE RANGE RANGE HASH));
	my @values = sort { $column eq 'part' ? $a <=> $b : $a cmp $b } 0 .. $PARTS - 1;
	my $step = $PARTS / $count;
	my @bounds;

	for my $i (0 .. $count - 1)
	{
		my @own = map { "'$_'" } @values[ $i * $step .. ($i + 1) * $step - 1 ];
		my $end = $i == $count - 1 ? 'MAXVALUE' : "'$values[($i + 1) * $step]'";

		push @bounds,
			$strategy eq 'HASH' ? "FOR VALUES WITH (MODULUS $count, REMAINDER $i)"
		  : $strategy eq 'RANGE' ? "FOR VALUES FROM ($own[0]) TO ($end)"
		  : 'FOR VALUES IN (' . join(', ', @own, $i ? () : 'NULL') . ')';
	}
	$bounds[ rand @bounds ] = 'DEFAULT' if $strategy ne 'HASH' && chance(0.4);
	return ("$strategy (" . ($column eq 'part' ? pick('part', '(part + 0)') : pick('sub', 'sub COLLATE "POSIX"')) . ')',
		@bounds);
}

sub table_sql
{
	my ($case, $name, $column) = @_;
	my ($key, @bounds) = $column ? partitioning($column, $column eq 'part' ? pick(2, 4, 6, 12) : 2) : ();
	my @statements = (
		"CREATE TABLE $name (" . columns_sql($case) . ')' . ($key ? " PARTITION BY $key" : q{}),
		"ALTER TABLE $name DROP dropped"
	);

	push @{ $case->{leaves} }, $name unless $key;
	for my $i (0 .. $#bounds)
	{
		push @statements, table_sql($case, "${name}_$i", $column eq 'part' && chance(0.15) ? 'sub' : undef),
		  "ALTER TABLE $name ATTACH PARTITION ${name}_$i $bounds[$i]";
	}
	return @statements;
}

sub place { return chance(0.03) ? 'NULL' : q{'} . int(rand $PARTS) . q{'} }

sub row_sql
{
	my ($case) = @_;
	my $n = int rand $KEYS;
	my @fields = map { chance(0.04) ? 'NULL' : q{'} . value_of($case, $_, $_ eq 'a' ? $n : $n % 2) . q{'} } qw(a b);

	return
		'INSERT INTO t (serial, part, sub, a, b, note) VALUES ('
	  . join(', ', ++$case->{serial}, place(), place(), @fields, 0)
	  . ') ON CONFLICT DO NOTHING';
}

# Returns a case, whose "setup" creates the table t in the current schema, and whose "rows" may each fail.
sub new_case
{
	my $case = { types => { a => pick(sort keys %TYPES), b => pick(sort keys %TYPES) }, serial => 0 };
	my $first = $case->{types}{a} =~ /text|char/ && chance(0.3) ? 'lower(a)' : 'a';

	$case->{fields} = [ $first, chance(0.3) ? 'b' : () ];
	my $key = join ', ', @{ $case->{fields} };

	$case->{setup} = join '; ', table_sql($case, 't', 'part'),
	  (chance(0.5) ? "CREATE INDEX ON t ($key)" : ()),
	  'SELECT ' . pick(qw(bloom_track bloom_unique)) . "('t', '$key', name => 'keys')",
	  'CREATE VIEW v'
	  . pick(q{}, ' WITH (security_barrier)', ' WITH (security_invoker)')
	  . ' AS SELECT note, b, a, serial, sub, part FROM t WHERE serial % 7 > 0',
	  'CREATE TABLE other AS SELECT generate_series(1, 40, 2) AS number',
	  'GRANT ALL ON v, other TO reader',
	  'GRANT ' . pick('ALL', 'ALL', 'SELECT', 'SELECT (serial, a, b), UPDATE (note), DELETE') . ' ON t TO reader',
	  (
		chance(0.5)
		? (
			'ALTER TABLE t ENABLE ROW LEVEL SECURITY',
			'CREATE POLICY p ON t USING (' . pick('serial % 3 > 0', 'part < 8', 'serial IN (TABLE other)') . ')'
		  )
		: ()
	  );
	$case->{rows} = [ map { row_sql($case) } 1 .. $ROWS ];
	return $case;
}

# Statements.

# A literal or a parameter, which is then added to the statement's.
sub operand
{
	my ($statement, $value, $type) = @_;
	my $cast = $type ? "::$type" : q{};

	return (defined $value ? "'$value'" : 'NULL') . $cast if $statement->{form} eq 'plain' || chance(0.2);
	push @{ $statement->{parameters} }, $value;
	return q{$} . @{ $statement->{parameters} } . $cast;
}

sub field_condition
{
	my ($case, $statement, $field) = @_;
	my ($column) = $field =~ /\b([ab])\b/;
	my (undef, @others) = @{ $TYPES{ $case->{types}{$column} } };
	my $type = @others && chance(0.25) ? pick(@others) : undef;
	my $value = sub {
			chance(0.03) ? undef
		  : chance(0.005) ? '99999999999'
		  : value_of($case, $column, $column eq 'b' ? int rand 2 : undef);
	};
	my $one = sub { operand($statement, $value->(), $type) };
	my @collations = $case->{types}{$column} =~ /text|char/ ? @{ $case->{collations} } : ();

	return "$field COLLATE " . pick(@collations) . ' = ' . $one->() if @collations && chance(0.15);
	return "$field IN (" . join(', ', map { $one->() } 0 .. rand 4) . ')' if chance(0.2);
	if (chance(0.2))
	{
		my $array = '{'
		  . join(',', map { defined $_ ? q{"} . s/\\/\\\\/gr . q{"} : 'NULL' } map { $value->() } 1 .. rand 5) . '}';

		return "$field = " . pick(qw(ANY ANY ANY ALL)) . ' (' . operand($statement, $array, $type && "$type\[]") . ')';
	}
	return "$field " . pick('<>', '<', 'IS NOT DISTINCT FROM') . q{ } . $one->() if chance(0.04);
	return chance(0.2) ? $one->() . " = $field" : "$field = " . $one->();
}

sub condition
{
	my ($case, $statement) = @_;
	my @parts = map { field_condition($case, $statement, $_) } @{ $case->{fields} };

	push @parts,
	  pick('serial % 2 = 0', 'note < 2', 'part > 3', q{sub <> '1'}, 'serial IN (TABLE other)', 'serial > 1 / 0')
	  if chance(0.25);
	return join chance(0.04) ? ' OR ' : ' AND ', shuffle @parts;
}

sub keyed_sql
{
	my ($case, $statement) = @_;
	my $table = pick(qw(t t t v));
	my $where = 'WHERE ' . condition($case, $statement);
	my $change =
	  pick('note = 1', 'note = 2', 'part = ' . place(), 'sub = ' . place(), "a = '" . value_of($case, 'a') . q{'});

	return pick(
		"SELECT serial FROM $table $where",
		"SELECT serial, a, b, part, sub, note FROM $table $where",
		"SELECT serial FROM $table $where FOR " . pick('UPDATE', 'SHARE', 'UPDATE SKIP LOCKED'),
		"SELECT count(*), max(serial) FROM $table $where",
		"SELECT serial FROM $table $where ORDER BY serial LIMIT 1",
		"SELECT serial, number FROM $table "
		  . pick(qw(INNER LEFT RIGHT FULL))
		  . " JOIN other ON serial = number $where",
		"SELECT number FROM other WHERE "
		  . pick(q{}, 'NOT ')
		  . "EXISTS (SELECT FROM $table $where AND serial > number)",
		"SELECT serial FROM (SELECT * FROM $table "
		  . pick(q{}, 'ORDER BY serial LIMIT 20', 'UNION ALL SELECT * FROM ' . $table)
		  . ") AS s $where",
		"SELECT serial, place FROM (SELECT *, rank() OVER (ORDER BY serial) AS place FROM $table) AS s $where",
		"SELECT number, serial FROM other LEFT JOIN (SELECT * FROM $table $where) AS s ON serial = number",
		"SELECT ARRAY(SELECT serial FROM $table $where ORDER BY 1), (SELECT count(*) FROM t)",
		"UPDATE $table SET $change $where",
		"UPDATE $table SET $change $where RETURNING serial, a",
		"UPDATE $table SET $change FROM other $where AND serial = number",
		"DELETE FROM $table $where" . pick(q{}, ' RETURNING serial'),
		"WITH gone AS (DELETE FROM $table $where RETURNING serial) SELECT count(*), (SELECT count(*) FROM t) FROM gone"
	);
}

# A statement has "sql", "parameters", and a "form": plain, or prepared by SQL or by the protocol.
sub new_statement
{
	my ($case) = @_;
	my $statement = { form => pick(qw(plain plain sql protocol protocol)), parameters => [] };
	my $leaf = pick(@{ $case->{leaves} });

	return {
		form => 'plain',
		sql => pick("TRUNCATE $leaf", "DROP TABLE $leaf", 'TRUNCATE keys', q{SELECT bloom_repair('keys')}),
		is_command => 1
	  }
	  if chance(0.003);
	$statement->{sql} = chance(0.12) ? row_sql($case) : keyed_sql($case, $statement);
	return $statement;
}

1;
