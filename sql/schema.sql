-- An ordinary user installs the extension in a schema that is off the search
-- path, and that holds lookalikes of what the install script uses.
CREATE ROLE regress_installer;
CREATE DATABASE regression_schema OWNER regress_installer;
\set home :DBNAME
\c regression_schema
SET ROLE regress_installer;
CREATE SCHEMA "Odd place";
CREATE FUNCTION "Odd place".trap(oid, regtype) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
CREATE OPERATOR "Odd place".= (LEFTARG = oid, RIGHTARG = regtype, FUNCTION = "Odd place".trap);
CREATE FUNCTION "Odd place".replace(text, text, text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
CREATE EXTENSION bloomx SCHEMA "Odd place";
CREATE SCHEMA "Else.where";
RESET ROLE;
ALTER EXTENSION bloomx SET SCHEMA "Else.where";
SET ROLE regress_installer;
SET search_path = '';

CREATE TABLE public.t (id) AS SELECT generate_series(1, 1000);
CREATE TABLE public.seen AS SELECT "Else.where".bloom_agg(id, 2000, 0.0001) AS f FROM public.t;
SELECT f OPERATOR("Else.where".@>) 1 AS contains, 0 OPERATOR("Else.where".<@) "Else.where".bloom_add(f, 0) AS added,
       "Else.where".bloom_contains_each(f, ARRAY[1, 0]), "Else.where".bloom_key(1, 'a'),
       (f OPERATOR("Else.where".|) f OPERATOR("Else.where".&) f) OPERATOR("Else.where".=) f::bytea::"Else.where".bloom AS same,
       ("Else.where".bloom_info(f)).layers
FROM public.seen;
SELECT "Else.where".bloom_count("Else.where".bloom_union_agg(f)) BETWEEN 970 AND 1030 AS counted
FROM (SELECT DISTINCT f FROM public.seen) AS s (f);

SELECT "Else.where".bloom_track('public.t', 'id'), "Else.where".bloom_create_table('public.f', 10);
INSERT INTO public.t VALUES (0);
SELECT "Else.where".bloom_rebuild('public.t_id_bloom'), "Else.where".bloom_load('public.f', 'SELECT 1');
SELECT filter, source, "Else.where".bloom_seen(filter, 0), "Else.where".bloom_remember(filter, 1)
FROM "Else.where".bloom_tables ORDER BY filter::text;
TRUNCATE public.t;
SELECT "Else.where".bloom_untrack('public.t_id_bloom');
DROP TABLE public.t_id_bloom, public.f, public.seen;
DROP EXTENSION bloomx;

\c :home
DROP DATABASE regression_schema;
DROP ROLE regress_installer;
