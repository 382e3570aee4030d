-- A function's own settings can change its results, so a change to them makes a filter on it stale.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_function_settings;
SET search_path = tracked_function_settings, public;
CREATE FUNCTION hour_of(at timestamptz) RETURNS integer LANGUAGE sql IMMUTABLE SET timezone = 'UTC'
RETURN extract(hour FROM at);
CREATE TABLE t AS SELECT timestamptz '2026-01-01 01:00+00' AS at;
SELECT bloom_track('t', 'hour_of(at)', name => 'hours');
CREATE VIEW standing AS
SELECT state, outcome($$SELECT bloom_seen('hours', 1)$$) AS probe FROM bloom_tables WHERE filter = 'hours'::regclass;
TABLE standing;

ALTER FUNCTION hour_of SET timezone = 'Asia/Tokyo';
TABLE standing;
DO $$ BEGIN PERFORM bloom_repair('hours'); END $$;
SELECT state, bloom_seen_each('hours', ARRAY[1, 10]) FROM standing;

SET timezone = 'UTC';
ALTER FUNCTION hour_of RESET timezone;
TABLE standing;
DO $$ BEGIN PERFORM bloom_repair('hours'); END $$;
SELECT state, bloom_seen_each('hours', ARRAY[1, 10]) FROM standing;

-- Its cost changes no result.
ALTER FUNCTION hour_of COST 5;
TABLE standing;

DROP SCHEMA tracked_function_settings CASCADE;
