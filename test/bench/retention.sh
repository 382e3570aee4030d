# shellcheck shell=bash
# Partitions that leave a tracked table.  To be sourced.

# leave SUBJECT ROWS: times detaching a partition of that many keys, and then dropping it.
leave() {
    sql -c "CREATE TABLE leaving AS SELECT 1 AS part, -generate_series(1::bigint, $2) AS id" -c 'VACUUM (FREEZE) leaving' \
        -c 'ALTER TABLE parted ATTACH PARTITION leaving FOR VALUES IN (1)' -c CHECKPOINT
    timed 'Detach a partition' "$1" '' 'ALTER TABLE parted DETACH PARTITION leaving'
    sql -c 'ALTER TABLE parted ATTACH PARTITION leaving FOR VALUES IN (1)' -c CHECKPOINT
    timed 'Drop a partition' "$1" '' 'DROP TABLE leaving'
}

# The server itself takes longer to drop a larger table, so that is timed with no filter too.
bench_drops() {
    local KEYS=${DROP_ROWS:-10000000}

    sql -c 'CREATE TABLE parted (part integer, id bigint) PARTITION BY LIST (part)' \
        -c 'CREATE TABLE staying PARTITION OF parted FOR VALUES IN (0)' \
        -c 'INSERT INTO parted SELECT 0, generate_series(1, 1000000)' -c 'VACUUM (FREEZE) staying'
    for _ in $(seq "$REPEATS"); do
        sql -c "SELECT bloom_track('parted', 'id')" >/dev/null
        leave '*1,000 keys' 1000
        leave 'many keys' "$KEYS"
        expect_exact parted_id_bloom
        sql -c 'DROP TABLE parted_id_bloom'
        leave 'many keys, no filter' "$KEYS"
    done
    sql -c 'DROP TABLE parted'
}

# one_day NUMBER ROWS KEPT_DAYS: prints a day's SQL.  Its VACUUM stands for autovacuum, which would
# come by many times in a real day.
one_day() {
    cat <<SQL
CREATE TABLE daily_$1 PARTITION OF daily FOR VALUES IN ($1) WITH (autovacuum_enabled = off);
INSERT INTO daily SELECT $1, $1 * $2::bigint + generate_series(1, $2);
DROP TABLE IF EXISTS daily_$(($1 > $3 ? $1 - $3 : 0));
VACUUM daily_id_bloom;
INSERT INTO sizes VALUES ($1, pg_total_relation_size('daily_id_bloom') / 1e6);
SQL
}

# The size rises and falls with the folds, so the largest is recorded beside the last.
bench_year() {
    local work='A year of daily partitions: size' rows=${DAY_ROWS:-100000} kept=${KEPT_DAYS:-30} day
    local KEYS=$((rows * kept))

    sql -c 'CREATE TABLE daily (day integer, id bigint) PARTITION BY LIST (day)' -c 'CREATE TABLE sizes (day integer, mb float8)' \
        -c "SELECT bloom_track('daily', 'id')" >/dev/null
    for day in $(seq $((365 + kept))); do one_day "$day" "$rows" "$kept"; done | sql
    queried "$work" 'on the last day' MB 'SELECT mb FROM sizes ORDER BY day DESC LIMIT 1'
    queried "$work" 'on its largest day' MB 'SELECT max(mb) FROM sizes'
    expect_exact daily_id_bloom
    sql -c 'DROP TABLE daily_id_bloom' -c "SELECT bloom_track('daily', 'id')" -c 'VACUUM daily_id_bloom' >/dev/null
    queried "$work" '*a new filter' MB "SELECT pg_total_relation_size('daily_id_bloom') / 1e6"
    sql -c 'DROP TABLE daily_id_bloom, daily, sizes'
}
