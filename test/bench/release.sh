# shellcheck shell=bash disable=SC2034,SC2153  # run.sh sets WORK, and measure.sh reads INTO
# Measuring a part under an earlier commit and under this source.  To be sourced.
#
# Both run on the same data directory, so they share t.  They take turns, so that a slow
# spell of the machine does not fall on one alone.

# restart_from BINDIR: restarts the server from that installation.
restart_from() { unprivileged pg_ctl -D "$WORK/data" -l "$WORK/server.log" -p "$1/postgres" -m fast -t 300 -s restart; }

# switch_to BINDIR: the same, and creates that installation's bloomx.
switch_to() {
    sql -c 'DROP EXTENSION bloomx CASCADE'
    restart_from "$1"
    sql -c 'CREATE EXTENSION bloomx'
}

# The earlier commit's figures go into a table of their own.
measure_earlier() {
    echo "Under $AGAINST:"
    switch_to "$EARLIER_BINDIR"
    INTO=earlier_results "bench_$1"
}

# measure_both PART: the one that goes second finds a used machine, so the order alternates.
measure_both() {
    local turn

    for ((turn = 0; turn < ${TURNS:-1}; turn++)); do
        ((turn % 2 == 1)) || measure_earlier "$1"
        echo "Under this source:"
        switch_to "$BINDIR"
        "bench_$1"
        ((turn % 2 == 0)) || measure_earlier "$1"
    done
    switch_to "$BINDIR"
}
