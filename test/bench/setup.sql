CREATE TABLE results (keys bigint, work text, subject text, unit text, value float8, position serial);

-- Row i of a batch, when keys 1 to `stored` are there: even rows are new.
CREATE FUNCTION batch_key(i bigint, stored bigint) RETURNS text LANGUAGE sql IMMUTABLE
RETURN url(CASE WHEN i % 2 = 0 THEN i ELSE 1 + abs(hashint8extended(i, 1) % stored) END);

-- Refills `incoming` with a million rows that no earlier batch had, shuffled.
CREATE SEQUENCE batches START 1000;
CREATE UNLOGGED TABLE incoming (new_key text);
CREATE PROCEDURE next_batch(stored bigint) LANGUAGE sql AS $$
    TRUNCATE incoming;
    INSERT INTO incoming SELECT batch_key(batch * 1000000 + i, stored)
    FROM nextval('batches') AS batch, generate_series(1, 1000000) AS i ORDER BY random();
$$;

-- This process's address space in MB, now (VmSize) or at its peak (VmPeak).
-- Shared memory is mapped from the start, so growth is private memory.
CREATE FUNCTION address_space(field text) RETURNS float8 LANGUAGE sql
RETURN substring(pg_read_file('/proc/self/status') FROM field || ':\s*(\d+)')::float8 * 1024 / 1e6;

CREATE FUNCTION trues(answers boolean[]) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN cardinality(array_positions(answers, true));

-- Milliseconds for the third of three calls on an array that is in memory.
CREATE FUNCTION time_array_probe() RETURNS float8 LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    keys text[] := ARRAY(SELECT new_key FROM incoming);
    started timestamptz;
BEGIN
    FOR run IN 1..3 LOOP
        started := clock_timestamp();
        PERFORM bloom_contains_each((SELECT f FROM seen), keys);
    END LOOP;
    RETURN extract(epoch FROM clock_timestamp() - started) * 1000;
END $$;
