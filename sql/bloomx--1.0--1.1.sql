\echo Use "ALTER EXTENSION bloomx UPDATE" to load this file. \quit

-- The extension is trusted, so this script may run as a superuser in a schema
-- that others can write to.  It therefore names the schema of every built-in
-- function that it calls, and defines no function that looks names up later.

-- Planner support

CREATE FUNCTION bloom_probe_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_probe_support' LANGUAGE c STRICT;
CREATE FUNCTION bloom_probe_sel(internal, oid, internal, integer) RETURNS double precision
    AS 'MODULE_PATHNAME', 'bloomx_probe_sel' LANGUAGE c STABLE STRICT;
CREATE FUNCTION bloom_probe_joinsel(internal, oid, internal, smallint, internal) RETURNS double precision
    AS 'MODULE_PATHNAME', 'bloomx_probe_joinsel' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION bloom_probe_support(internal) IS 'planner support for bloom_contains and bloom_seen';
COMMENT ON FUNCTION bloom_probe_sel(internal, oid, internal, integer) IS 'restriction selectivity of @> and <@';
COMMENT ON FUNCTION bloom_probe_joinsel(internal, oid, internal, smallint, internal) IS 'join selectivity of @> and <@';

CREATE FUNCTION bloom_claim_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_claim_support' LANGUAGE c STRICT;
COMMENT ON FUNCTION bloom_claim_support(internal) IS 'planner support for bloom_remember and bloom_forget';

-- Filter tables keep whole hashes unless they are asked not to.

CREATE OR REPLACE FUNCTION bloom_create_table(
    name text, n double precision, p double precision DEFAULT '0',
    if_not_exists boolean DEFAULT false) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_create_table' LANGUAGE c;

CREATE OR REPLACE FUNCTION bloom_track(source regclass, key_columns text, p double precision DEFAULT '0')
    RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_track' LANGUAGE c;

-- A literal name is looked up only when the call runs, so the same statement can create the table.
CREATE FUNCTION bloom_load(filter text, query text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_sql_load' LANGUAGE c;
COMMENT ON FUNCTION bloom_load(text, text) IS 'add the keys that a query returns to a filter table';

-- Tracking

CREATE FUNCTION bloom_track_key(filter regclass, source oid, key "any") RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_track_key' LANGUAGE c;
CREATE FUNCTION bloom_track_key(filter regclass, source oid, key "any", old_key "any") RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_track_key' LANGUAGE c;
CREATE FUNCTION bloom_track_guard() RETURNS trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_guard' LANGUAGE c;

COMMENT ON FUNCTION bloom_track_key(regclass, oid, "any") IS 'condition of the insert trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_key(regclass, oid, "any", "any") IS 'condition of the update trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_guard() IS 'trigger that keeps SQL from writing into a tracked filter table';

DROP EVENT TRIGGER bloom_track_ddl;
CREATE EVENT TRIGGER bloom_track_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER TRIGGER', 'ALTER TYPE', 'CREATE TABLE',
                 'CREATE TABLE AS', 'CREATE FOREIGN TABLE', 'CREATE FUNCTION', 'CREATE SCHEMA')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_ddl IS 'keeps filter tables in step when a tracked table is altered';

CREATE EVENT TRIGGER bloom_track_retype ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_retype ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_retype IS 'lets a key column of a tracked table change its type';

CREATE PROCEDURE bloom_track_concurrently(source regclass, key_columns text, p double precision DEFAULT '0')
    AS 'MODULE_PATHNAME', 'bloomx_sql_track_concurrently' LANGUAGE c;
COMMENT ON PROCEDURE bloom_track_concurrently(regclass, text, double precision)
    IS 'bloom_track that lets writers go on while it reads the source';

CREATE FUNCTION bloom_table_state(filter regclass, OUT source regclass, OUT key_columns text, OUT state text)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_state' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION bloom_table_state(regclass) IS 'implementation of the view bloom_tables';

-- OFFSET 0 keeps the planner from calling the functions for tables that are not listed.
-- In a select list, a function is not called at all if a query uses none of its columns.
CREATE OR REPLACE VIEW bloom_tables AS
SELECT tables.filter, (tracker).source, (tracker).key_columns, (info).keys, (info).capacity, (info).p,
       (info).current_p, pg_catalog.pg_total_relation_size(tables.filter) AS bytes, (info).key_type, (tracker).state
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
      AND pg_catalog.has_table_privilege(c.oid, 'SELECT')
    OFFSET 0) AS tables,
    LATERAL (SELECT tables.filter, bloom_table_state(tables.filter) AS tracker OFFSET 0) AS states,
    LATERAL (SELECT bloom_table_info(states.filter) AS info OFFSET 0) AS contents;

-- Everything that takes a key, once for each key type.

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($overloads$

ALTER FUNCTION bloom_contains(bloom, KEY) COST 4 SUPPORT bloom_probe_support;
ALTER FUNCTION bloom_contained(KEY, bloom) COST 4 SUPPORT bloom_probe_support;
ALTER FUNCTION bloom_seen(regclass, KEY) COST 8 SUPPORT bloom_probe_support;
ALTER FUNCTION bloom_remember(regclass, KEY) COST 16 SUPPORT bloom_claim_support;
ALTER FUNCTION bloom_contains_each(bloom, KEY[]) COST 100;
ALTER FUNCTION bloom_seen_each(regclass, KEY[]) COST 200;
ALTER FUNCTION bloom_remember_each(regclass, KEY[]) COST 400;
ALTER OPERATOR @> (bloom, KEY) SET (RESTRICT = bloom_probe_sel, JOIN = bloom_probe_joinsel);
ALTER OPERATOR <@ (KEY, bloom) SET (RESTRICT = bloom_probe_sel, JOIN = bloom_probe_joinsel);

CREATE FUNCTION bloom_remove(f bloom, key KEY) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_remove' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_remove(bloom, KEY) IS 'the filter of whole hashes without a key';

CREATE FUNCTION bloom_remove_all(f bloom, keys KEY[]) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_remove_all' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_remove_all(bloom, KEY[]) IS 'the filter of whole hashes without the keys of an array';

CREATE FUNCTION bloom_forget(filter regclass, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_forget' LANGUAGE c COST 16 SUPPORT bloom_claim_support;
COMMENT ON FUNCTION bloom_forget(regclass, KEY) IS 'remove a key from a filter table; true if it was there';

CREATE FUNCTION bloom_forget_each(filter regclass, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_forget_each' LANGUAGE c COST 400;
COMMENT ON FUNCTION bloom_forget_each(regclass, KEY[]) IS 'bloom_forget for each key of an array';

        $overloads$, 'KEY', key_type);
    END LOOP;
END
$do$;

-- Citus cannot tell a polymorphic step or final function its key type, so each key type
-- gets its own.  Replacing the aggregates keeps the views that use them.  The planner
-- support refuses unsafe keys before Citus rewrites a query for its workers.

CREATE FUNCTION bloom_key_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_key_support' LANGUAGE c STRICT;
COMMENT ON FUNCTION bloom_key_support(internal) IS 'planner support for functions that take keys';

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($overloads$

CREATE FUNCTION bloom_agg_step(internal, KEY) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT bloom_key_support;
CREATE FUNCTION bloom_agg_step(internal, KEY, double precision, double precision) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT bloom_key_support;
CREATE FUNCTION bloom_agg_final(internal, KEY) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_agg_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_final(internal, KEY, double precision, double precision) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_agg_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;

COMMENT ON FUNCTION bloom_agg_step(internal, KEY) IS 'aggregate transition function';
COMMENT ON FUNCTION bloom_agg_step(internal, KEY, double precision, double precision)
    IS 'aggregate transition function';
COMMENT ON FUNCTION bloom_agg_final(internal, KEY) IS 'aggregate final function';
COMMENT ON FUNCTION bloom_agg_final(internal, KEY, double precision, double precision)
    IS 'aggregate final function';

CREATE OR REPLACE AGGREGATE bloom_agg(key KEY) (
    STYPE = internal, SFUNC = bloom_agg_step, FINALFUNC = bloom_agg_final, FINALFUNC_EXTRA,
    COMBINEFUNC = bloom_agg_combine, SERIALFUNC = bloom_agg_serialize,
    DESERIALFUNC = bloom_agg_deserialize, PARALLEL = SAFE);
CREATE OR REPLACE AGGREGATE bloom_agg(key KEY, n double precision, p double precision) (
    STYPE = internal, SFUNC = bloom_agg_step, FINALFUNC = bloom_agg_final, FINALFUNC_EXTRA,
    COMBINEFUNC = bloom_agg_combine, SERIALFUNC = bloom_agg_serialize,
    DESERIALFUNC = bloom_agg_deserialize, PARALLEL = SAFE);

ALTER FUNCTION bloom_contains_each(bloom, KEY[]) SUPPORT bloom_key_support;
ALTER FUNCTION bloom_add(bloom, KEY) SUPPORT bloom_key_support;
ALTER FUNCTION bloom_add_all(bloom, KEY[]) SUPPORT bloom_key_support;
ALTER FUNCTION bloom_remove(bloom, KEY) SUPPORT bloom_key_support;
ALTER FUNCTION bloom_remove_all(bloom, KEY[]) SUPPORT bloom_key_support;

        $overloads$, 'KEY', key_type);
    END LOOP;
END
$do$;

DROP FUNCTION bloom_agg_step(internal, anyelement),
    bloom_agg_step(internal, anyelement, double precision, double precision),
    bloom_agg_final(internal, anyelement),
    bloom_agg_final(internal, anyelement, double precision, double precision);

-- The filter tables of release 1.0 get their definitions and new triggers.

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
