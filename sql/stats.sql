-- bloom_stats counts what a filter was asked and what it answered, and a monitor can test no key.
CREATE SCHEMA stats;
SET search_path = stats, public;
CREATE TABLE t AS SELECT generate_series(1, 100000) AS id;
SELECT bloom_unique('t', 'id', name => 'ids'), bloom_create_table('other');
CREATE VIEW counted AS
SELECT probes, found, remembered, skipped, unique_violations, waits, folds, since IS NOT NULL AS has_since
FROM bloom_stats WHERE filter = 'ids'::regclass;
TABLE counted;

-- Probes count alike in a batch, one by one and in an array.  A null is no probe.
SELECT count(*) FROM generate_series(99901, 100100) AS i WHERE bloom_seen('ids', i);
SELECT bloom_seen('ids', 1), bloom_seen('ids', NULL::bigint), bloom_seen_each('ids', ARRAY[2, 0, NULL]);
SELECT bloom_partitions('ids', 3);
TABLE counted;

-- So do claims, repeats among them, and the work of a transaction that rolls back.
SELECT bloom_stats_reset('ids');
INSERT INTO t SELECT i / 2 FROM generate_series(180002, 220001) AS i WHERE bloom_remember('ids', i / 2);
INSERT INTO t SELECT i / 2 FROM generate_series(220002, 240001) AS i WHERE bloom_remember('ids', i / 2);
INSERT INTO t SELECT i / 2 FROM generate_series(240002, 260001) AS i WHERE bloom_remember('ids', i / 2);
BEGIN;
SELECT bloom_remember_each('ids', ARRAY[-1, -1, 1, NULL]);
SELECT outcome('INSERT INTO t VALUES (1)');
ROLLBACK;
TABLE counted;

-- Lookups are in place until there is a copy.
SELECT bloom_stats_reset();
SET bloomx.cache_size = 0;
SELECT count(*) FROM t WHERE id <= 1000 AND bloom_seen('ids', id);
SELECT probes_from_copy, probes_in_place FROM bloom_stats WHERE filter = 'ids'::regclass;
RESET bloomx.cache_size;
SELECT count(*) FROM t WHERE bloom_seen('ids', id);
SELECT probes_from_copy > 125000 AS most_from_copy, probes_from_copy + probes_in_place AS total
FROM bloom_stats WHERE filter = 'ids'::regclass;

-- A load shows its progress, also to its own query, and an error takes that away.
SELECT bloom_load('other', $$SELECT i FROM generate_series(1, 70000) AS i
    WHERE i < 70000 OR (SELECT (filter, command, keys_read) = ('stats.other', 'load', 65536) AND percent_done IS NULL
                        FROM bloom_progress WHERE pid = pg_backend_pid() + i - 70000)$$);
BEGIN;
SELECT outcome($$SELECT bloom_load('other', 'SELECT 1 / 0')$$);
SELECT count(*) FROM bloom_progress;
COMMIT;

CREATE ROLE regress_monitor;
GRANT USAGE ON SCHEMA stats TO regress_monitor;
SET ROLE regress_monitor;
SELECT count(*), outcome($$SELECT bloom_table_stats('ids')$$) FROM bloom_stats WHERE filter = 'ids'::regclass;
RESET ROLE;
GRANT pg_monitor TO regress_monitor;
SET ROLE regress_monitor;
SELECT source, state, is_unique, bytes > 0 AS has_size, keys, probes
FROM bloom_tables JOIN bloom_stats USING (filter) WHERE filter = 'ids'::regclass;
SELECT outcome(statement), count(*) FROM unnest(ARRAY[
    $$SELECT bloom_seen('ids', 1)$$, $$SELECT bloom_remember('ids', 1)$$, $$SELECT bloom_partitions('ids', 1)$$,
    $$SELECT bloom_find(NULL::t, 'ids', 1)$$, $$SELECT bloom_check('ids')$$, 'TABLE ids', $$SELECT bloom_stats_reset('ids')$$
]) AS statement GROUP BY 1;
SELECT bloom_stats_reset();
RESET ROLE;
SELECT probes FROM counted;

SET client_min_messages = warning;
DROP SCHEMA stats CASCADE;
DROP ROLE regress_monitor;
