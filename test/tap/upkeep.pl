# Random sequences of writes and upkeep, compared after each step with an exact set.
#
# Every answer must be right.  A filter may refuse only after something has made it
# stale, and bloom_rebuild must end the refusal.  UPKEEP_SEED and UPKEEP_STEPS choose
# another run, and the log of a failed one lists every statement.
#
# A subject is a filter, with its source if it is tracked.  Keys are made from
# numbers, which are handed out in batches and never used again, so a subject's exact
# set is a list of batches.  To extend the test, add a subject or an operation.
use strict;
use warnings;
use BloomTest qw(start_node sql copy_database);
use List::Util qw(min shuffle sum0);
use Storable qw(dclone);
use Test::More;

my $seed = $ENV{UPKEEP_SEED} // 1;
my $steps = $ENV{UPKEEP_STEPS} // 300;
my $LARGE_BATCH = 20_000;
my $SAMPLE = 200;

# "columns" is what bloom_track gets, and "key" makes the same key from the number i.
my $subjects = [
	{ filter => 'plain_key_bloom', source => 'plain', columns => 'key', key => q{'key' || i}, p => 1e-9 },
	{ filter => 'parted_id_bloom', source => 'parted', columns => 'id', key => 'i', p => 0, parts => [] },
	{
		filter => 'paired_id_key_bloom',
		source => 'paired',
		columns => 'id, key',
		key => q{bloom_key(i, 'key' || i)},
		p => 1e-9,
		parts => []
	},
	{ filter => 'small', n => 1000, key => q{'key' || i}, p => 1e-9 },
	{ filter => 'whole_key_bloom', source => 'whole', columns => 'key', key => q{'key' || i}, p => 0 },
	{
		filter => 'mixed_upper_key_id_bloom',
		source => 'mixed',
		columns => 'upper(key), (id + 1)',
		key => q{bloom_key('KEY' || i, i + 1)},
		p => 0,
		parts => []
	},
	{ filter => 'hashes', n => 1, key => 'i', p => 0 },
	{ filter => 'roomy', n => 200_000, key => 'i', p => 1e-9 }
];

my $node = start_node('main', settings => [ 'max_prepared_transactions = 1', 'client_min_messages = error' ]);
my ($database, $session, $step) = ('copy_0', undef, 0);
my ($next_number, $next_name) = (1, 1);
my %tally = (answers => 0, refusals => 0);

sub pick { my @choices = @_; return $choices[ rand @choices ] }

sub stop
{
	my ($problem) = @_;

	fail("seed $seed, step $step: $problem");
	done_testing();
	exit 1;
}

# One connection serves many steps, so that whatever it has cached is put to the test.
sub reconnect
{
	$session->quit if $session;
	$session = $node->background_psql($database, on_error_stop => 0);
	$session->set_query_timer_restart;
	return;
}

sub run
{
	my ($statements) = @_;
	my $output = $session->query($statements);

	stop("$statements\n$session->{stderr}") if $session->{stderr} ne q{};
	return $output;
}

# The model.  A batch's "seen" is 1 or 0, or undefined where either answer is right.  Its
# "part" is set while its rows are in the source.  "stale" lists the reasons to refuse.

sub new_batch
{
	my ($subject, $size, $part) = @_;
	my $batch = { first => $next_number, last => $next_number + $size - 1, seen => 1, part => $part };

	$next_number += $size;
	push @{ $subject->{batches} }, $batch;
	return $batch;
}

sub size_of { my ($batch) = @_; return $batch->{last} - $batch->{first} + 1 }

sub numbers { my ($batch) = @_; return "generate_series($batch->{first}::bigint, $batch->{last}) AS i" }

sub rows
{
	my ($batch) = @_;
	return "SELECT $batch->{part} AS part, i AS id, 'key' || i AS key FROM " . numbers($batch);
}

sub in_source
{
	my ($subject) = @_;
	return grep { defined $_->{part} } @{ $subject->{batches} };
}

sub is_stale { my ($subject) = @_; return scalar keys %{ $subject->{stale} } }

sub small_size { return pick(1, 1, 10, 100, 3000) }

# Says what becomes of the keys that the source does not hold.
sub set_former_keys
{
	my ($subject, $seen) = @_;

	$_->{seen} = $seen for grep { !defined $_->{part} && ($_->{seen} // 1) } @{ $subject->{batches} };
	return;
}

sub remove_part
{
	my ($subject, $part) = @_;

	delete $_->{part} for grep { !defined $part || $_->{part} == $part } in_source($subject);
	return;
}

# Keys that must be seen are all probed, and the others by a sample.
sub check
{
	my ($subject) = @_;
	my $unused = { first => $next_number, last => $next_number + $SAMPLE, seen => 0 };
	my @batches = (grep({ defined $_->{seen} } @{ $subject->{batches} }), $unused);
	my @sizes = map { $_->{seen} ? size_of($_) : min(size_of($_), $SAMPLE) } @batches;
	my $firsts = join q{,}, map { $_->{first} } @batches;
	my $sizes = join q{,}, @sizes;
	my $answer = run("SELECT hits('$subject->{filter}', \$\$$subject->{key}\$\$, '{$firsts}', '{$sizes}')");

	if ($subject->{source})
	{
		my $rows = sum0 map { size_of($_) } in_source($subject);

		stop("$subject->{source} does not have $rows rows") if run("SELECT count(*) FROM $subject->{source}") != $rows;
	}
	if ($answer eq 'refused')
	{
		stop("$subject->{filter} refuses with no reason") unless is_stale($subject);
		return $tally{refusals}++;
	}
	my @hits = split /,/, $answer;
	for my $i (0 .. $#batches)
	{
		my $right = $batches[$i]{seen} * $sizes[$i];

		stop("$subject->{filter} has $hits[$i] of the $sizes[$i] keys from $batches[$i]{first}, and should have $right")
		  if $hits[$i] != $right;
	}
	return $tally{answers}++;
}

# Writes.

sub insert
{
	my ($subject, $size) = @_;
	my $part = pick(0, @{ $subject->{parts} // [] });
	my $rows = rows(new_batch($subject, $size, $part));
	my $source = $subject->{source};

	run(
		pick(
			"INSERT INTO $source $rows",
			'INSERT INTO ' . ($subject->{parts} ? "${source}_$part" : $source) . " $rows",
			"SET session_replication_role = replica; INSERT INTO $source $rows; RESET session_replication_role",
			"MERGE INTO $source USING ($rows) AS new ON false WHEN NOT MATCHED THEN INSERT VALUES (new.part, new.id, new.key)"
		)
	);
	delete $subject->{stale}{emptied} if is_stale($subject) == 1;
	return;
}

sub insert_if_new
{
	my ($subject) = @_;

	return if is_stale($subject);
	return run("INSERT INTO $subject->{source} "
		  . rows(new_batch($subject, small_size(), 0))
		  . " WHERE bloom_remember('$subject->{filter}', $subject->{key})");
}

# In a partitioned source, the rows may also move.
sub update_keys
{
	my ($subject) = @_;
	my $old = pick(in_source($subject)) or return;
	my $new = new_batch($subject, size_of($old), pick(0, @{ $subject->{parts} // [] }));
	my $id = 'id + ' . ($new->{first} - $old->{first});

	delete $old->{part};
	return run(
		"UPDATE $subject->{source} SET part = $new->{part}, id = $id, key = 'key' || $id WHERE id BETWEEN $old->{first} AND $old->{last}"
	);
}

sub delete_rows
{
	my ($subject) = @_;
	my $batch = pick(in_source($subject)) or return;

	delete $batch->{part};
	return run("DELETE FROM $subject->{source} WHERE id BETWEEN $batch->{first} AND $batch->{last}");
}

sub remember
{
	my ($subject, $batch, $new_keys) = @_;
	my ($filter, $key, $numbers) = ($subject->{filter}, $subject->{key}, numbers($batch));
	my $by_array = "unnest(bloom_remember_each('$filter', ARRAY(SELECT $key FROM $numbers))) AS is_new WHERE is_new";
	my $by_row = "$numbers WHERE bloom_remember('$filter', $key)";
	my $count = run('SELECT count(*) FROM ' . (size_of($batch) < $LARGE_BATCH ? pick($by_array, $by_row) : $by_array));

	stop("$filter calls $count keys new, and $new_keys are") if $count != $new_keys;
	$batch->{seen} = 1;
	return;
}

sub remember_new { my ($subject, $size) = @_; return remember($subject, new_batch($subject, $size), $size) }

sub remember_again
{
	my ($subject) = @_;
	my $batch = pick(@{ $subject->{batches} }) or return;

	return remember($subject, $batch, $batch->{seen} ? 0 : size_of($batch));
}

# The rows go first, since reading the source again may bring their keys back.
sub forget
{
	my ($subject) = @_;
	my $batch = pick(grep { defined $_->{seen} } @{ $subject->{batches} });

	return if !$batch || is_stale($subject);
	delete $batch->{part};
	run("DELETE FROM $subject->{source} WHERE id BETWEEN $batch->{first} AND $batch->{last}") if $subject->{source};
	my $count =
	  run('SELECT count(*) FROM ' . numbers($batch) . " WHERE bloom_forget('$subject->{filter}', $subject->{key})");

	stop("$subject->{filter} forgets $count keys from $batch->{first}") if $count != $batch->{seen} * size_of($batch);
	return $batch->{seen} = 0;
}

sub load
{
	my ($subject) = @_;
	my $numbers = numbers(new_batch($subject, pick(small_size(), $LARGE_BATCH)));

	return run("SELECT bloom_load('$subject->{filter}', \$\$SELECT $subject->{key} FROM $numbers\$\$)");
}

# Upkeep.

sub tables_of
{
	my ($subject) = @_;

	return ($subject->{source}, $subject->{parts} ? map { "$subject->{source}_$_" } 0, @{ $subject->{parts} } : ());
}

# The default partition is there for good, so a trigger that is disabled on it stays so.
sub disable_triggers
{
	my ($subject) = @_;
	my $table = pick($subject->{source}, $subject->{parts} ? "$subject->{source}_0" : ());

	$subject->{stale}{disabled} = 1;
	run("ALTER TABLE $table DISABLE TRIGGER " . pick('ALL', map { qq{"$_"} } triggers_of($table)));
	return insert($subject, small_size());
}

sub triggers_of
{
	my ($table) = @_;

	return split /\n/,
	  run(
		"SELECT tgname FROM pg_trigger WHERE tgrelid = '$table'::regclass AND tgname LIKE 'bloomx%' ORDER BY tgtype, tgname"
	  );
}

sub enable_triggers
{
	my ($subject) = @_;

	run("ALTER TABLE $_ ENABLE TRIGGER ALL") for tables_of($subject);
	set_former_keys($subject, undef);
	delete $subject->{stale}{disabled};
	return;
}

sub drop_trigger
{
	my ($subject) = @_;

	return if $subject->{stale}{dropped};
	$subject->{stale}{dropped} = 1;
	run(sprintf 'DROP TRIGGER "%s" ON %s', pick(triggers_of($subject->{source})), $subject->{source});
	return insert($subject, small_size());
}

sub without_event_triggers
{
	my ($subject, $operation) = @_;

	run(q{CALL set_event_triggers('DISABLE')});
	$operation->($subject);
	run(q{CALL set_event_triggers('ENABLE ALWAYS')});
	return $subject->{stale}{unnoticed} = 1;
}

sub new_part
{
	my ($subject) = @_;

	push @{ $subject->{parts} }, $next_name;
	return $next_name++;
}

sub create_partition
{
	my ($subject) = @_;
	my ($source, $part) = ($subject->{source}, new_part($subject));

	return run("CREATE TABLE ${source}_$part PARTITION OF $source FOR VALUES IN ($part)");
}

sub attach
{
	my ($subject) = @_;
	my ($source, $part) = ($subject->{source}, new_part($subject));

	run("CREATE TABLE ${source}_$part AS " . rows(new_batch($subject, pick(small_size(), $LARGE_BATCH), $part)));
	return run("ALTER TABLE $source ATTACH PARTITION ${source}_$part FOR VALUES IN ($part)");
}

# A detached table no longer feeds the filter.
sub detach
{
	my ($subject) = @_;
	my $part = shift @{ $subject->{parts} } // return;
	my $table = "$subject->{source}_$part";
	my $outside = new_batch($subject, 10, $part);

	$outside->{seen} = 0;
	remove_part($subject, $part);
	return run("ALTER TABLE $subject->{source} DETACH PARTITION $table; INSERT INTO $table "
		  . rows({ %{$outside}, part => $part })
		  . "; DROP TABLE $table");
}

sub truncate_partition
{
	my ($subject) = @_;
	my $part = pick(0, @{ $subject->{parts} });

	remove_part($subject, $part);
	return run("TRUNCATE $subject->{source}_$part");
}

sub truncate_source
{
	my ($subject) = @_;

	run("TRUNCATE $subject->{source}" . pick(q{}, ", $subject->{filter}"));
	remove_part($subject);
	return set_former_keys($subject, is_stale($subject) ? undef : 0);
}

sub truncate_filter
{
	my ($subject) = @_;

	run("TRUNCATE $subject->{filter}");
	$subject->{stale}{emptied} = 1 if in_source($subject);
	return set_former_keys($subject, 0);
}

sub rebuild
{
	my ($subject) = @_;

	run("SELECT bloom_rebuild('$subject->{filter}')");
	$subject->{stale} = {};
	return set_former_keys($subject, 0);
}

# Going from text to a limited varchar reads the source, and the way back does not.
sub change_type
{
	my ($subject) = @_;

	return if is_stale($subject);
	return run("ALTER TABLE $subject->{source} ALTER key TYPE " . pick('text', 'varchar(50)'));
}

sub change_owner
{
	my ($subject) = @_;

	return run('ALTER TABLE ' . ($subject->{source} // $subject->{filter}) . ' OWNER TO ' . pick(qw(alice bob)));
}

# Operations on one subject: how many of each the deck has, what it applies to, and what it does.
my %applies = (
	any => sub { 1 },
	tracked => sub { $_->{source} },
	partitioned => sub { $_->{parts} },
	untracked => sub { !$_->{source} },
	whole => sub { $_->{p} == 0 }
);
my @operations = (
	[ 10, tracked => sub { insert(@_, small_size()) } ],
	[ 3, tracked => sub { insert(@_, $LARGE_BATCH) } ],
	[ 2, tracked => \&insert_if_new ],
	[ 3, tracked => \&update_keys ],
	[ 3, tracked => \&delete_rows ],
	[ 5, untracked => sub { remember_new(@_, small_size()) } ],
	[ 1, untracked => sub { remember_new(@_, $LARGE_BATCH) } ],
	[ 2, untracked => \&remember_again ],
	[ 1, untracked => \&load ],
	[ 5, whole => \&forget ],
	[ 2, tracked => \&disable_triggers ],
	[ 4, tracked => \&enable_triggers ],
	[ 1, tracked => \&drop_trigger ],
	[ 1, tracked => sub { disable_triggers(@_); without_event_triggers(@_, \&enable_triggers) } ],
	[ 1, partitioned => sub { without_event_triggers(@_, \&attach) } ],
	[ 1, partitioned => \&create_partition ],
	[ 2, partitioned => \&attach ],
	[ 3, partitioned => \&detach ],
	[ 1, partitioned => \&truncate_partition ],
	[ 2, tracked => \&truncate_source ],
	[ 3, any => \&truncate_filter ],
	[ 7, tracked => \&rebuild ],
	[ 3, tracked => \&change_type ],
	[ 2, any => \&change_owner ]
);

# Returns a function that deals from a shuffled deck, so that even a short run has every card.
sub dealer
{
	my @cards = @_;
	my @deck;

	return sub {
		@deck = shuffle map { ($_) x $_->[0] } @cards unless @deck;
		return pop @deck;
	};
}
my $next_operation = dealer(@operations);

# A stale filter may have missed rows that were then deleted, and may catch up by refilling itself.
sub operate
{
	my (undef, $kind, $operation) = @{ $next_operation->() };
	my $subject = pick(grep { $applies{$kind}->() } @{$subjects});
	my $was_stale = is_stale($subject);

	$operation->($subject);
	set_former_keys($subject, undef) if $was_stale || is_stale($subject);
	return $subject;
}

# Goes back to a copy of the model.  The keys that were added since must not be seen.
sub roll_back_to
{
	my ($earlier) = @_;

	for my $i (0 .. $#{$subjects})
	{
		my ($kept, $all) = ($earlier->[$i]{batches}, $subjects->[$i]{batches});

		push @{$kept}, map { { first => $_->{first}, last => $_->{last}, seen => 0 } } @{$all}[ @{$kept} .. $#{$all} ];
	}
	$subjects = $earlier;
	return;
}

# A probe could make a filter write what it holds in memory, so only some operations are followed by one.
sub operate_in_transaction
{
	for (1 .. pick(1, 2, 3))
	{
		my $subject = operate();

		check($subject) if pick(0, 1);
	}
	return;
}

sub transaction
{
	my ($ending) = @_;
	my $at_begin = dclone($subjects);

	run('BEGIN ISOLATION LEVEL ' . pick('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'));
	operate_in_transaction();
	for (1 .. pick(0, 1, 2))
	{
		my $at_savepoint = dclone($subjects);
		my $is_kept = pick(0, 1);

		run('SAVEPOINT s');
		operate_in_transaction();
		run($is_kept ? 'RELEASE s' : 'ROLLBACK TO s');
		roll_back_to($at_savepoint) unless $is_kept;
	}
	if ($ending =~ /PREPARED/)
	{
		run(q{PREPARE TRANSACTION 'p'});
		reconnect();
	}
	run($ending);
	roll_back_to($at_begin) if $ending =~ /ROLLBACK/;
	return @{$subjects};
}

# Moves to a new database by one dump for each list of options.
sub migrate
{
	my @dumps = @_;
	my ($from, $to) = ($database, 'copy_' . $next_name++);

	sql($node, "CREATE DATABASE $to");
	for my $options (@dumps)
	{
		note "pg_dump $options";
		my $errors = copy_database([ $node, $from ], [ $node, $to ], split q{ }, $options);

		stop("pg_dump $options: $errors") if $errors;
	}
	$database = $to;
	reconnect();
	run("DROP DATABASE $from WITH (FORCE)");

	# A tracked filter takes no rows from a data-only dump.  A stale one may catch up in any restore.
	for my $subject (grep { $_->{source} } @{$subjects})
	{
		set_former_keys($subject, undef) if is_stale($subject);
		set_former_keys($subject, 0) if !is_stale($subject) && grep { /--data-only/ } @dumps;
	}
	return @{$subjects};
}

sub restore_schema_only
{
	migrate('--schema-only');
	for my $subject (@{$subjects})
	{
		remove_part($subject);
		set_former_keys($subject, 0);
	}
	return @{$subjects};
}

sub rewrite_filter
{
	my $subject = pick(@{$subjects});

	run(pick('VACUUM', 'VACUUM FULL', 'REINDEX TABLE') . " $subject->{filter}");
	return $subject;
}

# Another connection inserts a batch while the call runs, or just before or after it.
sub beside_writer
{
	my ($subject, $call) = @_;
	my $writer = $node->background_psql($database);
	my @inserts = map { "INSERT INTO $subject->{source} " . rows(new_batch($subject, 100, 0)) . ";\n" } 1 .. 10;

	$writer->query_until(qr/sent/, join q{}, "\\echo sent\n", @inserts);
	run($call);
	$writer->query('SELECT 1');
	$writer->quit;
	$subject->{stale} = {};
	set_former_keys($subject, 0);
	return $subject;
}

sub track_again
{
	my $subject = pick(grep { $_->{source} } @{$subjects});

	run("DROP TABLE $subject->{filter} CASCADE");
	return beside_writer($subject,
		"CALL bloom_track_concurrently('$subject->{source}', '$subject->{columns}', $subject->{p})");
}

sub rebuild_beside_writer
{
	my $subject = pick(grep { $_->{source} && !is_stale($_) } @{$subjects}) or return;

	return beside_writer($subject, "SELECT bloom_rebuild('$subject->{filter}')");
}

# Steps: how many of each the deck has, and a function that returns the subjects to check.
my $next_step = dealer(
	[ 110, \&operate ],
	[ 8, sub { transaction('COMMIT') } ],
	[ 4, sub { transaction('ROLLBACK') } ],
	[ 4, sub { transaction(q{COMMIT PREPARED 'p'}) } ],
	[ 3, sub { transaction(q{ROLLBACK PREPARED 'p'}) } ],
	[ 6, \&rewrite_filter ],
	[ 3, \&track_again ],
	[ 3, \&rebuild_beside_writer ],
	[ 1, sub { migrate('--format=plain') } ],
	[ 1, sub { migrate('--format=custom') } ],
	[ 1, sub { migrate('--rows-per-insert=1000') } ],
	[ 1, sub { migrate(qw(--section=pre-data --section=data --section=post-data)) } ],
	[ 1, sub { migrate('--schema-only', '--data-only') } ],
	[ 1, sub { migrate('--schema-only', '--data-only --disable-triggers --format=custom') } ],
	[ 1, \&restore_schema_only ]
);

sub create_subject
{
	my ($subject) = @_;
	my $source = $subject->{source};

	@{$subject}{qw(batches stale)} = ([], {});
	return run("SELECT bloom_create_table('$subject->{filter}', $subject->{n}, $subject->{p})") unless $source;
	run("CREATE TABLE $source (part integer, id bigint, key text)"
		  . ($subject->{parts} ? ' PARTITION BY LIST (part)' : q{}));
	run("CREATE TABLE ${source}_0 PARTITION OF $source DEFAULT") if $subject->{parts};
	return run("SELECT bloom_track('$source', '$subject->{columns}', $subject->{p})");
}

srand $seed;
sql($node, "CREATE ROLE alice; CREATE ROLE bob; CREATE DATABASE $database");
reconnect();
run(<<'SQL');
CREATE EXTENSION bloomx;

-- How many keys of each range the filter reports, or "refused" for a refusal that names the way out.
CREATE FUNCTION hits(filter regclass, key text, firsts bigint[], sizes bigint[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	answer text;
	hint text;
BEGIN
	EXECUTE format('SELECT string_agg((SELECT count(*) FROM generate_series(first, first + size - 1) AS i
						WHERE bloom_seen($1, %s))::text, '','' ORDER BY place)
					FROM unnest($2, $3) WITH ORDINALITY AS ranges (first, size, place)', key)
	INTO answer USING filter, firsts, sizes;
	RETURN answer;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
	GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
	IF SQLERRM !~ 'is stale' OR hint !~ 'bloom_rebuild' THEN
		RAISE;
	END IF;
	RETURN 'refused';
END $$;

CREATE PROCEDURE set_event_triggers(state text) LANGUAGE plpgsql AS $$
DECLARE
	name name;
BEGIN
	FOR name IN SELECT evtname FROM pg_event_trigger WHERE evtname LIKE 'bloom%' LOOP
		EXECUTE format('ALTER EVENT TRIGGER %I %s', name, state);
	END LOOP;
END $$
SQL
create_subject($_) for @{$subjects};

while ($step < $steps)
{
	note 'step ' . ++$step;
	check($_) for $next_step->()->[1]->();
}
for my $subject (grep { $_->{source} } @{$subjects})
{
	rebuild($subject);
	check($subject);
}
$session->quit;

my $checks = $tally{answers} + $tally{refusals};
pass("seed $seed: $tally{answers} right answers and $tally{refusals} refusals in $steps steps");
cmp_ok($tally{answers}, '>', $checks / 2, 'most checks got answers');
cmp_ok($tally{refusals}, '>', $checks / 50, 'and some got refusals');

done_testing();
