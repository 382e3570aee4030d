# The pool keeps within the server's bloomx.total_cache_size, whatever a connection asks for, and when that is lowered.
use strict;
use warnings;
use BloomPool qw(create_stored_filters);
use BloomTest qw(start_node sql);
use List::Util qw(sum0);
use Test::More;

# The second is for bloomx's other shared memory.
my ($LIMIT_MB, $FIXED_MB) = (4, 16);
my $node = start_node(
	'main',
	settings => [
		'autovacuum = off',
		'jit = off',
		'max_parallel_workers_per_gather = 0',
		'dynamic_shared_memory_type = mmap',
		"bloomx.total_cache_size = '${LIMIT_MB}MB'"
	]
);

# Each filter takes 2.5 MB.
create_stored_filters($node);

# Memory is freed only when no process has it mapped.
sub shared_megabytes
{
	$node->poll_query_until('postgres',
		q{SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'})
	  or die "a connection is left\n";
	return sum0(map { -s } glob $node->data_dir . '/pg_dynshmem/*') / 2**20;
}

sub probe
{
	my @ids = @_;
	my (undef, $hits) = $node->psql('postgres', join q{}, map { "SELECT hits($_);" } @ids);

	return is($hits, join("\n", (1000) x @ids), 'the answers are right');
}

sub set_limit
{
	my ($size) = @_;

	sql($node, "ALTER SYSTEM SET bloomx.total_cache_size = '$size'");
	$node->reload;
	$node->poll_query_until('postgres', "SELECT current_setting('bloomx.total_cache_size') = '$size'")
	  or die "the setting was not reloaded\n";
	return;
}

for my $size (qw(2MB 1GB))
{
	{
		local $ENV{PGOPTIONS} = "-c bloomx.total_cache_size=$size";
		probe(1 .. 16);
	}
	cmp_ok(shared_megabytes(), '<=', $LIMIT_MB + $FIXED_MB, "a connection that asks for $size has the server's limit");
}

set_limit('128MB');
probe(1 .. 16, 1 .. 16);
cmp_ok(shared_megabytes(), '>', 32, 'the pool grows under a higher limit');
set_limit("${LIMIT_MB}MB");
probe(16);
cmp_ok(shared_megabytes(), '<=', $LIMIT_MB + $FIXED_MB, 'and under a lower one, the next bulk probe frees the excess');

done_testing();
