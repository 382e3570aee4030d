# Random statements on random partitioned tables give the same rows, counts and errors with pruning and without.
#
# Two connections run each transaction, one after the other, and only the second may commit it.
# PRUNING_SEED is the seed of the first table, and PRUNING_STATEMENTS is the number of statements.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PruningCases qw(new_case new_statement chance);
use Test::More;
use Upkeep::Connection;

my $seed = $ENV{PRUNING_SEED} // 1;
my $STATEMENTS = $ENV{PRUNING_STATEMENTS} // 4000;
my ($TRANSACTIONS_PER_TABLE, $STATEMENTS_PER_TRANSACTION, $MOST_SHOWN) = (16, 12, 3);

my $node = start_node(
	'main',
	settings => [
		q{session_preload_libraries = 'bloomx'},
		'bloomx.min_partitions_to_prune = 1',
		'log_min_messages = fatal',
		'jit = off'
	]
);
my ($plain, $pruning) = map { Upkeep::Connection->new($node, 'postgres') } 1, 2;
my @collations = ('"C"');
my (%tally, @differing);

sql($node,
	q{CREATE ROLE reader; CREATE DOMAIN positive AS integer CHECK (VALUE > 0); CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad')}
);
push @collations,
  'any_case'
  if $node->psql('postgres',
	q{CREATE COLLATION any_case (provider = icu, locale = '@colStrength=secondary', deterministic = false)}) == 0;
$plain->column('SET bloomx.enable_pruning = off');
$_->column('SET search_path = trial, public') for $plain, $pruning;

sub outcome_of
{
	my ($connection) = @_;
	my $result = $connection->receive;

	return $result->{state} || join q{ }, $result->{tag}, sort map {
		join '|',
		  map { $_ // 'null' }
		  @{$_}
	} @{ $result->{rows} };
}

# A prepared statement runs twice, since only then has a fallback a plan that is kept.
sub run_statement
{
	my ($connection, $statement) = @_;
	my ($sql, $form, $parameters) = @{$statement}{qw(sql form parameters)};
	my @outcomes;

	$connection->column('SAVEPOINT s; DEALLOCATE ALL; '
		  . ($statement->{is_for_reader} ? 'SET LOCAL ROLE reader' : 'SET LOCAL ROLE NONE'));
	for my $turn (0 .. ($form eq 'plain' ? 0 : 1))
	{
		my $arguments = join ', ', map { defined $_ ? "'$_'" : 'NULL' } @{$parameters};

		if ($form eq 'protocol') { $connection->send_prepared($turn ? undef : $sql, @{$parameters}) }
		elsif ($form eq 'sql')
		{
			$connection->send_query(
				($turn ? q{} : "PREPARE p AS $sql; ") . 'EXECUTE p' . ($arguments && "($arguments)"));
		}
		else { $connection->send_query($sql) }
		push @outcomes, outcome_of($connection);
		next if $outcomes[-1] !~ /^\d/;
		$connection->column('ROLLBACK TO s');
		last;
	}
	return join '; ', @outcomes;
}

sub run_transaction
{
	my ($connection, $begin, $statements, $end) = @_;

	$connection->column($begin);
	my @outcomes = map { run_statement($connection, $_) } @{$statements};

	$connection->column($end);
	return @outcomes;
}

sub try_transaction
{
	my ($case) = @_;
	my @statements = map { new_statement($case) } 1 .. $STATEMENTS_PER_TRANSACTION;
	my $level = ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE')[ rand 3 ];
	my $begin =
	  "BEGIN ISOLATION LEVEL $level; SET LOCAL plan_cache_mode = " . (chance(0.5) ? 'auto' : 'force_generic_plan');

	$_->{is_for_reader} = !$_->{is_command} && chance(0.3) for @statements;
	push @statements, { form => 'plain', sql => 'SELECT t FROM t' };
	my @expected = run_transaction($plain, $begin, \@statements, 'ROLLBACK');
	my @got = run_transaction($pruning, $begin, \@statements, chance(0.3) ? 'COMMIT' : 'ROLLBACK');
	my ($place) = grep { $got[$_] ne $expected[$_] } 0 .. $#statements;

	$tally{statements} += $STATEMENTS_PER_TRANSACTION;
	$tally{ /^\d/ ? 'errors' : /^[A-Z ]+ 0\b/ ? 'without rows' : 'with rows' }++ for @expected[ 0 .. $#expected - 1 ];
	return 1 unless defined $place;
	diag explain {
		seed => $seed,
		setup => $case->{setup},
		begin => $begin,
		statement => $statements[$place],
		plain => $expected[$place],
		pruned => $got[$place]
	  }
	  if @differing < $MOST_SHOWN;
	return 0;
}

for (; ($tally{statements} // 0) < $STATEMENTS ; $seed++)
{
	srand $seed;
	my $case = { %{ new_case() }, collations => \@collations };

	$plain->column("CREATE SCHEMA trial; GRANT USAGE ON SCHEMA trial TO reader; $case->{setup}");
	for my $row (@{ $case->{rows} })
	{
		$plain->send_query($row);
		$plain->receive;
	}
	for (1 .. $TRANSACTIONS_PER_TABLE)
	{
		next if try_transaction($case);
		push @differing, $seed;
		last;
	}
	$tally{$_} += ($plain->column("SELECT $_ FROM bloom_stats"))[0] for qw(pruned fallbacks);
	$plain->column('DROP SCHEMA trial CASCADE');
}
is("@differing", q{}, 'the outcomes agree for every table');
cmp_ok($tally{$_}, '>', $STATEMENTS / 5, "$tally{$_} statements $_") for 'pruned', 'with rows';
cmp_ok($tally{$_}, '>', $STATEMENTS / 100, "$tally{$_} $_") for qw(fallbacks errors);

done_testing();
