# shellcheck shell=bash disable=SC2153  # run.sh sets WORK
# Costs that must not grow with other transactions, or with a transaction's own size.  To be sourced.

# unique_table NAME: an empty one with a unique filter, which has had its first key.
unique_table() { sql -c "CREATE TABLE $1 (k bigint) WITH (autovacuum_enabled = off)" -c "SELECT bloom_unique('$1', 'k')" >/dev/null; }

# keys_from FIRST COUNT: prints a query for so many keys, in no order.
keys_from() { echo "SELECT scattered(i) AS k FROM (SELECT generate_series($1::bigint, $1::bigint + $2 - 1)) AS s (i)"; }

# load_at_once WORK CLIENTS STATEMENT: they share $KEYS rows, which stand for @keys.  The figure is the server's CPU time.
load_at_once() {
    local client share=$((KEYS / $2)) jobs=()

    for ((client = 0; client < $2; client++)); do
        sql -At -c "${3//@keys/$(keys_from $((client * share)) $share)}" -c 'SELECT cpu_ms()' >"$WORK/loader.$client" &
        jobs+=($!)
    done
    for client in "${jobs[@]}"; do wait "$client"; done
    record "$1" "$([ "$2" != 1 ] || echo -n '*')$2 at once" ns "$(awk -v keys="$KEYS" '{ms += $1} END {print ms * 1e6 / keys}' "$WORK"/loader.*)"
    rm "$WORK"/loader.*
}

many_loaders() {
    local KEYS=4000000 clients

    for clients in 1 4 8 16; do
        unique_table u
        load_at_once 'Loaders: a row, bloom_unique' $clients 'INSERT INTO u @keys'
        sql -c 'DROP TABLE u, u_k_bloom' -c 'CREATE TABLE u (k bigint)' -c "SELECT bloom_track('u', 'k')" >/dev/null
        load_at_once 'Loaders: a row, bloom_remember' $clients "INSERT INTO u SELECT k FROM (@keys OFFSET 0) AS batch WHERE bloom_remember('u_k_bloom', k)"
        sql -c 'DROP TABLE u, u_k_bloom'
    done
}

two_million() {
    unique_table u
    timed 'Insert 2 million unique keys' "$1" '' "INSERT INTO u $(keys_from 0 "$KEYS")"
    sql -c 'DROP TABLE u, u_k_bloom'
}

beside_idle_holders() {
    local KEYS=2000000 client

    unique_table other
    repeat two_million '*alone'
    for client in {1..64}; do open_connection "BEGIN; INSERT INTO other $(keys_from $((client * 5000)) 5000)"; done
    repeat two_million 'beside 64 transactions that hold 5,000'
    close_connections
    sql -c 'DROP TABLE other, other_k_bloom'
}

small_inserts() {
    local -x PGOPTIONS='-c synchronous_commit=off'

    transactions 'Beside an open load: one row' "$1" 'INSERT INTO u VALUES (:first)' -c 2 -t 2000
    transactions 'Beside an open load: 1,000 rows' "$1" "INSERT INTO u $(keys_from :first 1000)" -t 100
}

beside_open_load() {
    local KEYS=10000000

    unique_table u
    repeat small_inserts '*alone'
    open_connection "BEGIN; INSERT INTO u $(keys_from 0 "$KEYS")"
    repeat small_inserts 'beside 10 million keys'
    close_connections
    sql -c 'DROP TABLE u, u_k_bloom'
}

prepared_stream() {
    local KEYS=4000 work='A prepared transaction of one row'
    local script="BEGIN; INSERT INTO u VALUES (:first); PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';"

    unique_table u
    script=${script//; /;$'\n'}
    transactions "$work" '*the first 1,000' "$script" -t 1000
    latency "$script" -t $((KEYS - 1000)) >/dev/null
    transactions "$work" 'after 4,000' "$script" -t 1000
    sql -c 'DROP TABLE u, u_k_bloom'
}

# old_probes LEVEL COMMITS: a transaction probes after so many commits of others, and again after each further one.
old_probes() {
    local work="A probe under an old snapshot, $1" subject="after $2 commits" result
    local commits="PGOPTIONS='-c synchronous_commit=off' pgbench -n -M prepared -f $WORK/insert.sql >/dev/null"

    printf '%s\n' '\set k random(0, 1000000000000000)' 'INSERT INTO u VALUES (:k)' >"$WORK/insert.sql"
    result=$(sql -At <<SQL | awk '/^Time/ {ms += $2} /^[0-9]/ {mb = $1} END {print ms * 1000 / 20, mb}'
BEGIN ISOLATION LEVEL $1; SELECT \\g /dev/null
\\! $commits -c 4 -t $(($2 / 4))
SELECT bloom_seen('u_k_bloom', 0);
$(for i in {1..20}; do printf '%s\n' "\\! $commits -t 1" '\timing on' "SELECT bloom_seen('u_k_bloom', $i);" '\timing off'; done)
SELECT sum(total_bytes) / 1e6 FROM pg_backend_memory_contexts;
SQL
    )
    record "$work" "$3$subject" us "${result% *}"
    record "$work: memory" "$3$subject" MB "${result#* }"
}

old_snapshots() {
    local KEYS=300000 level

    for level in 'REPEATABLE READ' SERIALIZABLE; do
        unique_table u
        old_probes "$level" 100 '*'
        old_probes "$level" $KEYS ''
        sql -c 'DROP TABLE u, u_k_bloom'
    done
}

# peak_of WORK SUBJECT STATEMENTS: the most private memory that a new connection has while it runs them.
peak_of() {
    local job peak=0 now

    PGAPPNAME=measured PGOPTIONS='-c jit=off' sql -c "$3" >/dev/null &
    job=$!
    while kill -0 $job 2>/dev/null; do
        now=$(sql -Atc "SELECT coalesce(max(address_space('RssAnon', pid)), 0)::integer FROM pg_stat_activity WHERE application_name = 'measured'" 2>/dev/null) || now=0
        peak=$((now > peak ? now : peak))
        sleep 0.05
    done
    wait $job
    record "$1" "$2" MB $peak
}

large_transactions() {
    local KEYS=20000000 size mark='*'

    for size in 5 20; do
        sql -c 'CREATE UNLOGGED TABLE u (k bigint)' -c "SELECT bloom_track('u', 'k')" >/dev/null
        peak_of 'Memory of a dry run' "$mark$size million keys" \
            "SELECT count(*) FROM ($(keys_from 0 ${size}000000) OFFSET 0) AS batch WHERE bloom_remember('u_k_bloom', k)"
        peak_of 'Memory of exception blocks of 100,000 rows' "$mark$((size * 10)) blocks" "DO \$\$ BEGIN FOR block IN 1..$size * 10 LOOP
            BEGIN INSERT INTO u $(keys_from 'block * 100000' 100000); EXCEPTION WHEN division_by_zero THEN NULL; END; END LOOP; END \$\$"
        sql -c 'DROP TABLE u, u_k_bloom'
        mark=
    done
}

compressed_values() {
    local KEYS=300 work='Memory after probing compressed values of 160 kB' count mark='*'

    sql -c 'CREATE TABLE compressed (i integer, f bloom)' -c 'ALTER TABLE compressed ALTER f SET STORAGE EXTENDED' \
        -c "INSERT INTO compressed SELECT i, bloom_agg(i * 100000 + j, 1e6, 0.0001) FROM generate_series(1, $KEYS) AS i, generate_series(1, 5000) AS j GROUP BY i"
    for count in 30 $KEYS; do
        queried "$work" "$mark$count values" MB "DO \$\$ DECLARE r record; BEGIN
            FOR r IN SELECT f FROM compressed WHERE i <= $count LOOP PERFORM bloom_contains(r.f, 1); END LOOP; END \$\$;
            SELECT sum(total_bytes) / 1e6 FROM pg_backend_memory_contexts WHERE name LIKE 'bloomx%'"
        mark=
    done
    sql -c 'DROP TABLE compressed'
}

# first_load STATEMENTS ROWS [VACUUMS]: the size after so many statements of so many rows, for each kind
# of filter.  Several vacuums stand for autovacuum, which would come by many times in steady use.
first_load() {
    local KEYS=$(($1 * $2)) vacuums=${3:-1} kind

    for kind in track unique; do
        sql -c 'CREATE UNLOGGED TABLE u (k bigint)' -c "SELECT bloom_$kind('u', 'k')" >/dev/null
        for _ in $(seq "$vacuums"); do
            latency "INSERT INTO u $(keys_from :first "$2")" -t $(($1 / vacuums)) >/dev/null
            sql -c 'VACUUM u_k_bloom'
        done
        queried "Size for a key, bloom_$kind" "$1 times $2 rows${3:+, $3 vacuums}" bytes "SELECT pg_total_relation_size('u_k_bloom')::float8 / $KEYS"
        sql -c 'DROP TABLE u, u_k_bloom'
    done
}

bench_loaders() {
    repeat many_loaders
    beside_idle_holders
    beside_open_load
    repeat prepared_stream
    old_snapshots
    large_transactions
    compressed_values
}

bench_sizes() {
    first_load 1 100000
    first_load 1 1500000
    first_load 1 6000000
    first_load 1 20000000
    first_load 2 500000
    first_load 4 300000
    first_load 30 100000
    first_load 1500 1000
    first_load 1500 1000 15
    first_load 6000 1000 30
    first_load 15000 100
}
