# The largest filter allowed survives pg_dump and restore.  Needs 6 GB of memory.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_node('main', settings => ['max_wal_size = 4GB']);
my $file = PostgreSQL::Test::Utils::tempdir . '/dump';

my ($fits, $too_many) = (1, 1e9);
while ($too_many - $fits > 1)
{
	my $n = int(($fits + $too_many) / 2);
	${ sql($node, "SELECT bloom_estimate_bytes($n) <= 640 * 1024 * 1024") eq 't' ? \$fits : \$too_many } = $n;
}
like(($node->psql('postgres', "SELECT bloom_new($too_many)"))[2], qr/too large/, "n = $too_many is refused");
sql($node, "CREATE TABLE seen AS SELECT bloom_agg(i, $fits, 0.0001) AS f FROM generate_series(1, 3000000) AS i");
cmp_ok(640 * 1024 * 1024 - sql($node, 'SELECT pg_column_size(f) FROM seen'),
	'<', 1024, 'the value is within two blocks of 640 MiB');

my $digest = 'SELECT md5(f::bytea) FROM seen';
sql($node, 'CREATE DATABASE plain; CREATE DATABASE custom');
command_ok([ 'pg_dump', '-f', $file, $node->connstr('postgres') ], 'plain dump');
command_ok([ 'psql', '-X', '-v', 'ON_ERROR_STOP=1', '-f', $file, $node->connstr('plain') ], 'plain restore');
command_ok([ 'pg_dump', '-Fc', '-Z0', '-f', $file, $node->connstr('postgres') ], 'custom dump');
command_ok([ 'pg_restore', '--exit-on-error', '-d', $node->connstr('custom'), $file ], 'custom restore');
is(sql($node, $digest, $_), sql($node, $digest), "$_: same bytes") for qw(plain custom);

done_testing();
