# Operations that disable, enable and drop the triggers of a filter.
package Upkeep::Triggers;

use strict;
use warnings;
use Exporter 'import';
use Upkeep::Model qw(pick live_tables live_leaves live_rows keys_of is_stale feed make_stale);
use Upkeep::Schema qw(filters_of unnoticed_sql);
use Upkeep::Sessions qw(run perform);
use Upkeep::Tracking qw(filters_where has_source all_have_source record_reading);
use Upkeep::Views qw(latest is_behind record);

our @EXPORT_OK = qw(trigger_operations);

# A statement trigger does not name its filter, so it is listed only for a source that has no other.
sub triggers_of
{
	my ($session, $subject, $filter, $table) = @_;
	my @filters = filters_of($subject);
	my $query =
		"SELECT tgname FROM pg_trigger WHERE tgrelid = '$table'::regclass AND tgname LIKE '%bloomx%' "
	  . (@filters > 1 ? "AND tgconstrrelid = '$filter->{name}'::regclass " : q{})
	  . 'ORDER BY tgtype, tgname';

	return map { qq{"$_->[0]"} } @{ run($session, $query)->{rows} };
}

# A filter with keep_deleted has no need to learn of deleted rows.  A table has several triggers for
# TRUNCATE, and one may stand in for another.
sub certainty
{
	my ($filter, $trigger) = @_;
	my $is_needless = $trigger =~ /_delete"$/ && $filter->{mode} eq 'keeps';

	return $is_needless || $trigger =~ /_end"$|truncate/ ? 'may' : 'must';
}

# Returns the change by which one trigger of these filters, or all of them, no longer fire on a table.
sub silenced
{
	my ($state, $reason, $table, $trigger, @filters) = @_;
	my %certainty = map { $_->{name} => certainty($state->{filters}{ $_->{name} }, $trigger) } @filters;

	return sub {
		my ($changed) = @_;

		for my $name (keys %certainty)
		{
			my $filter = $changed->{filters}{$name};

			make_stale($changed, $reason, $certainty{$name}, $filter);
			$filter->{muted}{$table} = 1 if $trigger !~ /^"/ || $trigger =~ /_insert"$/;
		}
	};
}

# ALL would include the triggers of foreign keys.  A trigger that fires only for replicas misses other rows.
sub disable_triggers
{
	my ($session, $subject, $action) = @_;
	my $state = latest($session, $subject);
	my $table = pick($subject->{name}, pick(live_leaves($state))->{name});
	my $filter = pick(filters_of($subject));

	return unless all_have_source($session, $subject);
	my @triggers = is_behind($session, $subject) ? () : triggers_of($session, $subject, $filter, $table);
	my @all = $action ne 'DISABLE' ? () : $subject->{parents} ? 'USER' : 'ALL';
	my $which = pick(@all, pick(@triggers) // ()) // return;

	return perform(
		$session, $subject, 'exclusive',
		"ALTER TABLE $table $action TRIGGER $which",
		silenced($state, 'disabled', $table, $which, $which =~ /^"/ ? $filter : filters_of($subject))
	);
}

# Without event triggers, a plain ENABLE leaves every filter's triggers off for replicas.
sub enable_triggers
{
	my ($session, $subject, $is_unnoticed) = @_;
	my $state = latest($session, $subject);
	my $statements = join '; ', map { "ALTER TABLE $_->{name} ENABLE TRIGGER ALL" } live_tables($state);

	return unless is_stale($state, 'disabled');
	run($session, $is_unnoticed ? unnoticed_sql($statements) : $statements, subject => $subject, lock => 'exclusive');

	# The command also changes the triggers of a current filter, which may then read its source.
	my @keys = keys_of(live_rows(latest($session, $subject)));
	my $change = sub { feed($_[0], $state, 'unsure', @keys); $_[0]{barriers}++ };

	record($session, $subject, 'exclusive', $change, rereads => 1);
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

# A filter loses one trigger at most, since it cannot be repaired once none names its key.
sub drop_trigger
{
	my ($session, $subject) = @_;
	my $state = latest($session, $subject);

	return if is_behind($session, $subject) || !all_have_source($session, $subject);
	my $filter = pick(filters_where($session, $subject, sub { !$_[0]{stale}{dropped} })) or return;
	my $trigger = pick(grep { !/truncate/ } triggers_of($session, $subject, $filter, $subject->{name}));

	return perform(
		$session, $subject, 'exclusive',
		"DROP TRIGGER $trigger ON $subject->{name}",
		silenced($state, 'dropped', $subject->{name}, $trigger, $filter)
	);
}

sub trigger_operations
{
	return (
		[ 'DISABLE TRIGGER', 4, 'source', sub { disable_triggers(@_, 'DISABLE') }, 'ddl' ],
		[ 'ENABLE REPLICA TRIGGER', 1, 'source', sub { disable_triggers(@_, 'ENABLE REPLICA') }, 'ddl' ],
		[ 'ENABLE TRIGGER', 24, 'source', \&enable_triggers, 'ddl' ],
		[ 'ENABLE TRIGGER without event triggers', 4, 'source', sub { enable_triggers(@_, 1) }, 'ddl', 'top' ],
		[ 'DROP TRIGGER', 2, 'source', \&drop_trigger, 'ddl', 'pending' ]
	);
}

1;
