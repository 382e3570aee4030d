# Operations that remember, forget and load keys.  Their answers are checked too.
package Upkeep::Keys;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any uniq);
use Upkeep::Check qw(allowed_refusals must_refuse);
use Upkeep::Log qw(%TALLY);
use Upkeep::Model qw(
  $KEYS $BLOCK $BLOCK_SIZE pick some chance serial live_leaves keys_of is_stale has_key add_keys key_remover);
use Upkeep::Rows qw(new_rows free_rows record_rows refusal_of_rows);
use Upkeep::Schema qw($STRIDE $COLUMNS rows_sql copy_data ids_sql);
use Upkeep::Sessions qw(attempt roll_back_failure run_unless_behind);
use Upkeep::Views qw(latest visible is_behind entries_of foreign_entries record);

our @EXPORT_OK = qw(key_operations forget_keys);

sub key_rows
{
	my @keys = @_;
	return map { { id => serial(), part => 0, key => $_ } } @keys;
}

# Some of the keys are those that open transactions have changed or claimed.
sub some_keys
{
	my ($session, $subject) = @_;
	my @contested = grep { $_ != $BLOCK }
	  map { (@{ $_->{claims} // [] }, @{ $_->{adds} // [] }) } foreign_entries($session, $subject),
	  entries_of($session->{transaction}, $subject);

	return map { @contested && chance(0.2) ? pick(@contested) : 1 + int rand $KEYS } 1 .. pick(1, 2, 4, 12);
}

sub block_if_large
{
	my ($subject) = @_;
	return $subject->{is_flooded} || ($subject->{is_large} && chance(0.8)) ? $BLOCK : ();
}

# A query for the model's keys for which a function says true, each with the number of times.
sub call_sql
{
	my ($function, $is_condition, $filter, @keys) = @_;
	my $rows = '(' . rows_sql(key_rows(@keys)) . ') AS s';

	return "SELECT n / $STRIDE, count(*) FROM $rows WHERE $function('$filter->{name}', $filter->{key}) GROUP BY 1"
	  if $is_condition;
	return "SELECT n / $STRIDE, count(*) FROM (SELECT unnest(array_agg(n)) AS n, unnest(${function}_each("
	  . "'$filter->{name}', array_agg($filter->{key}))) AS answer FROM $rows) AS answers WHERE answer GROUP BY 1";
}

# The keys for which commits since the session's snapshot have changed one of these parts of a filter's state.
sub changed_keys
{
	my ($session, $subject, $name, @parts) = @_;
	my ($now, $then) = map { $_->{filters}{$name} } latest($session, $subject), visible($session, $subject);

	return grep {
		my $key = $_;
		any { ($now->{$_}{$key} // 0) != ($then->{$_}{$key} // 0) } @parts
	} 1 .. $BLOCK;
}

# Like has_key.  A snapshot loses the rows of a partition that has left, unless its DETACH is pending.
sub has_key_in_snapshot
{
	my ($session, $subject, $name) = @_;
	my $visible = visible($session, $subject);
	my ($then, $now) = map { has_key({ %{$visible}, tables => $_->{tables} }, $name) } $visible,
	  latest($session, $subject);

	return sub { my ($key) = @_; return ($then->($key) // 2) == ($now->($key) // 2) ? $then->($key) : undef };
}

# The keys that the session's block has claimed in a tracked filter outside a condition, each with 1, or
# with undef if a later statement may have ended the claim.  Once a row has the key, only the rows decide.
sub claims_in_block
{
	my ($session, $subject, $name) = @_;
	my $block = $session->{block} or return {};
	my %claims;

	for my $entry (entries_of($session->{transaction}, $subject))
	{
		my $is_plain = $entry->{lock} eq 'write' || $entry->{lock} eq 'claim';
		my @doubted = $is_plain ? @{ $entry->{removes} // [] } : keys %claims;

		$claims{$_} = undef for grep { exists $claims{$_} } @doubted, @{ $entry->{adds} // [] };
		delete @claims{ @{ $entry->{adds} // [] } } unless latest($session, $subject)->{pending};
		$claims{$_} = 1 for ($entry->{lasts} // 0) == $block ? @{ $entry->{holds}{$name} // [] } : ();
	}
	return \%claims;
}

# Runs a statement that claims keys.  Returns its result, with a function "had" that says whether the
# filter had a key, or nothing if it was rightly refused.  If the statement waited, a key may have been
# looked up before the other transaction's commit, unless that transaction held the key.  A call that
# forgets does not wait for a key that is still to come.
sub claim
{
	my ($session, $subject, $name, $statement, %options) = @_;
	my $before = has_key(latest($session, $subject), $name);
	my $was_allowed = allowed_refusals($session, $subject, $name);
	my $result = attempt($session, $statement, subject => $subject, filter => $name, lock => 'claim', %options);
	my $after = has_key(latest($session, $subject), $name);
	my $in_snapshot = has_key_in_snapshot($session, $subject, $name);
	my %was_held = map { $_ => 1 } map { @{ $_->{holds}{$name} // [] } }
	  grep { $_->{forgets} || !$options{forgets} } map { entries_of($_, $subject) } @{ $result->{waited_for} };
	my $had = sub {
		my ($key) = @_;

		# Like DELETE, bloom_forget may pass over a key that the snapshot does not see.
		return if $options{forgets} && !$in_snapshot->($key) && ($after->($key) // 1);
		return $was_held{$key} || ($before->($key) // 2) == ($after->($key) // 2) ? $after->($key) : undef;
	};

	if (!$result->{state})
	{
		die "$name takes a claim although it is stale\n" if must_refuse($session, $subject, $name);
		my $claims = $options{forgets} ? {} : claims_in_block($session, $subject, $name);

		return { %{$result}, had => sub { exists $claims->{ $_[0] } ? $had->(@_) || $claims->{ $_[0] } : $had->(@_) } };
	}
	my %allowed = (%{$was_allowed}, %{ allowed_refusals($session, $subject, $name, @{ $options{stores} // [] }) });
	my @changed = changed_keys($session, $subject, $name, $options{forgets} ? qw(forgets sure unsure) : 'forgets');

	$allowed{40001} = 1
	  if is_behind($session, $subject)
	  && any {
		my $key = $_;
		($had->($key) // 2) != ($in_snapshot->($key) // 3) || any { $_ == $key } @changed
	  } @{ $options{keys} };

	# A repair can lower the count that a snapshot would subtract.
	$allowed{40001} = 1
	  if $options{forgets}
	  && uniq(map { $_->{filters}{$name}{recounts} } latest($session, $subject), visible($session, $subject)) > 1;
	$allowed{55000} = 1 if refusal_of_rows($session, $subject, @{ $options{stores} // [] });
	$allowed{55000} = 1 if $options{refuses_present} && any { $had->($_) // 1 } @{ $options{keys} };
	die "$session->{name} fails: $result->{message}\n" unless $allowed{ $result->{state} };
	$TALLY{"refusals with $result->{state}"}++;
	roll_back_failure($session);
	return;
}

# The result must have each key that the filter had, if $wanted is 1, or lacked, if it is 0, and have it once.
sub verify
{
	my ($session, $subject, $name, $result, $wanted, @keys) = @_;
	my %times = map { $_->[0] => $_->[1] } @{ $result->{rows} };
	my %is_held = map { $_ => 1 } map { @{ $_->{holds}{$name} // [] } }
	  grep { ($_->{forgets} // 0) == $wanted } foreign_entries($session, $subject);

	for my $key (uniq @keys)
	{
		my ($had, $times) = (scalar $result->{had}->($key), ($times{$key} // 0) / ($key == $BLOCK ? $BLOCK_SIZE : 1));

		die "$name says true $times times for key $key\n"
		  if defined $had ? $times != ($had == $wanted) : $times != 0 && $times != 1;
		die "$name says true for key $key, which another transaction holds\n" if $times && $is_held{$key};
	}
	return grep { $times{$_} } uniq @keys;
}

# On a tracked filter this is a dry run, which leaves nothing behind.
sub remember
{
	my ($session, $subject) = @_;
	my $filter = pick(@{ $subject->{filters} });
	my ($name, @keys) = ($filter->{name}, some_keys($session, $subject), block_if_large($subject));
	my $is_condition = chance(0.5);
	my $statement = call_sql('bloom_remember', $is_condition, $filter, @keys);
	my $result = claim($session, $subject, $name, $statement, keys => \@keys) or return 1;
	my @new = verify($session, $subject, $name, $result, 0, @keys);
	my $stands_alone = latest($session, $subject)->{filters}{$name}{mode} eq 'alone';
	my $change = sub { add_keys($_[0]{filters}{$name}, 'sure', @new) if $stands_alone };

	return record(
		$session, $subject, 'claim', $change,
		claims => \@keys,
		holds => { $name => \@new },
		lasts => $is_condition || $stands_alone ? undef : $session->{block}
	);
}

# The job of the README, as an INSERT or a COPY.  With $conflicts, one row has a new key but is
# skipped for its primary key, and must leave that key new.
sub insert_if_new
{
	my ($session, $subject, $form) = @_;
	my $state = latest($session, $subject);
	my $filter = pick(grep { $state->{filters}{ $_->{name} }{mode} ne 'alone' } @{ $subject->{filters} }) or return;
	my @leaves = live_leaves($state) or return;
	my ($name, $source) = ($filter->{name}, $subject->{name});
	my @rows = grep { $_->{key} } new_rows($subject, $state, @leaves) or return;
	my @skipped;

	$rows[0]{key} = (some_keys($session, $subject))[0] if $rows[0]{key} != $BLOCK;
	if ($form eq 'conflict')
	{
		my %is_used = map { $_ => 1 } keys_of(@rows);
		my $row = pick(free_rows($session, $subject)) or return;

		@skipped = { %{$row}, key => pick(grep { !$is_used{$_} } 1 .. $KEYS) };
	}
	my @keys = keys_of(@rows, @skipped);
	my $condition = "WHERE bloom_remember('$name', $filter->{key})";
	my $statement =
	  $form eq 'copy'
	  ? "COPY $source ($COLUMNS) FROM STDIN $condition"
	  : "INSERT INTO $source ($COLUMNS) SELECT * FROM ("
	  . rows_sql(@skipped, @rows)
	  . ") AS s $condition"
	  . (@skipped ? ' ON CONFLICT DO NOTHING' : q{});
	my $stored = "SELECT n / $STRIDE, count(*), min(id) FROM $source WHERE " . ids_sql(@rows) . ' GROUP BY 1';
	my @data = $form eq 'copy' ? (data => copy_data(@rows)) : ();
	my $result = claim($session, $subject, $name, "$statement; $stored", keys => \@keys, stores => \@rows, @data)
	  or return 1;
	my @new = verify($session, $subject, $name, $result, 0, keys_of(@rows));
	my %is_stored = map { $_->[2] => 1 } @{ $result->{rows} };

	@rows = grep { $is_stored{ $_->{id} } } @rows;
	die "a stale unique filter takes new keys\n" if refusal_of_rows($session, $subject, @rows) eq 'must';
	return record_rows(
		$session, $subject, [], \@rows,
		rows => [ map { $_->{id} } @skipped ],
		claims => \@keys,
		holds => { $name => \@new }
	);
}

# A counting filter refuses to forget a key that a row has, and has no other keys.
sub forget_keys
{
	my ($session, $subject, $filter, @keys) = @_;
	my $name = $filter->{name};
	my $mode = latest($session, $subject)->{filters}{$name}{mode};
	my $lock = $mode eq 'alone' ? 'claim' : 'repair';
	my $result = claim(
		$session, $subject, $name, call_sql('bloom_forget', chance(0.5), $filter, @keys),
		keys => \@keys,
		lock => $lock,
		forgets => 1,
		refuses_present => $mode eq 'counts'
	) or return 1;
	my @gone = verify($session, $subject, $name, $result, 1, @keys);
	my $remove = key_remover(@gone);

	# What was added after the snapshot, or during a wait, may outlast the call, as a row outlasts a DELETE.
	my %is_changed = map { $_ => 1 } changed_keys($session, $subject, $name, qw(sure unsure)),
	  map { @{ $_->{adds} // [] } }
	  map { entries_of($_, $subject) } grep { $_->{is_committed} } @{ $result->{waited_for} };
	my @added_since = grep { $is_changed{$_} } @gone;
	my $change = sub {
		my $changed = $_[0]{filters}{$name};

		$remove->($changed);
		add_keys($changed, 'unsure', @added_since);
		$changed->{forgotten}{$_} = 1 for @gone;
		$changed->{forgets}{$_}++ for @gone;
	};

	die "$name forgets the keys @gone, which rows have\n" if @gone && $mode eq 'counts';
	return record($session, $subject, $lock, $change, claims => \@keys, holds => { $name => \@gone }, forgets => 1);
}

sub forget
{
	my ($session, $subject, $counts) = @_;
	my $filters = latest($session, $subject)->{filters};
	my $filter =
	  pick(grep { !$_->{p} && ($filters->{ $_->{name} }{mode} eq 'counts') == $counts } @{ $subject->{filters} })
	  or return;
	my @present = $counts ? () : some(16, sort grep { $_ != $BLOCK } keys %{ $filters->{ $filter->{name} }{sure} });

	return forget_keys($session, $subject, $filter, @present, some_keys($session, $subject), block_if_large($subject));
}

# Writing the segments of a filter may fail if it has changed since the snapshot.
sub rewrite
{
	my ($session, $subject, $call, $change) = @_;

	run_unless_behind($session, "SELECT $call", subject => $subject, lock => 'load') or return 1;
	die "$call does not wait for a writer of the source\n" if any { $_->{feeds} } foreign_entries($session, $subject);
	return record($session, $subject, 'load', $change, rereads => 1);
}

sub load
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $mode = $subject->{alone} ? 'alone' : 'keeps';

	return if is_stale($state);
	my $filter = pick(grep { $state->{filters}{ $_->{name} }{mode} eq $mode } @{ $subject->{filters} }) or return;
	my @keys = (some_keys($session, $subject), block_if_large($subject));
	my $query = "SELECT $filter->{key} FROM (" . rows_sql(key_rows(@keys)) . ') AS s';

	return rewrite(
		$session, $subject,
		"bloom_load('$filter->{name}', \$\$$query\$\$)",
		sub { add_keys($_[0]{filters}{ $filter->{name} }, 'sure', @keys) }
	);
}

sub rebuild_alone
{
	my ($session, $subject) = @_;
	return rewrite(
		$session, $subject,
		"bloom_rebuild('$subject->{name}')",
		sub { $_[0]{filters}{ $subject->{name} }{recounts}++ }
	);
}

sub key_operations
{
	return (
		[ 'bloom_remember', 24, 'alone', \&remember ],
		[ 'dry run', 14, 'source', \&remember ],
		[ 'INSERT of new keys', 24, 'source', sub { insert_if_new(@_, 'insert') } ],
		[ 'INSERT of new keys with a conflict', 5, 'source', sub { insert_if_new(@_, 'conflict') } ],
		[ 'COPY of new keys', 5, 'source', sub { insert_if_new(@_, 'copy') } ],
		[ 'bloom_forget alone', 10, 'alone', sub { forget(@_, 0) } ],
		[ 'bloom_forget of kept keys', 10, 'source', sub { forget(@_, 0) }, 'local' ],
		[ 'bloom_forget of counted keys', 4, 'source', sub { forget(@_, 1) }, 'local' ],
		[ 'bloom_load', 3, 'alone', \&load ],
		[ 'bloom_load of kept keys', 4, 'source', \&load, 'local' ],
		[ 'bloom_rebuild alone', 2, 'alone', \&rebuild_alone, 'local' ]
	);
}

1;
