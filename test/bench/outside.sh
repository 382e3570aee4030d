# shellcheck shell=bash disable=SC2030,SC2031,SC2153  # run.sh sets KEYS and WORK
# The benchmarks that run outside PostgreSQL.  To be sourced.

MAX_REDIS_KEYS=9000000

redis() { redis-cli -s "$WORK/redis.sock" "$@"; }

redis_bytes() { redis info memory | sed -n 's/^used_memory:\([0-9]*\).*/\1/p'; }

# Both take the same batch and store no rows.  Redis gets one pipelined SADD for each key.
add_batch() {
    local work='Beside Redis: add a million keys' started

    next_batch
    sql -c "COPY (SELECT 'SADD seen ' || new_key FROM incoming) TO STDOUT" >commands
    started=$(date +%s%N)
    redis --pipe <commands >/dev/null
    record "$work" '*Redis set' ms "$((($(date +%s%N) - started) / 1000000))"
    timed "$work" 'filter table' '' "SELECT count(*) FROM incoming WHERE bloom_remember('urls', new_key)"
}

# A Redis set beside a filter table, of no more keys than fit in a gigabyte or so.  Redis keeps nothing on disk here.
bench_redis() (
    local KEYS=$((KEYS < MAX_REDIS_KEYS ? KEYS : MAX_REDIS_KEYS))
    local empty urls="SELECT url(i) FROM (SELECT generate_series(1, $KEYS)) AS s (i)"

    # redis-server is a link to a program of this package, which starts no service.
    need_packages redis-tools
    ln -sf "$(command -v redis-check-rdb)" "$WORK/redis-server"
    "$WORK/redis-server" --port 0 --unixsocket "$WORK/redis.sock" --unixsocketperm 700 --save '' --dir "$WORK" >redis.log &
    trap 'kill $!' EXIT
    until redis ping >/dev/null 2>&1; do
        kill -0 $! || die "Redis did not start: $(cat redis.log)"
        sleep 0.1
    done

    empty=$(redis_bytes)
    sql -c "COPY (SELECT 'SADD seen ' || url FROM ($urls) AS urls) TO STDOUT" | redis --pipe >/dev/null
    record 'Beside Redis: size' '*Redis set' MB "$((($(redis_bytes) - empty) / 1000000))"
    sql -c "SELECT bloom_create_table('urls', $KEYS), bloom_load('urls', '$urls')" >/dev/null
    queried 'Beside Redis: size' 'filter table' MB "SELECT pg_total_relation_size('urls') / 1e6"
    repeat add_batch
    sql -c 'DROP TABLE urls'
)

bench_core() {
    local work subject unit value

    need_packages libbloom-dev
    "${CC:-gcc}" -std=gnu11 -O2 -ffp-contract=off -I "$ROOT/src" "$ROOT"/src/core/*.c \
        "$ROOT"/test/{core/host,bench/core_bench}.c -lbloom -lm -o core_bench
    ./core_bench "$KEYS" >core_results
    while IFS='|' read -r work subject unit value; do
        record "$work" "$subject" "$unit" "$value"
    done <core_results
}
