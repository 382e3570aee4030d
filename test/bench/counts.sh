# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS, and works.sh sets LAST_ROW
# What it costs to count a table's rows: checks, repairs, deletes and repeated keys.  To be sourced.

# expect_exact FILTER: the figures of a wrong filter would mean nothing.
expect_exact() {
    local answer

    answer=$(sql -Atc "SELECT bloom_check('$1')")
    [ "$answer" = '(0,0)' ] || die "bloom_check gives $answer for $1."
}

check_round() {
    local work='Check and repair'

    timed_with_memory "$work" '*bloom_track' "SELECT bloom_track('t', 'key')"
    timed_with_memory "$work" 'bloom_check' "SELECT bloom_check('t_key_bloom')"
    timed_with_memory "$work" 'bloom_repair' "SELECT bloom_repair('t_key_bloom')"
    sql -c 'TRUNCATE t_key_bloom'
    timed_with_memory "$work" 'bloom_repair of an emptied filter' "SELECT bloom_repair('t_key_bloom')"
    [ "$1" != 1 ] || expect_exact t_key_bloom
    sql -c 'DROP TABLE t_key_bloom'
}

bench_check() {
    local round

    need_keys
    for round in $(seq "$REPEATS"); do check_round "$round"; done
}

# delete_million SUBJECT: the rows are found by their place, so the search costs next to nothing.
# Old rows cost a full-page write for each page, and those of a load since the last checkpoint do not.
delete_million() {
    local insert='INSERT INTO t SELECT url(-generate_series(1, 1000000))'
    local delete="DELETE FROM t WHERE ctid > '$LAST_ROW'"

    sql -c "$insert" -c 'VACUUM (FREEZE) t' -c CHECKPOINT
    timed 'Delete a million old rows' "$1" '' "$delete"
    sql -c 'VACUUM t' -c CHECKPOINT -c "$insert"
    timed 'Delete a million rows just loaded' "$1" '' "$delete"
    sql -c 'VACUUM t'
}

bench_deletes() {
    local round

    need_keys
    for round in $(seq "$REPEATS"); do
        delete_million '*no filter'
        sql -c "SELECT bloom_track('t', 'key')" >/dev/null
        delete_million 'tracked'
        [ "$round" != 1 ] || expect_exact t_key_bloom
        sql -c 'DROP TABLE t_key_bloom'
    done
}

# repeated_rows SUBJECT KEY: adds $KEYS rows to a million keys, and deletes them.  KEY is made from the
# row's number i, and the probe asks about key 1.  The source is unlogged, so that WAL hides less of the
# filter's work.  A rebuild keeps the seed, so the sizes before and after differ only by the new rows.
repeated_rows() {
    local work='Many rows' before
    local bytes='SELECT sum(coalesce(pg_column_size(filter), 0) + coalesce(pg_column_size(hashes), 0)) FROM counted_id_bloom'

    sql >/dev/null <<SQL
CREATE UNLOGGED TABLE counted WITH (autovacuum_enabled = off) AS SELECT generate_series(1::bigint, 1000000) AS id, false AS is_added;
SELECT bloom_track('counted', 'id');
SELECT bloom_rebuild('counted_id_bloom');
SQL
    before=$(sql -Atc "$bytes")
    timed "$work: insert" "$1" '' "INSERT INTO counted SELECT $2, true FROM (SELECT generate_series(1, $KEYS)) AS s (i)"
    queried "$work: bytes added, as written" "$1" bytes "SELECT ($bytes) - $before"
    warm "$work: a million probes of one key" "$1" \
        "SELECT count(*) FROM (SELECT generate_series(1, 1000000)) AS s (i) WHERE bloom_seen('counted_id_bloom', least(i, 1))"
    timed "$work: rebuild" "$1" 'VACUUM counted' "SELECT bloom_rebuild('counted_id_bloom')"
    queried "$work: bytes added, after a rebuild" "$1" bytes "SELECT ($bytes) - $before"
    timed "$work: delete" "$1" '' 'DELETE FROM counted WHERE is_added'
    expect_exact counted_id_bloom
    sql -c 'DROP TABLE counted_id_bloom, counted'
}

bench_repeated() {
    local KEYS=${REPEATED_ROWS:-10000000}

    for _ in $(seq "$REPEATS"); do
        repeated_rows '*a key for each' -i
        repeated_rows 'one key for all' 1
    done
}
