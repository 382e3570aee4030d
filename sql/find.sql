-- bloom_find gives the rows of the plain query, from the partitions that bloom_partitions names.
CREATE SCHEMA lookups;
SET search_path = lookups, public;
\pset format unaligned
\pset tuples_only on

-- A range of days, of which one is divided by list and one by hash.  The columns differ in order.
CREATE TABLE orders (gone integer, day integer, shop text, id integer, code char(4)) PARTITION BY RANGE (day);
ALTER TABLE orders DROP gone;
CREATE TABLE early (code char(4), id integer, shop text, day integer);
ALTER TABLE orders ATTACH PARTITION early FOR VALUES FROM (0) TO (3);
CREATE TABLE middle PARTITION OF orders FOR VALUES FROM (3) TO (6) PARTITION BY LIST (shop);
CREATE TABLE middle_a PARTITION OF middle FOR VALUES IN ('a');
CREATE TABLE middle_other PARTITION OF middle DEFAULT;
CREATE TABLE late PARTITION OF orders DEFAULT PARTITION BY HASH (id);
CREATE TABLE late_0 PARTITION OF late FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE late_1 PARTITION OF late FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE FUNCTION add_orders(first integer, last integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO orders SELECT i % 9, (ARRAY['a', 'b,\', NULL, 'A'])[i % 4 + 1], i / 3, i % 50 FROM generate_series(first, last) AS i$$;
SELECT FROM add_orders(1, 60000);
CREATE INDEX ON orders (id);
SELECT bloom_track('orders', 'id', name => 'ids'), bloom_track('orders', 'lower(shop), id', name => 'pairs'),
       bloom_track('orders', 'code', name => 'codes');
ANALYZE orders;

-- The number of keys for which anything differs from the plain query, and the number of rows.
CREATE VIEW differences AS
SELECT count(*) FILTER (WHERE ARRAY(SELECT o FROM bloom_find(NULL::orders, 'ids', k) AS o ORDER BY o) <> plain
                           OR ARRAY(SELECT o FROM bloom_find(NULL::orders, 'pairs', bloom_key('b,\', k)) AS o ORDER BY o)
                              <> ARRAY(SELECT o FROM unnest(plain) AS o WHERE shop = 'b,\' ORDER BY o)),
       sum(cardinality(plain))
FROM generate_series(-1, 40) AS k, LATERAL (SELECT ARRAY(SELECT o FROM orders AS o WHERE id = k ORDER BY o)) AS p (plain);
CREATE VIEW misplaced AS
SELECT count(*) FROM generate_series(-1, 40) AS k
WHERE ARRAY(SELECT bloom_partitions('ids', k)::oid) <> ARRAY(SELECT DISTINCT tableoid FROM orders WHERE id = k ORDER BY 1);

SELECT * FROM differences, misplaced;
SELECT bloom_partitions('ids', 1);
SELECT * FROM bloom_find(NULL::orders, 'pairs', bloom_key('a', 1));
SELECT count(*) FROM bloom_find(NULL::orders, 'codes', '7');
SELECT count(*) FROM bloom_find(NULL::orders, 'ids', NULL::bigint), bloom_partitions('ids', NULL::bigint);

-- They follow changes: the transaction's own, those in the log, and those to the partitions.
BEGIN;
SELECT FROM add_orders(1, 30);
UPDATE orders SET day = (day + 4) % 9 WHERE id < 20 AND day % 2 = 0;
DELETE FROM orders WHERE id IN (21, 22) AND day <> 3;
SELECT * FROM differences, misplaced;
COMMIT;
SELECT * FROM differences, misplaced;
TRUNCATE middle_a;
ALTER TABLE late DETACH PARTITION late_1;
ALTER TABLE early RENAME TO first;
ALTER TABLE orders RENAME id TO number;
SELECT * FROM differences, misplaced;
ALTER TABLE orders RENAME number TO id;

-- It uses the partition's index, and locks no other partition.
\c
SET search_path = lookups, public;
BEGIN;
SELECT count(*) FROM bloom_find(NULL::orders, 'ids', 3000);
SELECT relname, pg_stat_get_xact_numscans(c.oid) FROM pg_locks JOIN pg_class AS c ON c.oid = relation
WHERE pid = pg_backend_pid() AND relispartition AND relkind = 'r' ORDER BY 1;
COMMIT;

-- The rights and the policies are the parent's alone.
CREATE ROLE regress_finder;
GRANT USAGE ON SCHEMA lookups TO regress_finder;
CREATE FUNCTION as_finder(statement text) RETURNS text LANGUAGE sql SET role = regress_finder RETURN outcome(statement);
GRANT SELECT (id) ON orders TO regress_finder;
GRANT SELECT ON first, ids TO regress_finder;
SELECT as_finder($$SELECT id FROM bloom_find(NULL::orders, 'ids', -1)$$);
REVOKE ALL ON first, ids FROM regress_finder;
GRANT SELECT ON orders TO regress_finder;
SELECT as_finder($$SELECT bloom_partitions('ids', 1)$$);
ALTER TABLE first ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER VIEW differences SET (security_invoker);
GRANT SELECT ON differences TO regress_finder;
CREATE TABLE shops AS SELECT 'b,\' AS name;
GRANT SELECT ON shops TO regress_finder;
SET ROLE regress_finder;
TABLE differences;
RESET ROLE;
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY some_shops ON orders USING (shop IN (TABLE shops) OR orders::text LIKE '(0,%');
SET ROLE regress_finder;
TABLE differences;
SET row_security = off;
SELECT bloom_find(NULL::orders, 'ids', 1);
RESET ROLE;

-- Each call sees the rows so far, also in a table that the transaction has truncated.
CREATE TABLE few (key integer, note text);
SELECT bloom_track('few', 'key'), bloom_track('few', 'bloom_key(key)', name => 'wrapped_keys'),
       bloom_track('few', 'bloom_key(note)', name => 'wrapped_notes');
BEGIN;
TRUNCATE few;
DO $$ BEGIN
    FOR i IN 1 .. 3 LOOP
        INSERT INTO few SELECT 7, 'a,b' WHERE NOT EXISTS (SELECT FROM bloom_find(NULL::few, 'few_key_bloom', 7));
    END LOOP;
END $$;
COMMIT;
SELECT count(*) FROM few;

-- The key may be bloom_key of one column.
SELECT * FROM bloom_find(NULL::few, 'wrapped_keys', bloom_key(7)), bloom_find(NULL::few, 'wrapped_notes', bloom_key('a,b'::text)) AS other;

-- A table that has grown since the last call is read by its index.
ALTER TABLE few SET (autovacuum_enabled = off);
INSERT INTO few SELECT generate_series(8, 66);
CREATE INDEX few_index ON few (key);
ANALYZE few;
SELECT count(*) FROM generate_series(1, 10) AS i, bloom_find(NULL::few, 'few_key_bloom', 7 + i % 2);
INSERT INTO few SELECT generate_series(100, 100000);
BEGIN;
SELECT pg_stat_get_xact_numscans('few_index'::regclass) AS before \gset
SELECT key FROM bloom_find(NULL::few, 'few_key_bloom', 7);
SELECT pg_stat_get_xact_numscans('few_index'::regclass) - :before;
COMMIT;

-- A table without partitions is its own.
CREATE TABLE plain AS SELECT md5('a')::uuid AS id;
SELECT bloom_unique('plain', 'id');
SELECT bloom_partitions('plain_id_bloom', id), bloom_find(NULL::plain, 'plain_id_bloom', id) FROM plain;

-- Schemas may swap their names between two calls.
CREATE SCHEMA lookups_a CREATE TABLE t (id integer, body text);
CREATE SCHEMA lookups_b CREATE TABLE t (id integer, body integer);
INSERT INTO lookups_a.t VALUES (1, 'text');
INSERT INTO lookups_b.t VALUES (1, 2000000000);
SELECT * FROM bloom_unique('lookups_a.t', 'id');
SELECT * FROM bloom_find(NULL::lookups_a.t, 'lookups_a.t_id_bloom', 1);
ALTER SCHEMA lookups_a RENAME TO lookups_c;
ALTER SCHEMA lookups_b RENAME TO lookups_a;
SELECT * FROM bloom_find(NULL::lookups_c.t, 'lookups_c.t_id_bloom', 1);

SELECT bloom_track('plain', 'id', keep_deleted => true, name => 'kept');
SELECT bloom_partitions('kept', md5('a')::uuid);
SELECT bloom_find(NULL::plain, 'ids', 1);
SELECT bloom_find(NULL::integer, 'ids', 1);
SELECT bloom_find(NULL::orders, 'ids', 'a');

SET client_min_messages = warning;
DROP SCHEMA lookups, lookups_a, lookups_c CASCADE;
DROP ROLE regress_finder;
