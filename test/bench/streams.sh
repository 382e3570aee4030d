# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS and WORK
# Streams of small transactions from many clients, beside a primary key.  To be sourced.
#
# The keys are integers, which is the index's best case.  Both tables have the same rows.

CLIENTS=${CLIENTS:-1 4 16 64}

# stream_of WORK SUBJECT SCRIPT CLIENTS: the time and the WAL of a transaction.
stream_of() {
    local start result

    start=$(sql -Atc 'SELECT pg_current_wal_insert_lsn()')
    result=$(latency "$3" -c "$4" -T "${STREAM_SECONDS:-$(($4 / 16 + 2))}")
    record "$1, clients: $4" "$2" us "${result% *}"
    queried "$1, clients: $4: WAL" "$2" bytes "SELECT (pg_current_wal_insert_lsn() - '$start') / ${result#* }"
}

# in_turns WORK CLIENTS INDEXED SUBJECT FILTERED [BEFORE]: the two take turns, so that a slow spell falls on both.
in_turns() {
    for _ in $(seq "$REPEATS"); do
        sql -c "${6:-}"
        stream_of "$1" '*primary key' "$3" "$2"
        sql -c "${6:-}"
        stream_of "$1" "$4" "$5" "$2"
    done
}

# skipping WORK CLIENTS ROWS [BEFORE]: half of the rows are new.
skipping() {
    local rows="SELECT id FROM scattered(batch_number(:first::bigint, $KEYS)) AS id"

    [ "$3" = 1 ] || rows="SELECT id FROM (SELECT scattered(batch_number(:first::bigint + generate_series, $KEYS)) FROM generate_series(1, $3) OFFSET 0) AS batch (id)"
    in_turns "$1" "$2" "INSERT INTO indexed $rows ON CONFLICT DO NOTHING" \
        bloom_remember "INSERT INTO filtered $rows WHERE bloom_remember('filtered_id_bloom', id)" "${4:-}"
}

plain_inserts() { in_turns "$1" "$2" 'INSERT INTO indexed VALUES (scattered(:first))' bloom_unique 'INSERT INTO filtered VALUES (scattered(:first))'; }

warm_both() {
    sql -c "SELECT pg_prewarm('indexed_pkey')" \
        -c "SELECT count(*) FROM generate_series(1, 1000000) AS i WHERE bloom_seen('filtered_id_bloom', i)" >/dev/null
}

with_and_without_disk() {
    local beside="Beside $((KEYS / 1000000)) million" clients

    for clients in $CLIENTS; do
        PGOPTIONS='-c synchronous_commit=off' skipping "$beside: one row" "$clients" 1
    done
    PGOPTIONS='-c synchronous_commit=off' skipping "$beside: ten rows" 4 10
    skipping "$beside, with the disk: one row" 4 1
    skipping "$beside, with the disk: ten rows" 4 10
    skipping "$beside, with the disk: 1,000 rows" 1 1000
    PGOPTIONS='-c synchronous_commit=off' skipping "$beside: 1,000 rows" 1 1000
}

# Each stream follows a checkpoint, so that it pays for full-page writes.
at_default_settings() {
    local beside="Beside $((KEYS / 1000000)) million, default settings"

    use_settings 'shared_buffers = 128MB' 'max_wal_size = 1GB' 'full_page_writes = on' 'wal_level = replica'
    warm_both
    skipping "$beside: one row" 4 1 CHECKPOINT
    skipping "$beside: ten rows" 4 10 CHECKPOINT
    skipping "$beside: 1,000 rows" 1 1000 CHECKPOINT
    use_settings
    warm_both
}

streams_beside() {
    local KEYS=$1 clients table

    for table in indexed filtered; do
        sql -c "CREATE TABLE $table WITH (autovacuum_enabled = off) AS SELECT scattered(i) AS id FROM (SELECT generate_series(1, $KEYS)) AS s (i)" &
    done
    wait
    sql -c "SET maintenance_work_mem = '2GB'" -c 'ALTER TABLE indexed ADD PRIMARY KEY (id)' -c "SELECT bloom_track('filtered', 'id')" -c CHECKPOINT >/dev/null
    warm_both
    with_and_without_disk
    at_default_settings
    local -x PGOPTIONS='-c synchronous_commit=off'
    open_connection 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1'
    for clients in $CLIENTS; do skipping "Beside $((KEYS / 1000000)) million, an old snapshot: one row" "$clients" 1; done
    close_connections
    sql -c 'VACUUM filtered_id_bloom' -c "SELECT bloom_unique('filtered', 'id')" >/dev/null
    for clients in $CLIENTS; do plain_inserts "Beside $((KEYS / 1000000)) million: a plain insert" "$clients"; done
    sql -c 'DROP TABLE indexed, filtered, filtered_id_bloom'
}

bench_streams() {
    streams_beside 1000000
    [ "$KEYS" -le 1000000 ] || streams_beside "$KEYS"
}

# The floor stores the same rows, and is told which they are.
bench_batches() {
    local -x PGOPTIONS='-c synchronous_commit=off'
    local work='1,000 rows without the disk' clients
    local floor="INSERT INTO t SELECT key FROM (SELECT batch_key(:first::bigint + i, $KEYS), batch_number(:first::bigint + i, $KEYS) > $KEYS
        FROM generate_series(1, 1000) AS i OFFSET 0) AS batch (key, is_new) WHERE is_new"

    need_keys
    sql -c 'CREATE TABLE floor (LIKE t) WITH (autovacuum_enabled = off)' -c "SELECT bloom_track('t', 'key')" >/dev/null
    next_batch
    sql -c "$UNSEEN" >/dev/null
    for _ in $(seq "$REPEATS"); do
        for clients in 1 16; do
            stream_of "$work" '*no dedup' "${floor/INTO t/INTO floor}" $clients
            STREAM_SECONDS=${STREAM_SECONDS:-$((clients / 2 + 3))} stream_of "$work" bloom_remember "$(with_1000_rows "$REMEMBER")" $clients
        done
    done
    for _ in $(seq "$REPEATS"); do
        next_batch
        sql -c "CREATE UNLOGGED TABLE told AS SELECT new_key, NOT bloom_seen('t_key_bloom', new_key) AS is_new FROM incoming" \
            -c 'VACUUM (FREEZE, ANALYZE) told' -c CHECKPOINT
        timed 'A million rows without the disk' '*no dedup' '' 'INSERT INTO floor SELECT new_key FROM told WHERE is_new'
        sql -c 'DROP TABLE told' -c CHECKPOINT
        timed 'A million rows without the disk' bloom_remember '' "$REMEMBER"
    done
    sql -c 'DROP TABLE floor, t_key_bloom'
    remove_added_keys
}

# The server has its default settings.  The scan is the same query without the probe.
bench_used() {
    local work='Probe after 10 million rows in batches, default settings'

    need_keys
    use_settings 'shared_buffers = 128MB' 'max_wal_size = 1GB' 'full_page_writes = on' 'wal_level = replica'
    sql -c "SELECT bloom_track('t', 'key')" >/dev/null
    latency "INSERT INTO t SELECT url(:first::bigint + i) FROM generate_series(1, 1000) AS i" -t 10000 >/dev/null
    next_batch
    for _ in $(seq $((3 * REPEATS))); do
        warm "$work" '*the scan' 'SELECT count(*) FROM incoming WHERE new_key IS NOT NULL'
        warm "$work" bloom_seen "$UNSEEN"
    done
    sql -c 'DROP TABLE t_key_bloom'
    use_settings
    remove_added_keys
}
