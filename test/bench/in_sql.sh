# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS and WORK
# The benchmarks that run in PostgreSQL, on a table t of $KEYS keys.  To be sourced.

BUILD_WORK='Build'
SIZE_WORK='Size'
PROBE_WORK='Probe a million rows'
ONE_KEY_WORK='Probe one key, 4 clients'
JOB_WORK='Whole job, a million rows'
STREAM_WORK='1,000-row transaction'
SINGLE_WORK='One-row transaction, 4 clients'

make_keys() {
    say "Generating $KEYS keys"
    sql -c 'DROP TABLE IF EXISTS t' \
        -c "CREATE TABLE t AS SELECT url(i) AS key FROM (SELECT generate_series(1, $KEYS)) AS s (i)" \
        -c 'VACUUM (FREEZE, ANALYZE) t' -c 'ALTER TABLE t SET (autovacuum_enabled = off)'
    LAST_ROW=$(sql -Atc 'SELECT max(ctid) FROM t')
    # The first stream adds a ninth more keys.  The others run for a comparable time.
    STREAM_TRANSACTIONS=$((KEYS / 9 / 500))
    STREAM_SECONDS=$((KEYS / 750000 + 2))
}

remove_added_keys() { sql -c "DELETE FROM t WHERE ctid > '$LAST_ROW'" -c 'VACUUM t'; }

next_batch() { sql -c "CALL next_batch($KEYS)" -c 'VACUUM (FREEZE, ANALYZE) incoming' -c CHECKPOINT; }

# probe SUBJECT CONDITION: warm, after two runs in the same connection.
probe() {
    local query="SELECT count(*) FROM incoming WHERE $2"

    for _ in $(repeats); do timed "$PROBE_WORK" "$1" "$query; $query" "$query"; done
}

# one_key SUBJECT CONDITION: a statement for each key.  With one client, waking idle cores would dominate.
one_key() {
    local result

    for _ in $(repeats); do
        result=$(latency "\\set i random(1000000000, 2000000000)
            SELECT ${2//@key/batch_key(:i::bigint, $KEYS)}" -c 4 -T 3)
        record "$ONE_KEY_WORK" "$1" us "${result% *}"
    done
}

# batches SUBJECT STATEMENTS: each in a new connection, with its commit.
batches() {
    for _ in $(repeats); do
        next_batch
        timed "$JOB_WORK" "$1" '' "BEGIN; $2; COMMIT"
    done
}

# streams SUBJECT STATEMENT_FOR_MANY STATEMENT_FOR_ONE OPTION...; the options end the first stream.
streams() {
    local first='\set first random(10000000000, 1000000000000000)'
    local keys="SELECT batch_key(:first::bigint + i, $KEYS) FROM generate_series(1, 1000) AS i"

    stream "$STREAM_WORK" "$1" "$first"$'\n'"${2//@keys/$keys}" "${@:4}"
    stream "$SINGLE_WORK" "$1" "$first"$'\n'"${3//@key/batch_key(:first::bigint, $KEYS)}" -c 4 -T $((STREAM_SECONDS / 2 + 5))
}

bench_build() {
    local build='SELECT pg_column_size(bloom_agg(key)) FROM t'

    sql -c 'SELECT count(key) FROM t' >/dev/null
    for _ in $(repeats); do
        timed "$BUILD_WORK" '*count(key)' '' 'SELECT count(key) FROM t'
        timed "$BUILD_WORK" 'bloom_agg' '' "$build"
        timed "$BUILD_WORK" 'bloom_agg, two processes' 'SET max_parallel_workers_per_gather = 1' "$build"
    done
    timed "$BUILD_WORK" 'bloom_agg, and store the row' '' 'CREATE TABLE seen AS SELECT bloom_agg(key) AS f FROM t'
    record "$SIZE_WORK" 'filter row' MB "$(sql -Atc 'SELECT pg_column_size(f) / 1e6 FROM seen')"
    peak_memory 'bloom_agg' "$build"
    peak_memory 'bloom_agg, and store the row' 'CREATE TABLE copy AS SELECT bloom_agg(key) FROM t; DROP TABLE copy'
}

bench_answers() {
    record 'False negatives' 'filter row' keys "$(sql -Atc "SELECT sum(cardinality(keys) - trues(bloom_contains_each((SELECT f FROM seen), keys)))
        FROM generate_series(0, pg_relation_size('t') / 8192, 5000) AS page, LATERAL (
            SELECT ARRAY(SELECT key FROM t WHERE ctid >= format('(%s,0)', page)::tid AND ctid < format('(%s,0)', page + 5000)::tid)
            OFFSET 0) AS part (keys)")"
    record 'False positives in 10 million' 'filter row' keys "$(sql -Atc "SELECT count(*)
        FROM (SELECT generate_series(-10000000, -1)) AS s (i) WHERE (SELECT f FROM seen) @> url(i)")"
    record 'Buffers for one key' 'filter row, new connection' pages "$(sql -At <<<"BEGIN;
        SELECT FROM seen WHERE f @> url(1) \\g /dev/null
        SELECT pg_stat_get_xact_blocks_fetched(indrelid) + pg_stat_get_xact_blocks_fetched(indexrelid)
        FROM pg_index JOIN pg_class ON indrelid = reltoastrelid WHERE relname = 'seen'")"
}

bench_probes() {
    local absent='NOT bloom_contains((SELECT f FROM seen), new_key)'
    local each='SELECT cardinality(bloom_contains_each((SELECT f FROM seen), ARRAY(SELECT new_key FROM incoming)))'

    # A filter of the same keys that has grown three times.
    sql <<SQL
CREATE TABLE grown AS SELECT bloom_agg(url(i)) AS f FROM (SELECT generate_series(1, $KEYS * 10 / 18)) AS s (i);
SELECT format('UPDATE grown SET f = bloom_add_all(f, ARRAY(SELECT url(generate_series(%s, %s))))', first + 1, first + $KEYS / 18)
FROM generate_series($KEYS * 10 / 18, $KEYS * 17 / 18, $KEYS / 18) AS first \\gexec
SQL
    next_batch
    probe 'the scan alone' 'new_key IS NOT NULL'
    probe 'bloom_contains' "$absent"
    record 'Layers' 'the grown filter' layers "$(sql -Atc 'SELECT layers FROM grown, bloom_info(f)')"
    probe 'bloom_contains, grown filter' "${absent/seen/grown}"
    for _ in $(repeats); do
        timed "$PROBE_WORK" 'bloom_contains, first statement' '' "SELECT count(*) FROM incoming WHERE $absent"
        timed "$PROBE_WORK" 'bloom_contains_each, with ARRAY()' "$each; $each" "$each"
        record "$PROBE_WORK" 'bloom_contains_each, array given' ms "$(sql -Atc 'SELECT time_array_probe()')"
    done
    one_key 'filter row' 'bloom_contains((SELECT f FROM seen), @key)'
    sql -c 'DROP TABLE grown'
}

bench_many_filters() {
    local one='SELECT count(*) FROM daily WHERE f @> url(-1)'
    local keys='SELECT new_key FROM incoming LIMIT 100000'
    local rows="SELECT count(*) FROM ($keys) AS i WHERE NOT EXISTS (SELECT FROM daily WHERE f @> new_key)"
    local arrays="SELECT sum(trues(bloom_contains_each(f, ARRAY($keys)))) FROM daily"

    sql -c 'SET enable_sort = off' -c 'CREATE TABLE daily AS SELECT bloom_agg(key) AS f FROM t GROUP BY abs(hashtext(key) % 365)'
    for _ in $(repeats); do
        timed '365 filters, one key' '@>' "$one" "$one"
        timed '365 filters, 100,000 keys' 'bloom_contains_each' '' "$arrays"
    done
    timed '365 filters, 100,000 keys' 'NOT EXISTS (... @> ...)' '' "$rows"
    sql -c 'DROP TABLE daily'
}

bench_value() {
    bench_build
    bench_answers
    bench_probes
    bench_many_filters
    batches 'filter row' "SELECT FROM seen FOR UPDATE;
        WITH added AS (
            INSERT INTO t (key) SELECT DISTINCT new_key FROM incoming
            WHERE NOT bloom_contains((SELECT f FROM seen), new_key) RETURNING key)
        UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM added))"
    sql -c 'DROP TABLE seen'
    remove_added_keys
}

# table_size SUBJECT: after a plain VACUUM, and against the estimate for its keys.
table_size() {
    sql -c 'VACUUM t_key_bloom'
    record "$SIZE_WORK" "$1" MB "$(sql -Atc 'SELECT bytes / 1e6 FROM bloom_tables')"
    record 'Size over bloom_estimate_bytes' "$1" times "$(sql -Atc 'SELECT bytes::float8 / bloom_estimate_bytes(keys) FROM bloom_tables')"
}

bench_table() {
    local unseen="NOT bloom_seen('t_key_bloom', new_key)"

    timed "$BUILD_WORK" 'bloom_track' '' "SELECT bloom_track('t', 'key')"
    table_size 'filter table'
    streams 'bloom_seen, tracked' \
        "INSERT INTO t SELECT DISTINCT new_key FROM (@keys) AS s (new_key) WHERE $unseen" \
        "INSERT INTO t SELECT new_key FROM @key AS new_key WHERE $unseen" -t "$STREAM_TRANSACTIONS"
    table_size 'filter table, after the streams'
    next_batch
    probe 'bloom_seen' "$unseen"
    one_key 'filter table' "bloom_seen('t_key_bloom', @key)"
    batches 'bloom_seen, tracked' "INSERT INTO t SELECT DISTINCT new_key FROM incoming WHERE $unseen"

    sql -c "SELECT bloom_untrack('t_key_bloom')" >/dev/null
    local remember="INSERT INTO t SELECT key FROM (SELECT ARRAY(@keys) OFFSET 0) AS s (keys),
        unnest(keys, bloom_remember_each('t_key_bloom', keys)) AS a (key, is_new) WHERE is_new"
    streams 'bloom_remember' "$remember" \
        "INSERT INTO t SELECT key FROM @key AS key WHERE bloom_remember('t_key_bloom', key)" -T "$STREAM_SECONDS"
    batches 'bloom_remember' "${remember/@keys/TABLE incoming}"
    sql -c 'DROP TABLE t_key_bloom'
    remove_added_keys
}

bench_btree() {
    timed "$BUILD_WORK" 'CREATE UNIQUE INDEX' "SET maintenance_work_mem = '1GB'" 'CREATE UNIQUE INDEX btree ON t (key)'
    record "$SIZE_WORK" '*B-tree' MB "$(sql -Atc "SELECT pg_relation_size('btree') / 1e6")"
    next_batch
    probe '*NOT EXISTS' 'NOT EXISTS (SELECT FROM t WHERE key = new_key)'
    one_key '*B-tree' 'EXISTS (SELECT FROM t WHERE key = @key)'
    batches '*ON CONFLICT' 'INSERT INTO t TABLE incoming ON CONFLICT DO NOTHING'
    streams '*ON CONFLICT' 'INSERT INTO t @keys ON CONFLICT DO NOTHING' \
        'INSERT INTO t VALUES (@key) ON CONFLICT DO NOTHING' -T "$STREAM_SECONDS"
    sql -c 'DROP INDEX btree'
    remove_added_keys
}
