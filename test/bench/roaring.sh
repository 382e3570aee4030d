# shellcheck shell=bash disable=SC2153  # run.sh sets KEYS
# Dense integers in pg_roaringbitmap, which the server must have, and in a filter row of whole hashes.  To be sourced.

# Half of the numbers in a range are stored.  A bitmap is probed fastest with another bitmap.
bench_roaring() {
    local work='Dense integers' KEYS=$((KEYS < 9000000 ? KEYS : 9000000))
    local bitmap='rb_build_agg(id)' filter='bloom_agg(id, NULL, 0)'

    sql -c 'CREATE EXTENSION roaringbitmap' \
        -c "CREATE TABLE dense AS SELECT id FROM generate_series(1, 2 * $KEYS) AS id WHERE hashint4(id) < 0" \
        -c "CREATE TABLE asked AS SELECT abs(hashint4(-i) % (2 * $KEYS)) AS id FROM generate_series(1, 1000000) AS i" \
        -c "CREATE TABLE sets AS SELECT $bitmap AS bitmap, $filter AS f FROM dense" -c 'VACUUM (FREEZE, ANALYZE) dense, asked'
    queried "$work: size" '*pg_roaringbitmap' MB 'SELECT pg_column_size(bitmap) / 1e6 FROM sets'
    queried "$work: size" 'whole hashes' MB 'SELECT pg_column_size(f) / 1e6 FROM sets'
    repeat timed "$work: build" '*pg_roaringbitmap' '' "SELECT pg_column_size($bitmap) FROM dense"
    repeat timed "$work: build" 'whole hashes' '' "SELECT pg_column_size($filter) FROM dense"
    repeat warm "$work: a million probes" '*pg_roaringbitmap' "SELECT rb_andnot_cardinality($bitmap, (SELECT bitmap FROM sets)) FROM asked"
    repeat warm "$work: a million probes" 'whole hashes' 'SELECT count(*) FROM asked WHERE NOT bloom_contains((SELECT f FROM sets), id)'
    sql -c 'DROP TABLE dense, asked, sets'
}
