# PostgreSQL with bloomx installed, and preloaded in each new data directory.
#
#   docker build --build-arg BASE=postgres:17-bookworm -t bloomx .
#
# The base can be any of the official images that are made from Debian, which set PG_MAJOR.
ARG BASE=postgres:18
FROM $BASE

COPY Makefile bloomx.control /tmp/bloomx/
COPY sql/bloomx--*.sql /tmp/bloomx/sql/
COPY src /tmp/bloomx/src

# The server is held, since newer headers would otherwise upgrade it.  All that is installed here goes again.
# The headers must be named for that, because Debian never removes a server's packages by itself.
RUN set -eux; \
    apt-mark showmanual >/tmp/manual; \
    apt-mark hold "postgresql-$PG_MAJOR"; \
    apt-get update; \
    apt-get install -y --no-install-recommends gcc libc6-dev make libxxhash-dev "postgresql-server-dev-$PG_MAJOR"; \
    export PG_CONFIG="/usr/lib/postgresql/$PG_MAJOR/bin/pg_config"; \
    make -C /tmp/bloomx clean; \
    make -C /tmp/bloomx -j "$(nproc)" install; \
    echo "shared_preload_libraries = 'bloomx'" >>"$("$PG_CONFIG" --sharedir)/postgresql.conf.sample"; \
    apt-mark auto '.*' >/dev/null; \
    xargs apt-mark manual </tmp/manual >/dev/null; \
    apt-get purge -y --auto-remove -o APT::AutoRemove::RecommendsImportant=false -o APT::AutoRemove::SuggestsImportant=false \
        "postgresql-server-dev-$PG_MAJOR"; \
    apt-mark unhold "postgresql-$PG_MAJOR"; \
    apt-get clean; \
    rm -rf /tmp/bloomx /tmp/manual /var/lib/apt/lists/*
