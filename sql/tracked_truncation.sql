-- Code that runs in the middle of a TRUNCATE, or truncates in the middle of a write, gets no wrong answer.
CREATE SCHEMA tracked_truncation;
SET search_path = tracked_truncation, public;
CREATE TABLE other ();
CREATE TABLE plain (key text);
CREATE TABLE kept (key text);
CREATE TABLE parted (key text) PARTITION BY LIST (key);
CREATE TABLE parted_a PARTITION OF parted FOR VALUES IN ('a');
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
SELECT bloom_track('plain', 'key') AS plain, bloom_track('kept', 'key', keep_deleted => true) AS kept,
       bloom_track('parted', 'key') AS parted;
INSERT INTO plain VALUES ('a');
INSERT INTO kept VALUES ('a');
INSERT INTO parted VALUES ('a');
CREATE VIEW contents AS
SELECT ARRAY(TABLE plain ORDER BY 1) AS plain, ARRAY(TABLE kept ORDER BY 1) AS kept, ARRAY(TABLE parted ORDER BY 1) AS parted,
       ARRAY[bloom_check('plain_key_bloom'), bloom_check('kept_key_bloom'), bloom_check('parted_key_bloom')]::text AS checks;

-- A trigger of the truncated table finds the old keys gone, though its name sorts before "bloomx".
CREATE FUNCTION refill() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($insert$INSERT INTO %I SELECT key FROM unnest('{a, b}'::text[]) AS key WHERE bloom_remember(%L, key)$insert$,
                   TG_ARGV[0], TG_ARGV[0] || '_key_bloom');
    RETURN NULL;
END $$;
CREATE TRIGGER after_truncate AFTER TRUNCATE ON plain EXECUTE FUNCTION refill('plain');
CREATE TRIGGER after_truncate AFTER TRUNCATE ON kept EXECUTE FUNCTION refill('kept');
CREATE TRIGGER after_truncate AFTER TRUNCATE ON parted EXECUTE FUNCTION refill('parted');
TRUNCATE plain, kept, parted;
TABLE contents;
CREATE TRIGGER after_truncate AFTER TRUNCATE ON parted_a EXECUTE FUNCTION refill('parted');
TRUNCATE parted_a;
TABLE contents;

-- A trigger of another table is refused until the filter has followed, and the refusal ends with the statement.
CREATE TRIGGER after_truncate AFTER TRUNCATE ON other EXECUTE FUNCTION refill('plain');
SELECT outcome('TRUNCATE other, plain') AS too_early, bloom_seen('plain_key_bloom', 'a') AS afterwards,
       outcome('TRUNCATE plain, other') AS late_enough;
TABLE contents;

-- The filter is truncated after the first row of an insert has been counted.
CREATE TABLE t (key integer);
SELECT bloom_track('t', 'key');
CREATE FUNCTION after_truncating(key integer) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    TRUNCATE t_key_bloom;
    RETURN key;
END $$;
INSERT INTO t SELECT CASE i WHEN 1 THEN i ELSE after_truncating(i) END FROM generate_series(1, 2) AS i;
SELECT outcome($$SELECT bloom_seen('t_key_bloom', 1)$$);
SELECT FROM bloom_repair('t_key_bloom');
SELECT bloom_seen_each('t_key_bloom', ARRAY[1, 2, 3]);

SET client_min_messages = warning;
DROP SCHEMA tracked_truncation CASCADE;
