#!/usr/bin/env bash
# Builds PostgreSQL with assertions from Debian's source package: build_server.sh VERSION PREFIX
#
# The source comes from the system's own release if that has the version, and otherwise
# from the unstable or experimental suite.  A finished build in PREFIX is used again.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/server.sh"

# Lists the source packages of the archive that the system's own release comes from.
list_sources() {
    local archive suite

    # shellcheck disable=SC2016 # The variables are apt's.
    read -r archive suite < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' | sort -k 2) ||
        die "apt has no lists of a Debian archive. Run: apt-get update"
    mkdir sources
    if [ "$version" = "$(debian_server_version)" ]; then
        echo "deb-src $archive $suite main"
    else
        printf 'deb-src %s %s main\n' "$archive" unstable "$archive" experimental
    fi >sources/debian.list
    private_apt get update
}

# fetch_source PACKAGE: unpacks the upstream source into a directory of that name.
fetch_source() {
    private_apt get source --download-only --only-source "$1"
    mkdir "$1"
    tar -C "$1" --strip-components=1 -xf "$(compgen -G "$1_*.orig.tar.*[z2]")"
}

# Besides the server, the suites need its test drivers and some extensions.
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
list_sources
fetch_source "postgresql-$version"
(cd "postgresql-$version" && build_server) >build.log 2>&1 || die "the build failed:"$'\n'"$(tail -n 30 build.log)"

# The release's pg_repack is only known to build for the release's server.
if [ "$version" = "$(debian_server_version)" ]; then
    fetch_source pg-repack
    make -s -C pg-repack install PG_CONFIG="$prefix/bin/pg_config" >build.log 2>&1 ||
        die "the build of pg_repack failed:"$'\n'"$(tail -n 30 build.log)"
fi
touch "$prefix/finished"
