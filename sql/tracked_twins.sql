-- A second filter on one key is not made without a word, and a filter in another schema still goes by its name.
\pset format unaligned
\pset tuples_only on
CREATE TABLE t (id integer);
SELECT bloom_track('t', 'id');
SELECT bloom_unique('t', 'id', name => 'ids');
DROP TABLE t_id_bloom;
CREATE SCHEMA filters;
ALTER TABLE ids SET SCHEMA filters;
SELECT bloom_unique('t', 'id', name => 'ids', if_not_exists => true);
SELECT filter, is_unique FROM bloom_tables;
DROP TABLE t, filters.ids;
DROP SCHEMA filters;
