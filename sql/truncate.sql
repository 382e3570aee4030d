-- A filter table with no rows is an empty filter.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA truncate;
SET search_path = truncate, public;
CREATE TABLE t (key text);
SELECT bloom_track('t', 'key', 1e-9), bloom_create_table('urls', 1000, 1e-9);
INSERT INTO t SELECT unnest(keys(1, 20000));
SELECT trues(bloom_remember_each('urls', keys(1, 20000)));
CREATE VIEW found AS
SELECT trues(bloom_seen_each('t_key_bloom', keys(1, 20000))) AS tracked, trues(bloom_seen_each('urls', keys(1, 20000))) AS urls;

BEGIN;
TRUNCATE t, t_key_bloom, urls;
TABLE found;
ROLLBACK;
TABLE found;

TRUNCATE t, t_key_bloom, urls;
SELECT keys, p FROM bloom_tables WHERE filter IN ('t_key_bloom'::regclass, 'urls'::regclass);
INSERT INTO t SELECT unnest(keys(1, 100));
SELECT trues(bloom_remember_each('urls', keys(1, 200)));
TABLE found;

-- Keys that the transaction itself added go too.
BEGIN;
INSERT INTO t VALUES ('key1000');
SELECT bloom_remember('urls', 'key1000');
TRUNCATE t, urls;
INSERT INTO t VALUES ('key1');
SELECT bloom_remember('urls', 'key1');
COMMIT;
TABLE found;

-- A copy of the definition is an empty filter, and a copy of the rows a full one.
CREATE TABLE fresh (LIKE urls INCLUDING ALL);
CREATE TABLE copied (LIKE urls INCLUDING ALL);
INSERT INTO copied TABLE urls;
SELECT bloom_remember('fresh', 'key1'), bloom_remember('copied', 'key1'), p FROM bloom_table_info('fresh');

-- A filter is emptied between two fetches, with no cache to hold its segments.  The
-- second gets an answer or an error, which is not one of the internal class XX.
CREATE FUNCTION fetch_around(filter regclass, emptying text) RETURNS boolean LANGUAGE plpgsql SET bloomx.cache_size = 0 AS $$
DECLARE
    probes CURSOR FOR SELECT bloom_seen(filter, 'key' || i) FROM generate_series(1, 2000) AS i;
BEGIN
    OPEN probes;
    MOVE 1000 FROM probes;
    ASSERT outcome(emptying) IN ('ok', '55006');
    MOVE FORWARD ALL FROM probes;
    CLOSE probes;
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE NOT LIKE 'XX%';
END $$;
INSERT INTO t SELECT unnest(keys(1, 100000));
SELECT bloom_load(bloom_create_table('large', 1e6), 'TABLE t'), outcome($$SELECT bloom_rebuild('t_key_bloom')$$);
SELECT fetch_around('t_key_bloom', 'TRUNCATE t');
SELECT fetch_around('large', 'TRUNCATE large');

DROP SCHEMA truncate CASCADE;
