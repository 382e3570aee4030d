# Operations that add, change and remove rows of a source.
package Upkeep::Rows;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use Upkeep::Check qw(must_refuse);
use Upkeep::Log qw(%TALLY);
use Upkeep::Model qw(
  $KEYS $BLOCK pick some chance serial sorted_values is_live is_leaving is_feeding live_leaves live_rows keys_of
  is_unique feed);
use Upkeep::Schema qw($STRIDE $COLUMNS rows_sql copy_data ids_sql);
use Upkeep::Sessions qw(attempt roll_back_failure expect_failure);
use Upkeep::Views qw(latest visible foreign_entries record);

our @EXPORT_OK = qw(row_operations new_rows placed free_rows insert_sql record_rows write_rows refusal_of_rows);

my $MOST_ROWS = 50;

# Keys are often those of other rows, so that counts above 1 are common.
sub any_key
{
	my ($state) = @_;
	my @used = grep { $_ != $BLOCK } keys_of(sorted_values($state->{rows}));

	return chance(0.04) ? 0 : @used && chance(0.3) ? pick(@used) : 1 + int rand $KEYS;
}

sub placed
{
	my ($row, $leaf) = @_;
	return { %{$row}, table => $leaf->{name}, part => $leaf->{low}, version => serial(), parent => 0 };
}

# A few new rows for some of these leaves.  A large subject also gets the block, twice at most.
sub new_rows
{
	my ($subject, $state, @leaves) = @_;
	my @keys = map { any_key($state) } 1 .. pick(1, 1, 2, 4, 8);
	my $blocks = grep { $_->{key} == $BLOCK } values %{ $state->{rows} };

	push @keys, $BLOCK if $subject->{is_large} && chance((1, 0.15)[$blocks] // 0);
	return map { placed({ id => serial(), key => $_ }, pick(@leaves)) } @keys;
}

# The rows that the session can change without a wait or a serialization failure.
sub free_rows
{
	my ($session, $subject) = @_;
	my $visible = visible($session, $subject)->{rows};
	my %is_locked = map { $_ => 1 } map { @{ $_->{rows} // [] } } foreign_entries($session, $subject);

	return
	  grep { !$is_locked{ $_->{id} } && $visible->{ $_->{id} } && $visible->{ $_->{id} }{version} == $_->{version} }
	  live_rows(latest($session, $subject));
}

# Notes that old rows have become new ones.  A row that keeps its key may or may not feed it again.
sub record_rows
{
	my ($session, $subject, $old, $new, %entry) = @_;
	my $state = latest($session, $subject);
	my %old_key = map { $_->{id} => $_->{key} } @{$old};
	my @fed = grep { is_live($state, $_->{table}) } @{$new};
	my @same = keys_of(grep { ($old_key{ $_->{id} } // 0) == $_->{key} } @fed);
	my @other = keys_of(grep { ($old_key{ $_->{id} } // 0) != $_->{key} } @fed);
	my @leaving = keys_of(grep { is_leaving($state, $_->{table}) } @{$new});
	my $change = sub {
		my ($changed) = @_;

		delete @{ $changed->{rows} }{ keys %old_key };
		$changed->{rows}{ $_->{id} } = $_ for @{$new};
		feed($changed, $state, 'sure', @other);
		feed($changed, $state, 'unsure', @same, @leaving);
	};

	die "$session->{name} adds keys beside an open bloom_load\n"
	  if @other && any { $_->{lock} eq 'load' } foreign_entries($session, $subject);
	return record(
		$session, $subject, 'write', $change,
		rows => [ keys %old_key ],
		adds => [ @same, @other, @leaving ],
		removes => [ keys_of(@{$old}) ],
		feeds => scalar @other,
		%entry
	);
}

# Says whether a stale unique filter "must" or "may" refuse rows that are new to their tables.
sub refusal_of_rows
{
	my ($session, $subject, @rows) = @_;
	my $state = latest($session, $subject);

	return q{} unless is_unique($state);
	my $name = $subject->{unique}{name};
	my ($stale, $muted) = @{ $state->{filters}{$name} }{qw(stale muted)};
	my @tables = map { $_->{table} } @rows;

	return q{} unless %{$stale} && any { is_feeding($state, $_) } @tables;
	return 'may' if $muted->{ $subject->{name} } || !must_refuse($session, $subject, $name);
	return (any { is_live($state, $_) && !$muted->{$_} } @tables) ? 'must' : 'may';
}

# Runs statements that make old rows into new ones.  They may also store rows that they roll back, "in_vain".
sub write_rows
{
	my ($session, $subject, $statements, $old, $new, %options) = @_;
	my %old_table = map { $_->{id} => $_->{table} } @{$old};
	my @arriving = grep { ($old_table{ $_->{id} } // q{}) ne $_->{table} } @{$new}, @{ $options{in_vain} // [] };
	my $result = attempt(
		$session, $statements,
		subject => $subject,
		lock => 'write',
		survives => @{$old} ? ['attach'] : [qw(attach truncate)],
		%options
	);
	my $refusal = refusal_of_rows($session, $subject, @arriving);

	if ($result->{state})
	{
		die "$session->{name} fails: $result->{message}\n" unless $refusal && $result->{state} eq '55000';
		$TALLY{'rows refused by a stale unique filter'}++;
		return roll_back_failure($session);
	}
	die "a stale unique filter takes new keys\n" if $refusal eq 'must';
	return record_rows($session, $subject, $old, $new);
}

sub insert_sql
{
	my ($table, @rows) = @_;
	return "INSERT INTO $table ($COLUMNS) " . rows_sql(@rows);
}

# Returns a table to write to, which is often the root, and new rows that belong in it.
sub arrivals
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my @leaves = live_leaves($state);

	return if !@leaves || (keys %{ $state->{rows} } > $MOST_ROWS && !$subject->{is_large});
	return ($subject->{name}, new_rows($subject, $state, @leaves)) if chance(0.6);
	my $leaf = pick(@leaves);

	return (pick($leaf->{name}, $leaf->{home} // ()), new_rows($subject, $state, $leaf));
}

sub insert
{
	my ($session, $subject) = @_;
	my ($table, @rows) = arrivals($session, $subject) or return;

	return write_rows($session, $subject, insert_sql($table, @rows), [], \@rows);
}

sub copy
{
	my ($session, $subject) = @_;
	my ($table, @rows) = arrivals($session, $subject) or return;

	return write_rows($session, $subject, "COPY $table ($COLUMNS) FROM STDIN", [], \@rows, data => copy_data(@rows));
}

sub insert_as_replica
{
	my ($session, $subject) = @_;
	my ($table, @rows) = arrivals($session, $subject) or return;

	return write_rows($session, $subject,
		'SET session_replication_role = replica; ' . insert_sql($table, @rows) . '; RESET session_replication_role',
		[], \@rows);
}

# The keys of a table that is detached, or is being detached, are not those of the source.
sub write_outside
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $leaf = pick(grep { $_->{leaf} && !is_live($state, $_->{name}) } sorted_values($state->{tables})) or return;
	my @rows = new_rows($subject, $state, $leaf);

	return write_rows($session, $subject, insert_sql($leaf->{name}, @rows), [], \@rows, is_outside => 1);
}

# The statement stores its rows, and then fails on a copy of the first one.
sub failing_insert
{
	my ($session, $subject) = @_;
	my ($table, @rows) = arrivals($session, $subject) or return;

	return expect_failure(
		$session,
		insert_sql($table, @rows, $rows[0]),
		refusal_of_rows($session, $subject, @rows) ? qr/^23505|^55000/ : qr/^23505/,
		subject => $subject,
		lock => 'write'
	);
}

# Each row is inserted in a subtransaction of its own, and some of those are rolled back.
sub insert_in_blocks
{
	my ($session, $subject) = @_;
	my ($table, @rows) = arrivals($session, $subject) or return;
	my %is_kept = map { $_->{id} => 1 } some(scalar @rows, @rows);
	my @blocks = map {
			'BEGIN '
		  . insert_sql($table, $_)
		  . ($is_kept{ $_->{id} } ? q{} : '; RAISE division_by_zero')
		  . '; EXCEPTION WHEN division_by_zero THEN NULL; END;'
	} @rows;

	return write_rows(
		$session, $subject, "DO \$\$ BEGIN @blocks END \$\$",
		[],
		[ grep { $is_kept{ $_->{id} } } @rows ],
		in_vain => \@rows
	);
}

# The root, or a table above all of these rows.
sub table_of
{
	my ($subject, $state, @rows) = @_;
	my $leaf = $state->{tables}{ $rows[0]{table} };

	return $subject->{name} if chance(0.5) || any { $_->{table} ne $leaf->{name} } @rows;
	return pick($leaf->{name}, $leaf->{home} // ());
}

sub delete_rows
{
	my ($session, $subject) = @_;
	my @rows = some(pick(1, 4, 16), free_rows($session, $subject)) or return;
	my $table = table_of($subject, latest($session, $subject), @rows);

	return write_rows($session, $subject, "DELETE FROM $table WHERE " . ids_sql(@rows), \@rows, []);
}

# Returns some rows, and the same with new keys if $rekeys, and in any partition if $moves.
sub changes
{
	my ($session, $subject, $rekeys, $moves) = @_;
	my $state = latest($session, $subject);
	my @old = some(pick(1, 3, 8), free_rows($session, $subject)) or return;
	my @leaves = live_leaves($state);
	my @new = map { placed($_, $moves ? pick(@leaves) : $state->{tables}{ $_->{table} }) } @old;

	$_->{key} = any_key($state) for grep { $rekeys && $_->{key} != $BLOCK } @new;
	return (\@old, \@new);
}

sub case_sql
{
	my ($value, @rows) = @_;
	return join q{ }, 'CASE id', (map { "WHEN $_->{id} THEN " . $value->($_) } @rows), 'END';
}

sub update_sql
{
	my ($table, $rekeys, $moves, @rows) = @_;
	my $n = case_sql(sub { ($_[0]{key} * $STRIDE || 'NULL') . '::bigint' }, @rows) . ' + place';
	my @settings = ('parent = NULL', q{note = 'updated'});

	push @settings, "n = $n", "key = 'key' || $n" if $rekeys;
	push @settings, 'part = ' . case_sql(sub { $_[0]{part} }, @rows) if $moves;
	return "UPDATE $table SET " . join(', ', @settings) . ' WHERE ' . ids_sql(@rows);
}

sub update
{
	my ($session, $subject, $rekeys, $moves) = @_;
	my ($old, $new) = changes($session, $subject, $rekeys, $moves) or return;
	my $table = table_of($subject, latest($session, $subject), @{$old}, @{$new});

	return write_rows($session, $subject, update_sql($table, $rekeys, $moves, @{$new}), $old, $new);
}

# The rows are referenced while they move, and the foreign key follows them.
sub move_referenced
{
	my ($session, $subject) = @_;
	my $rekeys = chance(0.5);
	my ($old, $new) = changes($session, $subject, $rekeys, 1) or return;
	my ($name, $ids) = ($subject->{name}, ids_sql(@{$old}));

	return write_rows(
		$session,
		$subject,
		"INSERT INTO ${name}_children SELECT id, place, part FROM $name WHERE place = 0 AND $ids; "
		  . update_sql($name, $rekeys, 1, @{$new})
		  . "; DELETE FROM ${name}_children WHERE $ids",
		$old,
		$new
	);
}

sub upsert
{
	my ($session, $subject) = @_;
	my ($old, $new) = changes($session, $subject, 1, 0) or return;
	my (undef, @added) = arrivals($session, $subject);
	my $insert = insert_sql($subject->{name}, @{$new}, @added) . ' ON CONFLICT (id, place, part)';

	return write_rows($session, $subject, "$insert DO NOTHING", [], \@added, survives => ['attach']) if chance(0.3);
	return write_rows($session, $subject, "$insert DO UPDATE SET n = excluded.n, key = excluded.key, parent = NULL",
		$old, [ @{$new}, @added ]);
}

# One statement inserts, updates, moves and deletes.
sub merge
{
	my ($session, $subject) = @_;
	my ($old, $new) = changes($session, $subject, 1, 1) or return;
	my (undef, @added) = arrivals($session, $subject);
	my $deleted = chance(0.6) ? $new->[0]{id} : 0;

	return write_rows(
		$session,
		$subject,
		"MERGE INTO $subject->{name} AS t USING ("
		  . rows_sql(@{$new}, @added)
		  . ') AS s ON (t.id, t.place) = (s.id, s.place) '
		  . "WHEN MATCHED AND s.id = $deleted THEN DELETE "
		  . 'WHEN MATCHED THEN UPDATE SET part = s.part, n = s.n, key = s.key, parent = NULL '
		  . "WHEN NOT MATCHED THEN INSERT ($COLUMNS) VALUES (s.id, s.place, s.part, s.n, s.key)",
		$old,
		[ grep { $_->{id} != $deleted } @{$new}, @added ]
	);
}

# One statement deletes rows and inserts others with the same keys.
sub delete_and_insert
{
	my ($session, $subject) = @_;
	my ($old, $new) = changes($session, $subject, 0, 1) or return;

	$_->{id} = serial() for @{$new};
	return write_rows(
		$session,
		$subject,
		"WITH gone AS (DELETE FROM $subject->{name} WHERE "
		  . ids_sql(@{$old}) . ') '
		  . insert_sql($subject->{name}, @{$new}),
		$old,
		$new
	);
}

sub insert_with_parents
{
	my ($session, $subject) = @_;
	my ($table, @rows) = arrivals($session, $subject) or return;

	@rows = map { +{ %{$_}, parent => 1 } } grep { $_->{key} && $_->{key} != $BLOCK } @rows or return;
	my $rows = '(' . rows_sql(@rows) . ') AS s';

	return write_rows(
		$session,
		$subject,
		"INSERT INTO $subject->{name}_parents SELECT id, part, n, key FROM $rows; "
		  . "INSERT INTO $table ($COLUMNS, parent) SELECT *, id FROM $rows",
		[],
		\@rows
	);
}

# A change to the parent deletes its row, or moves it.
sub cascade
{
	my ($session, $subject, $deletes) = @_;
	my $old = pick(grep { $_->{parent} } free_rows($session, $subject)) or return;
	my $new = { %{ placed($old, pick(live_leaves(latest($session, $subject)))) }, parent => 1 };
	my $parents = "$subject->{name}_parents";

	return write_rows($session, $subject, "DELETE FROM $parents WHERE id = $old->{id}", [$old], []) if $deletes;
	$new->{key} = 1 + int rand $KEYS;
	my $n = $new->{key} * $STRIDE;

	return write_rows($session, $subject,
		"UPDATE $parents SET part = $new->{part}, n = $n, key = 'key$n' WHERE id = $old->{id}",
		[$old], [$new]);
}

sub row_operations
{
	return (
		[ 'INSERT', 50, 'source', \&insert ],
		[ 'COPY', 16, 'source', \&copy ],
		[ 'INSERT as a replica', 4, 'source', \&insert_as_replica ],
		[ 'INSERT that fails', 4, 'source', \&failing_insert ],
		[ 'INSERT in exception blocks', 6, 'source', \&insert_in_blocks ],
		[ 'INSERT into a detached table', 6, 'partitioned', \&write_outside ],
		[ 'INSERT with a parent', 10, 'parents', \&insert_with_parents ],
		[ 'ON CONFLICT', 14, 'source', \&upsert ],
		[ 'MERGE', 14, 'source', \&merge ],
		[ 'DELETE', 50, 'source', \&delete_rows ],
		[ 'DELETE and INSERT in one statement', 6, 'source', \&delete_and_insert ],
		[ 'UPDATE of another column', 4, 'source', sub { update(@_, 0, 0) } ],
		[ 'UPDATE of the key', 20, 'source', sub { update(@_, 1, 0) } ],
		[ 'move', 12, 'partitioned', sub { update(@_, 0, 1) } ],
		[ 'move with a new key', 12, 'partitioned', sub { update(@_, 1, 1) } ],
		[ 'move with transition tables', 6, 'transitions', sub { update(@_, chance(0.5), 1) } ],
		[ 'move of referenced rows', 8, 'children', \&move_referenced ],
		[ 'ON DELETE CASCADE', 4, 'parents', sub { cascade(@_, 1) } ],
		[ 'ON UPDATE CASCADE', 6, 'parents', sub { cascade(@_, 0) } ]
	);
}

1;
