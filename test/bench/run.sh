#!/usr/bin/env bash
# The benchmarks of docs/performance.md: [ROWS=n] run.sh [PART...]
#
#   value   one filter row: build, probes and the whole job
#   table   a tracked filter table, in batches and in streams
#   btree   the same work on a unique B-tree
#   redis   a Redis set, at sizes up to 20 million keys
#   core    the core alone, beside libbloom
#   rates   measured false-positive rates beside current_p
#   large   bloom_load of LARGE_ROWS keys, by default a billion
#
# The default is the first five, each at ROWS / 10 and at ROWS keys.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=test/harness/server.sh
. "$HERE/../harness/server.sh"
# shellcheck source=test/bench/measure.sh
. "$HERE/measure.sh"
# shellcheck source=test/bench/in_sql.sh
. "$HERE/in_sql.sh"
# shellcheck source=test/bench/outside.sh
. "$HERE/outside.sh"

ROWS=${ROWS:-9000000}
[[ $ROWS =~ ^[1-9][0-9]{5,8}$ ]] || die "ROWS must be a whole number from 100000 to 999999999, not \"$ROWS\"."
[ $# -gt 0 ] || set -- value table btree redis core
sized_parts=()
for part in "$@"; do
    case $part in
        value | table | btree | redis | core) sized_parts+=("$part") ;;
        rates | large) ;;
        *) die "there is no benchmark \"$part\"; see test/bench/run.sh." ;;
    esac
done

set_up
# A checkpoint every minute puts several into each stream.  wal_level only speeds up the set-up.
start_server "shared_buffers = ${SHARED_BUFFERS:-4GB}" "max_wal_size = 8GB" "checkpoint_timeout = 1min" \
    "wal_level = minimal" "max_wal_senders = 0" "max_parallel_workers_per_gather = 0" "client_min_messages = warning"
sql -c 'CREATE EXTENSION bloomx' -f "$HERE/url.sql" -f "$HERE/setup.sql"

for KEYS in $((ROWS / 10)) "$ROWS"; do
    [ ${#sized_parts[@]} -gt 0 ] || break
    [ "${sized_parts[*]}" = core ] || make_keys
    for part in "${sized_parts[@]}"; do
        say "Measuring at $KEYS keys: $part"
        "bench_$part"
    done
done

say "$(date -u +%F), $(sql -Atc 'SHOW server_version'), $(nproc) cores of$(sed -n '/model name/{s/.*://p;q}' /proc/cpuinfo)," \
    "$(free -g | awk '/Mem/ {print $2}') GB"
[ ${#sized_parts[@]} = 0 ] || sql -v small=$((ROWS / 10)) -v large="$ROWS" -f "$HERE/report.sql"
[[ " $* " != *" rates "* ]] || sql -f "$HERE/rates.sql"
[[ " $* " != *" large "* ]] || sql -v keys="${LARGE_ROWS:-1000000000}" -f "$HERE/large.sql"
