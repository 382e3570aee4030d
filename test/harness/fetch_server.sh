#!/usr/bin/env bash
# Unpacks a PostgreSQL that only Debian's unstable or experimental suite has:
# fetch_server.sh VERSION PREFIX
#
# Such a server needs newer libraries than the system's, down to the C library.  They
# are unpacked beside it, and its programs are pointed at them, so nothing of those
# suites is installed.  PREFIX/bin has the programs.  A finished PREFIX is used again.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/server.sh"

# Downloads the server, its headers and the libraries that it needs, from the archive
# that the system's own Debian release comes from.  apt's solver is not asked, since it
# fails whenever Perl or the locales are in mid-transition, and neither is needed.
download() {
    local archive count=0 packages=("postgresql-$version" "postgresql-client-$version")
    local options=(-o Dir::State::Status="$WORK/status" -o Dir::Etc::Preferences="$WORK/preferences"
        -o Dir::Cache::PkgCache=packages.bin)

    # shellcheck disable=SC2016 # The variable is apt's.
    archive=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [ -n "$archive" ] || die "apt has no lists of a Debian archive. Run: apt-get update"
    mkdir sources
    printf 'deb %s %s main\n' "$archive" unstable "$archive" experimental >sources/debian.list
    printf 'Package: src:postgresql-%s\nPin: version *\nPin-Priority: 990\n' "$version" >preferences
    touch status
    private_apt get update
    while [ ${#packages[@]} != "$count" ]; do
        count=${#packages[@]}
        mapfile -t packages < <({
            printf '%s\n' "${packages[@]}"
            private_apt cache "${options[@]}" depends --important "${packages[@]}" |
                sed -En 's/^  (Pre)?Depends: (z?lib.*)/\2/p'
        } | sort -u)
    done
    private_apt get "${options[@]}" download "${packages[@]}" "postgresql-server-dev-$version"
}

# An RPATH, unlike a RUNPATH, also serves the libraries that a program loads.
repoint_programs() {
    local program loader libraries

    libraries=$prefix/usr/lib/$(gcc -print-multiarch)
    while read -r program; do
        loader=$(patchelf --print-interpreter "$program" 2>/dev/null) || continue
        patchelf --set-interpreter "$libraries/${loader##*/}" "$program"
        patchelf --force-rpath --set-rpath "$libraries" "$program"
    done < <(find "$prefix/usr/lib/postgresql" -type f -executable)
}

[ $# = 2 ] || die "usage: $0 VERSION PREFIX"
version=$1
prefix=$(realpath -m "$2")
[ ! -f "$prefix/finished" ] || exit 0
has_apt || die "this needs apt. Elsewhere, install PostgreSQL $version and set PG_CONFIG."
need_packages debian-archive-keyring gcc patchelf

say "Unpacking PostgreSQL $version in $prefix"
umask 022
enter_work_directory
download
mkdir -p "$prefix"
for package in ./*.deb; do
    dpkg-deb --extract "$package" "$prefix"
done
repoint_programs
ln -sfnT "usr/lib/postgresql/$version/bin" "$prefix/bin"
touch "$prefix/finished"
