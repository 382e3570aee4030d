-- On a tracked filter, bloom_remember only claims a key.  This is how a claim looks to its own transaction.
CREATE SCHEMA tracked_claims;
SET search_path = tracked_claims, public;
CREATE TABLE t (key text);
CREATE TABLE incoming AS SELECT 'key' || i % 100 + 1 AS key FROM generate_series(1, 300) AS i;
SELECT bloom_track('t', 'key', name => 'counted') AS counted,
       bloom_track('t', 'key', keep_deleted => true, name => 'kept') AS kept,
       bloom_track('t', 'key', 1e-9, name => 'bits') AS bits;
CREATE VIEW filters AS SELECT unnest('{counted, kept, bits}'::regclass[]) AS filter;

-- A claim answers "old" until the client's statement ends, and bloom_seen ignores it.
BEGIN;
SELECT filter, bloom_remember(filter, 'a') AS first, bloom_remember(filter, 'a') AS second,
       bloom_remember_each(filter, '{a, b, b, NULL}'::text[]) AS array, bloom_seen(filter, 'a') AS seen
FROM filters;
SELECT filter, bloom_seen(filter, 'a') AS seen, bloom_remember(filter, 'a') AS next_statement FROM filters;
COMMIT;
SELECT filter, bloom_seen(filter, 'a') AS seen, bloom_remember(filter, 'a') AS next_transaction FROM filters;

-- The statements of a function are all part of the client's one.
CREATE FUNCTION twice(filter regclass, OUT first boolean, OUT seen boolean, OUT second boolean) LANGUAGE plpgsql AS $$
BEGIN
    first := bloom_remember(filter, 'a');
    SELECT bloom_seen(filter, 'a') INTO seen FROM incoming LIMIT 1;
    IF bloom_remember(filter, 'a') THEN second := true; ELSE second := false; END IF;
END $$;
SELECT * FROM filters, twice(filter);

-- A claim that a WHERE made ends with its query, so a function can do a dry run and then the job.
CREATE FUNCTION dry_run_and_job(filter regclass, OUT dry_run bigint, OUT job bigint, OUT again bigint)
LANGUAGE plpgsql AS $$
DECLARE
    new_rows text := format('FROM incoming WHERE bloom_remember(%L, key)', filter);
BEGIN
    EXECUTE 'SELECT count(*) ' || new_rows INTO dry_run;
    EXECUTE 'INSERT INTO t SELECT key ' || new_rows;
    GET DIAGNOSTICS job = ROW_COUNT;
    EXECUTE 'SELECT count(*) ' || new_rows INTO again;
    RAISE division_by_zero;
EXCEPTION WHEN division_by_zero THEN
END $$;
SELECT * FROM filters, dry_run_and_job(filter);

-- A dry run and the job work as two statements of a transaction, with or without batches.
BEGIN;
SELECT count(*) FROM incoming WHERE bloom_remember('counted', key);
SET LOCAL bloomx.enable_batching = off;
SELECT count(*) FROM incoming WHERE bloom_remember('counted', key);
INSERT INTO t SELECT key FROM incoming WHERE bloom_remember('counted', key);
SELECT count(*) FROM t;
ROLLBACK;

-- A rollback to a savepoint ends a claim, and leaves the earlier ones.
CREATE FUNCTION rolled_back(filter regclass) RETURNS boolean[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM bloom_remember(filter, 'before');
    BEGIN
        PERFORM bloom_remember(filter, 'within');
        RAISE division_by_zero;
    EXCEPTION WHEN division_by_zero THEN
    END;
    RETURN bloom_remember_each(filter, '{before, within}'::text[]);
END $$;
SELECT filter, rolled_back(filter) FROM filters;

-- Storing a row uses the claim up, and from then on the count alone answers.
CREATE FUNCTION reinsert(filter regclass, OUT first boolean, OUT stored boolean, OUT deleted boolean)
LANGUAGE plpgsql AS $$
BEGIN
    first := bloom_remember(filter, 'a');
    INSERT INTO t VALUES ('a');
    stored := bloom_remember(filter, 'a');
    DELETE FROM t;
    deleted := bloom_remember(filter, 'a');
    RAISE division_by_zero;
EXCEPTION WHEN division_by_zero THEN
END $$;
SELECT * FROM filters, reinsert(filter);

-- The rules are the same for more claims than shared memory holds.
CREATE TABLE many AS SELECT unnest(keys(1, 70000) || keys(1, 5) || keys(69996, 70000)) AS key;
BEGIN;
SELECT filter, trues(bloom_remember_each(filter, ARRAY(TABLE many))) AS claimed,
       bloom_remember_each(filter, '{key1, key70000}'::text[]) AS same_statement
FROM filters;
SELECT filter, trues(bloom_seen_each(filter, keys(1, 70000))) AS seen,
       bloom_remember_each(filter, '{key1, key70000}'::text[]) AS next_statement
FROM filters;
SELECT count(*) FROM many WHERE bloom_remember('counted', key);
WITH new AS MATERIALIZED (SELECT key FROM many WHERE bloom_remember('counted', key))
INSERT INTO t SELECT key FROM new WHERE key LIKE '%0';
COMMIT;
SELECT filter, trues(bloom_seen_each(filter, keys(1, 70000))) AS seen,
       trues(bloom_remember_each(filter, keys(1, 70000))) AS new, checked.*
FROM filters, bloom_check(filter) AS checked;
SELECT filter, keys FROM bloom_tables WHERE source = 't'::regclass AND p = 0 ORDER BY filter::text;

-- A claim that was never used does not become a key when its filter stops tracking.
BEGIN;
SELECT bloom_remember('counted', 'unused');
SELECT FROM bloom_untrack('counted');
COMMIT;
SELECT bloom_seen('counted', 'unused');

-- On a filter that stands alone, bloom_remember is the write.
SELECT bloom_remember('counted', 'written');
SELECT bloom_seen('counted', 'written'), bloom_remember('counted', 'written');

SET client_min_messages = warning;
DROP SCHEMA tracked_claims CASCADE;
