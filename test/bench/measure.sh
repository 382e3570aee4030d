# shellcheck shell=bash
# Taking and recording measurements at $KEYS keys.  To be sourced.
#
# Each is of one WORK by one SUBJECT.  A subject that starts with * is the
# baseline for that work's ratios.  Repeated measurements give their median.

REPEATS=${REPEATS:-3}

repeats() { seq "$REPEATS"; }

# record WORK SUBJECT UNIT VALUE
record() {
    printf '%-42s %-34s %12.3f %s\n' "$1" "${2#\*}" "$4" "$3"
    sql -v work="$1" -v subject="$2" -v unit="$3" -v value="$4" \
        <<<"INSERT INTO results VALUES ($KEYS, :'work', :'subject', :'unit', :value)"
}

# timed WORK SUBJECT PREPARATION STATEMENTS: in a new connection, times only the statements.
timed() {
    local milliseconds

    milliseconds=$(sql -At <<SQL
\o /dev/null
$3;
SELECT clock_timestamp() AS started \gset
$4;
\o
SELECT extract(epoch FROM clock_timestamp() - :'started') * 1000
SQL
    )
    record "$1" "$2" ms "$milliseconds"
}

# peak_memory SUBJECT STATEMENTS: how far a new connection's private memory grows.
peak_memory() {
    record 'Peak private memory' "$1" MB "$(sql -At <<<"SET jit = off;
        SELECT address_space('VmSize') AS before \\gset
        $2 \\g /dev/null
        SELECT address_space('VmPeak') - :before")"
}

# latency SCRIPT OPTION...: pgbench's wall-clock microseconds a transaction, and their number.
latency() {
    pgbench -n -M prepared -f - "${@:2}" <<<"$1" |
        awk '/actually processed/ {count = $NF + 0} /^tps/ {printf "%f %d\n", 1e6 / $3, count}'
}

# stream WORK SUBJECT SCRIPT OPTION...: time and WAL a transaction, from a checkpoint on.
stream() {
    local start result

    start=$(sql -At -c CHECKPOINT -c 'SELECT pg_current_wal_lsn()')
    result=$(latency "${@:3}")
    record "$1: time" "$2" us "${result% *}"
    record "$1: WAL" "$2" kB "$(sql -Atc "SELECT (pg_current_wal_lsn() - '$start') / 1000 / ${result#* }")"
}
