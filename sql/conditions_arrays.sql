-- In a condition, the calls that take arrays would use up the keys of rows that the query then drops.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA conditions_arrays;
SET search_path = conditions_arrays, public;
CREATE TABLE batch AS SELECT generate_series(1, 12) AS k;
CREATE TABLE wanted AS SELECT generate_series(1, 4) AS k;
SELECT bloom_create_table('fresh'), bloom_create_table('known');
SELECT trues(bloom_remember_each('known', ARRAY(TABLE batch)));
CREATE VIEW keys_held AS
SELECT trues(bloom_seen_each('fresh', ARRAY(TABLE batch))) AS fresh, trues(bloom_seen_each('known', ARRAY(TABLE batch))) AS known;

SELECT outcome($$SELECT k FROM batch WHERE (bloom_remember_each('fresh', ARRAY[k]))[1] AND k IN (TABLE wanted)$$);
SELECT outcome($$SELECT k FROM batch WHERE (bloom_forget_each('known', ARRAY[k]))[1] AND k IN (TABLE wanted)$$);
SELECT outcome($$SELECT k FROM batch WHERE true = ALL (bloom_remember_each('fresh', ARRAY[k])) AND k IN (TABLE wanted)$$);
SELECT outcome($$SELECT FROM batch AS b JOIN wanted AS w ON b.k = w.k AND (bloom_remember_each('fresh', ARRAY[b.k]))[1]$$);
TABLE keys_held;

-- In a select list they run as they are written.
SELECT trues(bloom_remember_each('fresh', array_agg(k))), trues(bloom_forget_each('known', array_agg(k)))
FROM batch WHERE k IN (TABLE wanted);
TABLE keys_held;

DROP SCHEMA conditions_arrays CASCADE;
