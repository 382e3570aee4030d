#!/usr/bin/env bash
# Installs bloomx as its users do, over release 1.0: install.sh [deb|zip|clone]...
#
# Each way gets a private copy of the server with a 1.0 database, updates that, and runs
# the README's two jobs in it.  The clone holds what is committed, and the packages hold
# the working files.
set -euo pipefail
# shellcheck source=test/harness/server.sh
. "$(dirname "$0")/harness/server.sh"

# The package is unpacked into the copy of the server, since dpkg would change the system.
install_deb() {
    [[ $PG_CONFIG =~ ^/usr/lib/postgresql/([0-9]+)/ ]] || die "the .deb is only for Debian's servers."
    make -f "$ROOT/Makefile" deb
    dpkg-deb --extract "postgresql-${BASH_REMATCH[1]}-bloomx_"*.deb "$STAGE"
}

install_zip() {
    need_packages unzip
    make -f "$ROOT/Makefile" dist
    unzip -q bloomx-*.zip
    pgxs -C bloomx-*/ install DESTDIR="$STAGE"
}

install_clone() {
    git clone -q "file://$ROOT" clone
    pgxs -C clone install DESTDIR="$STAGE"
}

# readme_job PATTERN: the README's first block of SQL that matches.
readme_job() {
    PATTERN=$1 perl -0777 -ne 'print((grep { /$ENV{PATTERN}/ } /```sql\n(.*?)```/gs)[0] // die "no such job\n")' "$ROOT/README.md"
}

# expect ANSWER QUERY
expect() {
    local answer

    answer=$(sql -Atc "$2")
    [ "$answer" = "$1" ] || die "\"$2\" gives \"$answer\", not \"$1\"."
}

check_way() {
    find "$STAGE" -path "$BUILD" -prune -o -name 'bloomx*' -type f -exec rm {} +
    pgxs -C "$BUILD" install DESTDIR="$STAGE"
    start_server "fsync = off"
    sql -o /dev/null -c "CREATE EXTENSION bloomx; CREATE TABLE old AS SELECT generate_series(1, 1000) AS id;
        SELECT bloom_track('old', 'id'); CREATE TABLE stored AS SELECT bloom_agg(id) AS f FROM old"
    expect 1.0 "SELECT extversion FROM pg_extension WHERE extname = 'bloomx'"

    mkdir "$1"
    (cd "$1" && "install_$1") >install.log 2>&1 || die "installing failed:"$'\n'"$(tail -n 30 install.log)"
    sql -c 'ALTER EXTENSION bloomx UPDATE' -c 'INSERT INTO old VALUES (1001)' -c 'DELETE FROM old WHERE id = 1'
    expect "$(sed -n "s/^default_version = '\(.*\)'/\1/p" "$ROOT/bloomx.control")" \
        "SELECT extversion FROM pg_extension WHERE extname = 'bloomx'"
    expect 1001 "SELECT count(*) FROM generate_series(1, 1001) AS id WHERE bloom_seen('old_id_bloom', id)"
    expect 1000 "SELECT count(*) FROM generate_series(1, 1000) AS id, stored WHERE f @> id"

    sql -c "CREATE TABLE pages AS SELECT 'url' || generate_series(1, 1000) AS url, 'old' AS title;
        CREATE TABLE incoming AS SELECT 'url' || generate_series(901, 1100) AS url, 'new' AS title"
    expect 100 "SELECT $(readme_job 'CREATE TABLE seen' | sql -At | wc -l)"
    readme_job 'bloom_track\(' | sql -o /dev/null
    expect '1100|1100' 'SELECT count(*), count(DISTINCT url) FROM pages'
    stop_server fast
    rm -rf data
    echo "$1: updated a 1.0 database and ran both jobs"
}

[ $# -gt 0 ] || set -- deb zip clone
need_packages git
need_postgres
if ! can_build "$RELEASE_1_0"; then
    echo "Skipped the installs: building release 1.0 needs the git history and PostgreSQL 15 to 18"
    exit
fi
umask 022
enter_work_directory
stage_server
build_extension "$RELEASE_1_0"
for way in "$@"; do
    declare -F "install_$way" >/dev/null || die "usage: $0 [deb|zip|clone]..."
    check_way "$way"
done
