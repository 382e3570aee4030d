# shellcheck shell=bash disable=SC2153  # run.sh sets WORK
# A unique key across partitions, and finding its row.  To be sourced.

LOAD_WORK='Unique across partitions: 100,000 rows'
ROW_WORK='Unique across partitions: one row'
FIND_WORK='Find one key in 365 partitions'

# make_days TABLE DAYS: $KEYS rows in that many partitions.  Row i is on day i % DAYS.
make_days() {
    sql >/dev/null <<SQL
CREATE TABLE $1 (day integer, id uuid) PARTITION BY LIST (day);
SELECT format('CREATE TABLE $1_%s PARTITION OF $1 FOR VALUES IN (%1\$s)', d),
       format('INSERT INTO $1_%s SELECT %1\$s, event(i) FROM (SELECT generate_series(%1\$s, $KEYS - 1, $2)) AS s (i)', d)
FROM generate_series(0, $2 - 1) AS d \\gexec
VACUUM (FREEZE, ANALYZE) $1;
SQL
}

# event_batch WORK SUBJECT STATEMENT [BEFORE]: 100,000 new events for one day, in a new connection that runs BEFORE first.
event_batch() {
    sql -c 'TRUNCATE arriving' -c 'INSERT INTO arriving SELECT 364, gen_random_uuid() FROM generate_series(1, 100000)' \
        -c 'VACUUM (FREEZE, ANALYZE) arriving'
    timed "$1" "$2" "${4:-}" "$3"
}

# loads WORK SUBJECT STATEMENT: a connection's first batch, and one that follows another.
loads() {
    repeat event_batch "$1" "$2" "$3" "${3//arriving/(SELECT 363 AS day, gen_random_uuid() AS id FROM generate_series(1, 100000)) AS earlier}"
    repeat event_batch "$1" "${2#\*}, first batch" "$3"
}

# in_both_servers COMMAND...: with the benchmark's settings, under which the side table is cached, and with the server's defaults.
in_both_servers() {
    "$@" ''
    use_settings 'shared_buffers = 128MB' 'max_wal_size = 1GB' 'full_page_writes = on'
    "$@" ', default settings'
    use_settings
}

with_side_table() {
    sql -c "SELECT pg_prewarm('side_pkey')" >/dev/null
    loads "$LOAD_WORK$1" '*side table' 'WITH ids AS (INSERT INTO side SELECT id FROM arriving) INSERT INTO events SELECT * FROM arriving'
    repeat transactions "$ROW_WORK$1" '*side table' \
        'WITH ids AS (INSERT INTO side VALUES (event(:first::bigint))) INSERT INTO events VALUES (364, event(:first::bigint))' -c 4 -T 3
}

with_filter() {
    sql -c "SELECT count(*) FROM generate_series(1, 1000000) AS i WHERE bloom_seen('ids', event(i))" >/dev/null
    loads "$LOAD_WORK$1" 'bloom_unique' 'INSERT INTO events SELECT * FROM arriving'
    repeat event_batch "$LOAD_WORK$1" 'bloom_unique, skipping duplicates' "INSERT INTO events SELECT * FROM arriving WHERE bloom_remember('ids', id)" \
        'INSERT INTO events VALUES (0, gen_random_uuid())'
    repeat transactions "$ROW_WORK$1" 'bloom_unique' 'INSERT INTO events VALUES (364, event(:first::bigint))' -c 4 -T 3
}

# finds WORK SUBJECT QUERY: @key is that of a random row, and @first_day_key that of one on day 0.
finds() {
    local query=${3//@key/event(:first::bigint % $KEYS)}

    repeat transactions "$1" "$2" "${query//@first_day_key/event(:first::bigint % ($KEYS / 365) * 365)}" -c 2 -T 3
}

lookups() {
    local mode

    sql -c 'CREATE INDEX ON events (id)' -c "SELECT pg_prewarm(indexrelid), pg_prewarm(indrelid) FROM pg_index
        JOIN pg_inherits ON inhrelid = indrelid WHERE inhparent = 'events'::regclass" >/dev/null
    finds "$FIND_WORK" '*a query that names the partition' 'SELECT * FROM events_0 WHERE id = @first_day_key'
    finds "$FIND_WORK" 'bloom_find' "SELECT * FROM bloom_find(NULL::events, 'ids', @key)"
    for mode in generic custom; do
        PGOPTIONS="-c plan_cache_mode=force_${mode}_plan" finds "$FIND_WORK" "the plain query, $mode plan" 'SELECT * FROM events WHERE id = @key'
    done
}

# The same rows in 365 partitions and in ten times as many.
more_partitions() {
    local KEYS=$((KEYS / 10)) days

    for days in 365 3650; do
        make_days many $days
        sql -c 'CREATE INDEX ON many (id)' -c "SELECT bloom_unique('many', 'id')" >/dev/null
        repeat transactions 'More partitions: one row' "$days" 'INSERT INTO many VALUES (364, event(:first::bigint))' -c 4 -T 6
        repeat transactions 'More partitions: bloom_find' "$days" \
            "SELECT * FROM bloom_find(NULL::many, 'many_id_bloom', event(:first::bigint % $KEYS))" -c 2 -T 6
        sql -c 'DROP TABLE many, many_id_bloom'
    done
}

bench_partitions() {
    local KEYS=${PARTITION_ROWS:-36000000} space='Unique across partitions: size'

    sql -c "CREATE OR REPLACE FUNCTION event(i bigint) RETURNS uuid LANGUAGE sql IMMUTABLE
            RETURN encode(int8send(hashint8extended(i, 1)) || int8send(i), 'hex')::uuid"
    make_days events 365
    sql -c 'CREATE UNLOGGED TABLE arriving (LIKE events)' -c 'CREATE TABLE side AS SELECT id FROM events' \
        -c "SET maintenance_work_mem = '1GB'" -c 'ALTER TABLE side ADD PRIMARY KEY (id)' -c 'VACUUM (FREEZE, ANALYZE) side'
    in_both_servers with_side_table
    queried "$space" '*side table' MB "SELECT pg_total_relation_size('side') / 1e6"
    sql -c 'DROP TABLE side'
    timed 'Unique across partitions: build' 'bloom_unique' '' "SELECT bloom_unique('events', 'id', name => 'ids')"
    queried "$space" 'bloom_unique' MB "SELECT pg_total_relation_size('ids') / 1e6"
    in_both_servers with_filter
    queried "$space" 'bloom_unique, after the writes' MB "SELECT pg_total_relation_size('ids') / 1e6"
    lookups
    sql -c 'DROP TABLE events, ids, arriving'
    more_partitions
}
