\echo Use "ALTER EXTENSION bloomx UPDATE" to load this file. \quit

-- The extension is trusted, so this script may run as a superuser in a schema
-- that others can write to.  It therefore names the schema of every built-in
-- function that it calls, and defines no function that looks names up later.

CREATE OR REPLACE FUNCTION bloom_create_table(
    name text, n double precision DEFAULT NULL, p double precision DEFAULT '0',
    if_not_exists boolean DEFAULT false) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_create_table' LANGUAGE c;

CREATE FUNCTION bloom_limit_guard(bigint, boolean) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_limit_guard' LANGUAGE c;
COMMENT ON FUNCTION bloom_limit_guard(bigint, boolean)
    IS 'refuses an OFFSET or LIMIT that would discard rows whose keys have been claimed';
GRANT EXECUTE ON FUNCTION bloom_limit_guard(bigint, boolean) TO PUBLIC;

-- Tracking

DROP FUNCTION bloom_track(regclass, text, double precision), bloom_rebuild(regclass);
DROP PROCEDURE bloom_track_concurrently(regclass, text, double precision);

CREATE FUNCTION bloom_track(
    source regclass, key_columns text, p double precision DEFAULT '0', keep_deleted boolean DEFAULT NULL,
    name text DEFAULT NULL, if_not_exists boolean DEFAULT false) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_track' LANGUAGE c;
COMMENT ON FUNCTION bloom_track(regclass, text, double precision, boolean, text, boolean)
    IS 'create a filter table of the keys of a table, and keep it current';

CREATE PROCEDURE bloom_track_concurrently(
    source regclass, key_columns text, p double precision DEFAULT '0', keep_deleted boolean DEFAULT NULL,
    name text DEFAULT NULL, if_not_exists boolean DEFAULT false)
    AS 'MODULE_PATHNAME', 'bloomx_sql_track_concurrently' LANGUAGE c;
COMMENT ON PROCEDURE bloom_track_concurrently(regclass, text, double precision, boolean, text, boolean)
    IS 'bloom_track that lets writers go on while it reads the source';

CREATE FUNCTION bloom_rebuild(filter regclass, keep_deleted boolean DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_sql_rebuild' LANGUAGE c;
COMMENT ON FUNCTION bloom_rebuild(regclass, boolean) IS 'rewrite a filter table, from its source if it has one';

CREATE FUNCTION bloom_repair(filter regclass DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_sql_repair' LANGUAGE c;
COMMENT ON FUNCTION bloom_repair(regclass) IS 'make a tracked filter current, or all stale ones of the caller';

CREATE FUNCTION bloom_check(filter regclass, OUT missing bigint, OUT extra bigint)
    AS 'MODULE_PATHNAME', 'bloomx_sql_check' LANGUAGE c;
COMMENT ON FUNCTION bloom_check(regclass) IS 'verify the rows of a filter table, and compare it with its source';

CREATE FUNCTION bloom_unique(
    source regclass, key_columns text, name text DEFAULT NULL, if_not_exists boolean DEFAULT false) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_unique' LANGUAGE c;
COMMENT ON FUNCTION bloom_unique(regclass, text, text, boolean) IS 'track a key, and refuse a second row with it in any partition';

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($sql$
CREATE FUNCTION bloom_partitions(filter regclass, key KEY) RETURNS SETOF regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_partitions' LANGUAGE c STABLE PARALLEL RESTRICTED COST 50 ROWS 1 SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_partitions(regclass, KEY) IS 'the partitions of a tracked table that have the key';

CREATE FUNCTION bloom_find(source anyelement, filter regclass, key KEY) RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME', 'bloomx_sql_find' LANGUAGE c STABLE PARALLEL RESTRICTED COST 2000 ROWS 1 SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_find(anyelement, regclass, KEY) IS 'the rows of a tracked table that have the key';

-- A support function loads the library in time for the planner's hooks.
ALTER FUNCTION bloom_remember_each(regclass, KEY[]) SUPPORT bloom_key_support;
ALTER FUNCTION bloom_forget_each(regclass, KEY[]) SUPPORT bloom_key_support;
$sql$, 'KEY', key_type);
    END LOOP;
END $do$;

COMMENT ON FUNCTION bloom_track_key(regclass, oid, "any", "any")
    IS 'condition of the update and delete triggers of bloom_track';
COMMENT ON FUNCTION bloom_track_guard() IS 'trigger that keeps SQL from changing the rows of a filter table';

-- Writers of a tracked table run these, whatever the default privileges.
GRANT EXECUTE ON FUNCTION bloom_track_key(regclass, oid, "any"), bloom_track_key(regclass, oid, "any", "any"),
    bloom_key("any"), bloom_track_row(), bloom_track_statement(), bloom_track_guard() TO PUBLIC;

DROP EVENT TRIGGER bloom_track_ddl;
CREATE EVENT TRIGGER bloom_track_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER TRIGGER', 'ALTER TYPE', 'CREATE TABLE',
                 'CREATE TABLE AS', 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'REVOKE')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_ddl IS 'keeps filter tables in step when a tracked table is altered';

DROP EVENT TRIGGER bloom_track_retype;
CREATE EVENT TRIGGER bloom_track_retype ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'CREATE INDEX')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_retype ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_retype
    IS 'lets a key column of a tracked table change its type, and refuses harmful changes to a filter table';

-- The view gets two columns.  Replacing it keeps the views and grants that depend on it.

ALTER FUNCTION bloom_table_state(regclass) RENAME TO bloom_table_state_1_1;
CREATE FUNCTION bloom_table_state(
    filter regclass, OUT source regclass, OUT key_columns text, OUT state text, OUT keep_deleted boolean,
    OUT is_unique boolean, OUT bytes bigint)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_state' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION bloom_table_state(regclass) IS 'implementation of the view bloom_tables';

-- OFFSET 0 keeps the planner from calling the functions for tables that are not listed.
-- In a select list, a function is not called at all if a query uses none of its columns.
CREATE OR REPLACE VIEW bloom_tables AS
SELECT tables.filter, (tracker).source, (tracker).key_columns, (info).keys, (info).capacity, (info).p,
       (info).current_p, (tracker).bytes, (info).key_type, (tracker).state,
       (tracker).keep_deleted, (tracker).is_unique
FROM (
    SELECT c.oid::pg_catalog.regclass AS filter
    FROM pg_catalog.pg_class AS c
    JOIN pg_catalog.pg_attribute AS a ON a.attrelid OPERATOR(pg_catalog.=) c.oid
    WHERE c.relkind OPERATOR(pg_catalog.=) 'r'
      AND c.relnatts OPERATOR(pg_catalog.=) 6
      AND a.attnum OPERATOR(pg_catalog.=) 5
      AND a.attname OPERATOR(pg_catalog.=) 'filter'
      AND a.atttypid OPERATOR(pg_catalog.=) 'bloom'::pg_catalog.regtype
      AND NOT pg_catalog.pg_is_other_temp_schema(c.relnamespace)
      AND (pg_catalog.has_table_privilege(c.oid, 'SELECT') OR pg_catalog.pg_has_role('pg_read_all_stats', 'USAGE'))
    OFFSET 0) AS tables,
    LATERAL (SELECT tables.filter, bloom_table_state(tables.filter) AS tracker OFFSET 0) AS states,
    LATERAL (SELECT bloom_table_info(states.filter) AS info OFFSET 0) AS contents;

DROP FUNCTION bloom_table_state_1_1(regclass);

-- Monitoring

CREATE FUNCTION bloom_table_stats(
    filter regclass, OUT probes bigint, OUT found bigint, OUT remembered bigint, OUT skipped bigint, OUT unique_violations bigint,
    OUT waits bigint, OUT folds bigint, OUT probes_from_copy bigint, OUT probes_in_place bigint, OUT since timestamptz)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_stats' LANGUAGE c STRICT;
COMMENT ON FUNCTION bloom_table_stats(regclass) IS 'implementation of the view bloom_stats';

CREATE VIEW bloom_stats AS SELECT filter, stats.* FROM bloom_tables, bloom_table_stats(filter) AS stats;
COMMENT ON VIEW bloom_stats IS 'what each filter table has been asked, and what it has answered';

CREATE FUNCTION bloom_stats_reset(filter regclass DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_sql_stats_reset' LANGUAGE c;
COMMENT ON FUNCTION bloom_stats_reset(regclass) IS 'reset the counters of a filter table, or of all that the caller owns';

CREATE FUNCTION bloom_progress_rows(OUT pid integer, OUT filter text, OUT command text, OUT keys_read bigint, OUT percent_done integer)
    RETURNS SETOF record AS 'MODULE_PATHNAME', 'bloomx_sql_progress' LANGUAGE c ROWS 2;
COMMENT ON FUNCTION bloom_progress_rows() IS 'implementation of the view bloom_progress';

CREATE VIEW bloom_progress AS SELECT * FROM bloom_progress_rows();
COMMENT ON VIEW bloom_progress IS 'the loads, builds, checks and repairs of filter tables that are under way';

GRANT SELECT ON bloom_stats, bloom_progress TO PUBLIC;

-- Existing filter tables get the new layout, their guards, and a record of their mode.

CREATE FUNCTION bloom_upgrade_table(oid) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_upgrade_table' LANGUAGE c STRICT;
SELECT bloom_upgrade_table(c.oid)
FROM pg_catalog.pg_class AS c
JOIN pg_catalog.pg_attribute AS a ON a.attrelid OPERATOR(pg_catalog.=) c.oid
WHERE c.relkind OPERATOR(pg_catalog.=) 'r'
  AND a.attname OPERATOR(pg_catalog.=) 'filter'
  AND a.atttypid OPERATOR(pg_catalog.=) 'bloom'::pg_catalog.regtype
  AND NOT pg_catalog.pg_is_other_temp_schema(c.relnamespace);
DROP FUNCTION bloom_upgrade_table(oid);
