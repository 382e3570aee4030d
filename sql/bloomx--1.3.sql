\echo Use "CREATE EXTENSION bloomx" to load this file. \quit

-- The extension is trusted, so this script may run as a superuser in a schema
-- that others can write to.  It therefore names the schema of every built-in
-- function that it calls, and defines no function that looks names up later.

-- The type

CREATE TYPE bloom;

CREATE FUNCTION bloom_in(cstring) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_out(bloom) RETURNS cstring
    AS 'MODULE_PATHNAME', 'bloomx_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_recv(internal) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_send(bloom) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bloomx_send' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

-- Uncompressed storage lets a probe read one slice.  A full filter is noise to
-- a compressor anyway.
CREATE TYPE bloom (
    INPUT = bloom_in, OUTPUT = bloom_out, RECEIVE = bloom_recv, SEND = bloom_send,
    INTERNALLENGTH = VARIABLE, ALIGNMENT = int4, STORAGE = external);

COMMENT ON TYPE bloom IS 'Bloom filter: a compact set of keys with no false negatives';
COMMENT ON FUNCTION bloom_in IS 'I/O';
COMMENT ON FUNCTION bloom_out IS 'I/O';
COMMENT ON FUNCTION bloom_recv IS 'I/O';
COMMENT ON FUNCTION bloom_send IS 'I/O';

CREATE FUNCTION bloom_from_bytea(bytes bytea) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_from_bytea' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE CAST (bytea AS bloom) WITH FUNCTION bloom_from_bytea(bytea) AS ASSIGNMENT;
CREATE CAST (bloom AS bytea) WITHOUT FUNCTION AS ASSIGNMENT;

COMMENT ON FUNCTION bloom_from_bytea(bytea) IS 'implementation of the cast from bytea';
COMMENT ON CAST (bytea AS bloom) IS 'filter from its stored form, which is checked';
COMMENT ON CAST (bloom AS bytea) IS 'stored form of a filter';

-- Equality

CREATE FUNCTION bloom_eq(a bloom, b bloom) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_eq' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_ne(a bloom, b bloom) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_ne' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_hash(f bloom) RETURNS integer
    AS 'MODULE_PATHNAME', 'bloomx_hash' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_hash_extended(f bloom, seed bigint) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_hash_extended' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

CREATE OPERATOR = (
    LEFTARG = bloom, RIGHTARG = bloom, FUNCTION = bloom_eq, COMMUTATOR = =, NEGATOR = <>,
    RESTRICT = pg_catalog.eqsel, JOIN = pg_catalog.eqjoinsel, HASHES);
CREATE OPERATOR <> (
    LEFTARG = bloom, RIGHTARG = bloom, FUNCTION = bloom_ne, COMMUTATOR = <>, NEGATOR = =,
    RESTRICT = pg_catalog.neqsel, JOIN = pg_catalog.neqjoinsel);

CREATE OPERATOR CLASS bloom_ops DEFAULT FOR TYPE bloom USING hash AS
    OPERATOR 1 =,
    FUNCTION 1 bloom_hash(bloom),
    FUNCTION 2 bloom_hash_extended(bloom, bigint);

COMMENT ON FUNCTION bloom_eq(bloom, bloom) IS 'implementation of = operator';
COMMENT ON FUNCTION bloom_ne(bloom, bloom) IS 'implementation of <> operator';
COMMENT ON FUNCTION bloom_hash(bloom) IS 'hash';
COMMENT ON FUNCTION bloom_hash_extended(bloom, bigint) IS 'hash';
COMMENT ON OPERATOR = (bloom, bloom) IS 'same shape, key type and content';
COMMENT ON OPERATOR <> (bloom, bloom) IS 'different shape, key type or content';
COMMENT ON OPERATOR CLASS bloom_ops USING hash IS 'hashing of whole filters';
COMMENT ON OPERATOR FAMILY bloom_ops USING hash IS 'hashing of whole filters';

-- Making and describing filters

CREATE FUNCTION bloom_new(n double precision, p double precision DEFAULT '0.0001') RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_new' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_new(double precision, double precision)
    IS 'empty filter for n distinct keys and a false-positive rate of at most p';

CREATE FUNCTION bloom_estimate_bytes(n double precision, p double precision DEFAULT '0.0001')
    RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_sql_estimate_bytes' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloom_estimate_bytes(double precision, double precision)
    IS 'size of a filter that holds n keys at rate p';

CREATE FUNCTION bloom_count(f bloom) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_sql_count' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloom_count(bloom) IS 'estimated number of distinct keys';

CREATE FUNCTION bloom_info(
    f bloom, OUT keys bigint, OUT capacity bigint, OUT p double precision,
    OUT current_p double precision, OUT bytes bigint, OUT layers integer, OUT key_type text)
    AS 'MODULE_PATHNAME', 'bloomx_sql_info' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION bloom_info(bloom) IS 'size, fill and rate of a filter';

CREATE FUNCTION bloom_key(VARIADIC fields "any") RETURNS text
    AS 'MODULE_PATHNAME', 'bloomx_sql_key' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_key("any") IS 'one text key from several values; null if any is null';

-- Union and intersection

CREATE FUNCTION bloom_union(a bloom, b bloom) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_union' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_intersect(a bloom, b bloom) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_intersect' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE OPERATOR | (LEFTARG = bloom, RIGHTARG = bloom, FUNCTION = bloom_union, COMMUTATOR = |);
CREATE OPERATOR & (LEFTARG = bloom, RIGHTARG = bloom, FUNCTION = bloom_intersect, COMMUTATOR = &);

COMMENT ON FUNCTION bloom_union(bloom, bloom) IS 'filter of the keys of either';
COMMENT ON FUNCTION bloom_intersect(bloom, bloom) IS 'filter of the keys of both';
COMMENT ON OPERATOR | (bloom, bloom) IS 'union';
COMMENT ON OPERATOR & (bloom, bloom) IS 'intersection';

CREATE FUNCTION bloom_union_step(internal, bloom) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_union_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_union_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_union_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_union_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bloomx_union_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_union_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_union_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_union_final(internal) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_union_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;

CREATE AGGREGATE bloom_union_agg(f bloom) (
    STYPE = internal, SFUNC = bloom_union_step, FINALFUNC = bloom_union_final,
    COMBINEFUNC = bloom_union_combine, SERIALFUNC = bloom_union_serialize,
    DESERIALFUNC = bloom_union_deserialize, PARALLEL = SAFE);

COMMENT ON AGGREGATE bloom_union_agg(bloom) IS 'union of filters of one shape';
COMMENT ON FUNCTION bloom_union_step(internal, bloom) IS 'aggregate transition function';
COMMENT ON FUNCTION bloom_union_combine(internal, internal) IS 'aggregate combine function';
COMMENT ON FUNCTION bloom_union_serialize(internal) IS 'aggregate serial function';
COMMENT ON FUNCTION bloom_union_deserialize(bytea, internal) IS 'aggregate deserial function';
COMMENT ON FUNCTION bloom_union_final(internal) IS 'aggregate final function';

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

-- It refuses unsafe keys, also before Citus rewrites a query for its workers.
CREATE FUNCTION bloom_key_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_key_support' LANGUAGE c STRICT;
COMMENT ON FUNCTION bloom_key_support(internal) IS 'planner support for functions that take keys';

CREATE FUNCTION bloom_limit_guard(bigint, boolean) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_limit_guard' LANGUAGE c;
COMMENT ON FUNCTION bloom_limit_guard(bigint, boolean)
    IS 'refuses an OFFSET or LIMIT that would discard rows whose keys have been claimed';
GRANT EXECUTE ON FUNCTION bloom_limit_guard(bigint, boolean) TO PUBLIC;

-- Support for bloom_agg, shared by all key types

CREATE FUNCTION bloom_agg_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bloomx_agg_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_agg_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

COMMENT ON FUNCTION bloom_agg_combine(internal, internal) IS 'aggregate combine function';
COMMENT ON FUNCTION bloom_agg_serialize(internal) IS 'aggregate serial function';
COMMENT ON FUNCTION bloom_agg_deserialize(bytea, internal) IS 'aggregate deserial function';

-- Filter tables

CREATE FUNCTION bloom_create_table(
    name text, n double precision DEFAULT NULL, p double precision DEFAULT '0',
    if_not_exists boolean DEFAULT false) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_create_table' LANGUAGE c;
COMMENT ON FUNCTION bloom_create_table(text, double precision, double precision, boolean)
    IS 'create an empty filter table for n keys at rate p';

CREATE FUNCTION bloom_load(filter regclass, query text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_sql_load' LANGUAGE c;
COMMENT ON FUNCTION bloom_load(regclass, text) IS 'add the keys that a query returns to a filter table';

-- A literal name is looked up only when the call runs, so the same statement can create the table.
CREATE FUNCTION bloom_load(filter text, query text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_sql_load' LANGUAGE c;
COMMENT ON FUNCTION bloom_load(text, text) IS 'add the keys that a query returns to a filter table';

-- Tracking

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

CREATE FUNCTION bloom_untrack(filter regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_sql_untrack' LANGUAGE c;
COMMENT ON FUNCTION bloom_untrack(regclass) IS 'stop keeping a filter table current';

-- The triggers of a tracked table and of a filter table

CREATE FUNCTION bloom_track_row() RETURNS trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_row' LANGUAGE c;
CREATE FUNCTION bloom_track_statement() RETURNS trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_statement' LANGUAGE c;
CREATE FUNCTION bloom_track_key(filter regclass, source oid, key "any") RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_track_key' LANGUAGE c;
CREATE FUNCTION bloom_track_key(filter regclass, source oid, key "any", old_key "any") RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_track_key' LANGUAGE c;
CREATE FUNCTION bloom_track_guard() RETURNS trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_guard' LANGUAGE c;

COMMENT ON FUNCTION bloom_track_row() IS 'row trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_statement() IS 'statement trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_key(regclass, oid, "any") IS 'condition of the insert trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_key(regclass, oid, "any", "any")
    IS 'condition of the update and delete triggers of bloom_track';
COMMENT ON FUNCTION bloom_track_guard() IS 'trigger that keeps SQL from changing the rows of a filter table';

-- Writers of a tracked table run these, whatever the default privileges.
GRANT EXECUTE ON FUNCTION bloom_track_key(regclass, oid, "any"), bloom_track_key(regclass, oid, "any", "any"),
    bloom_key("any"), bloom_track_row(), bloom_track_statement(), bloom_track_guard() TO PUBLIC;

CREATE FUNCTION bloom_track_ddl() RETURNS event_trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_ddl' LANGUAGE c;
COMMENT ON FUNCTION bloom_track_ddl() IS 'event trigger of bloom_track';

CREATE EVENT TRIGGER bloom_track_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER TRIGGER', 'ALTER TYPE', 'CREATE TABLE', 'CREATE TABLE AS',
                 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'CREATE TRIGGER', 'REVOKE', 'SELECT INTO')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_ddl IS 'keeps filter tables in step when a tracked table is altered';

CREATE EVENT TRIGGER bloom_track_retype ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'CREATE INDEX')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_retype ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_retype
    IS 'lets a key column of a tracked table change its type, and refuses harmful changes to a filter table';

CREATE EVENT TRIGGER bloom_track_rewrite ON table_rewrite EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_rewrite ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_rewrite IS 'notices a rewrite of a filter table under an older snapshot';

-- Monitoring

CREATE FUNCTION bloom_table_info(
    filter regclass, OUT source regclass, OUT key_columns text, OUT keys bigint, OUT capacity bigint,
    OUT p double precision, OUT current_p double precision, OUT bytes bigint, OUT key_type text)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_info' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION bloom_table_info(regclass) IS 'implementation of the view bloom_tables';

CREATE FUNCTION bloom_table_state(
    filter regclass, OUT source regclass, OUT key_columns text, OUT state text, OUT keep_deleted boolean,
    OUT is_unique boolean, OUT bytes bigint)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_state' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION bloom_table_state(regclass) IS 'implementation of the view bloom_tables';

-- OFFSET 0 keeps the planner from calling the functions for tables that are not listed.
-- In a select list, a function is not called at all if a query uses none of its columns.
CREATE VIEW bloom_tables AS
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
COMMENT ON VIEW bloom_tables IS 'the filter tables that the current role may read';

CREATE FUNCTION bloom_table_stats(
    filter regclass, OUT probes bigint, OUT found bigint, OUT remembered bigint, OUT skipped bigint, OUT unique_violations bigint,
    OUT waits bigint, OUT folds bigint, OUT probes_from_copy bigint, OUT probes_in_place bigint, OUT since timestamptz,
    OUT pruned bigint, OUT fallbacks bigint)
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

GRANT SELECT ON bloom_tables, bloom_stats, bloom_progress TO PUBLIC;

-- Everything that takes a key, once for each key type.  None of it is STRICT:
-- a null result would make WHERE NOT ... drop the row.
--
-- There is no ||, because f || tenant || ':' || id would add three keys.  The names for
-- one key take no array, because an array without a type would become one text key.
-- There is no bloom @> bloom, because the literal in f @> 'abc' would be read as a filter.

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($overloads$

-- Citus cannot tell a polymorphic step or final function its key type.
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

CREATE AGGREGATE bloom_agg(key KEY) (
    STYPE = internal, SFUNC = bloom_agg_step, FINALFUNC = bloom_agg_final, FINALFUNC_EXTRA,
    COMBINEFUNC = bloom_agg_combine, SERIALFUNC = bloom_agg_serialize,
    DESERIALFUNC = bloom_agg_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE bloom_agg(KEY) IS 'filter of the keys, sized to their number';

CREATE AGGREGATE bloom_agg(key KEY, n double precision, p double precision) (
    STYPE = internal, SFUNC = bloom_agg_step, FINALFUNC = bloom_agg_final, FINALFUNC_EXTRA,
    COMBINEFUNC = bloom_agg_combine, SERIALFUNC = bloom_agg_serialize,
    DESERIALFUNC = bloom_agg_deserialize, PARALLEL = SAFE);
COMMENT ON AGGREGATE bloom_agg(KEY, double precision, double precision)
    IS 'filter of the keys, sized for n keys at rate p';

CREATE FUNCTION bloom_contains(f bloom, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_contains' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 4 SUPPORT bloom_probe_support;
COMMENT ON FUNCTION bloom_contains(bloom, KEY)
    IS 'false if the key is certainly absent, true if it is probably present';

CREATE FUNCTION bloom_contained(key KEY, f bloom) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_contained' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 4 SUPPORT bloom_probe_support;
COMMENT ON FUNCTION bloom_contained(KEY, bloom) IS 'implementation of <@ operator';

CREATE OPERATOR @> (
    LEFTARG = bloom, RIGHTARG = KEY, FUNCTION = bloom_contains, COMMUTATOR = <@,
    RESTRICT = bloom_probe_sel, JOIN = bloom_probe_joinsel);
CREATE OPERATOR <@ (
    LEFTARG = KEY, RIGHTARG = bloom, FUNCTION = bloom_contained, COMMUTATOR = @>,
    RESTRICT = bloom_probe_sel, JOIN = bloom_probe_joinsel);
COMMENT ON OPERATOR @> (bloom, KEY) IS 'probably contains';
COMMENT ON OPERATOR <@ (KEY, bloom) IS 'is probably contained by';

CREATE FUNCTION bloom_contains_each(f bloom, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_contains_each' LANGUAGE c IMMUTABLE PARALLEL SAFE COST 100 SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_contains_each(bloom, KEY[]) IS 'bloom_contains for each key of an array';

CREATE FUNCTION bloom_add(f bloom, key KEY) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_add' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_add(bloom, KEY) IS 'the filter with a key added';

CREATE FUNCTION bloom_add_all(f bloom, keys KEY[]) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_add_all' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_add_all(bloom, KEY[]) IS 'the filter with the keys of an array added';

CREATE FUNCTION bloom_remove(f bloom, key KEY) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_remove' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_remove(bloom, KEY) IS 'the filter of whole hashes without a key';

CREATE FUNCTION bloom_remove_all(f bloom, keys KEY[]) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_remove_all' LANGUAGE c IMMUTABLE PARALLEL SAFE SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_remove_all(bloom, KEY[]) IS 'the filter of whole hashes without the keys of an array';

CREATE FUNCTION bloom_seen(filter regclass, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_seen' LANGUAGE c STABLE PARALLEL RESTRICTED COST 8 SUPPORT bloom_probe_support;
COMMENT ON FUNCTION bloom_seen(regclass, KEY)
    IS 'false if the key is certainly not in the filter table, true if it probably is';

CREATE FUNCTION bloom_seen_each(filter regclass, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_seen_each' LANGUAGE c STABLE PARALLEL RESTRICTED COST 200;
COMMENT ON FUNCTION bloom_seen_each(regclass, KEY[]) IS 'bloom_seen for each key of an array';

CREATE FUNCTION bloom_remember(filter regclass, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_remember' LANGUAGE c COST 16 SUPPORT bloom_claim_support;
COMMENT ON FUNCTION bloom_remember(regclass, KEY) IS 'add a key to a filter table; true if it was new';

CREATE FUNCTION bloom_remember_each(filter regclass, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_remember_each' LANGUAGE c COST 400 SUPPORT bloom_claim_support;
COMMENT ON FUNCTION bloom_remember_each(regclass, KEY[]) IS 'bloom_remember for each key of an array';

CREATE FUNCTION bloom_forget(filter regclass, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_forget' LANGUAGE c COST 16 SUPPORT bloom_claim_support;
COMMENT ON FUNCTION bloom_forget(regclass, KEY) IS 'remove a key from a filter table; true if it was there';

CREATE FUNCTION bloom_forget_each(filter regclass, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_forget_each' LANGUAGE c COST 400 SUPPORT bloom_claim_support;
COMMENT ON FUNCTION bloom_forget_each(regclass, KEY[]) IS 'bloom_forget for each key of an array';

CREATE FUNCTION bloom_partitions(filter regclass, key KEY) RETURNS SETOF regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_partitions' LANGUAGE c STABLE PARALLEL RESTRICTED COST 50 ROWS 1 SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_partitions(regclass, KEY) IS 'the partitions of a tracked table that have the key';

CREATE FUNCTION bloom_find(source anyelement, filter regclass, key KEY) RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME', 'bloomx_sql_find' LANGUAGE c STABLE PARALLEL RESTRICTED COST 2000 ROWS 1 SUPPORT bloom_key_support;
COMMENT ON FUNCTION bloom_find(anyelement, regclass, KEY) IS 'the rows of a tracked table that have the key';

        $overloads$, 'KEY', key_type);
    END LOOP;
END
$do$;
