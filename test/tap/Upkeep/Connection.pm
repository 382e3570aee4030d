# A connection that speaks the server's protocol itself.  Unlike psql, it gives the SQLSTATE,
# says whether an answer has arrived, and adds almost nothing to a statement's time.
package Upkeep::Connection;

use strict;
use warnings;
use IO::Select;
use IO::Socket::UNIX;

my $PROTOCOL_3 = 3 << 16;

sub new
{
	my ($class, $node, $database) = @_;
	my $socket = IO::Socket::UNIX->new(Peer => $node->host . '/.s.PGSQL.' . $node->port) or die "connect: $!\n";
	my $self = bless { socket => $socket, select => IO::Select->new($socket), input => q{} }, $class;

	$self->put(q{}, pack 'N(Z*)*', $PROTOCOL_3, user => scalar getpwuid $<, database => $database, q{});
	$self->receive;
	return $self;
}

sub put
{
	my ($self, $type, $body) = @_;

	print { $self->{socket} } $type . pack('N', length($body) + 4) . $body or die "write: $!\n";
	return;
}

# $data is the input of a COPY among the statements.
sub send_query
{
	my ($self, $statements, $data) = @_;

	$self->{data} = $data;
	return $self->put('Q', "$statements\0");
}

# Executes the statement "p" by the extended protocol, after preparing it from any text that is given.
sub send_prepared
{
	my ($self, $text, @parameters) = @_;

	$self->put('P', pack 'Z* Z* n', 'p', $text, 0) if defined $text;
	$self->put(
		'B',
		pack('Z* Z* n n', q{}, 'p', 0, scalar @parameters)
		  . join(q{}, map { defined $_ ? pack 'N/a*', $_ : pack 'l>', -1 } @parameters)
		  . pack 'n',
		0
	);
	$self->put('E', pack 'Z* N', q{}, 0);
	return $self->put('S', q{});
}

# Returns the next message's type and body, or nothing if it takes longer than the timeout.
sub next_message
{
	my ($self, $timeout) = @_;

	while (length $self->{input} < 5 || length $self->{input} <= unpack 'xN', $self->{input})
	{
		return if defined $timeout && !$self->{select}->can_read($timeout);
		sysread $self->{socket}, $self->{input}, 65_536, length $self->{input}
		  or die 'the server closed the connection: ' . ($self->{result}{message} // 'no message') . "\n";
	}
	return unpack 'a x4 a*', substr $self->{input}, 0, 1 + unpack('xN', $self->{input}), q{};
}

sub values_of
{
	my ($body) = @_;
	my @values;

	substr $body, 0, 2, q{};
	while (length $body)
	{
		my $length = unpack 'l>', substr $body, 0, 4, q{};

		push @values, $length < 0 ? undef : substr $body, 0, $length, q{};
	}
	return \@values;
}

# Returns the result of the oldest query that was sent, or nothing after the timeout.  A result
# has the "rows" of all its statements, the "tag" of the last, and after an error a "state" and a "message".
sub receive
{
	my ($self, $timeout) = @_;
	my $result = $self->{result} //= { rows => [], state => q{} };

	while (my ($type, $body) = $self->next_message($timeout))
	{
		return delete $self->{result} if $type eq 'Z';
		push @{ $result->{rows} }, values_of($body) if $type eq 'D';
		$result->{tag} = unpack 'Z*', $body if $type eq 'C';
		$self->{pid} = unpack 'N', $body if $type eq 'K';
		if ($type eq 'G')
		{
			$self->put('d', $self->{data});
			$self->put('c', q{});
		}
		if ($type eq 'E')
		{
			my %fields = map { unpack 'a a*', $_ } split /\0/, $body;

			$result->{state} = $fields{C};
			$result->{message} = join q{ }, grep { defined } @fields{qw(C M D H)};
		}
	}
	return;
}

# Runs statements that must succeed, and returns the first column of their rows.
sub column
{
	my ($self, $statements) = @_;

	$self->send_query($statements);
	my $result = $self->receive;

	die "$statements: $result->{message}\n" if $result->{state};
	return map { $_->[0] } @{ $result->{rows} };
}

sub disconnect
{
	my ($self) = @_;

	return $self->put('X', q{});
}

1;
