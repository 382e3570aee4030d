#!/usr/bin/env bash
# The benchmarks of docs/performance.md: [ROWS=n] [RESULTS=file.csv] run.sh [PART...]
#
#   value    one filter row of ROWS keys, as Bloom bits and as whole hashes
#   table    a filter table of ROWS keys, in batches and in streams
#   pool     many connections on that filter table, and too little shared memory
#   held     one-row transactions over OLD_COMMITS under an old snapshot, by default a million
#   streams  transactions of 1 to 1,000 rows from 1 to 64 clients beside a primary key, at a million keys and at ROWS
#   batches  transactions of 1,000 rows and the job of a million without the disk, beside storing the same rows
#   used     probing the tracked filter after 10 million more rows have come in small batches
#   loaders  many loaders at once, open and prepared transactions, old snapshots, and the memory of large transactions
#   commands inserts and commands on a table of up to 5,000 partitions, beside an index
#   sizes    a filter's size after a first load, and in steady use
#   floor    the same inserts with no dedup
#   hash     the same work on a hash index
#   btree64  the same work on a unique B-tree of 64-bit hashes
#   btree    the same work on a unique B-tree of the keys
#   redis    a Redis set beside a filter table, at up to 9 million keys
#   core     the core alone, beside libbloom
#   edges    small tables, old snapshots, long transactions and partitions
#   writer   bloom_track_concurrently and bloom_rebuild beside a writer, at 30 million rows
#   partitions  bloom_unique and bloom_find on 365 partitions with PARTITION_ROWS rows, by default 36 million
#   unchanged  ON CONFLICT DO NOTHING, and queries by id on 365 and 3,650 partitions, with bloomx preloaded
#   unbatched  the probes that no plan can batch
#   check    bloom_check and bloom_repair of ROWS keys, beside a build
#   deletes  deleting a million rows from ROWS, with and without a filter
#   drops    detaching and dropping a partition of 1,000 keys, and of DROP_ROWS, by default 10 million
#   year     a year of daily partitions with DAY_ROWS rows, by default 100,000, of which KEPT_DAYS stay, by default 30
#   repeated one key in REPEATED_ROWS rows, by default 10 million
#   claims   the insert with a join, and claims beside other transactions, with batches of CLAIM_ROWS, by default 4 million
#
# Those are the default.  These run only when they are named:
#
#   growth   a table created for 1,000 keys and fed GROWTH_ROWS, by default 30 million
#   roaring  dense integers beside pg_roaringbitmap, which must be installed
#   rates    measured false-positive rates beside current_p
#   large    loading and probing a blacklist of LARGE_ROWS URLs, by default 10 billion, which takes 65 GB of disk
#
# RESULTS, by default results/performance.csv, receives the medians, and a chart is drawn beside it.
# AGAINST=commit measures each part under that commit too, TURNS times each, and compares the two.
# REPEATS, REPEAT_SECONDS and STREAM_SECONDS trade time for steadier figures.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=test/harness/server.sh
. "$HERE/../harness/server.sh"
# shellcheck source=test/bench/measure.sh
. "$HERE/measure.sh"
# shellcheck source=test/bench/works.sh
. "$HERE/works.sh"
# shellcheck source=test/bench/filter_row.sh
. "$HERE/filter_row.sh"
# shellcheck source=test/bench/filter_table.sh
. "$HERE/filter_table.sh"
# shellcheck source=test/bench/peers.sh
. "$HERE/peers.sh"
# shellcheck source=test/bench/outside.sh
. "$HERE/outside.sh"
# shellcheck source=test/bench/edges.sh
. "$HERE/edges.sh"
# shellcheck source=test/bench/writer.sh
. "$HERE/writer.sh"
# shellcheck source=test/bench/partitions.sh
. "$HERE/partitions.sh"
# shellcheck source=test/bench/unchanged_sql.sh
. "$HERE/unchanged_sql.sh"
# shellcheck source=test/bench/growth.sh
. "$HERE/growth.sh"
# shellcheck source=test/bench/release.sh
. "$HERE/release.sh"
# shellcheck source=test/bench/counts.sh
. "$HERE/counts.sh"
# shellcheck source=test/bench/retention.sh
. "$HERE/retention.sh"
# shellcheck source=test/bench/pool.sh
. "$HERE/pool.sh"
# shellcheck source=test/bench/claims.sh
. "$HERE/claims.sh"
# shellcheck source=test/bench/streams.sh
. "$HERE/streams.sh"
# shellcheck source=test/bench/loaders.sh
. "$HERE/loaders.sh"
# shellcheck source=test/bench/partition_commands.sh
. "$HERE/partition_commands.sh"
# shellcheck source=test/bench/large.sh
. "$HERE/large.sh"
# shellcheck source=test/bench/roaring.sh
. "$HERE/roaring.sh"

bench_rates() { sql -f "$HERE/rates.sql"; }

KEYS=${ROWS:-9000000}
[[ $KEYS =~ ^[1-9][0-9]{5,8}$ ]] || die "ROWS must be a whole number from 100000 to 999999999, not \"$KEYS\"."
[ $# -gt 0 ] ||
    set -- value table pool held streams batches used loaders commands sizes floor hash btree64 btree redis core edges writer partitions \
        unchanged unbatched check deletes drops year repeated claims
for part in "$@"; do
    declare -F "bench_$part" >/dev/null || die "there is no benchmark \"$part\"; see test/bench/run.sh."
done

# The run leaves this directory, and a bad path should fail before it starts.
RESULTS=$(realpath -m "${RESULTS:-$ROOT/results/performance.csv}")
mkdir -p "$(dirname "$RESULTS")"
: >>"$RESULTS" || die "RESULTS must name a file that can be written."

set_up
[ -z "${AGAINST:-}" ] || EARLIER_BINDIR=$(second_install "$AGAINST")/bin
# wal_level only speeds up the set-up.  Without full-page writes, an index is as fast as it is long after a checkpoint.
start_server "shared_buffers = ${SHARED_BUFFERS:-4GB}" "max_wal_size = 8GB" "full_page_writes = off" "max_connections = 120" \
    "max_locks_per_transaction = 512" "max_prepared_transactions = 10" \
    "wal_level = minimal" "max_wal_senders = 0" "max_parallel_workers_per_gather = 0" "client_min_messages = warning"
sql -c 'CREATE EXTENSION bloomx' -c 'CREATE EXTENSION pg_prewarm' -f "$HERE/url.sql" -f "$HERE/setup.sql"

for part in "$@"; do
    say "Measuring $part, $SECONDS s into the run"
    if [[ -n ${AGAINST:-} && ! $part =~ ^(floor|hash|btree|btree64|core|large)$ ]]; then
        measure_both "$part"
    else
        "bench_$part"
    fi
    # Writing after each part keeps the figures of a run that is cut short.
    sql --csv -c 'SELECT keys, work, subject, unit, round(value::numeric, 3) AS value FROM medians ORDER BY position' >"$RESULTS"
done

say "$(date -u +%F), $(sql -Atc 'SHOW server_version'), $(nproc) cores of$(sed -n '/model name/{s/.*://p;q}' /proc/cpuinfo)," \
    "$(free -g | awk '/Mem/ {print $2}') GB, $SECONDS s"
[ "$(sql -Atc 'SELECT count(*) FROM results')" = 0 ] || sql -f "$HERE/report.sql" -f "$HERE/targets.sql"
[ -z "${AGAINST:-}" ] || sql -f "$HERE/against.sql"
perl "$HERE/chart.pl" "$RESULTS" >"${RESULTS%.csv}.svg"
echo "The medians are in $RESULTS, and the chart is in ${RESULTS%.csv}.svg."
