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

# unbatched SUBJECT: the probes that no plan can batch.  Each follows a statement that has loaded the filter.
unbatched() {
    local work='Unbatched' seen="bloom_seen('t_key_bloom', new_key)" warm_up="$UNSEEN; BEGIN" call

    next_batch
    sql -c "COPY incoming TO '$WORK/batch'" -c 'CREATE UNLOGGED TABLE sink (new_key text)'
    timed "$work: a million probes in COPY" "$1" "$warm_up" "COPY sink FROM '$WORK/batch' WHERE NOT $seen"
    timed "$work: in a select list" "$1" "$warm_up" "SELECT count(nullif($seen, false)) FROM incoming"
    timed "$work: under OR" "$1" "$warm_up" "SELECT count(*) FROM incoming WHERE new_key = '' OR $seen"
    for call in 'NOT bloom_seen' bloom_remember; do
        timed "$work: ${call#NOT } in a trigger" "$1" "$warm_up;
            CREATE FUNCTION only_new() RETURNS trigger LANGUAGE plpgsql AS
                \$\$ BEGIN IF $call('t_key_bloom', NEW.key) THEN RETURN NEW; END IF; RETURN NULL; END \$\$;
            CREATE TRIGGER only_new BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION only_new()" 'INSERT INTO t TABLE incoming'
    done
    sql -c 'DROP TABLE sink'
}

# release_turn SUBJECT BINDIR: the stream has a fixed length, so that both filters get as many keys.
release_turn() {
    local JOB_WORK='Against 1.1: the tracked job'
    local size="SELECT pg_total_relation_size('t_key_bloom') / 1e6"

    switch_to "$2"
    timed 'Against 1.1: bloom_track' "$1" '' "SELECT bloom_track('t', 'key')"
    queried 'Against 1.1: size' "$1" MB "$size"
    next_batch
    [ "$1" = 'this source' ] || timed "$PROBE_WORK" 'bloom_seen, first statement of release 1.1' '' "$UNSEEN"
    unbatched "$1"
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
