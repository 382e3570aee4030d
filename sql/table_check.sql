-- bloom_check finds damage of every kind, and bloom_repair mends it in a tracked filter.
CREATE SCHEMA table_check;
SET search_path = table_check, public;
SET client_min_messages = error;

-- Each filter has the keys 1 to 2,000 in its segments, and 30 more in its log.
CREATE TABLE t (id integer);
CREATE TABLE parted (id integer) PARTITION BY HASH (id);
CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO t SELECT generate_series(1, 2000);
INSERT INTO parted TABLE t;
CREATE TABLE filters AS
SELECT unnest(ARRAY[bloom_track('t', 'id', name => 'plain'), bloom_track('parted', 'id', name => 'partitioned'),
                    bloom_track('t', 'id', keep_deleted => true, name => 'kept'),
                    bloom_track('t', 'id', 1e-9, name => 'bits'), bloom_create_table('alone')]) AS filter;
SELECT bloom_load('alone', 'TABLE t');
INSERT INTO t SELECT generate_series(2001, 2030);
INSERT INTO parted SELECT generate_series(2001, 2030);
SELECT trues(bloom_remember_each('alone', ARRAY(SELECT generate_series(2001, 2030))));

-- SQL cannot change or remove a row of any filter.
SELECT filter, outcome(format('DELETE FROM %s WHERE bucket = 2147483647', filter)) AS delete,
       outcome(format('UPDATE %s SET checksum = 0', filter)) AS update, checked.*
FROM filters, bloom_check(filter) AS checked;

CREATE PROCEDURE drop_guard(filter regclass) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT string_agg(format('DROP TRIGGER %I ON %s', tgname, filter), ';') FROM pg_trigger WHERE tgrelid = filter);
END $$;

-- What bloom_check returns, or the SQLSTATE of its error.
CREATE FUNCTION checked(filter regclass) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN bloom_check(filter);
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$;

-- Damages a filter, and returns the result of a check.  It adds "mended" if a repair then leaves
-- the right keys and passes a check.  All of this is rolled back.
CREATE FUNCTION trial(filter regclass, damage text, OUT result text) LANGUAGE plpgsql AS $$
BEGIN
    CALL drop_guard(filter);
    EXECUTE format(damage, filter);
    result := checked(filter);
    IF filter::text NOT LIKE '%alone' THEN
        PERFORM bloom_repair(filter);
        IF checked(filter) = '(0,0)' AND bloom_seen_each(filter, ARRAY[0, 1, 2000, 2030]) = '{f, t, t, t}' THEN
            result := result || ' mended';
        END IF;
    END IF;
    RAISE division_by_zero;
EXCEPTION WHEN division_by_zero THEN
END $$;

-- A filter that stands alone has no stamps, and no source by which to miss its log or all its rows.
CREATE TABLE damages (name text, statement text);
INSERT INTO damages VALUES
    ('none', 'SELECT'),
    ('no metadata', 'DELETE FROM %s WHERE (segment, bucket) = (-1, 3)'),
    ('no last segment', 'DELETE FROM %1$s WHERE segment = (SELECT max(segment) FROM %1$s)'),
    ('no log', 'DELETE FROM %s WHERE bucket = 2147483647'),
    ('no stamps', 'DELETE FROM %s WHERE segment = -2'),
    ('no rows', 'DELETE FROM %s'),
    ('second metadata', 'INSERT INTO %1$s SELECT -1, 3, entry + 1, checksum, filter, hashes FROM %1$s WHERE (segment, bucket) = (-1, 3)'),
    ('extra segment', 'INSERT INTO %1$s SELECT segment + 1, bucket, entry, checksum, filter, hashes FROM %1$s ORDER BY 1 DESC LIMIT 1'),
    ('extra run', 'INSERT INTO %1$s SELECT -1, bucket, entry + 400, checksum, filter, hashes FROM %1$s WHERE bucket = 2147483647'),
    ('extra row of no kind', 'INSERT INTO %s VALUES (-7, 0, 0, 0, NULL, NULL)'),
    ('altered metadata', 'UPDATE %s SET hashes = set_byte(hashes, 0, get_byte(hashes, 0) # 1) WHERE (segment, bucket) = (-1, 3)'),
    ('altered segment', 'UPDATE %s SET filter = bloom_new(1) WHERE segment >= 0'),
    ('emptied segment', 'UPDATE %s SET filter = NULL, hashes = NULL WHERE segment >= 0'),
    ('altered run', 'UPDATE %s SET hashes = coalesce(hashes, '''') || ''x'' WHERE bucket = 2147483647'),
    ('altered checksum', 'UPDATE %s SET checksum = checksum # 1 WHERE bucket = 2147483647'),
    ('altered stamp', 'UPDATE %s SET entry = entry + 1 WHERE segment = -2');
SELECT name, trial('plain', statement) AS plain, trial('partitioned', statement) AS partitioned,
       trial('kept', statement) AS kept, trial('bits', statement) AS bits, trial('alone', statement) AS alone
FROM damages;

-- A large filter has several segments, and runs beside their bases.  A check notices the loss of any of them.
CREATE TABLE large AS SELECT generate_series(1, 300000) AS id;
SELECT bloom_track('large', 'id', name => 'large_plain') AS plain, bloom_create_table('large_alone') AS alone,
       bloom_load('large_alone', 'TABLE large');
DO $$
BEGIN
    FOR low IN 300001..318000 BY 6000 LOOP
        INSERT INTO large SELECT generate_series(low, low + 5999);
        PERFORM bloom_remember_each('large_alone', ARRAY(SELECT generate_series(low, low + 5999)));
        COMMIT;
    END LOOP;
END $$;
SELECT name, trial('large_plain', statement) AS plain, trial('large_alone', statement) AS alone
FROM (VALUES ('no base', 'entry & 4294967295 = 0'), ('no run', 'entry & 4294967295 > 0')) AS rows (name, condition),
     format('DELETE FROM %%s WHERE segment = 13 AND %s', condition) AS statement;

-- Counts are made wrong, with every checksum right, by putting the filters' earlier rows back.
-- Meanwhile 5 keys have come, 3 have gone, 2 have gained a row, and 1 has lost one of its two.
INSERT INTO t VALUES (100);
INSERT INTO parted VALUES (100);
CREATE TABLE earlier AS
SELECT tableoid AS origin, * FROM plain UNION ALL SELECT tableoid, * FROM partitioned UNION ALL
SELECT tableoid, * FROM kept UNION ALL SELECT tableoid, * FROM bits;
DELETE FROM t WHERE id IN (1, 2, 3, 100);
DELETE FROM parted WHERE id IN (1, 2, 3, 100);
INSERT INTO t VALUES (-1), (-2), (-3), (-4), (-5), (10), (11), (100);
INSERT INTO parted VALUES (-1), (-2), (-3), (-4), (-5), (10), (11), (100);
DELETE FROM filters WHERE filter = 'alone'::regclass;
SELECT format('CALL drop_guard(%L)', filter), format('DELETE FROM %s', filter),
       format('INSERT INTO %s SELECT segment, bucket, entry, checksum, filter, hashes FROM earlier WHERE origin = %L::regclass',
              filter, filter)
FROM filters \gexec

-- A check works on a stale filter and in a read-only transaction, and changes nothing.
BEGIN READ ONLY;
SELECT filter, state, checked(filter), outcome(format('SELECT bloom_repair(%L)', filter)) AS repair
FROM filters JOIN bloom_tables USING (filter) ORDER BY filter::text;
COMMIT;

-- One call repairs them all.  Kept keys stay, and the counts are right for later deletes.
SELECT FROM bloom_repair();
SELECT filter, checked(filter), bloom_seen_each(filter, ARRAY[-1, 1, 10, 100]) AS seen FROM filters;
DELETE FROM t WHERE id IN (-1, 10, 100);
DELETE FROM parted WHERE id IN (-1, 10, 100);
SELECT filter, checked(filter), bloom_seen_each(filter, ARRAY[-1, 1, 10, 100]) AS seen,
       outcome(format('DELETE FROM %s', filter)) AS guard
FROM filters;

-- A repair warns if kept keys may have been lost.
RESET client_min_messages;
CALL drop_guard('kept');
DELETE FROM kept WHERE segment >= 0;
SELECT FROM bloom_repair('kept');
SELECT checked('kept');

-- Both count the transaction's own changes.
BEGIN;
INSERT INTO t VALUES (-10), (-10);
DELETE FROM t WHERE id = 20;
SELECT filter, checked(filter) FROM filters;
SELECT count(bloom_repair(filter)) FROM filters;
DELETE FROM t WHERE id = -10;
COMMIT;
SELECT filter, checked(filter), bloom_seen_each(filter, ARRAY[-10, 20]) AS seen FROM filters;

-- They are refused in the middle of a statement that writes the source.
SELECT call, outcome(format('INSERT INTO t VALUES (0), (0) RETURNING %s(''plain'')', call)) AS insert,
       outcome(format('DELETE FROM parted_1 RETURNING %s(''partitioned'')', call)) AS delete
FROM unnest('{bloom_check, bloom_repair, bloom_rebuild}'::text[]) AS call;

-- A check needs SELECT on the filter and ownership of the source, and a repair needs ownership of both.
CREATE ROLE regress_checker;
GRANT USAGE ON SCHEMA table_check TO regress_checker;
ALTER TABLE t DISABLE TRIGGER ALL;
SET ROLE regress_checker;
SELECT checked('alone') AS alone, checked('plain') AS plain;
RESET ROLE;
GRANT SELECT ON alone, plain, t TO regress_checker;
SET ROLE regress_checker;
SELECT checked('alone') AS alone, checked('plain') AS plain, outcome($$SELECT bloom_repair('plain')$$) AS repair,
       outcome($$SELECT bloom_rebuild('alone')$$) AS rebuild, outcome('SELECT bloom_repair()') AS repair_own;
RESET ROLE;
SELECT state FROM bloom_tables WHERE filter = 'plain'::regclass;

SET client_min_messages = warning;
DROP SCHEMA table_check CASCADE;
DROP ROLE regress_checker;
