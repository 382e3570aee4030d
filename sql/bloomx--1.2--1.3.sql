\echo Use "ALTER EXTENSION bloomx UPDATE" to load this file. \quit

-- The extension is trusted, so this script may run as a superuser in a schema
-- that others can write to.  It therefore names the schema of every built-in
-- function that it calls, and defines no function that looks names up later.

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($sql$
ALTER FUNCTION bloom_remember_each(regclass, KEY[]) SUPPORT bloom_claim_support;
ALTER FUNCTION bloom_forget_each(regclass, KEY[]) SUPPORT bloom_claim_support;
$sql$, 'KEY', key_type);
    END LOOP;
END $do$;

DROP EVENT TRIGGER bloom_track_ddl;
CREATE EVENT TRIGGER bloom_track_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER TRIGGER', 'ALTER TYPE', 'CREATE TABLE', 'CREATE TABLE AS',
                 'CREATE FOREIGN TABLE', 'CREATE SCHEMA', 'CREATE TRIGGER', 'REVOKE', 'SELECT INTO')
    EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_ddl IS 'keeps filter tables in step when a tracked table is altered';

CREATE EVENT TRIGGER bloom_track_rewrite ON table_rewrite EXECUTE FUNCTION bloom_track_ddl();
ALTER EVENT TRIGGER bloom_track_rewrite ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bloom_track_rewrite IS 'notices a rewrite of a filter table under an older snapshot';

-- The view gets its new columns at the end, so that views on it stay as they are.

ALTER FUNCTION bloom_table_stats(regclass) RENAME TO bloom_old_table_stats;
CREATE FUNCTION bloom_table_stats(
    filter regclass, OUT probes bigint, OUT found bigint, OUT remembered bigint, OUT skipped bigint, OUT unique_violations bigint,
    OUT waits bigint, OUT folds bigint, OUT probes_from_copy bigint, OUT probes_in_place bigint, OUT since timestamptz,
    OUT pruned bigint, OUT fallbacks bigint)
    AS 'MODULE_PATHNAME', 'bloomx_sql_table_stats' LANGUAGE c STRICT;
COMMENT ON FUNCTION bloom_table_stats(regclass) IS 'implementation of the view bloom_stats';
CREATE OR REPLACE VIEW bloom_stats AS SELECT filter, stats.* FROM bloom_tables, bloom_table_stats(filter) AS stats;
DROP FUNCTION bloom_old_table_stats(regclass);

-- A source is read again if a function in its key has settings of its own.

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
