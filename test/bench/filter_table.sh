# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS and WORK, and works.sh names the works
# A filter table at its default p, first tracking t and then by itself.  To be sourced.

# Each statement has its own connection, and includes its commit.
remember_and_forget() {
    local work='Change 3 million keys'

    timed "$work" '*bloom_remember' CHECKPOINT "SELECT count(*) FROM passing WHERE bloom_remember('t_key_bloom', key)"
    timed "$work" 'bloom_forget' CHECKPOINT "SELECT count(*) FROM passing WHERE bloom_forget('t_key_bloom', key)"
}

bench_table() {
    local unseen="NOT bloom_seen('t_key_bloom', new_key)"
    local insert_unseen="INSERT INTO t SELECT DISTINCT new_key FROM incoming WHERE $unseen"

    need_keys
    timed "$BUILD_WORK" 'bloom_track' '' "SELECT bloom_track('t', 'key')"
    queried "$SIZE_WORK" 'filter table' MB "SELECT pg_total_relation_size('t_key_bloom') / 1e6"
    next_batch
    probe 'bloom_seen' "$unseen"
    first_probe 'bloom_seen' "$unseen"
    one_key 'filter table' "bloom_seen('t_key_bloom', @key)"
    buffers 'filter table' t_key_bloom "SELECT bloom_seen('t_key_bloom', url(1))"

    repeat job 'bloom_remember, tracked' "$REMEMBER"
    repeat job 'bloom_seen, tracked' "$insert_unseen"
    streams 'bloom_remember, tracked' "$REMEMBER"
    streams 'bloom_seen, tracked' "$insert_unseen"

    sql -c "SELECT bloom_untrack('t_key_bloom')" >/dev/null
    repeat job 'bloom_remember' "$REMEMBER"
    repeat job 'bloom_remember, COPY' "COPY t FROM '$WORK/batch' WHERE bloom_remember('t_key_bloom', key)" \
        "COPY incoming TO '$WORK/batch'"
    streams 'bloom_remember' "$REMEMBER"
    next_batch
    probe 'bloom_seen, after the writes' "$unseen"
    queried 'Size for a key after the writes' 'filter table' bytes 'VACUUM t_key_bloom;
        SELECT bytes::float8 / keys FROM bloom_tables'

    sql -c 'CREATE UNLOGGED TABLE passing AS SELECT url(-generate_series(1, 3000000)) AS key' -c 'VACUUM (FREEZE, ANALYZE) passing'
    repeat remember_and_forget
    sql -c 'DROP TABLE t_key_bloom, passing'
    remove_added_keys
}
