#!/usr/bin/env bash
# Builds PostgreSQL with assertions from Debian's source package: build_server.sh PREFIX
#
# The major version is that of the distribution's server.  A finished build in
# PREFIX is used again.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/server.sh"

# Fetches the source from apt's configured archives.
fetch_source() {
    local file

    mkdir sources
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [ ! -f "$file" ] ||
            sed -e '/^deb-src /d' -e 's/^deb /deb-src /' -e 's/^Types:.*/Types: deb-src/' "$file" >"sources/${file##*/}"
    done
    private_apt get update || echo "Some archives have no source packages; trying the others."
    private_apt get source --download-only "postgresql-$(debian_server_version)"
    mkdir source
    tar -C source --strip-components=1 -xf postgresql-*.orig.tar.bz2
}

# Besides the server, the suites need its test drivers and two extensions.
build() {
    local directory

    ./configure --prefix="$prefix" --enable-cassert --enable-debug --enable-tap-tests --with-icu \
        --without-readline CFLAGS=-O0 || return
    make -s -j "$(nproc)" || return
    for directory in . contrib/{citext,postgres_fdw} src/test/{isolation,perl,regress}; do
        make -s -C "$directory" install || return
    done
}

[ $# = 1 ] || die "usage: $0 PREFIX"
prefix=$(realpath -m "$1")
[ ! -f "$prefix/finished" ] || exit 0
has_apt || die "this needs apt. Elsewhere, configure a server with --enable-cassert and set PG_CONFIG."
need_postgres
need_packages bison bzip2 flex libicu-dev libipc-run-perl pkg-config zlib1g-dev

say "Building PostgreSQL with assertions in $prefix"
umask 022
enter_work_directory
fetch_source
(cd source && build) >build.log 2>&1 || die "the build failed:"$'\n'"$(tail -n 30 build.log)"
touch "$prefix/finished"
