# shellcheck shell=bash disable=SC2153  # works.sh names the works
# The same works without bloomx: on three kinds of index, and with no dedup.  To be sourced.

# peer SUBJECT CREATE_INDEX MATCH INSERT: MATCH compares t's key with @key.
peer() {
    # A join that read all of t would not measure the index.
    local -x PGOPTIONS='-c enable_hashjoin=off -c enable_mergejoin=off'

    need_keys
    timed "$BUILD_WORK" "${1#\*}" "SET maintenance_work_mem = '1GB'" "$2"
    queried "$SIZE_WORK" "$1" MB "SELECT pg_relation_size('peer') / 1e6"
    sql -c "SELECT pg_prewarm('t', 'read'), pg_prewarm('peer')" >/dev/null
    next_batch
    probe "$1" "NOT EXISTS (SELECT FROM t WHERE ${3//@key/new_key})" 1
    one_key "$1" "EXISTS (SELECT FROM t WHERE $3)"
    repeat job "$1" "$4"
    streams "$1" "$4"
    sql -c 'DROP INDEX peer'
    remove_added_keys
}

bench_btree() {
    peer '*unique B-tree' 'CREATE UNIQUE INDEX peer ON t (key)' 'key = @key' \
        'INSERT INTO t SELECT new_key FROM incoming ON CONFLICT DO NOTHING'
}

bench_btree64() {
    peer 'unique B-tree on a hash' 'CREATE UNIQUE INDEX peer ON t (hashtextextended(key, 0))' \
        'hashtextextended(key, 0) = hashtextextended(@key, 0)' \
        'INSERT INTO t SELECT new_key FROM incoming ON CONFLICT DO NOTHING'
}

bench_hash() {
    peer 'hash index' 'CREATE INDEX peer ON t USING hash (key)' 'key = @key' \
        'INSERT INTO t SELECT DISTINCT new_key FROM incoming WHERE NOT EXISTS (SELECT FROM t WHERE key = new_key)'
}

# The floor inserts every row, and so twice as many as the others.
bench_floor() {
    local insert='INSERT INTO t SELECT new_key FROM incoming'

    need_keys
    next_batch
    probe 'no dedup' 'new_key IS NOT NULL'
    repeat job 'no dedup' "$insert"
    streams 'no dedup' "$insert" -t 1000
    remove_added_keys
}
