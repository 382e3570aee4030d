# shellcheck shell=bash disable=SC2153  # run.sh sets WORK
# Small tables, old snapshots, long transactions and partitions.  To be sourced.
#
# Each case has its own size, whatever ROWS is, and drops what it creates.

CONNECTIONS=()

# open_connection STATEMENTS: returns when they have run, and leaves the connection idle.
open_connection() {
    local input

    rm -f "$WORK/ready"
    exec {input}> >(PGAPPNAME=idle sql >/dev/null)
    CONNECTIONS+=("$input")
    printf '%s;\n%s\n' "$1" "\\! touch '$WORK/ready'" >&"$input"
    until [ -e "$WORK/ready" ]; do
        kill -0 $! 2>/dev/null || die "an idle connection has failed."
        sleep 0.02
    done
}

close_connections() {
    local input

    for input in "${CONNECTIONS[@]}"; do
        printf '\\q\n' >&"$input"
        exec {input}>&-
    done
    CONNECTIONS=()
}

# Half of each transaction's keys are new, and they come in no order.
edge_small_table() {
    local KEYS=1000000 work='Transaction of 100 integer keys'
    local keys="SELECT hashint8extended(batch_number(:first::bigint + i, $KEYS), 0) FROM generate_series(1, 100) AS i"

    sql >/dev/null <<SQL
CREATE TABLE filtered AS SELECT hashint8extended(generate_series(1, $KEYS), 0) AS id;
CREATE TABLE indexed AS TABLE filtered;
ALTER TABLE indexed ADD PRIMARY KEY (id);
SELECT bloom_create_table('ids', $KEYS), bloom_load('ids', 'TABLE filtered');
VACUUM (FREEZE, ANALYZE) indexed, filtered;
CHECKPOINT;
SQL
    for _ in $(seq "$REPEATS"); do
        transactions "$work" '*primary key' "INSERT INTO indexed $keys ON CONFLICT DO NOTHING" -t 2000
        transactions "$work" 'bloom_remember' \
            "INSERT INTO filtered SELECT id FROM ($keys OFFSET 0) AS batch (id) WHERE bloom_remember('ids', id)" -t 2000
    done
    sql -c 'DROP TABLE indexed, filtered, ids'
}

# write_keys SUBJECT: remembers $KEYS keys in a new table, 1,000 a transaction.
write_keys() {
    sql -c "SELECT bloom_create_table('written', $KEYS)" >/dev/null
    transactions 'Old snapshot: 1,000 keys' "$1" \
        "SELECT bloom_remember_each('written', ARRAY(SELECT :first::bigint + generate_series(1, 1000)))" -t $((KEYS / 1000))
    queried 'Old snapshot: size for a key' "$1" bytes "SELECT pg_total_relation_size('written')::float8 / $KEYS"
    sql -c 'DROP TABLE written'
}

edge_old_snapshot() {
    local KEYS=1500000

    repeat write_keys '*none held'
    open_connection 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1'
    repeat write_keys 'one held'
    close_connections
}

# Each run is a PL/pgSQL loop, so that no plan can batch its calls.
six_runs() {
    local work='Six runs of 250,000 calls in a transaction' runs

    sql -c "SELECT bloom_create_table('called', $KEYS)" >/dev/null
    runs=$(sql -Atc "SELECT time_calls('called', run * 250000, 250000) FROM generate_series(1, 6) AS run")
    record "$work" '*the first' ms "${runs%%$'\n'*}"
    record "$work" 'the last' ms "${runs##*$'\n'}"
    sql -c 'DROP TABLE called'
}

edge_long_transaction() {
    local KEYS=1500000

    repeat six_runs
}

# insert_rows SUBJECT TRACKED_TABLE TARGET_TABLE
insert_rows() {
    sql -c 'CREATE TABLE parent (id bigint) PARTITION BY RANGE (id)' -c 'CREATE TABLE child PARTITION OF parent DEFAULT' \
        -c "SELECT bloom_track('$2', 'id')" >/dev/null
    timed 'Insert into a partitioned table' "$1" '' "INSERT INTO $3 SELECT generate_series(1, $KEYS)"
    sql -c "DROP TABLE $2_id_bloom" -c 'DROP TABLE parent'
}

edge_partition_inserts() {
    local KEYS=500000

    repeat insert_rows '*through the parent' parent parent
    repeat insert_rows 'straight into the partition' parent child
    repeat insert_rows 'tracked on the partition' child parent
}

edge_many_partitions() {
    local KEYS=1000000 work='bloom_seen on a million rows' unseen="WHERE NOT bloom_seen('ids', id)"

    sql >/dev/null <<SQL
SELECT bloom_create_table('ids', $KEYS), bloom_load('ids', 'SELECT generate_series(1::bigint, $KEYS) * 2');
CREATE UNLOGGED TABLE whole AS SELECT generate_series(1::bigint, 1000000) AS id;
BEGIN;
CREATE TABLE split (id bigint) PARTITION BY HASH (id);
SELECT format('CREATE TABLE split_%s PARTITION OF split FOR VALUES WITH (MODULUS 500, REMAINDER %1\$s)', generate_series(0, 499)) \\gexec
INSERT INTO split TABLE whole;
COMMIT;
VACUUM (FREEZE, ANALYZE) whole, split;
SQL
    repeat warm "$work" '*one table' "SELECT count(*) FROM whole $unseen"
    repeat warm "$work" '500 partitions' "SELECT count(*) FROM split $unseen"
    peak_memory "$work: memory" '*one table' "SELECT count(*) FROM whole $unseen"
    peak_memory "$work: memory" '500 partitions' "SELECT count(*) FROM split $unseen"
    # The server needs memory of its own for each partition.
    peak_memory "$work: memory" '500 partitions, without the probe' 'SELECT count(*) FROM split WHERE id > 0'
    sql -c 'DROP TABLE ids, whole, split'
}

bench_edges() {
    edge_small_table
    edge_old_snapshot
    edge_long_transaction
    edge_partition_inserts
    edge_many_partitions
}
