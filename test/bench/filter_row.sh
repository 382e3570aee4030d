# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS, and works.sh names the works
# A filter in one row, of Bloom bits and of whole hashes.  To be sourced.

BITS='bloom_agg(key)'
WHOLE='bloom_agg(key, NULL, 0)'

# The three take turns, so that a slow spell of the machine does not fall on one alone.
time_builds() {
    timed "$BUILD_WORK" '*count(key)' '' 'SELECT count(key) FROM t'
    timed "$BUILD_WORK" 'bloom_agg, Bloom bits' '' "SELECT pg_column_size($BITS) FROM t"
    timed "$BUILD_WORK" 'bloom_agg, whole hashes' '' "SELECT pg_column_size($WHOLE) FROM t"
}

# store_row KIND AGGREGATE: leaves the filter in `seen`, which is not analyzed.
store_row() {
    peak_memory 'Peak private memory of bloom_agg' "$1" "SELECT pg_column_size($2) FROM t"
    timed "$BUILD_WORK" "bloom_agg, $1, stored" '' "CREATE TABLE seen AS SELECT $2 AS f FROM t"
    queried "$SIZE_WORK" "filter row, $1" MB 'SELECT pg_column_size(f) / 1e6 FROM seen'
}

# check_answers KIND ABSENT_KEYS: no URL is a bare number.
check_answers() {
    queried 'Stored keys not found' "$1" keys 'SELECT count(*) FROM t WHERE NOT bloom_contains((SELECT f FROM seen), key)'
    queried 'Absent keys found' "$1" 'in a million' "SELECT count(*) * 1e6 / $2
        FROM (SELECT generate_series(1, $2)) AS s (i) WHERE bloom_contains((SELECT f FROM seen), i::text)"
}

# probe_row KIND
probe_row() {
    local absent='NOT bloom_contains((SELECT f FROM seen), new_key)'

    next_batch
    probe "bloom_contains, $1" "$absent"
    repeat warm "$PROBE_WORK" "bloom_contains, $1, join" 'SELECT count(*) FROM incoming, seen WHERE NOT bloom_contains(f, new_key)'
    first_probe "bloom_contains, $1" "$absent"
    PGOPTIONS='-c max_parallel_workers_per_gather=1' probe "bloom_contains, $1, two processes" "$absent"
    one_key "filter row, $1" 'bloom_contains((SELECT f FROM seen), @key)'
    buffers "filter row, $1" seen 'SELECT FROM seen WHERE f @> url(1)'
}

bench_value() {
    need_keys
    REPEAT_SECONDS=$((REPEAT_SECONDS * 4)) repeat time_builds
    timed "$BUILD_WORK" 'bloom_agg, Bloom bits, two processes' 'SET max_parallel_workers_per_gather = 1' \
        "SELECT pg_column_size($BITS) FROM t"

    store_row 'whole hashes' "$WHOLE"
    queried 'Error of the count' 'whole hashes' keys "SELECT abs(keys - $KEYS) FROM seen, bloom_info(f)"
    check_answers 'whole hashes' $((KEYS * 10 / 9))
    probe_row 'whole hashes'
    sql -c 'DROP TABLE seen'

    store_row 'Bloom bits' "$BITS"
    check_answers 'Bloom bits' 10000000
    probe_row 'Bloom bits'
    repeat job 'filter row, Bloom bits' "SELECT FROM seen FOR UPDATE;
        WITH added AS (
            INSERT INTO t (key) SELECT DISTINCT new_key FROM incoming
            WHERE NOT bloom_contains((SELECT f FROM seen), new_key) RETURNING key)
        UPDATE seen SET f = bloom_add_all(f, ARRAY(SELECT key FROM added))"
    sql -c 'DROP TABLE seen'
    remove_added_keys
}
