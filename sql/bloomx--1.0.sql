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

-- Support for bloom_agg, shared by all key types

CREATE FUNCTION bloom_agg_step(internal, anyelement) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_step(internal, anyelement, double precision, double precision)
    RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_final(internal, anyelement) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_agg_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_final(internal, anyelement, double precision, double precision)
    RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_agg_final' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION bloom_agg_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'bloomx_agg_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION bloom_agg_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_agg_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

COMMENT ON FUNCTION bloom_agg_step(internal, anyelement) IS 'aggregate transition function';
COMMENT ON FUNCTION bloom_agg_step(internal, anyelement, double precision, double precision)
    IS 'aggregate transition function';
COMMENT ON FUNCTION bloom_agg_final(internal, anyelement) IS 'aggregate final function';
COMMENT ON FUNCTION bloom_agg_final(internal, anyelement, double precision, double precision)
    IS 'aggregate final function';
COMMENT ON FUNCTION bloom_agg_combine(internal, internal) IS 'aggregate combine function';
COMMENT ON FUNCTION bloom_agg_serialize(internal) IS 'aggregate serial function';
COMMENT ON FUNCTION bloom_agg_deserialize(bytea, internal) IS 'aggregate deserial function';

-- Filter tables

CREATE FUNCTION bloom_create_table(
    name text, n double precision, p double precision DEFAULT '0.0001',
    if_not_exists boolean DEFAULT false) RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_create_table' LANGUAGE c;
COMMENT ON FUNCTION bloom_create_table(text, double precision, double precision, boolean)
    IS 'create an empty filter table for n keys at rate p';

CREATE FUNCTION bloom_load(filter regclass, query text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'bloomx_sql_load' LANGUAGE c;
COMMENT ON FUNCTION bloom_load(regclass, text) IS 'add the keys that a query returns to a filter table';

CREATE FUNCTION bloom_track(source regclass, key_columns text, p double precision DEFAULT '0.0001')
    RETURNS regclass
    AS 'MODULE_PATHNAME', 'bloomx_sql_track' LANGUAGE c;
COMMENT ON FUNCTION bloom_track(regclass, text, double precision)
    IS 'create a filter table of the keys of a table, and keep it current';

CREATE FUNCTION bloom_rebuild(filter regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_sql_rebuild' LANGUAGE c;
COMMENT ON FUNCTION bloom_rebuild(regclass) IS 'refill and resize a filter table from its source';

CREATE FUNCTION bloom_untrack(filter regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'bloomx_sql_untrack' LANGUAGE c;
COMMENT ON FUNCTION bloom_untrack(regclass) IS 'stop keeping a filter table current';

CREATE FUNCTION bloom_track_row() RETURNS trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_row' LANGUAGE c;
CREATE FUNCTION bloom_track_statement() RETURNS trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_statement' LANGUAGE c;
CREATE FUNCTION bloom_track_ddl() RETURNS event_trigger
    AS 'MODULE_PATHNAME', 'bloomx_track_ddl' LANGUAGE c;

CREATE EVENT TRIGGER bloom_track_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'CREATE TABLE', 'CREATE FOREIGN TABLE',
                 'CREATE SCHEMA')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;

COMMENT ON FUNCTION bloom_track_row() IS 'row trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_statement() IS 'statement trigger of bloom_track';
COMMENT ON FUNCTION bloom_track_ddl() IS 'event trigger of bloom_track';
COMMENT ON EVENT TRIGGER bloom_track_ddl IS 'keeps filter tables in step when a tracked table is altered';

CREATE FUNCTION bloom_table_info(
    filter regclass, OUT source regclass, OUT key_columns text, OUT keys bigint, OUT capacity bigint,
    OUT p double precision, OUT current_p double precision, OUT bytes bigint, OUT key_type text)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_info' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION bloom_table_info(regclass) IS 'implementation of the view bloom_tables';

-- OFFSET 0 keeps the planner from calling the function for tables that are not listed.
CREATE VIEW bloom_tables AS
SELECT filter, info.*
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
    bloom_table_info(filter) AS info;
GRANT SELECT ON bloom_tables TO PUBLIC;
COMMENT ON VIEW bloom_tables IS 'the filter tables that the current role may read';

-- Everything that takes a key, once for each key type.  None of it is STRICT:
-- a null result would make WHERE NOT ... drop the row.

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($overloads$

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
    AS 'MODULE_PATHNAME', 'bloomx_sql_contains' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_contains(bloom, KEY)
    IS 'false if the key is certainly absent, true if it is probably present';

CREATE FUNCTION bloom_contained(key KEY, f bloom) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_contained' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_contained(KEY, bloom) IS 'implementation of <@ operator';

CREATE OPERATOR @> (LEFTARG = bloom, RIGHTARG = KEY, FUNCTION = bloom_contains, COMMUTATOR = <@);
CREATE OPERATOR <@ (LEFTARG = KEY, RIGHTARG = bloom, FUNCTION = bloom_contained, COMMUTATOR = @>);
COMMENT ON OPERATOR @> (bloom, KEY) IS 'probably contains';
COMMENT ON OPERATOR <@ (KEY, bloom) IS 'is probably contained by';

CREATE FUNCTION bloom_contains_each(f bloom, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_contains_each' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_contains_each(bloom, KEY[]) IS 'bloom_contains for each key of an array';

CREATE FUNCTION bloom_add(f bloom, key KEY) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_add' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_add(bloom, KEY) IS 'the filter with a key added';

CREATE FUNCTION bloom_add_all(f bloom, keys KEY[]) RETURNS bloom
    AS 'MODULE_PATHNAME', 'bloomx_sql_add_all' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION bloom_add_all(bloom, KEY[]) IS 'the filter with the keys of an array added';

CREATE FUNCTION bloom_seen(filter regclass, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_seen' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bloom_seen(regclass, KEY)
    IS 'false if the key is certainly not in the filter table, true if it probably is';

CREATE FUNCTION bloom_seen_each(filter regclass, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_seen_each' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION bloom_seen_each(regclass, KEY[]) IS 'bloom_seen for each key of an array';

CREATE FUNCTION bloom_remember(filter regclass, key KEY) RETURNS boolean
    AS 'MODULE_PATHNAME', 'bloomx_sql_remember' LANGUAGE c;
COMMENT ON FUNCTION bloom_remember(regclass, KEY) IS 'add a key to a filter table; true if it was new';

CREATE FUNCTION bloom_remember_each(filter regclass, keys KEY[]) RETURNS boolean[]
    AS 'MODULE_PATHNAME', 'bloomx_sql_remember_each' LANGUAGE c;
COMMENT ON FUNCTION bloom_remember_each(regclass, KEY[]) IS 'bloom_remember for each key of an array';

        $overloads$, 'KEY', key_type);
    END LOOP;
END
$do$;
