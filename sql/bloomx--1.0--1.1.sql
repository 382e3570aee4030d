\echo Use "ALTER EXTENSION bloomx UPDATE" to load this file. \quit

-- The extension is trusted, so this script may run as a superuser in a schema
-- that others can write to.  It therefore names the schema of every built-in
-- function that it calls, and defines no function that looks names up later.

CREATE FUNCTION bloom_claim_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'bloomx_claim_support' LANGUAGE c STRICT;
COMMENT ON FUNCTION bloom_claim_support(internal) IS 'planner support for bloom_remember';

-- Everything that takes a key, once for each key type.

DO $do$
DECLARE
    key_type text;
BEGIN
    FOREACH key_type IN ARRAY ARRAY['text', 'bigint', 'uuid', 'bytea'] LOOP
        EXECUTE pg_catalog.replace($overloads$

ALTER FUNCTION bloom_remember(regclass, KEY) SUPPORT bloom_claim_support;

        $overloads$, 'KEY', key_type);
    END LOOP;
END
$do$;
