# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS and WORK, and works.sh names the works
# Many connections and one copy, and streams of one-row transactions.  To be sourced.

UNSEEN="SELECT count(*) FROM incoming WHERE NOT bloom_seen('t_key_bloom', new_key)"

# pooled WORK STATEMENT: transactions of 1,000 rows from one client and from 16, which take turns.
pooled() {
    for _ in $(seq "$REPEATS"); do
        transactions "$1" '*one connection' "$(with_1000_rows "$2")" -T 4
        transactions "$1" '16 connections' "$(with_1000_rows "$2")" -T 4 -c 16
    done
}

# A connection's own memory includes its page tables for the shared copy.
hundred_connections() {
    local work='A hundred connections' before
    local own="SELECT sum(address_space('RssAnon', pid) + address_space('VmPTE', pid)) / 100 FROM pg_stat_activity WHERE application_name = 'idle'"

    for _ in {1..100}; do open_connection 'SELECT count(*) FROM (TABLE incoming LIMIT 100000) AS incoming'; done
    before=$(sql -Atc "$own")
    close_connections
    for _ in {1..100}; do open_connection "${UNSEEN/incoming/(TABLE incoming LIMIT 100000) AS incoming}"; done
    queried "$work" 'each, beside the copy' MB "SELECT ($own) - $before"
    queried "$work" '*the filter' MB "SELECT pg_total_relation_size('t_key_bloom') / 1e6"
    queried "$work" 'all their dynamic shared memory' MB "SELECT sum((pg_stat_file(file[1])).size) / 1e6 FROM (
        SELECT DISTINCT regexp_matches(pg_read_file(format('/proc/%s/maps', pid)), '/dev/shm/PostgreSQL.\\d+', 'g')
        FROM pg_stat_activity WHERE application_name = 'idle') AS mapped (file)"
    close_connections
}

# The job adds half a million keys, and its commit folds them into every segment.
after_a_fold() {
    local work='Pages read after a fold'

    next_batch
    sql -c "$UNSEEN" -c "$REMEMBER" >/dev/null
    queried "$work" '*the filter' pages "SELECT pg_total_relation_size('t_key_bloom') / 8192"
    queried "$work" 'a million probes' pages "BEGIN; $UNSEEN \\g /dev/null
        SELECT blocks_fetched('t_key_bloom')"
}

# little_room SUBJECT: the answer must be the one that the full pool gave, and a parallel hash join must still find room.
little_room() {
    repeat warm "$PROBE_WORK" "bloom_seen, $1" "$UNSEEN" 0
    [ "$(sql -Atc "$UNSEEN")" = "$2" ] || die "the answer is wrong with $1."
    sql -c 'SET max_parallel_workers_per_gather = 1' -c 'SELECT count(*) FROM incoming JOIN incoming AS other USING (new_key)' >/dev/null
}

without_room() {
    local answer

    answer=$(sql -Atc "$UNSEEN")
    echo "bloomx.total_cache_size = $((KEYS / 1000))" >"$WORK/data/postgresql.auto.conf"
    restart_server
    little_room 'a fifth of it in the pool' "$answer"
    : >"$WORK/data/postgresql.auto.conf"
    if unshare --mount true 2>/dev/null; then
        stop_server fast
        unshare --mount bash -c "mount -t tmpfs -o size=64m shm /dev/shm && $(declare -f unprivileged restart_server) && WORK=$WORK restart_server" 2>/dev/null
        little_room '64 MB of shared memory' "$answer"
    else
        echo "Skipped: making /dev/shm small needs root."
    fi
    restart_server
}

bench_pool() {
    need_keys
    sql -c "SELECT bloom_track('t', 'key')" >/dev/null
    next_batch
    restart_server
    sql -c "SELECT pg_prewarm('t_key_bloom'), pg_prewarm(reltoastrelid) FROM pg_class WHERE relname = 't_key_bloom'" >/dev/null
    timed "$PROBE_WORK" "bloom_seen, the server's first statement" '' "$UNSEEN"
    pooled 'Pool: probe 1,000 rows' "$UNSEEN"
    hundred_connections
    without_room
    after_a_fold
    pooled 'Pool: insert 1,000 rows' "$REMEMBER"
    sql -c 'DROP TABLE t_key_bloom'
    remove_added_keys
}

# held_stream SUBJECT SCRIPT: OLD_COMMITS transactions by four clients, in ten parts.
held_stream() {
    local work='One-row transaction under an old snapshot' part=$((${OLD_COMMITS:-1000000} / 40))

    transactions "$work" "$1, first tenth" "$2" -c 4 -t $part
    latency "$2" -c 4 -t $((8 * part)) >/dev/null
    transactions "$work" "$1, last tenth" "$2" -c 4 -t $part
}

# The memory is that of one connection, whose commits do not wait for the disk.  Its resident size
# would go up and down by some megabytes, with what malloc keeps after a fold.
memory_over_commits() {
    local work='Memory over one-row commits under an old snapshot' part=$((${OLD_COMMITS:-1000000} / 10)) sizes
    local in_use='SELECT sum(total_bytes) / 1e6 FROM pg_backend_memory_contexts'

    sizes=$(sql -At <<<"SET synchronous_commit = off;
        PREPARE one (text) AS INSERT INTO small SELECT \$1 WHERE bloom_remember('small_key_bloom', \$1);
        $(seq -f "EXECUTE one ('a%.0f');" $part)
        $in_use;
        $(seq -f "EXECUTE one ('b%.0f');" $((9 * part)))
        $in_use;")
    record "$work" '*after a tenth' MB "${sizes%$'\n'*}"
    record "$work" 'at the end' MB "${sizes#*$'\n'}"
}

bench_held() {
    local KEYS=1000000
    local row="SELECT new_key FROM batch_key(:first::bigint, $KEYS) AS new_key"
    local indexed="INSERT INTO small_indexed $row ON CONFLICT DO NOTHING"
    local filtered="INSERT INTO small $row WHERE bloom_remember('small_key_bloom', new_key)"

    sql -c "CREATE TABLE small AS SELECT url(generate_series(1, $KEYS)) AS key" -c 'CREATE TABLE small_indexed AS TABLE small' \
        -c 'ALTER TABLE small_indexed ADD PRIMARY KEY (key)' -c "SELECT bloom_track('small', 'key')" \
        -c 'VACUUM (FREEZE, ANALYZE) small, small_indexed' >/dev/null
    open_connection 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1'
    transactions 'One-row transaction under an old snapshot' '*primary key' "$indexed" -c 4 -T 6
    held_stream 'bloom_remember' "$filtered"
    memory_over_commits
    close_connections
    sql -c 'DROP TABLE small_key_bloom, small, small_indexed'
}

# The probes that no plan can batch.  Each follows a statement that has loaded the filter.
bench_unbatched() {
    local work='Unbatched' seen="bloom_seen('t_key_bloom', new_key)" warm_up="$UNSEEN; BEGIN" call
    local subject='tracked filter'

    need_keys
    sql -c "SELECT bloom_track('t', 'key')" >/dev/null
    next_batch
    sql -c "COPY incoming TO '$WORK/batch'" -c 'CREATE UNLOGGED TABLE sink (new_key text)'
    repeat timed "$work: a million probes in COPY" "$subject" "$warm_up" "COPY sink FROM '$WORK/batch' WHERE NOT $seen"
    repeat timed "$work: in a select list" "$subject" "$warm_up" "SELECT count(nullif($seen, false)) FROM incoming"
    repeat timed "$work: under OR" "$subject" "$warm_up" "SELECT count(*) FROM incoming WHERE new_key = '' OR $seen"
    for call in 'NOT bloom_seen' bloom_remember; do
        repeat timed "$work: ${call#NOT } in a trigger" "$subject" "$warm_up;
            CREATE FUNCTION only_new() RETURNS trigger LANGUAGE plpgsql AS
                \$\$ BEGIN IF $call('t_key_bloom', NEW.key) THEN RETURN NEW; END IF; RETURN NULL; END \$\$;
            CREATE TRIGGER only_new BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION only_new()" 'INSERT INTO t TABLE incoming'
    done
    sql -c 'DROP TABLE sink, t_key_bloom'
    remove_added_keys
}
