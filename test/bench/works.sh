# shellcheck shell=bash disable=SC2034,SC2153  # run.sh sets KEYS, and the parts use these names
# The table t of $KEYS keys, and the works that filters and their peers do on it.  To be sourced.

BUILD_WORK='Build'
SIZE_WORK='Size'
PROBE_WORK='Probe a million rows'
JOB_WORK='Dedup and insert a million rows'
REMEMBER="INSERT INTO t SELECT new_key FROM incoming WHERE bloom_remember('t_key_bloom', new_key)"

# Makes t, unless an earlier part has.
need_keys() {
    [ -z "${LAST_ROW:-}" ] || return 0
    say "Generating $KEYS keys"
    sql -c "CREATE TABLE t WITH (autovacuum_enabled = off) AS
            SELECT url(i) AS key FROM (SELECT generate_series(1, $KEYS)) AS s (i)" \
        -c 'VACUUM (FREEZE, ANALYZE) t'
    LAST_ROW=$(sql -Atc "SELECT max(ctid) FROM t WHERE ctid >= (SELECT format('(%s,0)', pg_relation_size('t') / 8192 - 1)::tid)")
}

# This reads only the added pages, provided that t has no index by now.
remove_added_keys() { sql -c "DELETE FROM t WHERE ctid > '$LAST_ROW'" -c 'VACUUM t'; }

next_batch() { sql -c "CALL next_batch($KEYS)" -c 'VACUUM (FREEZE, ANALYZE) incoming'; }

# probe SUBJECT CONDITION [WARM_UPS]
probe() { repeat warm "$PROBE_WORK" "$1" "SELECT count(*) FROM incoming WHERE $2" "${@:3}"; }

# first_probe SUBJECT CONDITION: the same as a connection's first statement.
first_probe() { probe "$1, first statement" "$2" 0; }

# one_key SUBJECT CONDITION: a statement for each @key.  With one client, waking idle cores would dominate.
one_key() {
    transactions 'Probe one key, 4 clients' "$1" "SELECT ${2//@key/batch_key(:first::bigint, $KEYS)}" -c 4 -T 2
}

# job SUBJECT STATEMENTS [SETUP]: takes a new batch in a new connection, from a checkpoint to its commit.
job() {
    next_batch
    sql -c "${3:-}" -c CHECKPOINT
    timed "$JOB_WORK" "$1" '' "BEGIN; $2; COMMIT"
}

# with_1000_rows STATEMENT: prints it as a pgbench script, with 1,000 rows in place of `incoming`.
with_1000_rows() {
    local rows="(SELECT batch_key(:first::bigint + i, $KEYS) FROM generate_series(1, 1000) AS i OFFSET 0) AS batch (new_key)"

    echo "${1//incoming/$rows}"
}

# streams SUBJECT STATEMENT [OPTION...]: runs the statement with 1,000 rows, and then with one row, in
# place of `incoming`.  The options end the first stream, which otherwise lasts $STREAM_SECONDS.
streams() {
    local seconds=${STREAM_SECONDS:-$((KEYS / 7000000 + 2))} limit=("${@:3}")
    local one="batch_key(:first::bigint, $KEYS) AS new_key"

    [ $# -gt 2 ] || limit=(-T "$seconds")
    stream '1,000-row transaction' "$1" "$(with_1000_rows "$2")" "${limit[@]}"
    stream 'One-row transaction, 4 clients' "$1" "${2//incoming/$one}" -c 4 -T $((seconds / 4 + 1))
}

# buffers SUBJECT TABLE QUERY: the pages of the table, its TOAST table and their indexes that a new connection reads.
buffers() {
    queried 'Buffers for one key, new connection' "$1" pages "BEGIN; $3 \\g /dev/null
        SELECT blocks_fetched('$2')"
}
