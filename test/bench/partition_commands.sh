# shellcheck shell=bash disable=SC2153  # run.sh sets WORK
# Costs that must not grow with the number of partitions, or with commands on them.  To be sourced.

# make_parts COUNT KIND: the table e, with a unique filter or with an index that is unique in each partition.
make_parts() {
    sql >/dev/null <<SQL
CREATE TABLE e (p integer, k bigint) PARTITION BY LIST (p);
SELECT format('CREATE TABLE e%s PARTITION OF e FOR VALUES IN (%1\$s)', generate_series(1, $1)) \\gexec
$([ "$2" = index ] && echo 'CREATE UNIQUE INDEX ON e (k, p)' || echo "SELECT bloom_unique('e', 'k')");
INSERT INTO e VALUES (1, 0);
VACUUM (ANALYZE) pg_class, pg_trigger, pg_inherits, pg_depend, pg_constraint;
SQL
}

drop_parts() { sql -c 'DROP TABLE IF EXISTS e, e_k_bloom'; }

NEW_ROW='INSERT INTO e VALUES (1, (random() * 1e18)::bigint)'

# after_command WORK SUBJECT COMMAND: a connection's insert after another connection has run the command.
after_command() { repeat timed "$1" "$2" "SET synchronous_commit = off; $NEW_ROW; $NEW_ROW;"$'\n'"\\! psql -Xqc \"$3\""$'\n' "$NEW_ROW"; }

row_stream() { PGOPTIONS='-c synchronous_commit=off' repeat transactions "$1" "$2" "$NEW_ROW" -c 2 -T 2; }

attach_one() {
    sql -c 'CREATE TABLE attached AS SELECT 0 AS p, -1::bigint AS k'
    timed 'Attach a partition to 5,000' "$1" "$NEW_ROW" 'ALTER TABLE e ATTACH PARTITION attached FOR VALUES IN (0)'
    sql -c 'DROP TABLE attached'
}

# many_parts KIND SUBJECT
many_parts() {
    local KEYS work='An insert into 5,000 partitions' noise

    for KEYS in 100 1000 5000; do
        drop_parts
        make_parts $KEYS "$1"
        [ $KEYS = 5000 ] || repeat timed "Truncate $KEYS partitions" "$2" '' 'TRUNCATE e'
    done
    repeat timed "$work: a connection's first" "$2" 'SET synchronous_commit = off' "$NEW_ROW"
    queried "$work: memory" "$2" MB "$NEW_ROW; SELECT sum(total_bytes) / 1e6 FROM pg_backend_memory_contexts"
    after_command "$work: after ANALYZE of one" "$2" 'INSERT INTO e2 VALUES (2, NULL); ANALYZE e2'
    after_command "$work: after CREATE FUNCTION" "$2" 'CREATE OR REPLACE FUNCTION one() RETURNS integer RETURN 1'
    row_stream "$work: in a stream" "$2"
    pgbench -n -R 10 -T 600 -f - <<<'CREATE TEMPORARY TABLE passing () ON COMMIT DROP' >/dev/null &
    noise=$!
    row_stream "$work: in a stream" "${2#\*}, beside new temporary tables"
    kill $noise
    wait $noise || true
    repeat attach_one "$2"
    repeat timed "Truncate $KEYS partitions" "$2" '' 'TRUNCATE e'
    drop_parts
}

pending_detach() {
    local KEYS=365 work='An insert into 365 partitions'

    make_parts $KEYS filter
    row_stream "$work" '*no detach'
    open_connection 'BEGIN; TABLE e'
    sql -c "SET statement_timeout = '1s'" -c 'ALTER TABLE e DETACH PARTITION e2 CONCURRENTLY' 2>/dev/null || true
    close_connections
    row_stream "$work" 'while a detach is pending'
    drop_parts
}

# switch_triggers COUNT MARK: as Rails does around its fixtures.  The figure is for each partition.
switch_triggers() {
    local KEYS=$1 commands

    make_parts "$1" filter
    commands=$(seq -f 'ALTER TABLE e%.0f DISABLE TRIGGER ALL;' "$1" && seq -f 'ALTER TABLE e%.0f ENABLE TRIGGER ALL;' "$1")
    queried "Disable and enable a partition's triggers" "$2among $1" ms "SELECT clock_timestamp() AS started \\gset
        BEGIN; $commands COMMIT;
        SELECT extract(epoch FROM clock_timestamp() - :'started') * 1000 / $1"
    drop_parts
}

# reloads TIMES: truncates a partition and loads the same keys, so many times.
reloads() { PGOPTIONS='-c synchronous_commit=off' latency 'TRUNCATE e2; INSERT INTO e2 SELECT 2, generate_series(1, 1000)' -M simple -t "$1" >/dev/null; }

reloaded_partition() {
    local KEYS=1000 work='A partition that is loaded again and again' times mark='*' total=0
    local probes="SELECT count(*) FROM generate_series(1, 100000) AS i WHERE bloom_seen('e_k_bloom', i % 1000)"

    make_parts 2 filter
    for times in 100 1500; do
        reloads $times
        total=$((total + times))
        repeat warm "$work: 100,000 probes" "$mark$total times" "$probes"
        queried "$work: size" "$mark$total times" MB "VACUUM e_k_bloom; SELECT pg_total_relation_size('e_k_bloom') / 1e6"
        mark=
    done
    work='Truncations under an old snapshot: an insert'
    open_connection 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1'
    row_stream "$work" '*before'
    PGOPTIONS='-c synchronous_commit=off' latency 'TRUNCATE e2' -t 4000 >/dev/null
    row_stream "$work" 'after 4,000'
    close_connections
    drop_parts
}

bench_commands() {
    many_parts index '*an index'
    many_parts filter bloom_unique
    pending_detach
    repeat switch_triggers 50 '*'
    repeat switch_triggers 365 ''
    reloaded_partition
}
