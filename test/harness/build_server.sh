#!/usr/bin/env bash
# Builds PostgreSQL with assertions from Debian's source package: build_server.sh VERSION PREFIX
#
# The source comes from the system's own release if that has the version, and otherwise
# from the unstable or experimental suite.  A finished build in PREFIX is used again.
# SERVER_CFLAGS=-O2 takes longer to build, and is faster for long tests.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/server.sh"

# Fetches the source from apt's configured archives, or from the newest suites.
fetch_source() {
    local file archive

    mkdir sources
    if [ "$version" = "$(debian_server_version)" ]; then
        for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
            [ ! -f "$file" ] ||
                sed -e '/^deb-src /d' -e 's/^deb /deb-src /' -e 's/^Types:.*/Types: deb-src/' "$file" >"sources/${file##*/}"
        done
    else
        # shellcheck disable=SC2016 # The variable is apt's.
        archive=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        printf 'deb-src %s %s main\n' "$archive" unstable "$archive" experimental >sources/debian.list
    fi
    private_apt get update || echo "Some archives have no source packages; trying the others."
    private_apt get source --download-only --only-source "postgresql-$version"
    mkdir source
    tar -C source --strip-components=1 -xf postgresql-*.orig.tar.bz2
}

# Besides the server, the suites need its test drivers and two extensions.
build_server() {
    local directory

    ./configure --prefix="$prefix" --enable-cassert --enable-debug --enable-tap-tests --with-icu \
        --without-readline CFLAGS="${SERVER_CFLAGS:--O0}" || return
    make -s -j "$(nproc)" || return
    for directory in . contrib/{citext,postgres_fdw} src/test/{isolation,perl,regress}; do
        make -s -C "$directory" install || return
    done
}

[ $# = 2 ] || die "usage: $0 VERSION PREFIX"
version=$1
prefix=$(realpath -m "$2")
[ ! -f "$prefix/finished" ] || exit 0
has_apt || die "this needs apt. Elsewhere, configure a server with --enable-cassert and set PG_CONFIG."
need_postgres
need_packages bison bzip2 debian-archive-keyring flex libicu-dev libipc-run-perl pkg-config zlib1g-dev

say "Building PostgreSQL $version with assertions in $prefix"
umask 022
enter_work_directory
fetch_source
(cd source && build_server) >build.log 2>&1 || die "the build failed:"$'\n'"$(tail -n 30 build.log)"
touch "$prefix/finished"
