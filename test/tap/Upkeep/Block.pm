# One client statement that runs many steps: a DO block or a function, with nested EXCEPTION handlers.
#
# Its body is a loop that reads a command from a file, carries it out, and reports with messages of the
# level INFO.  Between commands it waits for an advisory lock that another connection holds.  So a block
# takes statements as a connection does, and other sessions go on while it is open.
package Upkeep::Block;

use strict;
use warnings;
use Exporter 'import';
use File::Spec;
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(block_function_sql);

my $directory = File::Spec->rel2abs(PostgreSQL::Test::Utils::tempdir);
my $turns = 0;

# The file's lines are the next turn, the command, the statements, and a query whose rows are wanted.
sub body_sql
{
	my ($declaration) = @_;

	return <<"SQL";
DECLARE
	$declaration
	turn bigint;
	lines text[];
	answer record;
	detail text;
	hint text;
BEGIN
	LOOP
		turn := split_part(pg_read_file(file), E'\\n', 1);
		RAISE INFO 'ready';
		PERFORM pg_advisory_lock_shared(turn);
		PERFORM pg_advisory_unlock_shared(turn);
		lines := string_to_array(pg_read_file(file), E'\\n');
		EXIT WHEN lines[2] = 'leave';
		IF lines[2] = 'fail' THEN
			RAISE SQLSTATE 'UNDO1';
		ELSIF lines[2] = 'enter' THEN
			BEGIN
				PERFORM take_steps(file);
			EXCEPTION WHEN OTHERS THEN
				GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
				RAISE INFO 'error % % % %', SQLSTATE, SQLERRM, detail, hint;
			END;
		END IF;
		IF lines[3] <> '' THEN
			EXECUTE lines[3];
		END IF;
		IF lines[4] <> '' THEN
			FOR answer IN EXECUTE lines[4] LOOP
				RAISE INFO 'row %', answer;
			END LOOP;
		END IF;
	END LOOP;
END
SQL
}

sub block_function_sql
{
	return 'CREATE FUNCTION take_steps(file text) RETURNS void LANGUAGE plpgsql AS $$' . body_sql(q{}) . '$$';
}

sub write_file
{
	my ($file, $text) = @_;

	unlink $file;
	return append_to_file($file, $text);
}

# The form is "DO" or "function".  The caller must receive a result, as after each command.
sub new
{
	my ($class, $connection, $control, $form) = @_;
	my $file = "$directory/$connection->{pid}";
	my $self = bless { connection => $connection, control => $control, file => $file, turn => ++$turns }, $class;

	write_file($file, "$turns\n");
	$control->column("SELECT pg_advisory_lock($turns)");
	$connection->send_query(
		$form eq 'DO' ? 'DO $$' . body_sql("file text := '$file';") . '$$' : "SELECT take_steps('$file')");
	return $self;
}

# The command "enter" starts a level with a handler.  "leave" and "fail" end the innermost level.
sub send_command
{
	my ($self, @lines) = @_;
	my $old = $self->{turn};

	$self->{turn} = ++$turns;
	write_file($self->{file}, join "\n", $turns, @lines);
	return $self->{control}->column("SELECT pg_advisory_lock($turns), pg_advisory_unlock($old)");
}

# Only the last statement can return rows.  A block cannot read from the client, so COPY reads a file.
sub send_query
{
	my ($self, $statements, $data) = @_;

	if (defined $data)
	{
		write_file("$self->{file}.data", $data);
		$statements =~ s/FROM STDIN/FROM '$self->{file}.data'/;
	}
	my ($first, $query) = $statements =~ /^(?:(.*); )?((?:SELECT|EXECUTE) [^;]*)$/;

	return $self->send_command('run', $query ? ($first // q{}, $query) : $statements);
}

# The values of a row in its text form.  Quotes and backslashes inside a value stay doubled.
sub values_of
{
	my ($text) = @_;
	return [ map { $_ eq q{} ? undef : s/^"|"$//gr } $text =~ /\G[(,]("(?:[^"]|"")*"|[^,)]*)/g ];
}

# Like a connection's receive.  The result says if the block "has_ended".
sub receive
{
	my ($self, $timeout) = @_;
	my $result = $self->{result} //= { rows => [], state => q{} };

	while (my ($type, $body) = $self->{connection}->next_message($timeout))
	{
		if ($type eq 'Z')
		{
			$self->{control}->column("SELECT pg_advisory_unlock($self->{turn})");
			return { %{$result}, has_ended => 1 };
		}
		next if $type ne 'N' && $type ne 'E';
		my %fields = map { unpack 'a a*', $_ } split /\0/, $body;
		my ($word, $rest) = split / /, $fields{M}, 2;

		($word, $rest) = ('error', join q{ }, grep { defined } @fields{qw(C M D H)}) if $type eq 'E';
		return delete $self->{result} if $word eq 'ready';
		push @{ $result->{rows} }, values_of($rest) if $word eq 'row';
		@{$result}{qw(state message)} = (substr($rest, 0, 5), $rest) if $word eq 'error';
	}
	return;
}

1;
