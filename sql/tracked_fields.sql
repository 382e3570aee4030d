-- A probe of a filter on several columns reads each field as its column's type.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_fields;
SET search_path = tracked_fields, public;
CREATE TABLE t (n integer, at timestamptz);
SELECT bloom_track('t', 'n, at', 1e-9);
INSERT INTO t VALUES (1, '2026-01-01T00:00:00Z');

SELECT bloom_seen('t_n_at_bloom', bloom_key(n, at)), bloom_seen('t_n_at_bloom', bloom_key(n::bigint, at)) FROM t;
SELECT bloom_seen('t_n_at_bloom', bloom_key(1, '2026-01-01T00:00:00Z')),
       bloom_seen('t_n_at_bloom', bloom_key('1', '2026-01-01 01:00+01')),
       bloom_seen('t_n_at_bloom', bloom_key(2, '2026-01-01T00:00:00Z'));
SELECT bloom_seen_each('t_n_at_bloom', ARRAY[bloom_key(1, '2026-01-01T00:00:00Z'), bloom_key(1, '2026-01-02T00:00:00Z')]);
SELECT bloom_remember('t_n_at_bloom', bloom_key(1, '2026-01-01T00:00:00Z')),
       bloom_remember('t_n_at_bloom', bloom_key(3, '2026-01-01T00:00:00Z'));

-- A key that no row could have is an error.
SELECT key, outcome(format('SELECT bloom_seen(''t_n_at_bloom'', %s) FROM t', key)),
       outcome(format('SELECT bloom_remember(''t_n_at_bloom'', %s) FROM t', key))
FROM unnest(ARRAY['bloom_key(at, n)', 'bloom_key(n)', 'bloom_key(n, at, n)', $$bloom_key(n, 'soon')$$, 'n']) AS key;

DROP SCHEMA tracked_fields CASCADE;
