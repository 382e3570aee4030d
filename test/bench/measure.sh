# shellcheck shell=bash
# Taking and recording measurements at $KEYS keys.  To be sourced.
#
# Each is of one WORK by one SUBJECT.  A subject that starts with * is the
# baseline for that work's ratios.  Repeated measurements give their median.

REPEATS=${REPEATS:-3}
REPEAT_SECONDS=${REPEAT_SECONDS:-12}

# repeat COMMAND...: runs it $REPEATS times, but does not start it again after $REPEAT_SECONDS.
repeat() {
    local run deadline=$((SECONDS + REPEAT_SECONDS))

    for ((run = 0; run < REPEATS; run++)); do
        "$@"
        [ "$SECONDS" -lt "$deadline" ] || break
    done
}

# use_settings [LINE...]: restarts the server with those settings in place of the benchmark's.
use_settings() {
    printf '%s\n' "$@" >"$WORK/data/postgresql.auto.conf"
    restart_server
}

# record WORK SUBJECT UNIT VALUE
record() {
    printf '%-43s %-46s %12.3f %s\n' "$1" "${2#\*}" "$4" "$3"
    sql -v work="$1" -v subject="$2" -v unit="$3" -v value="$4" \
        <<<"INSERT INTO ${INTO:-results} VALUES ($KEYS, :'work', :'subject', :'unit', :value)"
}

# queried WORK SUBJECT UNIT STATEMENTS: records the one value that they print in a new connection.
queried() {
    local value

    value=$(sql -At <<<"$4")
    record "$1" "$2" "$3" "$value"
}

# timed WORK SUBJECT PREPARATION STATEMENTS: in a new connection, times only the statements.
timed() {
    queried "$1" "$2" ms "\\o /dev/null
        $3;
        SELECT clock_timestamp() AS started \\gset
        $4;
        \\o
        SELECT extract(epoch FROM clock_timestamp() - :'started') * 1000"
}

# warm WORK SUBJECT QUERY [WARM_UPS]: times the query after two runs, or that many, in the same connection.
warm() {
    local run preparation=

    for ((run = 0; run < ${4:-2}; run++)); do preparation+="$3;"; done
    timed "$1" "$2" "$preparation" "$3"
}

# peak_memory WORK SUBJECT STATEMENT: how far a new connection's private memory grows.
# JIT is off here alone, because loading LLVM would count as growth.
peak_memory() {
    queried "$1" "$2" MB "SET jit = off;
        SELECT address_space('VmSize') AS before \\gset
        $3 \\g /dev/null
        SELECT address_space('VmPeak') - :before"
}

# timed_with_memory WORK SUBJECT STATEMENT: the time and the peak memory of one run, which must not use JIT.
# The view maps bloomx's shared memory first, which would otherwise count as growth.
timed_with_memory() {
    local result

    result=$(sql -At -F ' ' <<<"TABLE bloom_progress \\g /dev/null
        SELECT address_space('VmSize') AS before, clock_timestamp() AS started \\gset
        $3 \\g /dev/null
        SELECT extract(epoch FROM clock_timestamp() - :'started') * 1000, address_space('VmPeak') - :before")
    record "$1" "$2" ms "${result% *}"
    record "$1: memory" "$2" MB "${result#* }"
}

# latency SCRIPT OPTION...: pgbench's wall-clock microseconds a transaction, and their number.
# In the script, :first is a number that no stored key and no other transaction comes near.
latency() {
    pgbench -n -M prepared -f - "${@:2}" <<<"\\set first random(10000000000, 1000000000000000)"$'\n'"$1" |
        awk '/actually processed/ {count = $NF + 0} /^tps/ {printf "%f %d\n", 1e6 / $3, count}'
}

# transactions WORK SUBJECT SCRIPT OPTION...: the time a transaction.
transactions() {
    local result

    result=$(latency "${@:3}")
    record "$1" "$2" us "${result% *}"
}

# stream WORK SUBJECT SCRIPT OPTION...: the time and the WAL a transaction, from a checkpoint on.
stream() {
    local start result

    start=$(sql -At -c CHECKPOINT -c 'SELECT pg_current_wal_lsn()')
    result=$(latency "${@:3}")
    record "$1" "$2" us "${result% *}"
    queried "$1: WAL" "$2" kB "SELECT (pg_current_wal_lsn() - '$start') / 1000 / ${result#* }"
}
