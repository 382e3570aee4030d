# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS and WORK
# The benchmarks that run outside PostgreSQL.  To be sourced.

MAX_REDIS_KEYS=20000000

redis() { redis-cli -s "$WORK/redis.sock" "$@"; }

redis_bytes() { redis info memory | sed -n 's/^used_memory:\([0-9]*\).*/\1/p'; }

# One pipelined SADD for each key.  Redis keeps nothing on disk here.
bench_redis() (
    local empty started

    [ "$KEYS" -le "$MAX_REDIS_KEYS" ] || return 0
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
    sql -c "COPY (SELECT 'SADD seen ' || key FROM t) TO STDOUT" | redis --pipe >/dev/null
    record "$SIZE_WORK" 'Redis set' MB "$((($(redis_bytes) - empty) / 1000000))"
    for _ in $(repeats); do
        next_batch
        sql -c "COPY (SELECT 'SADD seen ' || new_key FROM incoming) TO STDOUT" >commands
        started=$(date +%s%N)
        redis --pipe <commands >/dev/null
        record "$JOB_WORK" 'Redis SADD, storing no rows' ms "$((($(date +%s%N) - started) / 1000000))"
    done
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
