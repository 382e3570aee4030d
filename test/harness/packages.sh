# shellcheck shell=bash
# Installing what a command needs, and finding PostgreSQL.  To be sourced.

say() { printf '\n== %s\n' "$*"; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has_apt() { command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; }

is_installed() {
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        sudo "$@"
    fi
}

# need_packages NAME...: installs the Debian packages that are missing.  Callers take turns.
need_packages() {
    local name output missing=()

    if ! has_apt; then
        echo "This needs your system's counterparts of these Debian packages: $*"
        return
    fi
    for name in "$@"; do
        is_installed "$name" || missing+=("$name")
    done
    [ ${#missing[@]} -gt 0 ] || return 0

    say "Installing missing packages: ${missing[*]}"
    as_root true || die "that needs root. Ask for: apt-get install ${missing[*]}"
    output=$(as_root flock /var/lib/apt sh -c 'apt-get update -qq &&
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"' \
        sh "${missing[@]}" 2>&1) || die "apt-get failed:"$'\n'"$output"
}

# Debian's server package would create and start a cluster.  This tells it not to.
install_server() {
    local setting=/etc/postgresql-common/createcluster.d/bloomx.conf status=0

    is_installed "postgresql-$1" && return
    echo 'create_main_cluster = false' | as_root install -D -m 644 /dev/stdin "$setting" ||
        die "installing a server needs root. Ask for: apt-get install postgresql-$1"
    (need_packages "postgresql-$1") || status=$?
    as_root rm -f "$setting"
    return $status
}

# The newest server that is installed, or else the one that the distribution ships.
debian_server_version() {
    local version

    for version in 19 18 17 16 15; do
        if is_installed "postgresql-$version"; then
            echo "$version"
            return
        fi
    done
    /usr/share/postgresql-common/supported-versions 2>/dev/null | tail -n 1
}

# Sets PG_CONFIG, unless the user has, and makes sure that bloomx can be built against it.
need_postgres() {
    local version

    need_packages gcc libc6-dev make libxxhash-dev
    if [ -z "${PG_CONFIG:-}" ] && has_apt; then
        need_packages postgresql-common
        version=$(debian_server_version)
        [ "$version" -ge 15 ] ||
            die "this system ships PostgreSQL $version, and bloomx needs 15 to 19." \
                "Install one from https://apt.postgresql.org, or set PG_CONFIG."
        install_server "$version"
        need_packages "postgresql-server-dev-$version"
        PG_CONFIG=/usr/lib/postgresql/$version/bin/pg_config
    fi
    PG_CONFIG=$(command -v "${PG_CONFIG:-pg_config}") ||
        die "pg_config was not found. Install PostgreSQL 15 to 19 with its headers, or set PG_CONFIG."
    PG_CONFIG=$(realpath "$PG_CONFIG")
    [[ -x $("$PG_CONFIG" --bindir)/postgres && -f $("$PG_CONFIG" --pgxs) ]] ||
        die "$PG_CONFIG lacks the server or its development files."
}

# Debian has pg_repack for its own servers.  With any other, its test is skipped.
need_repack() {
    need_postgres
    if [[ $PG_CONFIG =~ ^/usr/lib/postgresql/([0-9]+)/ ]]; then
        need_packages "postgresql-${BASH_REMATCH[1]}-repack"
    fi
}
