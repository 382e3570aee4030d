# Operations that try to give a unique filter a second row with an id.  All of them must fail.
package Upkeep::Unique;

use strict;
use warnings;
use Exporter 'import';
use Upkeep::Check qw(must_refuse);
use Upkeep::Model qw($BLOCK pick serial sorted_values is_leaving live_leaves is_stale is_unique);
use Upkeep::Rows qw(placed free_rows insert_sql);
use Upkeep::Schema qw(tree_sql unnoticed_sql new_table bounds_sql);
use Upkeep::Sessions qw(expect_failure);
use Upkeep::Views qw(latest visible);

our @EXPORT_OK = qw(unique_operations);

# Returns one of these rows as it would be in another leaf, if the filter's insert triggers fire.
sub duplicate_of
{
	my ($session, $subject, @rows) = @_;
	my $state = latest($session, $subject);
	my $row = pick(grep { $_->{key} != $BLOCK } @rows) or return;
	my @leaves = live_leaves($state);
	my $leaf = pick(grep { $_->{name} ne $row->{table} } @leaves);

	return if !is_unique($state) || %{ $state->{filters}{ $subject->{unique}{name} }{muted} };

	# The primary key has the column "part", so in a table without partitions the two rows differ there.
	return { %{$row}, part => $row->{part} + 1 } unless $subject->{partitioned};
	return $leaf && placed($row, $leaf);
}

sub duplicate_pattern
{
	my ($session, $subject) = @_;
	my $name = $subject->{unique}{name};

	return qr/^55000/ if must_refuse($session, $subject, $name);
	return %{ latest($session, $subject)->{filters}{$name}{stale} } ? qr/^23505.*$name|^55000/ : qr/^23505.*$name/;
}

# A row's id is refused in every partition, whichever has it.
sub insert_duplicate
{
	my ($session, $subject) = @_;
	my $row = duplicate_of($session, $subject, free_rows($session, $subject)) or return;

	return expect_failure(
		$session,
		insert_sql(pick($subject->{name}, $row->{table}), $row),
		duplicate_pattern($session, $subject),
		subject => $subject,
		lock => 'write'
	);
}

# A row that is written while the triggers are disabled is checked when they are enabled or repaired.
sub smuggle_duplicate
{
	my ($session, $subject) = @_;

	return if is_stale(latest($session, $subject));
	my $row = duplicate_of($session, $subject, free_rows($session, $subject)) or return;
	my $table = pick($subject->{name}, $row->{table});
	my $name = $subject->{unique}{name};
	my $ending =
	  pick("ALTER TABLE $table ENABLE TRIGGER USER", "SELECT bloom_repair('$name')", "SELECT bloom_rebuild('$name')");

	return expect_failure(
		$session, "ALTER TABLE $table DISABLE TRIGGER USER; " . insert_sql($table, $row) . "; $ending",
		qr/^23505.*$name/,
		subject => $subject,
		lock => 'exclusive'
	);
}

# A duplicate in a new partition is found at once, or by the repair if no event trigger has noticed it.
sub attach_duplicate
{
	my ($session, $subject, $is_unnoticed) = @_;
	my $state = latest($session, $subject);
	my $name = $subject->{unique}{name};

	return if !$subject->{partitioned} || !is_unique($state) || is_stale($state);
	my $row = pick(grep { $_->{key} != $BLOCK } free_rows($session, $subject)) or return;
	my $table = new_table($subject, $state->{tables}{ $subject->{name} }, 1);
	my $attach = "ALTER TABLE $subject->{name} ATTACH PARTITION $table->{name} " . bounds_sql($table);

	return expect_failure(
		$session,
		join('; ',
			tree_sql($state->{type}, $table),
			insert_sql($table->{name}, placed($row, $table)),
			$is_unnoticed ? (unnoticed_sql($attach), "SELECT bloom_repair('$name')") : $attach),
		qr/^23505.*$name/,
		subject => $subject,
		lock => 'exclusive'
	);
}

# Older snapshots still see the rows of a partition whose DETACH is pending.
sub insert_leaving_id
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my @leaving = grep { is_leaving($state, $_->{table}) } sorted_values($state->{rows});
	my $row = duplicate_of($session, $subject, grep { visible($session, $subject)->{rows}{ $_->{id} } } @leaving)
	  or return;

	return expect_failure(
		$session, insert_sql($row->{table}, $row), qr/^55000/,
		subject => $subject,
		lock => 'write'
	);
}

# An older snapshot can still route rows to that partition.  For a later one, no partition takes them.
sub insert_twice_into_leaving
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $leaf = pick(grep { $_->{leaf} && is_leaving($state, $_->{name}) } sorted_values($state->{tables})) or return;
	my $row = placed({ id => serial(), key => 0 }, $leaf);

	return if !is_unique($state) || %{ $state->{filters}{ $subject->{unique}{name} }{muted} };
	return expect_failure(
		$session,
		insert_sql(pick($subject->{name}, $leaf->{name}), $row, { %{$row}, part => $row->{part} + 1 }),
		qr/^23505|^55000|^23514/,
		subject => $subject,
		lock => 'write',
		is_outside => 1
	);
}

sub unique_operations
{
	return (
		[ 'INSERT of a duplicate id', 12, 'unique', \&insert_duplicate ],
		[ 'duplicate id behind disabled triggers', 2, 'unique', \&smuggle_duplicate, 'ddl' ],
		[ 'ATTACH of a duplicate id', 1, 'unique', \&attach_duplicate, 'ddl' ],
		[
			'ATTACH of a duplicate id without event triggers',
			1, 'unique', sub { attach_duplicate(@_, 1) },
			'ddl', 'top'
		],
		[ 'INSERT of an id that is leaving', 6, 'unique', \&insert_leaving_id ],
		[ 'INSERT of an id twice into a leaving table', 6, 'unique', \&insert_twice_into_leaving ]
	);
}

1;
