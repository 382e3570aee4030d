# shellcheck shell=bash
# Conditions that claim keys, alone and beside other transactions.  To be sourced.

# claimed_insert SUBJECT STATEMENT: times an insert into "claimed", and undoes it.
claimed_insert() {
    timed 'Insert with a join' "$1" "BEGIN; $2; ROLLBACK; BEGIN" "$2"
    sql -c 'VACUUM claimed, claimed_id_bloom'
}

# beside_commits LEVEL: times a batch at that isolation level, alone and beside 1,000 commits a second.
beside_commits() {
    local work="A large batch under $1" commits
    local batch="SELECT count(*) FROM offered_ids WHERE bloom_remember('claimed_ids', id)"

    timed "$work" '*alone' "BEGIN ISOLATION LEVEL $1" "$batch"
    sql -c 'VACUUM claimed_ids'
    pgbench -n -M prepared -R 1000 -T 600 -f - <<<"SELECT bloom_remember('claimed_ids', -(random() * 1e15)::bigint)" >/dev/null &
    commits=$!
    timed "$work" 'beside 1,000 commits a second' "BEGIN ISOLATION LEVEL $1" "$batch"
    kill "$commits"
    wait "$commits" || true
    sql -c 'VACUUM claimed_ids'
}

# beside_open SUBJECT STATEMENTS: times a writer of another filter while a transaction that has run them is open.
beside_open() {
    local writer="SELECT count(*) FROM generate_series(1, 100000) AS i WHERE bloom_remember('other_ids', i)"

    queried 'Claim 100,000 keys in another filter' "$1" ms "\\o /dev/null
        BEGIN; $2;
        \\o
        \\! for run in 1 2 3 4 5; do psql -Xq -c BEGIN -c '\\timing' -c \"$writer\" | awk '/^Time/ {print \$2}'; done | sort -n | sed -n 3p"
    sql -c 'VACUUM claimed_ids, other_ids'
}

bench_claims() {
    local KEYS=${CLAIM_ROWS:-4000000} rows='offered_ids JOIN owners USING (owner) WHERE id <= 1000000 + :half'

    rows=${rows/:half/$((KEYS / 2 - 500000))}" AND id > $((KEYS / 2 - 500000))"
    sql -c "CREATE TABLE offered_ids AS SELECT i::bigint AS id, i % 1000 AS owner FROM generate_series(1, $KEYS) AS i" \
        -c 'CREATE TABLE owners AS SELECT generate_series(0, 899) AS owner' \
        -c "CREATE TABLE claimed AS SELECT id FROM offered_ids WHERE id <= $KEYS / 2" \
        -c "SELECT bloom_track('claimed', 'id'), bloom_load(bloom_create_table('claimed_ids'), 'TABLE claimed'),
                   bloom_load(bloom_create_table('other_ids'), 'SELECT 0')" \
        -c 'VACUUM (ANALYZE) offered_ids, owners, claimed' >/dev/null
    for _ in $(seq "$REPEATS"); do
        claimed_insert '*from a materialized WITH' "WITH chosen AS MATERIALIZED (SELECT id FROM $rows)
            INSERT INTO claimed SELECT id FROM chosen WHERE bloom_remember('claimed_id_bloom', id)"
        claimed_insert 'as written' "INSERT INTO claimed SELECT id FROM $rows AND bloom_remember('claimed_id_bloom', id)"
        beside_commits 'REPEATABLE READ'
        beside_commits SERIALIZABLE
    done
    beside_open '*alone' 'SELECT'
    beside_open 'beside 330,000 exception blocks' "DO \$\$ BEGIN FOR i IN 1..330000 LOOP
        BEGIN PERFORM bloom_remember('claimed_ids', -i); EXCEPTION WHEN division_by_zero THEN NULL; END; END LOOP; END \$\$"
    beside_open 'beside 9 savepoints of 60,000 keys' "$(for i in $(seq 9); do
        echo "SAVEPOINT s; SELECT count(*) FROM generate_series(${i}00000, ${i}59999) AS i WHERE bloom_remember('claimed_ids', -i);"
    done) SELECT"
    sql -c 'DROP TABLE claimed_id_bloom, claimed_ids, other_ids, claimed, owners, offered_ids'
}
