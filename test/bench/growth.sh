# shellcheck shell=bash
# A filter table that outgrows its n, beside one that was created for all its keys.  To be sourced.

# feed SUBJECT N: gives a new table $KEYS keys, 1,000 a transaction, and times the last tenth apart.
feed() {
    local call="SELECT bloom_remember_each('fed', ARRAY(SELECT :first::bigint + generate_series(1, 1000)))"

    sql -c "SELECT bloom_create_table('fed', $2)" -c CHECKPOINT >/dev/null
    transactions 'Growth: a call, first nine tenths' "$1" "$call" -t $((KEYS * 9 / 10000))
    transactions 'Growth: a call, last tenth' "$1" "$call" -t $((KEYS / 10000))
    queried 'Growth: size' "$1" MB "VACUUM fed; SELECT pg_total_relation_size('fed') / 1e6"
    sql -c 'DROP TABLE fed'
}

bench_growth() {
    local KEYS=${GROWTH_ROWS:-30000000}

    feed '*created for all keys' "$KEYS"
    feed 'created for 1,000' 1000
}
