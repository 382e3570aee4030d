-- The figures that bloomx aims at, where this run has measured them.  Those on the
-- table t are meant for 90 million keys, so its sizes are scaled to that number.
--
-- A `speed` is the other subject's time over this one's, and should reach the target.
-- A `ratio` is the inverse, and should stay within it, as should a `value` and a `size`.
\set probe 'Probe a million rows'
\set job 'Dedup and insert a million rows'
\set many '1,000-row transaction'
\set bits 'bloom_contains, Bloom bits'
\set held 'One-row transaction under an old snapshot'
\set check 'Check and repair'
\set load 'Unique across partitions: 100,000 rows'
\set find 'Find one key in 365 partitions'
\pset footer off
WITH targets (work, subject, kind, other, target) AS (VALUES
    (:'probe', :'bits', 'speed', 'unique B-tree', 55),
    (:'probe', :'bits' || ', join', 'ratio', :'bits', 1.3),
    (:'probe', :'bits' || ', first statement', 'speed', 'unique B-tree', 25),
    (:'probe', 'bloom_contains, whole hashes', 'ratio', :'bits', 1.3),
    (:'probe', 'bloom_seen', 'speed', 'unique B-tree', 30),
    (:'job', 'bloom_remember', 'speed', 'hash index', 6),
    (:'job', 'bloom_remember, tracked', 'speed', 'hash index', 6),
    (:'job', 'bloom_remember, COPY', 'ratio', 'bloom_remember', 2),
    (:'many', 'bloom_remember', 'speed', 'hash index', 2),
    (:'many', 'bloom_remember, tracked', 'speed', 'hash index', 2),
    (:'many', 'bloom_seen, tracked', 'speed', 'hash index', 2),
    ('Build', 'bloom_agg, Bloom bits', 'ratio', 'count(key)', 1.5),
    ('Build', 'bloom_agg, whole hashes', 'ratio', 'count(key)', 2.5),
    ('Peak private memory of bloom_agg', 'whole hashes', 'ratio', 'twice the whole hashes, and work_mem', 1),
    ('Size', 'filter row, whole hashes', 'size', NULL, 495),
    ('Size', 'filter table', 'size', NULL, 560),
    ('Stored keys not found', 'whole hashes', 'value', NULL, 0),
    ('Absent keys found', 'whole hashes', 'value', NULL, 0),
    ('Error of the count', 'whole hashes', 'value', NULL, 0),
    ('Buffers for one key, new connection', 'filter row, whole hashes', 'value', NULL, 19),
    ('Buffers for one key, new connection', 'filter table', 'value', NULL, 19),
    ('Change 3 million keys', 'bloom_forget', 'ratio', 'bloom_remember', 1),
    ('Growth: a call, last tenth', 'created for 1,000', 'ratio', 'created for all keys', 1.3),
    ('Growth: size', 'created for 1,000', 'ratio', 'created for all keys', 1.3),
    ('Transaction of 100 integer keys', 'bloom_remember', 'speed', 'primary key', 1),
    ('Old snapshot: 1,000 keys', 'one held', 'speed', 'none held', 0.67),
    ('Old snapshot: size for a key', 'one held', 'value', NULL, 50),
    ('Six runs of 250,000 calls in a transaction', 'the last', 'ratio', 'the first', 1.2),
    ('Insert into a partitioned table', 'straight into the partition', 'ratio', 'through the parent', 1.3),
    ('Insert into a partitioned table', 'tracked on the partition', 'ratio', 'through the parent', 1.3),
    ('bloom_seen on a million rows', '500 partitions', 'ratio', 'one table', 1.5),
    ('bloom_seen on a million rows: memory', '500 partitions', 'ratio', 'one table, and the partitions alone', 1),
    ('Beside a writer: bloom_track_concurrently', 'the slowest insert', 'ratio', 'the call', 0.2),
    ('Beside a writer: bloom_rebuild', 'the slowest insert', 'ratio', 'the call', 0.2),
    (:'load', 'bloom_unique', 'speed', 'side table', 10),
    (:'load', 'bloom_unique, first batch', 'speed', 'side table, first batch', 6),
    (:'load' || ', default settings', 'bloom_unique', 'speed', 'side table', 10),
    (:'load' || ', default settings', 'bloom_unique, first batch', 'speed', 'side table, first batch', 6),
    ('Unique across partitions: one row', 'bloom_unique', 'speed', 'side table', 1),
    ('Unique across partitions: one row, default settings', 'bloom_unique', 'speed', 'side table', 1),
    ('Unique across partitions: size', 'bloom_unique', 'ratio', 'side table', 0.1),
    ('Unique across partitions: size', 'bloom_unique, after the writes', 'ratio', 'side table', 0.1),
    (:'find', 'bloom_find', 'speed', 'the plain query, generic plan', 20),
    (:'find', 'bloom_find', 'speed', 'the plain query, custom plan', 20),
    (:'find', 'bloom_find', 'ratio', 'a query that names the partition', 3),
    ('More partitions: one row', '3650', 'ratio', '365', 2),
    ('More partitions: bloom_find', '3650', 'ratio', '365', 2),
    (:'probe', 'bloom_seen, first statement', 'ratio', 'bloom_seen', 1.6),
    (:'probe', :'bits' || ', first statement', 'ratio', :'bits', 1.6),
    (:'probe', 'bloom_seen', 'ratio', 'no dedup', 3),
    (:'probe', :'bits', 'ratio', 'no dedup', 2.2),
    ('Pool: probe 1,000 rows', '16 connections', 'speed', 'one connection', 1.2),
    ('A hundred connections', 'each, beside the copy', 'value', NULL, 4),
    ('A hundred connections', 'all their dynamic shared memory', 'ratio', 'the filter', 1.5),
    ('Pages read after a fold', 'a million probes', 'ratio', 'the filter', 0.1),
    (:'held', 'bloom_remember, last tenth', 'ratio', 'primary key', 1.2),
    (:'held', 'bloom_remember, last tenth', 'ratio', 'bloom_remember, first tenth', 1.1),
    ('Memory over one-row commits under an old snapshot', 'at the end', 'ratio', 'after a tenth', 1.1),
    ('Build', 'bloom_track', 'ratio', 'count(key)', 2),
    (:'check', 'bloom_check', 'ratio', 'bloom_track', 1.5),
    (:'check', 'bloom_repair', 'ratio', 'bloom_track', 1.5),
    (:'check', 'bloom_repair of an emptied filter', 'ratio', 'bloom_track', 1.5),
    (:'check' || ': memory', 'bloom_check', 'ratio', 'maintenance_work_mem', 1),
    (:'check' || ': memory', 'bloom_repair', 'ratio', 'maintenance_work_mem', 1),
    (:'check' || ': memory', 'bloom_repair of an emptied filter', 'ratio', 'maintenance_work_mem', 1),
    ('Delete a million old rows', 'tracked', 'ratio', 'no filter', 1.5),
    ('Delete a million rows just loaded', 'tracked', 'ratio', 'no filter', 1.5),
    ('Detach a partition', 'many keys', 'ratio', '1,000 keys, and many with no filter', 1),
    ('Drop a partition', 'many keys', 'ratio', '1,000 keys, and many with no filter', 1),
    ('A year of daily partitions: size', 'on the last day', 'ratio', 'a new filter', 1.3),
    ('A year of daily partitions: size', 'on its largest day', 'ratio', 'a new filter', 1.3),
    ('Many rows: bytes added, after a rebuild', 'one key for all', 'value', NULL, 100),
    ('Insert with a join', 'as written', 'ratio', 'from a materialized WITH', 1.2),
    ('A large batch under REPEATABLE READ', 'beside 1,000 commits a second', 'ratio', 'alone', 2),
    ('A large batch under SERIALIZABLE', 'beside 1,000 commits a second', 'ratio', 'alone', 2),
    ('Claim 100,000 keys in another filter', 'beside 330,000 exception blocks', 'ratio', 'alone', 1.5),
    ('Claim 100,000 keys in another filter', 'beside 9 savepoints of 60,000 keys', 'ratio', 'alone', 1.5),
    ('Many rows: insert', 'one key for all', 'ratio', 'a key for each', 1),
    ('Many rows: rebuild', 'one key for all', 'ratio', 'a key for each', 1),
    ('Many rows: delete', 'one key for all', 'ratio', 'a key for each', 1),
    ('Many rows: a million probes of one key', 'one key for all', 'ratio', 'a key for each', 1.1),
    ('1,000 rows without the disk, clients: 1', 'bloom_remember', 'ratio', 'no dedup', 1.8),
    ('1,000 rows without the disk, clients: 16', 'bloom_remember', 'speed', 'one client', 1.4),
    ('A million rows without the disk', 'bloom_remember', 'ratio', 'no dedup', 1.8),
    ('Probe after 10 million rows in batches, default settings', 'bloom_seen', 'ratio', 'the scan', 4),
    ('Insert 2 million unique keys', 'beside 64 transactions that hold 5,000', 'ratio', 'alone', 1.5),
    ('Beside an open load: one row', 'beside 10 million keys', 'ratio', 'alone', 3),
    ('Beside an open load: 1,000 rows', 'beside 10 million keys', 'ratio', 'alone', 3),
    ('A prepared transaction of one row', 'after 4,000', 'ratio', 'the first 1,000', 1.2),
    ('An insert into 5,000 partitions: a connection''s first', 'bloom_unique', 'ratio', 'an index', 2),
    ('An insert into 5,000 partitions: memory', 'bloom_unique', 'ratio', 'an index', 2),
    ('An insert into 5,000 partitions: after ANALYZE of one', 'bloom_unique', 'value', NULL, 1),
    ('An insert into 5,000 partitions: after CREATE FUNCTION', 'bloom_unique', 'value', NULL, 1),
    ('Attach a partition to 5,000', 'bloom_unique', 'ratio', 'an index', 2),
    ('Disable and enable a partition''s triggers', 'among 365', 'ratio', 'among 50', 1.5)
    UNION ALL
    SELECT work, subject, 'ratio', other, target
    FROM medians, (VALUES ('^Beside \d+ million(, an old snapshot)?: (one row|a plain insert), clients: \d+$', 'primary key', 1.3),
                          ('^Beside \d+ million: ten rows, clients: \d+$', 'primary key', 1),
                          ('^Not pruned', 'without bloomx', 1.02),
                          ('^Skip duplicates: one row', 'bloom_remember', 1),
                          ('^Skip duplicates: a million rows', 'bloom_remember', 1.2),
                          ('^Loaders', '1 at once', 2.5),
                          ('^Truncate \d+ partitions', 'an index', 2)) AS families (pattern, other, target)
    WHERE work ~ pattern AND NOT is_baseline
    UNION ALL
    SELECT work, subject, kind, other, target
    FROM medians, (VALUES ('^By id among 365,', 'ratio', 'with the partition key', 1.5),
                          ('^By id among 365,', 'speed', 'the best plan that is not pruned', 25),
                          ('^By id among 3650,', 'ratio', 'among 365', 1.3)) AS families (pattern, kind, other, target)
    WHERE work ~ pattern AND subject = 'pruned'
    UNION ALL
    SELECT work, subject, 'value', NULL, CASE WHEN subject ~ 'vacuums|^1500 times' THEN 8 ELSE 13 END
    FROM medians WHERE work ~ '^Size for a key, '),
others (work, subject, value) AS (
    SELECT work, subject, value FROM medians
    UNION ALL
    SELECT 'Peak private memory of bloom_agg', 'twice the whole hashes, and work_mem',
           2 * value + pg_size_bytes(current_setting('work_mem')) / 1e6
    FROM medians WHERE (work, subject) = ('Size', 'filter row, whole hashes')
    UNION ALL
    SELECT work, 'one table, and the partitions alone', sum(value)
    FROM medians WHERE work = 'bloom_seen on a million rows: memory' AND subject <> '500 partitions' GROUP BY work
    UNION ALL
    SELECT '1,000 rows without the disk, clients: 16', 'one client', value
    FROM medians WHERE (work, subject) = ('1,000 rows without the disk, clients: 1', 'bloom_remember')
    UNION ALL
    SELECT work, 'the best plan that is not pruned', min(value) FROM medians WHERE subject ~ '^not pruned' GROUP BY work
    UNION ALL
    SELECT replace(work, '365', '3650'), 'among 365', value FROM medians WHERE work ~ '^By id among 365,' AND subject = 'pruned'
    UNION ALL
    SELECT :'check' || ': memory', 'maintenance_work_mem', pg_size_bytes(current_setting('maintenance_work_mem')) / 1e6
    UNION ALL
    SELECT work, '1,000 keys, and many with no filter', sum(value)
    FROM medians WHERE work IN ('Detach a partition', 'Drop a partition') AND subject <> 'many keys' GROUP BY work),
figures AS (
    SELECT t.*, m.unit, m.position,
           CASE kind WHEN 'speed' THEN o.value / m.value WHEN 'ratio' THEN m.value / nullif(o.value, 0)
                     WHEN 'size' THEN m.value * 9e7 / m.keys ELSE m.value END AS figure
    FROM targets AS t JOIN medians AS m USING (work, subject)
    LEFT JOIN others AS o ON (o.work, o.subject) = (t.work, t.other))
SELECT work, subject, rounded(figure) AS figure,
       CASE kind WHEN 'speed' THEN 'times the speed of: ' || other WHEN 'ratio' THEN 'times: ' || other ELSE unit END AS unit,
       CASE kind WHEN 'speed' THEN '>= ' ELSE '<= ' END || target AS target,
       CASE WHEN CASE kind WHEN 'speed' THEN figure >= target ELSE figure <= target END THEN 'met' ELSE 'missed' END AS outcome
FROM figures WHERE figure IS NOT NULL
ORDER BY min(position) OVER (PARTITION BY work), position;
