-- COPY refuses a key that it is given for two partitions.  It stores rows by partition, so it may blame either line.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA unique_copy;
SET search_path = unique_copy, public;
\set VERBOSITY sqlstate
CREATE TABLE e (p integer, k integer) PARTITION BY LIST (p);
CREATE TABLE e1 PARTITION OF e FOR VALUES IN (1);
CREATE TABLE e2 PARTITION OF e FOR VALUES IN (2);
SELECT bloom_unique('e', 'k');

COPY e FROM stdin (FORMAT csv);
1,1
2,7
1,7
\.
SELECT count(*), bloom_seen_each('e_k_bloom', ARRAY[1, 7]), bloom_check('e_k_bloom') FROM e;

DROP SCHEMA unique_copy CASCADE;
