-- An administrator's commands do not stop the writers of a tracked table.  The test has
-- a database of its own, since it puts the extension in another schema and drops it.
\set original :DBNAME
CREATE DATABASE regress_bloomx_administration TEMPLATE template0;
CREATE ROLE regress_administered;
\c regress_bloomx_administration
SET client_min_messages = warning;
CREATE SCHEMA extension;
CREATE EXTENSION bloomx SCHEMA extension;
GRANT ALL ON SCHEMA public TO regress_administered;
CREATE TABLE t (id integer, key varchar(10)) PARTITION BY RANGE (id);
CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (0) TO (100);
ALTER TABLE t OWNER TO regress_administered;
ALTER TABLE t_1 OWNER TO regress_administered;
SELECT extension.bloom_track('t', 'key', name => 'counted') AS counted,
       extension.bloom_track('t', 'key', keep_deleted => true, name => 'kept') AS kept,
       extension.bloom_track('t', 'id, key', name => 'pairs') AS pairs;
CREATE VIEW filters AS
SELECT filter, state, keys, checked.* FROM extension.bloom_tables, extension.bloom_check(filter) AS checked
ORDER BY filter::text;
CREATE PROCEDURE write_rows() LANGUAGE sql AS $$
    TRUNCATE t_1;
    TRUNCATE t;
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');
    UPDATE t SET key = 'd' WHERE id = 1;
    DELETE FROM t WHERE id = 2 $$;

-- A writer needs no right on the extension's schema, or on any of its functions but these.
SET client_min_messages = error;
REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA extension FROM PUBLIC;
SET client_min_messages = warning;
GRANT EXECUTE ON FUNCTION extension.bloom_track_key(regclass, oid, "any"), extension.bloom_track_key(regclass, oid, "any", "any"),
    extension.bloom_key, extension.bloom_track_row, extension.bloom_track_statement, extension.bloom_track_guard TO PUBLIC;
SET ROLE regress_administered;
CALL write_rows();
RESET ROLE;
TABLE filters;

-- Nor does an owner who changes the type of a key column or adds a partition.
SET ROLE regress_administered;
ALTER TABLE t ALTER key TYPE varchar(20);
ALTER TABLE t ALTER key TYPE text USING upper(key);
CREATE TABLE t_2 PARTITION OF t FOR VALUES FROM (100) TO (200);
INSERT INTO t VALUES (100, 'e');
RESET ROLE;
TABLE filters;

-- A filter's columns cannot be changed, so a script that alters every table does no harm.
\set VERBOSITY terse
ALTER TABLE counted ADD COLUMN audited_at timestamptz DEFAULT now();
ALTER TABLE kept ADD COLUMN audited_at timestamptz;
ALTER TABLE counted DROP COLUMN hashes;
ALTER TABLE counted ALTER entry TYPE numeric;
ALTER TABLE counted RENAME COLUMN hashes TO other;
CREATE INDEX ON counted (checksum);

-- Nor can the constraint that records how it tracks.
ALTER TABLE counted DROP CONSTRAINT bloomx_counts_rows;
ALTER TABLE kept RENAME CONSTRAINT bloomx_keeps_deleted TO kept_check;
CALL write_rows();
TABLE filters;

-- A foreign table cannot be a partition of a tracked table, whichever comes first.
CREATE FOREIGN DATA WRAPPER nothing;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
CREATE FOREIGN TABLE remote (id integer, key text) SERVER nowhere;
CREATE FOREIGN TABLE t_3 PARTITION OF t FOR VALUES FROM (200) TO (300) SERVER nowhere;
ALTER TABLE t ATTACH PARTITION remote FOR VALUES FROM (200) TO (300);
CREATE TABLE u (id integer, key text) PARTITION BY RANGE (id);
ALTER TABLE u ATTACH PARTITION remote DEFAULT;
SELECT extension.bloom_track('u', 'key');
SELECT extension.bloom_track('u', 'key', keep_deleted => true);

-- A transaction can write rows and then drop the extension.
DROP VIEW filters;
BEGIN;
CALL write_rows();
SELECT extension.bloom_remember('counted', 'claimed');
DROP EXTENSION bloomx CASCADE;
COMMIT;
INSERT INTO t VALUES (4, 'f');
SELECT * FROM t ORDER BY id;

\c :original
DROP DATABASE regress_bloomx_administration;
DROP ROLE regress_administered;
