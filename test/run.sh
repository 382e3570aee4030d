#!/usr/bin/env bash
# Runs the tests against a throwaway server: run.sh [SUITE...]
#
#   core      the core's unit and property tests
#   sql       pg_regress and the isolation tests
#   tap       tests that need several connections or servers, and the docs' examples
#   sanitize  core, under AddressSanitizer and UBSan
#   fuzz      the parsers under libFuzzer, for FUZZ_SECONDS or a fixed number of runs
#   baseline  the default build on emulated older CPUs
#   cross     core, on emulated aarch64 and on s390x, which is big-endian
#   valgrind  sql, with the server under valgrind
#   slow      TAP tests of the largest value and, with NEW_PG_CONFIG, of pg_upgrade
#
# The default is the first three.  What a failed run leaves is copied to results/.
# SQL_FILES, ISOLATION_FILES and TAP_FILES name the tests to run, without suffixes.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/harness/server.sh"

STRICT_C=(-std=gnu11 -O2 -g -Wall -Wextra -Werror -ffp-contract=off -I "$ROOT/src")
SANITIZERS=("-fsanitize=address,undefined" -fno-sanitize-recover=all)
SKIPPED=()
export BLOOMX_VECTORS=$ROOT/sql/vectors.sql

# skip WHAT: notes a test that cannot run here, for the summary.
skip() {
    echo "Skipped $1"
    SKIPPED+=("$1")
}

# keep FILE...: saves those that exist, for reading after a failure.
keep() {
    local file

    mkdir -p "$ROOT/results"
    for file in "$@"; do
        [ ! -e "$file" ] || cp -R "$file" "$ROOT/results"
    done
    echo "The output is in $ROOT/results."
}

# build_core_tests PROGRAM OPTION...
build_core_tests() {
    "${CC:-gcc}" "${STRICT_C[@]}" -o "$@" "$ROOT"/src/core/*.c "$ROOT"/test/core/*.c -lm
}

test_core() {
    build_core_tests core_tests "$@"
    ./core_tests
}

test_sanitize() { test_core "${SANITIZERS[@]}"; }

# The CPUs run side by side.  Debian's cross compilers find xxHash's header, which is the
# same for all CPUs, among the system's.
test_cross() {
    local cpu status=0
    local -A job_of

    need_packages qemu-user gcc-{aarch64,s390x}-linux-gnu libc6-dev-{arm64,s390x}-cross
    for cpu in aarch64 s390x; do
        { CC=$cpu-linux-gnu-gcc build_core_tests $cpu -static && qemu-$cpu $cpu; } >$cpu.log 2>&1 &
        job_of[$cpu]=$!
    done
    for cpu in "${!job_of[@]}"; do
        wait "${job_of[$cpu]}" || status=$?
        sed "/^ok /d; s/^/$cpu: /" "$cpu.log"
    done
    return $status
}

test_fuzz() {
    local limit=-runs=150000

    need_packages clang libclang-rt-dev
    [ -z "${FUZZ_SECONDS:-}" ] || limit=-max_total_time=$FUZZ_SECONDS
    clang "${STRICT_C[@]}" "${SANITIZERS[@]}" -fsanitize=fuzzer -D_GNU_SOURCE -DFRONTEND \
        -isystem "$("$PG_CONFIG" --includedir-server)" "$ROOT"/src/{core/*,value/text_form}.c \
        "$ROOT"/test/{core/host,fuzz/fuzz_filter}.c \
        -L "$("$PG_CONFIG" --pkglibdir)" -lpgcommon -lpgport -o fuzz_filter
    mkdir -p corpus
    BLOOMX_FUZZ_SEEDS=corpus ./fuzz_filter -seed=1 -max_len=4096 -timeout=20 "$limit" corpus 2>fuzz.log || {
        tail -n 60 fuzz.log
        keep fuzz.log crash-* leak-* timeout-* oom-*
        return 1
    }
    tail -n 2 fuzz.log
}

test_sql() {
    local status=0 chosen=()

    if [ -n "${SQL_FILES:-}${ISOLATION_FILES:-}" ]; then
        chosen=(REGRESS="${SQL_FILES:+setup ${SQL_FILES#setup}}" ISOLATION="${ISOLATION_FILES:-}")
    fi
    start_server "fsync = off" "jit = ${JIT:-on}"
    pgxs -j 1 -C "$BUILD" installcheck bindir="$BINDIR" "${chosen[@]}" || status=$?
    stop_server fast
    rm -rf data
    if [ $status != 0 ]; then
        cat "$BUILD"/regression.diffs "$BUILD"/output_iso/regression.diffs 2>/dev/null | head -n 200 || true
        keep "$BUILD"/results/* "$BUILD"/output_iso server.log
    fi
    return $status
}

# The default build, on emulated CPUs with nothing past SSE2 and with AVX2, gives
# this CPU's bytes.  A single-user server needs no signals, which emulate badly.
test_baseline() {
    local cpu native query="SELECT md5(f::bytea), bloom_count(f), true = ALL (bloom_contains_each(f, keys)) AS found
        FROM (SELECT bloom_add(bloom_agg(i), 0), array_agg(i) FROM generate_series(1, 50000) AS i) AS s (f, keys)"

    if [ "$(uname -m)" != x86_64 ]; then
        skip "baseline: this machine is not an x86-64"
        return
    fi
    need_packages qemu-user
    start_server
    native=$(sql -Atc 'CREATE EXTENSION bloomx' -c "$query")
    stop_server fast
    for cpu in Opteron_G1 Haswell; do
        unprivileged qemu-x86_64 -cpu $cpu "$BINDIR/postgres" --single -j -D data postgres <<<"$query" >answer 2>emulator.log
        [[ $native == *'|t' && $(sed -n 's/.* = "\(.*\)".*/\1/p' answer | paste -sd '|') == "$native" ]] ||
            die "$cpu does not give $native:"$'\n'"$(cat answer emulator.log)"
        echo "$cpu: $native"
    done
    rm -rf data
}

test_valgrind() {
    need_packages valgrind
    cat >launcher <<SCRIPT
#!/bin/sh
exec valgrind --quiet --leak-check=no --suppressions="$BUILD/test/valgrind.supp" \\
    --log-file="$WORK/valgrind.%p" "$BINDIR/postgres" "\$@"
SCRIPT
    chmod 755 launcher
    LAUNCHER=$WORK/launcher JIT=off PG_TEST_TIMEOUT_DEFAULT=1800 test_sql
    cat valgrind.* >reports.log
    [ -s reports.log ] || return 0
    head -n 100 reports.log
    keep reports.log
    return 1
}

# Builds the earlier releases, for the tests that upgrade from them.  Their servers are
# named in INSTALL_1_0 and so on.
install_releases() {
    local name directory

    for name in "${!RELEASE_1_@}"; do
        can_build "${!name}" || continue
        directory=$(second_install "${!name}")
        export "${name/RELEASE/INSTALL}=$directory"
    done
}

# Runs the TAP files of a directory.  Servers built without the TAP modules use Debian's.
test_tap() {
    local modules tests patterns pattern files line

    tests=$(dirname "$("$PG_CONFIG" --pgxs)")/../test
    modules=$({ find "$tests" /usr/lib/postgresql -path '*/PostgreSQL/Test/Cluster.pm' 2>/dev/null || true; } | sed -n 1p)
    if [ -z "$modules" ]; then
        skip "${1:-test/tap}: this PostgreSQL has no TAP modules (--enable-tap-tests)"
        return
    fi
    need_packages libipc-run-perl
    pgxs -C "$BUILD/test/support" install DESTDIR="$STAGE"
    read -ra patterns <<<"${TAP_FILES:-*}"
    for pattern in "${patterns[@]}"; do
        (cd "$BUILD" && compgen -G "${1:-test/tap}/$pattern.pl") || die "there is no TAP file \"$pattern\"."
    done >tap_files
    mapfile -t files < <(sort -u tap_files)
    [[ ${files[*]} != *upgrade_from_* ]] || install_releases
    (cd "$BUILD" && unprivileged env PG_TEST_TIMEOUT_DEFAULT="${PG_TEST_TIMEOUT_DEFAULT:-90}" TESTDIR="$BUILD" TESTDATADIR="$BUILD/tmp_check" \
        TESTLOGDIR="$BUILD/tmp_check/log" TMPDIR="$WORK" PG_REGRESS="$tests/regress/pg_regress" \
        PERL5LIB="${modules%/PostgreSQL/*}:$BUILD/test/tap" prove -j 2 --timer "${files[@]}") | tee prove.log || {
        keep "$BUILD/tmp_check/log"
        return 1
    }
    while read -r line; do
        SKIPPED+=("$line")
    done < <(sed -n 's/.* \([^ ]*\.pl\) \.* skipped: /\1: /p' prove.log)
}

test_slow() {
    if [ -n "${NEW_PG_CONFIG:-}" ]; then
        NEW_INSTALL=$(PG_CONFIG=$NEW_PG_CONFIG second_install)
        export NEW_INSTALL
    fi
    test_tap test/tap/slow
}

[ $# -gt 0 ] || set -- core sql tap
for suite in "$@"; do
    declare -F "test_$suite" >/dev/null || die "there is no test suite \"$suite\"; see test/run.sh."
done
[[ " $* " != *" tap "* ]] || need_repack
set_up
for suite in "$@"; do
    say "Testing: $suite"
    "test_$suite"
done
if [ ${#SKIPPED[@]} = 0 ]; then
    say "All passed: $*"
else
    say "Nothing failed in: $*. These were skipped:"
    printf '  %s\n' "${SKIPPED[@]}"
fi
