-- The extension, and helpers for the other tests.
CREATE EXTENSION bloomx;

CREATE FUNCTION keys(first bigint, last bigint) RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT 'key' || i FROM generate_series(first, last) AS i);

CREATE FUNCTION filled(n float8, p float8, first bigint, last bigint) RETURNS bloom
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN bloom_add_all(bloom_new(n, p), keys(first, last));

CREATE FUNCTION trues(answers boolean[]) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN (SELECT count(*) FROM unnest(answers) AS answer WHERE answer);

-- How many of the keys the filter reports.
CREATE FUNCTION hits(f bloom, first bigint, last bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN trues(bloom_contains_each(f, keys(first, last)));

-- The SQLSTATE of a statement, or ok.
CREATE FUNCTION outcome(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$;

CREATE FUNCTION plan_has(query text, pattern text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
    RETURN plan::text ~ pattern;
END $$;

-- The pages of a table's TOAST heap that a statement asks for.
CREATE FUNCTION toast_reads(stored regclass, statement text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    toast oid := reltoastrelid FROM pg_class WHERE oid = stored;
    before bigint := pg_stat_get_xact_blocks_fetched(toast);
BEGIN
    EXECUTE statement;
    RETURN pg_stat_get_xact_blocks_fetched(toast) - before;
END $$;

CREATE PROCEDURE set_event_triggers(state text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT string_agg(format('ALTER EVENT TRIGGER %I %s', evtname, state), ';')
             FROM pg_event_trigger WHERE evtname LIKE 'bloom%');
END $$;

CREATE VIEW temporary_files AS
SELECT count(*) AS files FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp' || pg_backend_pid() || '.%';

-- Every object has a comment.
SELECT pg_describe_object(classid, objid, 0) AS uncommented
FROM pg_depend AS member
WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'bloomx')
  AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid) = (classid, objid))
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (member.classid, member.objid, 'i'));

SELECT amvalidate(oid) FROM pg_opclass WHERE opcname = 'bloom_ops';
