-- A table cannot join a tracked one in the middle of a statement that writes to it, whose rows no trigger would see.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA attach_while_writing;
SET search_path = attach_while_writing, public;
CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
CREATE TABLE e9 (LIKE e);
CREATE TABLE nested (LIKE e) PARTITION BY LIST (k);
CREATE TABLE nested_rest PARTITION OF nested DEFAULT;
INSERT INTO e VALUES (1, 1);
SELECT bloom_unique('e', 'k');
CREATE FUNCTION attach(partition text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE e ATTACH PARTITION %I FOR VALUES IN (9)', partition);
END $$;

BEGIN;
SELECT outcome($$WITH i AS (INSERT INTO e9 VALUES (9, 1), (9, 2)) SELECT attach('e9')$$);
SELECT count(*) FROM e;
SELECT bloom_check('e_k_bloom');
ROLLBACK;

-- The same holds for a partition of the table that is attached.
BEGIN;
SELECT outcome($$WITH i AS (INSERT INTO nested_rest VALUES (9, 1), (9, 2)) SELECT attach('nested')$$);
SELECT count(*) FROM e;
SELECT bloom_check('e_k_bloom');
ROLLBACK;

-- A write that has ended is no obstacle.
BEGIN;
INSERT INTO e9 VALUES (9, 2);
SELECT outcome($$SELECT attach('e9')$$);
COMMIT;
SELECT bloom_seen_each('e_k_bloom', ARRAY[1, 2, 3]), bloom_check('e_k_bloom');

DROP SCHEMA attach_while_writing CASCADE;
