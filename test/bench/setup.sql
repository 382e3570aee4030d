CREATE TABLE results (keys bigint, work text, subject text, unit text, value float8, position serial);
CREATE TABLE earlier_results (LIKE results INCLUDING DEFAULTS);

-- The number of the key in row i of a batch, when keys 1 to `stored` are there.
-- Half of the rows are new, in no pattern that a processor could predict.
CREATE FUNCTION batch_number(i bigint, stored bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN hashint8extended(i, 2) < 0 THEN i ELSE 1 + abs(hashint8extended(i, 1) % stored) END;

CREATE FUNCTION batch_key(i bigint, stored bigint) RETURNS text LANGUAGE sql IMMUTABLE
RETURN url(batch_number(i, stored));

-- Refills `incoming` with a million rows, whose new keys no earlier batch had.
CREATE SEQUENCE batches START 1000;
CREATE UNLOGGED TABLE incoming (new_key text);
CREATE PROCEDURE next_batch(stored bigint) LANGUAGE sql AS $$
    TRUNCATE incoming;
    INSERT INTO incoming SELECT url(number)
    FROM (SELECT batch_number(batch * 1000000 + i, stored)
          FROM nextval('batches') AS batch, generate_series(1, 1000000) AS i OFFSET 0) AS numbers (number);
$$;

-- A process's address space in MB: all of it now (VmSize) or at its peak (VmPeak), or the private
-- part that is resident (RssAnon).  Shared buffers are mapped from the start, so growth is private memory.
CREATE FUNCTION address_space(field text, pid integer DEFAULT pg_backend_pid()) RETURNS float8 LANGUAGE sql
RETURN substring(pg_read_file(format('/proc/%s/status', pid)) FROM field || ':\s*(\d+)')::float8 * 1024 / 1e6;

-- The pages that this transaction has read of a table, its TOAST table and their indexes.
CREATE FUNCTION blocks_fetched(relation regclass) RETURNS numeric LANGUAGE sql AS $$
    WITH heaps (id) AS (SELECT unnest(ARRAY[oid, reltoastrelid]) FROM pg_class WHERE oid = relation)
    SELECT sum(pg_stat_get_xact_blocks_fetched(id))
    FROM (TABLE heaps UNION SELECT indexrelid FROM pg_index JOIN heaps ON indrelid = id) AS parts;
$$;

CREATE FUNCTION trues(answers boolean[]) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN cardinality(array_positions(answers, true));

-- Milliseconds for remembering consecutive keys, one a call.
CREATE FUNCTION time_calls(filter regclass, first integer, calls integer) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    started timestamptz := clock_timestamp();
BEGIN
    FOR key IN first .. first + calls - 1 LOOP
        PERFORM bloom_remember(filter, key);
    END LOOP;
    RETURN extract(epoch FROM clock_timestamp() - started) * 1000;
END $$;

CREATE FUNCTION rounded(value float8) RETURNS numeric LANGUAGE sql IMMUTABLE
RETURN round(value::numeric, CASE WHEN value >= 100 OR value = round(value) THEN 0 WHEN value >= 10 THEN 1 ELSE 2 END);

CREATE VIEW medians AS
SELECT keys, work, ltrim(subject, '*') AS subject, unit, percentile_cont(0.5) WITHIN GROUP (ORDER BY value) AS value,
       subject LIKE '*%' AS is_baseline, min(position) AS position
FROM results GROUP BY keys, work, results.subject, unit;

-- The processor time that this connection has used, to within a tick of the clock.
CREATE FUNCTION cpu_ms() RETURNS float8 LANGUAGE sql
RETURN split_part(pg_read_file('/proc/self/schedstat'), ' ', 1)::float8 / 1e6;

-- A different integer for each i, in no useful order.
CREATE FUNCTION scattered(i bigint) RETURNS bigint LANGUAGE sql IMMUTABLE RETURN hashint8extended(i, i >> 32);
