-- If a tracked filter has the name that a new one needs, the error says what that filter tracks, and what to do.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_name_taken;
SET search_path = tracked_name_taken, public;
CREATE FUNCTION refusal(statement text, OUT state text, OUT detail text, OUT hint text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS state = RETURNED_SQLSTATE, detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
END $$;

-- The filter keeps deleted keys, and so cannot be unique.
CREATE TABLE jobs AS SELECT 1 AS k;
SELECT bloom_track('jobs', 'k', keep_deleted => true);
SELECT state, detail ~ '\mjobs\M', hint ~ 'bloom_rebuild' AND hint ~ 'keep_deleted'
FROM refusal($$SELECT bloom_unique('jobs', 'k')$$);
DO $$ BEGIN PERFORM bloom_rebuild('jobs_k_bloom', keep_deleted => false); END $$;
SELECT bloom_unique('jobs', 'k'), outcome('INSERT INTO jobs VALUES (1)');

-- The filter follows a table that was renamed away.
CREATE TABLE model AS SELECT 1 AS k;
SELECT bloom_unique('model', 'k');
ALTER TABLE model RENAME TO model_backup;
CREATE TABLE model AS SELECT 2 AS k;
SELECT state, detail ~ 'model_backup', hint ~ 'DROP TABLE \S*model_k_bloom' FROM refusal($$SELECT bloom_unique('model', 'k')$$);
SELECT state, detail ~ 'model_backup', hint ~ 'DROP TABLE \S*model_k_bloom' FROM refusal($$SELECT bloom_track('model', 'k')$$);
DROP TABLE model_k_bloom;
SELECT bloom_unique('model', 'k'), outcome('INSERT INTO model VALUES (1)'), outcome('INSERT INTO model VALUES (2)');

-- The filter follows what is now the first partition.
CREATE TABLE events AS SELECT 1 AS p, 1 AS k;
SELECT bloom_unique('events', 'k');
ALTER TABLE events RENAME TO events_1;
CREATE TABLE events (LIKE events_1) PARTITION BY LIST (p);
ALTER TABLE events ATTACH PARTITION events_1 FOR VALUES IN (1);
CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
SELECT state, detail ~ 'events_1', hint ~ 'DROP TABLE \S*events_k_bloom' FROM refusal($$SELECT bloom_unique('events', 'k')$$);
DROP TABLE events_k_bloom;
SELECT bloom_unique('events', 'k'), outcome('INSERT INTO events VALUES (2, 1)');

DROP SCHEMA tracked_name_taken CASCADE;
