# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS
# The SQL that applications send, with bloomx preloaded: skipping duplicates, and queries by id.  To be sourced.

PRELOADED='-c synchronous_commit=off -c session_preload_libraries=bloomx'

# The statements by name.  DELETE's other condition keeps the row.
declare -A BY_ID=(
    ['SELECT']='SELECT * FROM orders WHERE id = :id'
    ['FOR UPDATE']='SELECT * FROM orders WHERE id = :id FOR UPDATE'
    ['UPDATE']='UPDATE orders SET note = 1 WHERE id = :id'
    ['DELETE']='DELETE FROM orders WHERE note < 0 AND id = :id'
    ['a list of three']='SELECT * FROM orders WHERE id IN (:id, :id2, :id3)')

# make_orders DAYS: $KEYS rows, with an index in each partition.  Row i is on day i % DAYS.
make_orders() {
    sql >/dev/null <<SQL
CREATE TABLE orders (day integer, id bigint, note integer) PARTITION BY RANGE (day);
SELECT format('CREATE TABLE orders_%s PARTITION OF orders FOR VALUES FROM (%1\$s) TO (%s) WITH (fillfactor = 90)', d, d + 1),
       format('INSERT INTO orders_%s SELECT %1\$s, i * 1000003, 0 FROM generate_series(%1\$s::bigint, $KEYS + 9, $1) AS i', d)
FROM generate_series(0, $1 - 1) AS d \\gexec
CREATE INDEX ON orders (id);
SELECT bloom_unique('orders', 'id', name => 'order_ids');
VACUUM (FREEZE, ANALYZE) orders;
SQL
}

# by_id WORK SUBJECT DAYS MODE QUERY [SETTING]: the time of a statement from two clients.
by_id() {
    local variables="\\set i random(0, $KEYS)" n

    for n in '' 2 3; do
        variables+=$'\n'"\\set id$n (:i + ${n:-0}) * 1000003"$'\n'"\\set day$n (:i + ${n:-0}) % $3"
    done
    PGOPTIONS="$PRELOADED ${6:-}" transactions "$1" "$2" "$variables"$'\n'"$5" -c 2 -T "${STREAM_SECONDS:-$(($3 / 1000 + 1))}" -M "$4"
}

# with_day QUERY: prints it with the partition key too.
with_day() {
    local query=${1/id = :id/id = :id AND day = :day}

    echo "${query/:id3)/:id3) AND day IN (:day, :day2, :day3)}"
}

queries_by_id() {
    local name mode work plan

    for name in SELECT 'FOR UPDATE' UPDATE DELETE 'a list of three'; do
        for mode in prepared simple; do
            work="By id among $1, $mode: $name"
            for _ in $(seq "$REPEATS"); do
                by_id "$work" '*with the partition key' "$1" $mode "$(with_day "${BY_ID[$name]}")"
                by_id "$work" pruned "$1" $mode "${BY_ID[$name]}"
            done
            [ "$1" = 365 ] || continue
            for plan in custom $([ $mode = simple ] || echo generic); do
                by_id "$work" "not pruned, $plan plan" "$1" $mode "${BY_ID[$name]}" "-c bloomx.enable_pruning=off -c plan_cache_mode=force_${plan}_plan"
            done
        done
    done
}

# The server's own processor time, which varies less than the clock's.  Each statement is planned.
unpruned_query() {
    local statements setting

    statements=$(printf "$2;\n%.0s" $(seq 20000))
    for _ in $(seq $((5 * REPEATS))); do
        for setting in '*without bloomx=' 'preloaded=bloomx'; do
            PGOPTIONS="-c session_preload_libraries=${setting#*=}" queried "Not pruned: $1" "${setting%=*}" us \
                "$2 \\g /dev/null
                SELECT cpu_ms() AS before \\gset
                \\o /dev/null
                $statements
                \\o
                SELECT (cpu_ms() - :before) / 20"
        done
    done
}

# skipping_rows WORK ROWS OPTION...: half of the rows are new, and all go to one day.
skipping_rows() {
    local first=':first::bigint % 1000000000000'
    local rows="SELECT 1, id FROM (SELECT batch_number($first + generate_series, $KEYS) * 1000003 FROM generate_series(1, $2) OFFSET 0) AS batch (id)"

    [ "$2" != 1 ] || rows="SELECT 1, id FROM int8mul(batch_number($first, $KEYS), 1000003) AS id"
    for _ in $(seq "$REPEATS"); do
        transactions "$1" '*bloom_remember' "INSERT INTO orders $rows WHERE bloom_remember('order_ids', id)" "${@:3}"
        transactions "$1" 'ON CONFLICT DO NOTHING' "INSERT INTO orders $rows ON CONFLICT DO NOTHING" "${@:3}"
    done
}

bench_unchanged() {
    local KEYS=3650000

    make_orders 365
    queries_by_id 365
    sql -c 'CREATE TABLE small AS SELECT generate_series(1, 1000) AS id' -c 'ALTER TABLE small ADD PRIMARY KEY (id)'
    unpruned_query 'another table' 'SELECT * FROM small WHERE id = 1'
    unpruned_query 'with the partition key' 'SELECT * FROM orders WHERE id = 1000003 AND day = 1'
    unpruned_query 'by another column' 'SELECT * FROM orders WHERE note = 5 AND false'
    sql -c 'DROP INDEX orders_id_idx'
    PGOPTIONS=$PRELOADED skipping_rows 'Skip duplicates: one row' 1 -c 4 -T 2
    PGOPTIONS=$PRELOADED skipping_rows 'Skip duplicates: a million rows' 1000000 -t 1
    sql -c 'DROP TABLE orders, order_ids, small'
    make_orders 3650
    queries_by_id 3650
    sql -c 'DROP TABLE orders, order_ids'
}
