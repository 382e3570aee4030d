-- A filter table of uuids takes text for a key, so that literals and parameters need no cast.
\pset format unaligned
\pset tuples_only on
\set a '''A0EEBC999C0B4EF8BB6D6BB9BD380A11'''
\set b '''{b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'''
CREATE TABLE t (id uuid);
SELECT bloom_unique('t', 'id', name => 'ids'), bloom_create_table('alone');
SELECT bloom_seen('ids', :a), count(*) FROM bloom_find(NULL::t, 'ids', :a);

PREPARE add_one AS INSERT INTO t SELECT $1::text::uuid WHERE bloom_remember('ids', $1) RETURNING id;
EXECUTE add_one(:a);
EXECUTE add_one('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11');
PREPARE look_up AS SELECT bloom_seen('ids', $1), bloom_partitions('ids', $1), bloom_find(NULL::t, 'ids', $1);
EXECUTE look_up(:a);
SELECT bloom_seen_each('ids', ARRAY[:a, :b, NULL]), (SELECT count(*) FROM bloom_find(NULL::t, 'ids', NULL));
SELECT key FROM unnest(ARRAY[:a, :b]) AS key WHERE NOT bloom_seen('ids', key);

-- One call can serve filters of both types.
SELECT bloom_remember('alone', :a::uuid), bloom_remember(bloom_create_table('words'), :b);
SELECT bloom_remember_each(filter, ARRAY[:a, :b]) FROM unnest('{alone,words}'::regclass[]) AS filter;
SELECT bloom_forget('alone', :b);
SELECT bloom_seen('alone', :b::uuid);

SELECT outcome($$SELECT bloom_remember('ids', 'no uuid')$$), outcome($$SELECT bloom_seen('ids', 1)$$);
DROP TABLE t, ids, alone, words;
