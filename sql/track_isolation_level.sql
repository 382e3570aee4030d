-- Whatever level bloom_track_concurrently reads its source at, its caller goes on at the default one.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA track_isolation_level;
SET search_path = track_isolation_level, public;
CREATE TABLE t AS SELECT 1 AS k;
CREATE PROCEDURE track(INOUT level text, INOUT seen boolean) LANGUAGE plpgsql AS $$
BEGIN
    CALL bloom_track_concurrently('t', 'k');
    level := current_setting('transaction_isolation');
    seen := bloom_seen('t_k_bloom', 1);
END $$;

SET default_transaction_isolation = 'repeatable read';
CALL track(NULL, NULL);
DROP TABLE t_k_bloom;

SET default_transaction_isolation = serializable;
DO $$
BEGIN
    CALL bloom_track_concurrently('t', 'k');
    CREATE TABLE levels AS SELECT current_setting('transaction_isolation'), bloom_seen('t_k_bloom', 1);
END $$;
TABLE levels;
SHOW transaction_isolation;

DROP SCHEMA track_isolation_level CASCADE;
