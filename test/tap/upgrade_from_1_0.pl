# What release 1.0 stored opens whole and goes on working, also by way of 1.1.
use strict;
use warnings;
use BloomRelease qw(start_release reopen opens_whole is_updated goes_on);
use BloomTest qw(sql);
use BloomUpgrade qw(check_upgrade);
use Test::More;

my $old = start_release('1.0');

is(sql($old, "SELECT bool_or(bucket >= 0), bool_or(segment >= 0 AND bloom_count(filter) > 64) FROM bits.$_"),
	't|t', "$_ has log rows and folded segments")
  for qw(urls plain_key_bloom plain_id_key_bloom parted_key_bloom);

# The update to 1.1 replaced the triggers, and left a table in layout 1 until its next key.
subtest 'by way of 1.1' => sub {
	plan skip_all => 'release 1.1 was not built' unless $ENV{INSTALL_1_1};

	my $between = reopen($old, 'between', install_path => $ENV{INSTALL_1_1});

	sql($between, 'ALTER EXTENSION bloomx UPDATE');
	my $new = reopen($between, 'after_1_1');

	$between->stop;
	opens_whole($new, 'postgres');
	sql($new, 'ALTER EXTENSION bloomx UPDATE');
	opens_whole($new, 'postgres');
	is_updated($new, 'postgres');
	goes_on($new, 'postgres');
	$new->stop;
};

check_upgrade($old);
done_testing();
