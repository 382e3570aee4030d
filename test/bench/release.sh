# shellcheck shell=bash disable=SC2034,SC2153  # run.sh sets KEYS and WORK, and works.sh reads JOB_WORK
# The tracked table t under release 1.1 and under this source.  To be sourced.
#
# Both run on the same data directory, so they share t.  They take turns, so that a slow
# spell of the machine does not fall on one alone.

# switch_to BINDIR: restarts the server from that installation, and creates its bloomx.
switch_to() {
    sql -c 'DROP EXTENSION bloomx CASCADE'
    unprivileged pg_ctl -D "$WORK/data" -l "$WORK/server.log" -p "$1/postgres" -m fast -t 300 -s restart
    sql -c 'CREATE EXTENSION bloomx'
}

# release_turn SUBJECT BINDIR: the stream has a fixed length, so that both filters get as many keys.
release_turn() {
    local JOB_WORK='Against 1.1: the tracked job'
    local size="SELECT pg_total_relation_size('t_key_bloom') / 1e6"

    switch_to "$2"
    timed 'Against 1.1: bloom_track' "$1" '' "SELECT bloom_track('t', 'key')"
    queried 'Against 1.1: size' "$1" MB "$size"
    repeat job "$1" "$REMEMBER"
    stream 'Against 1.1: 1,000-row transaction' "$1" "$(with_1000_rows "$REMEMBER")" -t $((KEYS / 15000 + 100))
    queried 'Against 1.1: size after the writes' "$1" MB "VACUUM t_key_bloom; $size"
    sql -c 'DROP TABLE t_key_bloom'
    remove_added_keys
}

bench_release() {
    local old round

    if ! can_build "$RELEASE_1_1"; then
        echo "Skipped: building release 1.1 needs the git history."
        return
    fi
    old=$(second_install "$RELEASE_1_1")/bin
    need_keys
    for ((round = 0; round < REPEATS; round++)); do
        release_turn '*release 1.1' "$old"
        release_turn 'this source' "$BINDIR"
    done
}
