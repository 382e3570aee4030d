# The query of docs/skipped-rows.md names the right cause for each kind of key.
use strict;
use warnings;
use BloomTest qw(start_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my ($query) = slurp_file('docs/skipped-rows.md') =~ /```sql\n(SELECT CASE.*?)```/s;
my $node = start_node('main');
my $uuid = q{'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'};

sql(
	$node, qq{
	CREATE TABLE t AS SELECT ${uuid}::uuid AS id, text 'Acme' AS org, 7 AS n;
	SELECT bloom_track('t', 'id', name => 'ids'), bloom_track('t', 'lower(org)', name => 'orgs'), bloom_track('t', 'n, org', name => 'pairs'),
	       bloom_track('t', 'n', keep_deleted => true, name => 'numbers')}
);
for my $case (
	[ 'ids', $uuid, 'a row has it' ],
	[ 'ids', $uuid =~ s/a0/b0/r, 'not in the filter' ],
	[ 'orgs', q{lower('ACME')}, 'a row has it' ],
	[ 'pairs', q{bloom_key(7, 'Acme')}, 'a row has it' ],
	[ 'numbers', 7, 'kept' ]
  )
{
	my ($filter, $key, $cause) = @{$case};

	is(sql($node, $query =~ s/t_key_bloom/$filter/r =~ s/'b'/$key/r), $cause, "$key in $filter");
}

done_testing();
