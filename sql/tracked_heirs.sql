-- A filter misses the rows of a table that inherits from its source, so it is stale for as long as there is one.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_heirs;
SET search_path = tracked_heirs, public;
CREATE TABLE u AS SELECT 1 AS k;
SELECT bloom_unique('u', 'k');
CREATE VIEW standing AS
SELECT state, outcome($$SELECT bloom_seen('u_k_bloom', 2)$$) AS probe, outcome('INSERT INTO u VALUES (1)') AS duplicate
FROM bloom_tables WHERE filter = 'u_k_bloom'::regclass;
TABLE standing;

CALL set_event_triggers('DISABLE');
CREATE TABLE heir () INHERITS (u);
CALL set_event_triggers('ENABLE ALWAYS');
INSERT INTO heir VALUES (2);
TABLE standing;
\c
SET client_min_messages = error;
SET search_path = tracked_heirs, public;
TABLE standing;
DROP TABLE heir;
TABLE standing;

-- The server does not change the parent's row in pg_class for a second heir.
CREATE TABLE adopted AS SELECT 2 AS k;
CALL set_event_triggers('DISABLE');
ALTER TABLE adopted INHERIT u;
CALL set_event_triggers('ENABLE ALWAYS');
TABLE standing;
ALTER TABLE adopted NO INHERIT u;
TABLE standing;
SELECT bloom_seen_each('u_k_bloom', ARRAY[1, 2]);

DROP SCHEMA tracked_heirs CASCADE;
