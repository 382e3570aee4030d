-- Tracking a partitioned table.
CREATE TABLE events (tenant integer, id bigint) PARTITION BY LIST (tenant);
CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
INSERT INTO events SELECT 1, generate_series(1, 100);
SELECT bloom_track('events', 'tenant, id', 1e-6);
CREATE VIEW tally AS
SELECT count(*) AS keys, count(*) FILTER (WHERE NOT bloom_seen('events_tenant_id_bloom', bloom_key(tenant, id))) AS missed FROM events;

-- A direct insert, a later partition, and a row that moves.
INSERT INTO events_1 VALUES (1, 101);
CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
INSERT INTO events_2 SELECT 2, generate_series(1, 100);
SET session_replication_role = replica;
INSERT INTO events_2 VALUES (2, 101);
RESET session_replication_role;
UPDATE events SET tenant = 2, id = 500 WHERE tenant = 1 AND id = 1;
TABLE tally;

-- ATTACH with rows, with columns in another order and partitions of its own.
CREATE TABLE events_3 (id bigint, tenant integer) PARTITION BY HASH (id);
CREATE TABLE events_3a PARTITION OF events_3 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
INSERT INTO events_3 SELECT generate_series(1, 100), 3;
ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES IN (3);
INSERT INTO events_3a VALUES (101, 3);
TABLE tally;

-- A detached table no longer feeds the filter, and can come back.
ALTER TABLE events DETACH PARTITION events_3;
ALTER TABLE events DETACH PARTITION events_2 CONCURRENTLY;
INSERT INTO events_3 VALUES (102, 3);
INSERT INTO events_2 VALUES (2, 102);
SELECT bloom_seen_each('events_tenant_id_bloom', ARRAY[bloom_key(2, 102), bloom_key(3, 102)]) AS while_detached;
ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES IN (3);
ALTER TABLE events ATTACH PARTITION events_2 FOR VALUES IN (2);
TABLE tally;

-- Truncating a partition is a delete, even if it has a filter of its own.
SELECT bloom_track('events_1', 'id');
TRUNCATE events_1;
SELECT *, bloom_seen('events_tenant_id_bloom', bloom_key(1, 5)) AS in_parent, bloom_seen('events_1_id_bloom', 5) AS in_own FROM tally;
SELECT bloom_rebuild('events_tenant_id_bloom');
SELECT *, bloom_seen('events_tenant_id_bloom', bloom_key(1, 5)) AS in_parent FROM tally;
TRUNCATE events;
SELECT filter, source, keys FROM bloom_tables ORDER BY filter::text;

DROP VIEW tally;
DROP TABLE events_1_id_bloom;
SELECT bloom_untrack('events_tenant_id_bloom');
SELECT bloom_track('events', 'id');
DROP TABLE events_id_bloom;
SELECT count(*) AS triggers_left FROM pg_trigger WHERE tgname LIKE 'bloomx%' AND tgname <> 'bloomx_guard';
DROP TABLE events, events_tenant_id_bloom;
