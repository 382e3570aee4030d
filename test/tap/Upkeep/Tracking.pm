# Operations that make a filter stale, mend it, and change how it tracks.
package Upkeep::Tracking;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use Upkeep::Check qw(check mismatches_sql);
use Upkeep::Model qw(
  $BLOCK pick serial sorted_values is_leaving live_tables live_rows keys_of tracked_filters is_stale
  add_keys feed key_remover make_stale catch_up renew_rows);
use Upkeep::Rows qw(live_leaves new_rows free_rows insert_sql record_rows);
use Upkeep::Schema qw($COLUMNS new_tree tree_sql extras_sql track_sql function_sql ids_sql);
use Upkeep::Sessions qw(
  @SESSIONS log_line latest is_behind has_old_snapshot run run_unless_behind record perform finish finish_all);

our @EXPORT_OK = qw(tracking_operations mend rebuild repair_unique truncate_filter);

# The subject's filters whose state passes a test.
sub filters_where
{
	my ($session, $subject, $test) = @_;
	my $states = latest($session, $subject)->{filters};

	return grep { $test->($states->{ $_->{name} }, $_) } @{ $subject->{filters} };
}

sub has_source { my ($state) = @_; return $state->{mode} ne 'alone' && !$state->{stale}{gone} }

sub all_have_source
{
	my ($session, $subject) = @_;
	return !filters_where($session, $subject, sub { !has_source(@_) });
}

# Notes that a filter has read the latest rows.  Options: "drops" the keys that no row has, takes a
# new "mode", and "is_new" itself.  Older snapshots can go on only if it was current and stays as it was.
sub record_reading
{
	my ($session, $subject, $name, $lock, %options) = @_;
	my $latest = latest($session, $subject);
	my @keys = keys_of(live_rows($latest));
	my @leaving = keys_of(grep { is_leaving($latest, $_->{table}) } values %{ $latest->{rows} });
	my @reasons = keys %{ $latest->{filters}{$name}{stale} };
	my $is_barrier = $options{is_new} || $options{mode} || @reasons;
	my $remove = key_remover($options{drops} ? 1 .. $BLOCK : ());
	my $change = sub {
		my ($state) = @_;
		my $filter = $state->{filters}{$name};

		$remove->($filter);
		catch_up($filter, \@reasons, @keys);
		add_keys($filter, 'unsure', @leaving);
		$filter->{mode} = $options{mode} if $options{mode};
		$filter->{recounts}++;
		$state->{barriers}++ if $is_barrier;
		$_++ for $options{is_new} ? ($filter->{truncates}, $state->{reshapes}) : ();
	};

	return record($session, $subject, $lock, $change, rereads => 1);
}

# Mending a stale filter may have to alter its triggers.
sub reread
{
	my ($session, $subject, $filter, $call, %options) = @_;
	my $lock = $options{mode} || is_stale(latest($session, $subject)) ? 'exclusive' : 'repair';

	run($session, "SELECT $call", subject => $subject, lock => $lock, survives => [qw(attach truncate)]);
	return record_reading($session, $subject, $filter->{name}, $lock, %options);
}

sub rebuild
{
	my ($session, $subject, $filter) = @_;

	$filter //= pick(filters_where($session, $subject, \&has_source)) // return;
	return reread($session, $subject, $filter, "bloom_rebuild('$filter->{name}')", drops => 1);
}

sub repair
{
	my ($session, $subject, $filter) = @_;

	$filter //= pick(filters_where($session, $subject, \&has_source)) // return;
	return reread($session, $subject, $filter, "bloom_repair('$filter->{name}')");
}

sub repair_unique
{
	my ($session, $subject) = @_;

	run($session, "SELECT bloom_repair('$subject->{unique}')", subject => $subject, lock => 'exclusive');
	return record($session, $subject, 'exclusive', sub { $_[0]{barriers}++ }, rereads => 1);
}

sub switch_mode
{
	my ($session, $subject) = @_;
	my $filter = pick(filters_where($session, $subject, sub { has_source(@_) && $_[1]{switches} })) or return;
	my $keeps = latest($session, $subject)->{filters}{ $filter->{name} }{mode} eq 'counts';

	return reread(
		$session, $subject, $filter,
		"bloom_rebuild('$filter->{name}', keep_deleted => " . ($keeps ? 'true' : 'false') . ')',
		drops => 1,
		mode => $keeps ? 'keeps' : 'counts'
	);
}

sub take_over
{
	my ($session, $subject, $filter) = @_;
	my $mode = latest($session, $subject)->{filters}{ $filter->{name} }{mode};

	run(
		$session, 'SELECT bloom_track' . track_sql($subject, $filter, pick($mode, undef)),
		subject => $subject,
		lock => 'exclusive'
	);
	return record_reading($session, $subject, $filter->{name}, 'exclusive');
}

sub track_anew
{
	my ($session, $subject, $filter) = @_;

	run(
		$session,
		"DROP TABLE $filter->{name} CASCADE; SELECT bloom_track" . track_sql($subject, $filter, $filter->{mode}),
		subject => $subject,
		lock => 'exclusive'
	);
	return record_reading(
		$session, $subject, $filter->{name}, 'exclusive',
		drops => 1,
		is_new => 1,
		mode => $filter->{mode}
	);
}

# Makes all of a source's filters tracked and current.
sub mend
{
	my ($session, $subject) = @_;
	my @filters = filters_where($session, $subject, sub { $_[0]{mode} eq 'alone' || %{ $_[0]{stale} } });

	return if $subject->{alone};
	for my $filter (@filters)
	{
		my $state = latest($session, $subject)->{filters}{ $filter->{name} };
		my $way =
			$state->{mode} eq 'alone' ? \&track_anew
		  : $state->{stale}{gone} ? \&take_over
		  : pick(\&repair, \&repair, \&rebuild);

		$way->($session, $subject, $filter);
	}
	return scalar @filters;
}

sub untrack
{
	my ($session, $subject) = @_;
	my $filter = pick(filters_where($session, $subject, sub { has_source(@_) && !%{ $_[0]{stale} } })) or return;

	run_unless_behind($session, "SELECT bloom_untrack('$filter->{name}')", subject => $subject, lock => 'exclusive')
	  or return 1;
	my @keys = keys_of(live_rows(latest($session, $subject)));
	my %is_latest = map { $_ => 1 } @keys;
	my $change = sub {
		my $changed = $_[0]{filters}{ $filter->{name} };

		if ($changed->{mode} eq 'counts')
		{
			@{$changed}{qw(sure unsure)} = ({}, {});
			my %is_visible = map { $_ => 1 } keys_of(live_rows($_[0]));

			add_keys($changed, 'sure', grep { $is_visible{$_} } @keys);
			add_keys($changed, 'unsure', grep { !$is_latest{$_} } keys %is_visible);
		}
		$changed->{mode} = 'alone';
		$_[0]{barriers}++;
	};

	return record($session, $subject, 'exclusive', $change, rereads => 1);
}

sub triggers_of
{
	my ($session, $table) = @_;
	my $query = "SELECT tgname FROM pg_trigger WHERE tgrelid = '$table'::regclass AND tgname LIKE '%bloomx%' "
	  . 'ORDER BY tgtype, tgname';

	return map { qq{"$_->[0]"} } @{ run($session, $query)->{rows} };
}

# A filter with keep_deleted has no need to learn of deleted rows.  A table has several triggers for
# TRUNCATE, and one may stand in for another.
sub certainty
{
	my ($state, $trigger) = @_;
	my $is_needless = $trigger =~ /delete/ && any { $_->{mode} eq 'keeps' } tracked_filters($state);

	return $is_needless || $trigger =~ /_end|truncate/ || is_stale($state) ? 'may' : 'must';
}

# One trigger belongs to one filter, so a source with two has all of them disabled.  ALL would
# include those of foreign keys.
sub disable_triggers
{
	my ($session, $subject) = @_;
	my $table = pick($subject->{name}, pick(live_leaves(latest($session, $subject)))->{name});

	return if $subject->{unique} || !all_have_source($session, $subject);
	my @triggers = @{ $subject->{filters} } == 1 && !is_behind($session, $subject) ? triggers_of($session, $table) : ();
	my $which = pick($subject->{parents} ? 'USER' : 'ALL', pick(@triggers) // ());
	my $certainty = certainty(latest($session, $subject), $which);

	return perform(
		$session, $subject, 'exclusive',
		"ALTER TABLE $table DISABLE TRIGGER $which",
		sub { make_stale($_[0], 'disabled', $certainty) }
	);
}

# Without event triggers, a plain ENABLE leaves every filter's triggers off for replicas.
sub enable_triggers
{
	my ($session, $subject, $is_unnoticed) = @_;
	my $state = latest($session, $subject);
	my $statements = join '; ', map { "ALTER TABLE $_->{name} ENABLE TRIGGER ALL" } live_tables($state);

	return unless is_stale($state, 'disabled');
	$statements = "CALL set_event_triggers('DISABLE'); $statements; CALL set_event_triggers('ENABLE ALWAYS')"
	  if $is_unnoticed;
	run($session, $statements, subject => $subject, lock => 'exclusive');

	# The command also changes the triggers of a current filter, which may then read its source.
	my @keys = keys_of(live_rows(latest($session, $subject)));

	record($session, $subject, 'exclusive', sub { feed($_[0], 'unsure', @keys); $_[0]{barriers}++ }, rereads => 1);
	for my $filter (filters_where($session, $subject, sub { $is_unnoticed ? has_source(@_) : $_[0]{stale}{disabled} }))
	{
		my $name = $filter->{name};

		if (!$is_unnoticed && join(q{ }, %{ $state->{filters}{$name}{stale} }) eq 'disabled must')
		{
			record_reading($session, $subject, $name, 'exclusive');
			next;
		}
		record($session, $subject, 'exclusive', sub { make_stale($_[0], 'disabled', 'may', $_[0]{filters}{$name}) });
	}
	return 1;
}

sub drop_trigger
{
	my ($session, $subject) = @_;

	return if $subject->{unique} || @{ $subject->{filters} } > 1 || !all_have_source($session, $subject);
	return if is_behind($session, $subject) || is_stale(latest($session, $subject));
	my @triggers = triggers_of($session, $subject->{name});
	my $trigger = pick(grep { !/truncate/ } @triggers);
	my $certainty = certainty(latest($session, $subject), $trigger);

	return perform(
		$session, $subject, 'exclusive',
		"DROP TRIGGER $trigger ON $subject->{name}",
		sub { make_stale($_[0], 'dropped', $certainty) }
	);
}

sub truncate_filter
{
	my ($session, $subject) = @_;
	my $name = pick(@{ $subject->{filters} })->{name};

	run($session, "TRUNCATE $name", subject => $subject, lock => 'exclusive');
	my $has_rows = live_rows(latest($session, $subject));
	my $change = sub {
		my ($state) = @_;
		my $filter = $state->{filters}{$name};

		@{$filter}{qw(sure unsure blank)} = ({}, {}, 1);
		$filter->{truncates}++;
		make_stale($state, 'emptied', 'may', $filter) if $has_rows && $filter->{mode} ne 'alone';
		$state->{barriers}++;
	};

	return record($session, $subject, 'exclusive', $change);
}

# The function alternates between two bodies, so it is also changed back.  The filter must refuse at
# first, but later commands may read the source or empty it.
sub change_function
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my $offset = 1 - $state->{offset};
	my $certainty = is_stale($state) || !live_rows($state) ? 'may' : 'must';

	return unless all_have_source($session, $subject);
	perform(
		$session, $subject,
		'exclusive',
		function_sql($offset),
		sub {
			my ($changed) = @_;

			$changed->{offset} = $offset;
			$changed->{barriers}++;
			make_stale($changed, 'function', $certainty);
		}
	);
	check();
	return record($session, $subject, 'exclusive', sub { make_stale($_[0], 'function', 'may') });
}

# Going from text to a limited varchar rewrites the source, and the way back does not.  A transaction
# that rewrites a table sees the latest rows from then on, whatever its snapshot.
sub change_type
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);
	my ($type, $version) = ($state->{type} eq 'text' ? 'varchar(50)' : 'text', serial());

	return if has_old_snapshot($session) || is_stale($state) || any { !$_->{attached} } values %{ $state->{tables} };
	run($session, "ALTER TABLE $subject->{name} ALTER key TYPE $type", subject => $subject, lock => 'exclusive');
	my $change = sub {
		my ($changed) = @_;

		$changed->{type} = $type;
		$changed->{rewrites}++;
		renew_rows($changed, $version);
		add_keys($_, 'unsure', keys_of(live_rows($changed))) for tracked_filters($changed);
	};

	return record($session, $subject, 'exclusive', $change, rereads => 1);
}

sub change_owner
{
	my ($session, $subject) = @_;

	return perform($session, $subject, 'exclusive', "ALTER TABLE $subject->{name} OWNER TO " . pick(qw(alice bob)),
		sub { });
}

# Replaces the source by a copy, as tools for online changes do.  The copy lacks some of the rows.
sub swap
{
	my ($session, $subject) = @_;
	my ($name, $state) = ($subject->{name}, latest($session, $subject));
	my ($root, @below) = new_tree($subject);
	my $leaf = pick(grep { $_->{leaf} } $root, @below);
	my @copies = map { +{ %{$_}, home => $_->{home} eq $name ? "${name}_new" : $_->{home} } } @below;
	my @outside = map { $_->{name} } grep { !$_->{attached} } sorted_values($state->{tables});
	my $version = serial();

	return if has_old_snapshot($session);
	return perform(
		$session, $subject,
		'exclusive',
		join('; ',
			"LOCK $name",
			tree_sql($state->{type}, { %{$root}, name => "${name}_new" }, @copies),
			"INSERT INTO ${name}_new ($COLUMNS) SELECT id, place, $leaf->{low}, n, key FROM $name WHERE id % 4 > 0",
			"ALTER TABLE $name RENAME TO ${name}_old",
			"ALTER TABLE ${name}_new RENAME TO $name",
			'DROP TABLE ' . join(', ', "${name}_old", @outside) . ' CASCADE',
			extras_sql($subject)),
		sub {
			my ($changed) = @_;
			my %place = (table => $leaf->{name}, part => $leaf->{low}, parent => 0);

			$changed->{rows} = { map { $_->{id} => { %{$_}, %place } } grep { $_->{id} % 4 } live_rows($changed) };
			$changed->{tables} = { map { $_->{name} => $_ } $root, @below };
			renew_rows($changed, $version);
			make_stale($changed, 'gone', 'must');
		}
	);
}

# VACUUM would retry for seconds to lock a table that it can shorten.
sub vacuum
{
	my ($session, $subject) = @_;
	my $table = pick(map { $_->{name} } @{ $subject->{filters} }, live_tables(latest($session, $subject)));
	my $command = pick('VACUUM (TRUNCATE false)', 'VACUUM (TRUNCATE false, ANALYZE)', 'VACUUM FULL', 'REINDEX TABLE');

	return perform($session, $subject, 'exclusive', "$command $table", sub { });
}

# The statements of one writer in a race, and the rows that they delete and insert.  The result
# for a filter with keep_deleted would depend on whether a row is deleted before it is read.
sub race_script
{
	my ($subject, $state, $free, @between) = @_;
	my (@statements, @old, @new);

	for (1 .. 4)
	{
		my @rows = grep { $_->{key} != $BLOCK } new_rows($subject, $state, live_leaves($state));
		my @gone = splice @{$free}, 0, 3;

		push @statements, insert_sql($subject->{name}, @rows);
		push @statements, "DELETE FROM $subject->{name} WHERE " . ids_sql(@gone) if @gone;
		push @statements, pick(@between) // ();
		push @old, @gone;
		push @new, @rows;
	}
	return { statements => \@statements, old => \@old, new => \@new };
}

# Two sessions write, repair and probe at their own pace while a third rebuilds a filter or builds it anew.
sub race
{
	my (undef, $subject, $is_new) = @_;
	my ($session, @writers) = @SESSIONS[ 0 .. 2 ];
	my $filter = pick(@{ $subject->{filters} });
	my $name = $filter->{name};

	finish_all($subject);
	finish($_, 1) for map { $_->{transaction} // () } @writers;
	mend($session, $subject);
	my $state = latest($session, $subject);
	my $mode = $state->{filters}{$name}{mode};
	my @free = $mode eq 'counts' ? free_rows($session, $subject) : ();
	my @between = $is_new ? () : ("SELECT FROM bloom_repair('$name')");

	push @between, mismatches_sql($subject, $filter) if @between && $mode eq 'counts';
	my @scripts = map { race_script($subject, $state, \@free, @between) } @writers;

	run($session, "DROP TABLE $name CASCADE", subject => $subject, lock => 'exclusive') if $is_new;
	for my $i (0 .. $#writers)
	{
		log_line("$writers[$i]{name}: $_; -- in a race") for @{ $scripts[$i]{statements} };
		$writers[$i]{connection}->send_query($_) for @{ $scripts[$i]{statements} };
	}
	run(
		$session,
		$is_new
		? 'CALL bloom_track_concurrently' . track_sql($subject, $filter, $mode)
		: "SELECT bloom_rebuild('$name')",
		subject => $subject,
		lock => 'exclusive'
	);
	record_reading($session, $subject, $name, 'exclusive', drops => 1, is_new => $is_new);
	for my $i (0 .. $#writers)
	{
		for my $statement (@{ $scripts[$i]{statements} })
		{
			my $result = $writers[$i]{connection}->receive($PostgreSQL::Test::Utils::timeout_default)
			  or die "$statement does not finish\n";

			die "$statement fails: $result->{message}\n" if $result->{state};
			die "$name differs from its source in a race\n" if any { $_->[0] } @{ $result->{rows} };
		}
		record_rows($writers[$i], $subject, @{ $scripts[$i] }{qw(old new)});
	}
	return 1;
}

sub replace_filter
{
	my ($session, $subject) = @_;
	return track_anew($session, $subject, pick(@{ $subject->{filters} }));
}

sub tracking_operations
{
	return (
		[ 'bloom_rebuild', 9, 'source', \&rebuild, 'local' ],
		[ 'bloom_repair', 7, 'source', \&repair, 'local' ],
		[ 'bloom_repair of a unique filter', 2, 'unique', \&repair_unique, 'ddl' ],
		[ 'switch of keep_deleted', 3, 'source', \&switch_mode, 'ddl' ],
		[ 'mending', 24, 'source', \&mend, 'ddl' ],
		[ 'DISABLE TRIGGER', 4, 'source', \&disable_triggers, 'ddl' ],
		[ 'ENABLE TRIGGER', 24, 'source', \&enable_triggers, 'ddl' ],
		[ 'ENABLE TRIGGER without event triggers', 4, 'source', sub { enable_triggers(@_, 1) }, 'ddl', 'top' ],
		[ 'DROP TRIGGER', 1, 'source', \&drop_trigger, 'ddl' ],
		[ 'TRUNCATE of a tracked filter', 1, 'source', \&truncate_filter, 'ddl' ],
		[ 'TRUNCATE of a filter alone', 2, 'alone', \&truncate_filter, 'ddl', 'replicated' ],
		[ 'change of the key function', 1, 'function', \&change_function, 'ddl' ],
		[ 'change of the key type', 1, 'source', \&change_type, 'ddl' ],
		[ 'change of the owner', 1, 'name', \&change_owner, 'ddl' ],
		[ 'bloom_untrack', 1, 'source', \&untrack, 'ddl' ],
		[ 'new filter', 1, 'source', \&replace_filter, 'ddl' ],
		[ 'table swap', 1, 'source', \&swap, 'ddl' ],
		[ 'VACUUM or REINDEX', 5, 'name', \&vacuum, 'ddl', 'top' ],
		[ 'race with bloom_rebuild', 1, 'source', sub { race(@_, 0) }, 'ddl', 'top' ],
		[ 'race with bloom_track_concurrently', 1, 'source', sub { race(@_, 1) }, 'ddl', 'top' ]
	);
}

1;
