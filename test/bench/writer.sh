# shellcheck shell=bash disable=SC2153  # run.sh sets WORK
# Tracking beside a writer.  To be sourced.

# longest_insert SUBJECT STATEMENT: times the statement, and the slowest insert of a writer beside it.
longest_insert() {
    local work="Beside a writer: $1" writer

    sql -c 'TRUNCATE writing' -c 'INSERT INTO writing DEFAULT VALUES'
    sql -Atc 'CALL write_until_stopped(NULL)' >"$WORK/longest" &
    writer=$!
    sleep 0.5
    timed "$work" '*the call' '' "$2"
    sleep 2
    sql -c 'DELETE FROM writing'
    wait $writer
    record "$work" 'the slowest insert' ms "$(cat "$WORK/longest")"
    queried "$work: missed" 'rows' keys "SELECT count(*) FROM users WHERE NOT bloom_seen('users_lower_email_bloom', lower(email))"
}

bench_writer() {
    local KEYS=${WRITER_ROWS:-30000000}

    sql <<SQL
CREATE TABLE users WITH (autovacuum_enabled = off) AS SELECT 'User' || generate_series(1, $KEYS) || '@example.com' AS email;
VACUUM (FREEZE, ANALYZE) users;
CHECKPOINT;
CREATE TABLE writing ();
CREATE OR REPLACE PROCEDURE write_until_stopped(INOUT longest float8) LANGUAGE plpgsql AS \$\$
DECLARE
    started timestamptz;
BEGIN
    WHILE EXISTS (TABLE writing) LOOP
        started := clock_timestamp();
        INSERT INTO users SELECT gen_random_uuid() FROM generate_series(1, 10);
        COMMIT;
        longest := greatest(longest, extract(epoch FROM clock_timestamp() - started) * 1000);
    END LOOP;
END \$\$;
SQL
    longest_insert bloom_track_concurrently "CALL bloom_track_concurrently('users', 'lower(email)')"
    longest_insert bloom_rebuild "SELECT bloom_rebuild('users_lower_email_bloom')"
    sql -c 'DROP TABLE users, users_lower_email_bloom, writing'
}
