# shellcheck shell=bash disable=SC2153  # run.sh sets WORK and BINDIR
# The recipe docs/recipes/large-blacklist.md, with LARGE_ROWS URLs of 64 bytes.  To be sourced.

LARGE_LOADS=7

# listed NUMBER: the expression for that URL.
listed() { echo "'https://blocked.example.com/a/long/path/to/the/page/' || (100000000000::bigint + $1)::text"; }

load_blacklist() {
    local part step=$(((KEYS + LARGE_LOADS - 1) / LARGE_LOADS))

    echo "SELECT bloom_create_table('blacklist', $KEYS, 0.0001); ALTER TABLE blacklist SET UNLOGGED; SET maintenance_work_mem = '1GB';"
    for ((part = 0; part < KEYS; part += step)); do
        echo "SELECT bloom_load('blacklist', \$\$SELECT $(listed "generate_series($part::bigint + 1, least($part::bigint + $step, $KEYS))")\$\$);"
        echo 'VACUUM blacklist;'
    done
}

# probe_batch SUBJECT [BEFORE]: 100,000 URLs, half of them listed, as a connection's first batch and as its second.
probe_batch() {
    local batch

    batch="SELECT count(*) FROM (SELECT $(listed "abs(hashint8extended(i, @seed) % (2 * $KEYS::bigint))") FROM generate_series(1, 100000) AS i OFFSET 0) AS batch (url) WHERE bloom_seen('blacklist', url)"
    timed "Blacklist: a first batch${2:+, none cached}" "$1" "${2:-}" "${batch/@seed/$RANDOM$RANDOM}"
    timed "Blacklist: probe 100,000 URLs${2:+, none cached}" "$1" "${batch/@seed/$RANDOM$RANDOM}; ${2:-}" "${batch/@seed/$RANDOM$RANDOM}"
}

# probe_blacklist [BEFORE]: the earlier commit, if there is one, and this source take turns on the same table.
probe_blacklist() {
    for _ in $(seq "$REPEATS"); do
        if [ -n "${AGAINST:-}" ]; then
            restart_from "$EARLIER_BINDIR"
            probe_batch "*$AGAINST" "$@"
        fi
        restart_from "$BINDIR"
        probe_batch 'bloom_seen' "$@"
    done
}

bench_large() {
    local KEYS=${LARGE_ROWS:-10000000000}

    use_settings 'shared_buffers = 128MB' 'jit = off'
    timed 'Blacklist: load' 'bloom_load' '' "$(load_blacklist) SELECT"
    queried 'Blacklist: size' 'filter table' MB "SELECT pg_total_relation_size('blacklist') / 1e6"
    queried 'Blacklist: of a million, wrongly found' 'filter table' keys \
        "SELECT count(*) FROM generate_series(1, 1000000) AS i WHERE bloom_seen('blacklist', $(listed '-i'))"
    queried 'Blacklist: of a million, missed' 'filter table' keys \
        "SELECT count(*) FROM generate_series(1::bigint, $KEYS, $KEYS / 1000000) AS i WHERE NOT bloom_seen('blacklist', $(listed i))"
    probe_blacklist
    probe_blacklist "\\! sync; find $WORK/data/base -type f -size +10M -exec dd if={} iflag=nocache count=0 status=none ';'
        SELECT"
    timed 'Blacklist: make it logged' 'ALTER TABLE' '' 'ALTER TABLE blacklist SET LOGGED'
    sql -c 'DROP TABLE blacklist'
    use_settings
}
