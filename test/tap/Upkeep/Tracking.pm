# Operations that make a filter stale, mend it, and change how it tracks.
package Upkeep::Tracking;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any);
use Upkeep::Check qw(check_and_doubt);
use Upkeep::Model qw(
  $BLOCK pick serial sorted_values is_leaving live_tables live_rows keys_of tracked_filters is_stale add_keys
  key_remover make_stale catch_up renew_rows);
use Upkeep::Schema qw($COLUMNS filters_of new_tree tree_sql extras_sql track_sql function_sql);
use Upkeep::Sessions qw(run attempt roll_back_failure run_unless_behind perform);
use Upkeep::Views qw(latest has_old_snapshot record);

our @EXPORT_OK =
  qw(tracking_operations filters_where has_source all_have_source record_reading mend rebuild truncate_filter);

# The subject's filters whose state passes a test.
sub filters_where
{
	my ($session, $subject, $test) = @_;
	my $states = latest($session, $subject)->{filters};

	return grep { $test->($states->{ $_->{name} }, $_) } filters_of($subject);
}

sub has_source { my ($state) = @_; return $state->{mode} ne 'alone' && !$state->{stale}{gone} }

sub all_have_source
{
	my ($session, $subject) = @_;
	return !filters_where($session, $subject, sub { !has_source(@_) });
}

# Notes that a filter has read the latest rows.  Options: "drops" the keys that no row has, takes a
# new "mode", "is_new" itself, and "is_taken_over".  Older snapshots can go on only if it was current and
# stays as it was.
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
		$_++ for $options{is_new} ? ($filter->{generation}, $state->{reshapes}) : ();
		$filter->{rewrites}++ if $options{is_taken_over};
	};

	return record($session, $subject, $lock, $change, rereads => 1);
}

# Runs a command that reads the source.  While a DETACH is pending, it is refused if it creates triggers,
# which it "must" or "may" have to do.  Returns whether it succeeded.
sub try_reading
{
	my ($session, $subject, $statements, $creates, %wait) = @_;
	my $result = attempt($session, $statements, subject => $subject, %wait);

	$creates = q{} unless latest($session, $subject)->{pending};
	die "triggers are created while a DETACH is pending\n" if !$result->{state} && $creates eq 'must';
	return 1 unless $result->{state};
	die "$session->{name} fails: $result->{message}\n" unless $creates && $result->{message} =~ /^55000.*FINALIZE/;
	roll_back_failure($session);
	return 0;
}

# Mending a stale filter may have to alter its triggers.  A table that came unnoticed, or through
# pg_upgrade, lacks the internal ones.
sub reread
{
	my ($session, $subject, $filter, $call, %options) = @_;
	my $state = latest($session, $subject);
	my $stale = $state->{filters}{ $filter->{name} }{stale};
	my $lock = $options{mode} || $filter->{is_unique} || is_stale($state) ? 'exclusive' : 'repair';
	my $creates = $stale->{dropped} // ($stale->{unnoticed} || $stale->{upgraded} ? 'may' : q{});

	try_reading($session, $subject, "SELECT $call", $creates, lock => $lock, survives => [qw(attach truncate)])
	  or return 1;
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
	my $statement = 'SELECT ' . track_sql($subject, $filter, pick($mode, undef));

	try_reading($session, $subject, $statement, 'must', lock => 'exclusive') or return 1;
	return record_reading($session, $subject, $filter->{name}, 'exclusive', is_taken_over => 1);
}

sub track_anew
{
	my ($session, $subject, $filter) = @_;
	my $statements = "DROP TABLE $filter->{name} CASCADE; SELECT " . track_sql($subject, $filter, $filter->{mode});

	try_reading($session, $subject, $statements, 'must', lock => 'exclusive') or return 1;
	return record_reading(
		$session, $subject, $filter->{name}, 'exclusive',
		drops => 1,
		is_new => 1,
		mode => $filter->{mode}
	);
}

# Makes all of a source's filters tracked and current, unless a pending DETACH prevents that.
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
		last if %{ latest($session, $subject)->{filters}{ $filter->{name} }{stale} };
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

sub truncate_filter
{
	my ($session, $subject) = @_;
	my $name = pick(filters_of($subject))->{name};

	run($session, "TRUNCATE $name", subject => $subject, lock => 'exclusive');
	my $has_rows = live_rows(latest($session, $subject));
	my $change = sub {
		my ($state) = @_;
		my $filter = $state->{filters}{$name};

		@{$filter}{qw(sure unsure blank)} = ({}, {}, 1);
		$filter->{rewrites}++;
		make_stale($state, 'emptied', 'may', $filter) if $has_rows && $filter->{mode} ne 'alone';
		$state->{barriers}++;
	};

	return record($session, $subject, 'exclusive', $change, empties => $name);
}

# The function alternates between two bodies, so it is also changed back.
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
	return check_and_doubt($session, $subject, 'function');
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
		$changed->{barriers}++;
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
			$_ = { %{$_}, version => $version } for values %{ $changed->{rows} };
			$_->{muted}{$name} = 1 for values %{ $changed->{filters} };
			$changed->{barriers}++;
			make_stale($changed, 'gone', 'must');
		}
	);
}

# VACUUM would retry for seconds to lock a table that it can shorten.
sub vacuum
{
	my ($session, $subject) = @_;
	my $table = pick(map { $_->{name} } filters_of($subject), live_tables(latest($session, $subject)));
	my $command = pick('VACUUM (TRUNCATE false)', 'VACUUM (TRUNCATE false, ANALYZE)', 'VACUUM FULL', 'REINDEX TABLE');

	return perform(
		$session, $subject, 'exclusive',
		"$command $table",
		sub { $_->{copies}++ for $command eq 'VACUUM FULL' ? $_[0]{filters}{$table} // () : () }
	);
}

sub replace_filter
{
	my ($session, $subject) = @_;
	return track_anew($session, $subject, pick(filters_of($subject)));
}

sub tracking_operations
{
	return (
		[ 'bloom_rebuild', 9, 'source', \&rebuild, 'local' ],
		[ 'bloom_repair', 7, 'source', \&repair, 'local' ],
		[ 'switch of keep_deleted', 3, 'source', \&switch_mode, 'ddl' ],
		[ 'mending', 30, 'source', \&mend, 'ddl', 'pending' ],
		[ 'TRUNCATE of a tracked filter', 1, 'source', \&truncate_filter, 'ddl' ],
		[ 'TRUNCATE of a filter alone', 2, 'alone', \&truncate_filter, 'ddl', 'replicated' ],
		[ 'change of the key function', 1, 'function', \&change_function, 'ddl' ],
		[ 'change of the key type', 1, 'source', \&change_type, 'ddl' ],
		[ 'change of the owner', 1, 'name', \&change_owner, 'ddl' ],
		[ 'bloom_untrack', 1, 'source', \&untrack, 'ddl' ],
		[ 'new filter', 1, 'source', \&replace_filter, 'ddl' ],
		[ 'table swap', 1, 'source', \&swap, 'ddl' ],
		[ 'VACUUM or REINDEX', 5, 'name', \&vacuum, 'ddl', 'top' ]
	);
}

1;
