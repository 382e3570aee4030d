# Default privileges do not open a tracked filter to anyone.  So bloomx says who is left out, and how to let a role in.
use strict;
use warnings;
use BloomMessages qw(messages outcome);
use BloomTest qw(start_node sql);
use Test::More;

my $node = start_node('main');

sql(
	$node, q{
	CREATE ROLE nightly_dump;
	CREATE ROLE analyst;
	CREATE ROLE loader;
	CREATE ROLE "Web App";
	CREATE SCHEMA shop;
	GRANT USAGE ON SCHEMA shop TO PUBLIC;
	CREATE TABLE t (k integer);
	ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT SELECT ON TABLES TO nightly_dump, analyst;
	CREATE TABLE shop."Orders" (k integer);
	CREATE TABLE shop.u (k integer)}
);

is(messages($node, q{SELECT bloom_track('t', 'k')}), q{}, 'without default privileges there is no notice');
for my $call (q{bloom_track('shop."Orders"', 'k')}, q{bloom_unique('shop.u', 'k')})
{
	my $messages = messages($node, "SELECT $call");

	like($messages, qr/NOTICE: .*$_/s, "$call names $_ in a notice") for qw(nightly_dump analyst);
	unlike($messages, qr/loader|ERROR:/, 'and no other role');
}

# The name of the filter needs its schema and quotes.  The second case finds the right that the first has granted.
for my $case (
	[ 'analyst', 'bloom_seen', 'SELECT' ],
	[ 'analyst', 'bloom_remember', 'INSERT' ],
	[ 'loader', 'bloom_remember', 'INSERT SELECT' ],
	[ '"Web App"', 'bloom_seen', 'SELECT' ]
  )
{
	my ($role, $function, $missing) = @{$case};
	my $call = qq{SET ROLE $role; SELECT $function('shop."Orders_k_bloom"', 1)};
	my $messages = messages($node, $call);
	my ($grant) = $messages =~ /^HINT: .*?(GRANT [A-Z, ]+ ON .*Orders_k_bloom.* TO \Q$role\E)/m;

	like($messages, qr/ERROR:  42501:/, "$role is denied $function");
	ok($grant, 'the hint has a GRANT for the filter and the role') or next;
	is(join(q{ }, sort $grant =~ /\b(ALL|SELECT|INSERT|UPDATE|DELETE)\b/g), $missing, 'of just the missing rights');
	is(outcome($node, "$grant; $call"), 'ok', 'after which the call works');
}

done_testing();
