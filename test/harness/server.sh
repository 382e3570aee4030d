# shellcheck shell=bash
# A throwaway PostgreSQL with bloomx installed.  To be sourced.
#
# Everything happens in $WORK, which is removed on exit.  PostgreSQL finds its
# libraries and extensions relative to its executable, so a copy of its programs
# beside links to the rest is a private installation, in any version.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=test/harness/packages.sh
. "$ROOT/test/harness/packages.sh"

RELEASE_1_0=3794ce4
# shellcheck disable=SC2034 # The scripts that source this file use it.
RELEASE_1_1=9a8d0a7
# shellcheck disable=SC2034
RELEASE_1_2=bada63e
SOURCE_FILES=(.clang-format .clang-tidy .ci CHANGELOG.md CONTRIBUTING.md Dockerfile LICENSE Makefile README.md bloomx.control
    docs expected packaging sql src test)

# The user's own connection settings, and those of an outer make, do not apply here.
for name in "${!PG@}"; do
    [[ $name == PG_* ]] || unset "$name"
done
unset MAKEFLAGS MAKELEVEL MFLAGS
export LC_ALL=C PGCLIENTENCODING=UTF8 PSQLRC=/dev/null PSQL_PAGER=

# The server refuses to run as root.
unprivileged() {
    if [ "$(id -u)" = 0 ]; then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups env HOME="$WORK" "$@"
    else
        "$@"
    fi
}

hand_over() {
    [ "$(id -u)" != 0 ] || chown -hR nobody "$@"
}

stop_server() {
    [ ! -f "$WORK/data/postmaster.pid" ] ||
        unprivileged "$BINDIR/pg_ctl" -D "$WORK/data" -m "$1" -s stop
}

clean_up() {
    stop_server immediate || true
    cd /
    rm -rf "$WORK"
}

enter_work_directory() {
    WORK=$(mktemp -d "${TMPDIR:-/tmp}/bloomx.XXXXXX")
    trap clean_up EXIT
    trap 'exit 130' INT TERM
    cd "$WORK" || exit
}

# private_apt get|cache ARGUMENT...: runs apt-get or apt-cache on the sources in
# $WORK/sources.  Its lists stay in $WORK too, so the system's configuration stays as it is.
private_apt() {
    mkdir -p "$WORK"/{lists,cache/archives}/partial
    "apt-$1" -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$WORK/sources" \
        -o Dir::State::Lists="$WORK/lists" -o Dir::Cache="$WORK/cache" -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# pgxs ARGUMENT...: runs make against $PG_CONFIG, with the system's compiler.
pgxs() {
    make -s -j "$(nproc)" PG_CONFIG="$PG_CONFIG" CC="${CC:-gcc} -idirafter $ROOT/test/harness/include" with_llvm=no "$@"
}

# conda's servers do not relocate.  It writes their directories into padded
# fields of the executable, and this does the same to our copy.
repoint_server() {
    OLD=$1 NEW=$STAGE$1 perl -0777 -pi -e \
        '$room = length($ENV{NEW}) - length($ENV{OLD}); s/\Q$ENV{OLD}\E\0{$room}(?=\0)/$ENV{NEW}/g or die' \
        "$BINDIR/postgres" || die "the server of $PG_CONFIG cannot be run from a copy."
}

# Makes a private copy of $PG_CONFIG's server under $STAGE, with its programs in $BINDIR.
stage_server() {
    local part source

    STAGE=$(mktemp -d "$WORK/stage.XXXXXX")
    BINDIR=$STAGE$("$PG_CONFIG" --bindir)
    mkdir -p "$BINDIR"
    source=$("$PG_CONFIG" --bindir)
    cp -L "$source"/{postgres,initdb,psql,pgbench,createdb,vacuumdb,pg_*} "$BINDIR"
    for part in --sharedir --pkglibdir; do
        source=$("$PG_CONFIG" $part)
        mkdir -p "$STAGE$source"
        cp -Rs "$source/." "$STAGE$source"
        [ "$("$BINDIR/pg_config" $part)" -ef "$STAGE$source" ] || repoint_server "$source"
    done
    # A link to an installed bloomx must neither be used nor be written through.
    find "$STAGE" -type l -name 'bloomx*' -delete
    hand_over "$WORK"
    export PATH=$BINDIR:$PATH
}

# build_extension [COMMIT]: builds a copy of the source, or that commit of it, in
# $BUILD, and installs it in the staged server.
build_extension() {
    say "Building bloomx${1:+ at commit $1} for $("$PG_CONFIG" --version)"
    BUILD=$STAGE/source
    mkdir "$BUILD"
    if [ $# -gt 0 ]; then
        git -C "$ROOT" archive "$1"
    else
        tar -C "$ROOT" -c --exclude='*.o' "${SOURCE_FILES[@]}"
    fi | tar -C "$BUILD" -x
    pgxs -C "$BUILD" install DESTDIR="$STAGE"
    hand_over "$WORK"
}

# can_build COMMIT: a release is built from the git history.  1.0 does not compile
# against PostgreSQL 19.
can_build() {
    [[ $1 != "$RELEASE_1_0" || $("$PG_CONFIG" --version) == 'PostgreSQL 1'[5-8]* ]] &&
        git -C "$ROOT" cat-file -e "$1^{commit}" 2>/dev/null
}

# second_install [COMMIT]: stages one more copy of $PG_CONFIG's server with bloomx, and
# prints the directory above its programs.  The first one stays the current one.
second_install() (
    set -e
    stage_server
    build_extension "$@" >&2
    dirname "$BINDIR"
)

# start_server SETTING...: a new cluster that listens only on a socket in $WORK.
start_server() {
    unprivileged initdb -D "$WORK/data" -U postgres -A trust -E UTF8 --locale=C -N >/dev/null
    printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$WORK'" "$@" \
        >>"$WORK/data/postgresql.conf"
    unprivileged pg_ctl -D "$WORK/data" -l "$WORK/server.log" -p "${LAUNCHER:-$BINDIR/postgres}" -t 300 -s start ||
        die "the server did not start:"$'\n'"$(tail "$WORK/server.log")"
    export PGHOST=$WORK PGUSER=postgres PGDATABASE=postgres
}

restart_server() {
    unprivileged pg_ctl -D "$WORK/data" -l "$WORK/server.log" -m fast -t 300 -s restart
}

# All of the above but starting the server.
set_up() {
    need_postgres
    enter_work_directory
    stage_server
    build_extension
}

sql() { psql -X -q -v ON_ERROR_STOP=1 "$@"; }
