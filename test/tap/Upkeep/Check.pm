# Probes every key in every session, and compares the answers with the source and the model.
package Upkeep::Check;

use strict;
use warnings;
use Exporter 'import';
use List::Util qw(any sum0);
use Upkeep::Model qw(serial $KEYS $BLOCK $BLOCK_SIZE pick chance is_live live_rows keys_of has_key);
use Upkeep::Schema qw(@SUBJECTS $STRIDE);
use Upkeep::Sessions qw(
  @SESSIONS %TALLY log_line take_touched latest visible is_behind entries_of foreign_entries execute run);

our @EXPORT_OK = qw(check check_in allowed_refusals must_refuse mismatches_sql);

# While no statement has used the block, this many of its keys are probed.
my $BLOCK_SAMPLE = 4;

sub universe_sql
{
	my ($block_size) = @_;
	my $first = $BLOCK * $STRIDE;

	return "(SELECT n, 'key' || n AS key FROM (SELECT generate_series($STRIDE, $KEYS * $STRIDE, $STRIDE)::bigint "
	  . "UNION ALL SELECT generate_series($first, $first + $block_size - 1)) AS numbers (n)) AS universe";
}

# The three ways to probe: in a condition, as a value, and with an array.
sub seen_sql
{
	my ($filter, $form, $block_size) = @_;
	my ($name, $key, $universe) = ($filter->{name}, $filter->{key}, universe_sql($block_size));
	my $summary = "concat(string_agg((n / $STRIDE)::text, ',') FILTER (WHERE %s AND n < $BLOCK * $STRIDE), "
	  . "'|', count(*) FILTER (WHERE %1\$s AND n >= $BLOCK * $STRIDE))";

	return sprintf "SELECT $summary FROM $universe WHERE bloom_seen('$name', $key)", 'true' if $form eq 'condition';
	return sprintf "SELECT $summary FROM (SELECT n, bloom_seen('$name', $key) AS seen FROM $universe OFFSET 0) AS s",
	  'seen'
	  if $form eq 'value';
	return
	  sprintf "SELECT $summary FROM (SELECT unnest(array_agg(n)) AS n, "
	  . "unnest(bloom_seen_each('$name', array_agg($key))) AS seen FROM $universe) AS s", 'seen';
}

# One statement, and so one snapshot, reads both the filter and its source.
sub probe_sql
{
	my ($subject, $filter, $form, $block_size) = @_;
	my $source =
	  $subject->{alone}
	  ? q{'|0'}
	  : "SELECT concat(string_agg((n / $STRIDE)::text, ',') FILTER (WHERE place = 0), '|', count(*)) "
	  . "FROM $subject->{name}";

	return 'SELECT (' . seen_sql($filter, $form, $block_size) . ") || '|' || ($source)";
}

# A query for the number of keys on which a counting filter and its source differ.
sub mismatches_sql
{
	my ($subject, $filter) = @_;

	return
		'SELECT count(*) FROM '
	  . universe_sql($BLOCK_SAMPLE)
	  . " WHERE bloom_seen('$filter->{name}', $filter->{key}) <> (n IN (SELECT n FROM $subject->{name} WHERE n > 0))";
}

# The SQLSTATEs with which a filter may refuse the session.
sub allowed_refusals
{
	my ($session, $subject, $name) = @_;
	my ($latest, $visible) = (latest($session, $subject), visible($session, $subject));
	my $was_blank = $visible->{filters}{$name}{blank};
	my $is_stale = any { %{ $_->{filters}{$name}{stale} } } $latest, $visible;
	my $has_rows_in_new_table = is_behind($session, $subject)
	  && any { is_live($latest, $_->{table}) && !is_live($visible, $_->{table}) } values %{ $visible->{rows} };
	my %allowed;

	$allowed{55000} = 1 if $is_stale;
	$allowed{40001} = 1
	  if $latest->{barriers} != $visible->{barriers}
	  || $has_rows_in_new_table
	  || (($is_stale || $was_blank) && is_behind($session, $subject))
	  || any { $_->{rereads} } entries_of($session->{transaction}, $subject);
	return \%allowed;
}

sub must_refuse
{
	my ($session, $subject, $name) = @_;

	return any { $_ eq 'must' } values %{ latest($session, $subject)->{filters}{$name}{stale} };
}

# Returns a query's one value, or "ERROR" with the SQLSTATE and the message.
sub ask
{
	my ($session, $query, $may_fail) = @_;
	my $transaction = $session->{transaction};

	if ($transaction && ($may_fail || !$transaction->{keeps_locks}))
	{
		$query = "SELECT try(\$\$$query\$\$, " . ($transaction->{keeps_locks} ? 'true' : 'false') . ')';
	}
	my $result = execute($session, $query, is_quiet => 1);

	return $result->{state} ? "ERROR $result->{message}" : $result->{rows}[0][0];
}

# A connection prepares one form of probe for each filter, which is faster and tests that plans are
# invalidated.  During a DETACH CONCURRENTLY, the server would reuse a plan for another snapshot's partitions.
sub probe
{
	my ($session, $subject, $filter, $block_size, $may_fail, $may_lag) = @_;
	my $form = pick(qw(condition value array));
	my $statement = "$filter->{name}_probe";

	return ask($session, probe_sql($subject, $filter, $form, $block_size), $may_fail)
	  if $may_lag || $subject->{is_large} || latest($session, $subject)->{pending};
	unless ($session->{statements}{$statement}++)
	{
		my $answer = ask($session, "PREPARE $statement AS " . probe_sql($subject, $filter, $form, $block_size), 0);

		die "$answer\n" if $answer;
	}
	return ask($session, "EXECUTE $statement", $may_fail);
}

sub compare_source
{
	my ($state, $keys, $count) = @_;
	my @rows = live_rows($state);
	my ($found, $expected) = map {
		join q{,},
		  sort { $a <=> $b }
		  @{$_}
	} $keys, [ keys_of(@rows) ];

	return if $found eq $expected && $count == sum0 map { $_->{key} == $BLOCK ? $BLOCK_SIZE : 1 } @rows;
	die "the source has $count rows with the keys $found, and the model has $expected\n";
}

sub compare_filter
{
	my ($state, $latest, $name, $seen, $in_source, $may_exceed) = @_;
	my $filter = $state->{filters}{$name};
	my $has_key = $filter->{mode} eq 'counts' ? sub { $in_source->{ $_[0] } // 0 } : has_key($state, $name);
	my @missing = grep { !$seen->{$_} && $has_key->($_) } 1 .. $BLOCK;
	my @extra = grep { !($has_key->($_) // 1) } sort { $a <=> $b } keys %{$seen};

	# The transaction's own commands may have made a stale filter read rows that are newer than the model's.
	@extra = grep { !$in_source->{$_} } @extra if %{ $filter->{stale} };

	# Like any table, a filter looks empty to snapshots from before its TRUNCATE or its creation.  A tracked
	# one must have the keys of its source even then.
	@missing = () if $filter->{truncates} != $latest->{filters}{$name}{truncates};

	# Taking over a counting filter truncates it, also for a snapshot from when it kept its keys.
	@missing = ()
	  if $filter->{mode} eq 'keeps'
	  && $latest->{filters}{$name}{mode} eq 'counts'
	  && $state->{reshapes} != $latest->{reshapes};
	push @missing, grep { !$seen->{$_} && !$filter->{forgotten}{$_} } sort keys %{$in_source}
	  if $latest->{filters}{$name}{mode} ne 'alone';
	@extra = () if $may_exceed;
	die "$name (mode $filter->{mode}) lacks the keys (@missing) and has the extra keys (@extra)\n"
	  if @missing || @extra;
	return;
}

# bloom_check reports the keys that were forgotten while a row had them, and nothing else.  It reads the
# latest rows, so their number is known only if the probe has seen the same ones.
sub compare_bloom_check
{
	my ($session, $subject, $name, $seen, $in_source) = @_;
	my $state = latest($session, $subject);
	my $keeps = $state->{filters}{$name}{mode} eq 'keeps';
	my @missing = $keeps ? grep { !$seen->{$_} } keys %{$in_source} : ();
	my $is_known = !$keeps || !(is_behind($session, $subject) || $state->{pending});
	my $count = $is_known ? sum0 map { $_ == $BLOCK ? $BLOCK_SIZE : 1 } @missing : '[0-9]+';
	my $answer = ask($session, "SELECT bloom_check('$name')::text", 0);

	die "bloom_check of $name gives $answer, and should give ($count,0)\n" if $answer !~ /^[(]$count,0[)]$/;
	return $TALLY{'calls of bloom_check'}++;
}

sub check_filter
{
	my ($session, $subject, $filter, $may_lag) = @_;
	my $name = $filter->{name};
	my $allowed = allowed_refusals($session, $subject, $name);

	$allowed->{'42P01'} = 1 if $may_lag;
	my $block_size = $subject->{is_large} ? $BLOCK_SIZE : $BLOCK_SAMPLE;
	my $answer = probe($session, $subject, $filter, $block_size, scalar %{$allowed}, $may_lag);

	if (my ($state) = $answer =~ /^ERROR (\w+)/)
	{
		die "$answer\n" unless $allowed->{$state};
		return $TALLY{"refusals with $state"}++;
	}
	die "$name answers although it is stale\n" if must_refuse($session, $subject, $name);

	my ($seen_keys, $seen_of_block, $source_keys, $row_count) = split /[|]/, $answer;
	my %seen = map { $_ => 1 } split(/,/, $seen_keys), $seen_of_block ? $BLOCK : ();
	my %in_source = map { $_ => 1 } split /,/, $source_keys;
	my ($state, $is_behind) = (visible($session, $subject), is_behind($session, $subject));

	die "$name has $seen_of_block of the block's $block_size keys\n" if $seen_of_block % $block_size;
	compare_source($state, [ split /,/, $source_keys ], $row_count) unless $is_behind || $may_lag;

	# A source that ALTER TABLE has rewritten looks empty, while its filter has the snapshot's keys.
	# A filter that no longer counts may have kept them too.
	my $latest = latest($session, $subject);

	if ($state->{rewrites} != $latest->{rewrites} || $state->{filters}{$name}{mode} ne $latest->{filters}{$name}{mode})
	{
		$in_source{$_} = 1 for grep { $seen{$_} } keys_of(values %{ $state->{rows} });
	}
	compare_filter($state, $latest, $name, \%seen, \%in_source, $may_lag);
	compare_bloom_check($session, $subject, $name, \%seen, \%in_source)
	  if chance(0.02) && !%{$allowed} && !$may_lag;
	$TALLY{'answers with the block'}++ if $seen_of_block;
	$TALLY{'answers under old snapshots'}++ if $is_behind;
	return $TALLY{answers}++;
}

# The unique filter must name just the partition of each recent id, and lead to its row.
sub check_unique
{
	my ($session, $subject) = @_;
	my ($name, $filter, $last) = ($subject->{name}, $subject->{unique}, serial());
	my $may_fail =
	  is_behind($session, $subject) || allowed_refusals($session, $subject, $subject->{filters}[0]{name})->{40001};
	my $answer = ask(
		$session,
		"SELECT concat('ids ', array_agg(id)) FROM (SELECT id, tableoid, part FROM $name WHERE place = 0) AS r "
		  . "FULL JOIN generate_series($last - 40, $last) AS id USING (id) "
		  . "WHERE (SELECT bloom_partitions('$filter', bloom_key(id, 0))) IS DISTINCT FROM tableoid "
		  . "OR (SELECT part FROM bloom_find(NULL::$name, '$filter', bloom_key(id, 0))) IS DISTINCT FROM part",
		$may_fail
	);

	return if $may_fail && $answer =~ /^ERROR 40001/;

	# A source that ALTER TABLE has rewritten looks empty to older snapshots.
	return if visible($session, $subject)->{rewrites} != latest($session, $subject)->{rewrites};
	die "$filter is wrong about the $answer\n" if $answer ne 'ids ';
	return $TALLY{'answers of a unique filter'}++;
}

# A transaction that has all its locks may go on scanning the old partitions until it takes another
# lock, and may take a name for that of a dropped filter.  The filter may be ahead of such a scan, but
# must not lack its keys.
sub check_subject
{
	my ($session, $subject) = @_;
	my $transaction = $session->{transaction};
	my $reshapes = $transaction && latest($session, $subject)->{reshapes};

	if ($transaction && $reshapes != $transaction->{reshapes}{ $subject->{name} })
	{
		$transaction->{reshapes}{ $subject->{name} } = $reshapes;
		check_filter($session, $subject, $_, 1) for @{ $subject->{filters} };
		run($session, q{SELECT try('TABLE heartbeat', false)}, is_quiet => 1);
	}
	check_filter($session, $subject, $_, 0) for @{ $subject->{filters} };
	check_unique($session, $subject) if $subject->{unique};
	return;
}

sub check_in
{
	my ($session, @subjects) = @_;

	for my $subject (@subjects)
	{
		next if any { $_->{lock} eq 'exclusive' || $_->{lock} eq 'truncate' } foreign_entries($session, $subject);
		eval { check_subject($session, $subject); 1 } or die "$subject->{name} in $session->{name}: $@";
	}
	return;
}

# Checks the subjects that have changed since the last check, or else any one.  Returns them.
sub check
{
	my @subjects = take_touched();

	@subjects = pick(@SUBJECTS) unless @subjects;
	log_line('-- check ' . join q{ }, map { $_->{name} } @subjects);
	check_in($_, @subjects) for @SESSIONS;
	return @subjects;
}

1;
