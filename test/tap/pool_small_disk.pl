# With dynamic_shared_memory_type = mmap the pool is in files.  If the disk has no room for them, probes read in place.
use strict;
use warnings;

# In namespaces of its own the test can mount a file system without being root.  This must come before the TAP
# modules, which redirect the output.
BEGIN
{
	my @unshare = qw(unshare --map-current-user --mount --keep-caps);

	if (!$ENV{BLOOMX_OWN_MOUNTS} && system("@unshare true 2>/dev/null") == 0)
	{
		local $ENV{BLOOMX_OWN_MOUNTS} = 1;
		exec @unshare, $^X, $0 or die "unshare: $!\n";
	}
}

use BloomPool qw(create_stored_filters);
use BloomTest qw(start_node);
use PostgreSQL::Test::Utils;
use Test::More;

plan skip_all => 'unshare cannot make a mount namespace here' unless $ENV{BLOOMX_OWN_MOUNTS};

my $node = start_node('main',
	settings =>
	  [ 'autovacuum = off', 'jit = off', 'max_parallel_workers_per_gather = 0', 'dynamic_shared_memory_type = mmap' ]);
my $directory = $node->data_dir . '/pg_dynshmem';

$node->stop;
plan skip_all => 'a tmpfs cannot be mounted here'
  unless run_log([ 'mount', '-t', 'tmpfs', '-o', 'size=30m,mode=700', 'tmpfs', $directory ]);
$node->start;

# Each filter takes 2.5 MB, so they do not all fit.
create_stored_filters($node);

for my $connection (qw(one another))
{
	my (undef, $hits, $errors) = $node->psql('postgres', join q{}, map { "SELECT hits($_);" } 1 .. 16);

	is($hits . $errors, join("\n", (1000) x 16), "$connection connection gets the right answers");
}
is(
	(
		$node->psql(
			'postgres', q{
	CREATE TABLE u AS SELECT 1 AS k;
	SELECT FROM bloom_unique('u', 'k');
	INSERT INTO u SELECT i FROM probes WHERE bloom_remember('u_k_bloom', i)}
		)
	)[2],
	q{},
	'and there is room left for claims'
);

$node->stop;
system_or_bail('umount', $directory);
done_testing();
