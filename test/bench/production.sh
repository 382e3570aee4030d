# shellcheck shell=bash disable=SC2153  # run.sh sets ROOT and WORK
# Tracking beside a writer, and the recipes for partitions.  To be sourced.

# longest_insert SUBJECT STATEMENT: times the statement, and the slowest insert of a writer beside it.
longest_insert() {
    local work="Beside a writer: $1" writer

    sql -c 'TRUNCATE writing' -c 'INSERT INTO writing DEFAULT VALUES'
    sql -Atc 'CALL write_until_stopped(NULL)' >"$WORK/longest" &
    writer=$!
    sleep 0.5
    timed "$work" '*the call' '' "$2"
    sleep 2
    sql -c 'DELETE FROM writing'
    wait $writer
    record "$work" 'the slowest insert' ms "$(cat "$WORK/longest")"
    queried "$work: missed" 'rows' keys "SELECT count(*) FROM users WHERE NOT bloom_seen('users_lower_email_bloom', lower(email))"
}

bench_writer() {
    local KEYS=${WRITER_ROWS:-30000000}

    sql <<SQL
CREATE TABLE users WITH (autovacuum_enabled = off) AS SELECT 'User' || generate_series(1, $KEYS) || '@example.com' AS email;
VACUUM (FREEZE, ANALYZE) users;
CHECKPOINT;
CREATE TABLE writing ();
CREATE PROCEDURE write_until_stopped(INOUT longest float8) LANGUAGE plpgsql AS \$\$
DECLARE
    started timestamptz;
BEGIN
    WHILE EXISTS (TABLE writing) LOOP
        started := clock_timestamp();
        INSERT INTO users SELECT gen_random_uuid() FROM generate_series(1, 10);
        COMMIT;
        longest := greatest(longest, extract(epoch FROM clock_timestamp() - started) * 1000);
    END LOOP;
END \$\$;
SQL
    longest_insert bloom_track_concurrently "CALL bloom_track_concurrently('users', 'lower(email)')"
    longest_insert bloom_rebuild "SELECT bloom_rebuild('users_lower_email_bloom')"
    sql -c 'DROP TABLE users, users_lower_email_bloom, writing'
}

# set_up_recipe PAGE: runs the page's block that is marked as its set-up.
set_up_recipe() {
    sed -n '/^<!-- set-up -->$/,/^```$/p' "$ROOT/docs/recipes/$1.md" | sed '1,2d;$d' | sql >/dev/null
}

# make_year TABLE COLUMNS VALUES: 365 partitions with $KEYS rows, whose VALUES are made from a number i.
make_year() {
    sql >/dev/null <<SQL
CREATE TABLE $1 (day date, $2) PARTITION BY LIST (day);
SELECT format('CREATE TABLE %I PARTITION OF $1 FOR VALUES IN (%L)', '$1_' || d, date '2025-01-01' + d),
       format(\$\$INSERT INTO %I SELECT %L::date, $3 FROM (SELECT generate_series(%s, $KEYS, 365)) AS s (i)\$\$,
              '$1_' || d, date '2025-01-01' + d, d + 1)
FROM generate_series(0, 364) AS d \\gexec
VACUUM (FREEZE, ANALYZE) $1;
SQL
}

# event_batch SUBJECT STATEMENT [BEFORE]: 100,000 events for the last day, half of them new, from a
# checkpoint on.  The connection is new, and runs BEFORE first.
event_batch() {
    sql -c 'TRUNCATE arriving' -c "INSERT INTO arriving SELECT '2025-12-31', event(batch_number(batch * 1000000 + i, $KEYS))
        FROM nextval('batches') AS batch, generate_series(1, 100000) AS i" -c 'VACUUM (FREEZE, ANALYZE) arriving' -c CHECKPOINT
    timed 'Unique across partitions: 100,000 rows' "$1" "${3:-}" "$2"
}

unique_across_partitions() {
    local space='Unique across partitions: size'

    sql -c "CREATE FUNCTION event(i bigint) RETURNS uuid LANGUAGE sql IMMUTABLE
            RETURN encode(int8send(hashint8extended(i, 1)) || int8send(i), 'hex')::uuid"
    make_year events 'event_id uuid' 'event(i)'
    sql -c 'CREATE TABLE arriving (LIKE events)' -c 'CREATE TABLE side AS SELECT event_id FROM events' \
        -c "SET maintenance_work_mem = '1GB'" -c 'ALTER TABLE side ADD PRIMARY KEY (event_id)' -c 'VACUUM (FREEZE, ANALYZE) side'
    repeat event_batch '*side table' "WITH fresh AS (INSERT INTO side SELECT event_id FROM arriving ON CONFLICT DO NOTHING RETURNING *)
        INSERT INTO events SELECT '2025-12-31', event_id FROM fresh"
    queried "$space" '*side table' MB "SELECT pg_total_relation_size('side') / 1e6"
    sql -c 'DROP TABLE side'
    set_up_recipe unique-across-partitions
    repeat event_batch 'the recipe' 'INSERT INTO events TABLE arriving'
    repeat event_batch 'the recipe, after another batch' 'INSERT INTO events TABLE arriving' \
        "INSERT INTO events SELECT '2025-12-30', gen_random_uuid() FROM generate_series(1, 100000)"
    queried "$space" 'the recipe' MB "SELECT pg_total_relation_size('event_ids') / 1e6"
    sql -c 'DROP TABLE events, event_ids, arriving'
}

skipping_partitions() {
    local work='Find one key in 365 partitions' find="SELECT * FROM find_order(12345, '2025-01-01', '2025-12-31')"

    make_year orders 'order_no bigint' i
    repeat warm "$work" '*the plain query' 'SELECT * FROM orders WHERE order_no = 12345' 1
    set_up_recipe skipping-partitions
    repeat warm "$work" 'the recipe' "${find/12345/(random() * $KEYS)::bigint}" 1
    repeat warm "$work" 'the recipe, first statement' "$find" 0
    sql -c 'DROP TABLE orders, orders_day_order_no_bloom CASCADE'
}

# These run with the server's default settings, to which the file postgresql.auto.conf sets it back.
bench_partitions() {
    local KEYS=${PARTITION_ROWS:-36000000}

    printf '%s\n' 'shared_buffers = 128MB' 'max_wal_size = 1GB' 'checkpoint_timeout = 5min' \
        'max_parallel_workers_per_gather = 2' >>"$WORK/data/postgresql.auto.conf"
    restart_server
    unique_across_partitions
    skipping_partitions
    : >"$WORK/data/postgresql.auto.conf"
    restart_server
}
