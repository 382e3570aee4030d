#!/usr/bin/env bash
# package.sh zip|deb|check: writes a package into the current directory, or only
# checks the version.
#
# The release's version is the changelog's first heading.  Its first two parts
# are the version of the SQL objects, which bloomx.control must name.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/../test/harness/server.sh"

OUTPUT=$PWD
VERSION=$(sed -n '/^## /{s///p;q}' "$ROOT/CHANGELOG.md")
EXTVERSION=$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$ROOT/bloomx.control")

[[ $VERSION =~ ^"$EXTVERSION"\.[0-9]+$ ]] ||
    die "CHANGELOG.md starts with version $VERSION, but bloomx.control has $EXTVERSION."
compgen -G "$ROOT/sql/bloomx*--$EXTVERSION.sql" >/dev/null || die "no script in sql/ leads to version $EXTVERSION."

fill_in() { sed "s/@VERSION@/$VERSION/; s/@DATE@/$(date -R)/" "$1"; }

# Copies the source to bloomx-$VERSION in a temporary directory.
copy_source() {
    enter_work_directory
    mkdir "bloomx-$VERSION"
    tar -C "$ROOT" -c --exclude='*.o' "${SOURCE_FILES[@]}" | tar -C "bloomx-$VERSION" -x
}

case ${1:-} in
    check) echo "Version $VERSION" ;;
    zip)
        need_packages zip
        copy_source
        fill_in "$ROOT/packaging/META.json.in" >"bloomx-$VERSION/META.json"
        zip -qr archive.zip "bloomx-$VERSION"
        mv -v archive.zip "$OUTPUT/bloomx-$VERSION.zip"
        ;;
    deb)
        need_packages build-essential debhelper libxxhash-dev postgresql-server-dev-all
        copy_source
        cd "bloomx-$VERSION"
        cp -R packaging/debian .
        cp LICENSE debian/copyright
        fill_in debian/changelog.in >debian/changelog
        cp debian/control.in debian/control
        pg_buildext updatecontrol
        dpkg-buildpackage --build=binary --no-sign
        mv -v ../*.deb "$OUTPUT"
        ;;
    *) die "usage: package.sh zip|deb|check" ;;
esac
