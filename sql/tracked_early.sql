-- A row's key is seen as soon as the row is.
\pset format unaligned
\pset tuples_only on
SET client_min_messages = error;
CREATE SCHEMA tracked_early;
SET search_path = tracked_early, public;
CREATE TABLE t (key text);
CREATE TABLE parted (key text) PARTITION BY LIST (key);
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
CREATE TABLE probes (trigger name, seen boolean);
SELECT bloom_track('t', 'key', 1e-9), bloom_track('parted', 'key', 1e-9);

CREATE FUNCTION probe_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO probes VALUES (TG_NAME, bloom_seen(TG_ARGV[0]::regclass, NEW.key));
    RETURN NULL;
END $$;
CREATE FUNCTION probe_statement() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO probes SELECT TG_NAME, bloom_seen('t_key_bloom', key) FROM added;
    RETURN NULL;
END $$;

-- Triggers fire in the order of their names, and these come before and after those of bloomx.
CREATE TRIGGER "A_row" AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION probe_row('t_key_bloom');
CREATE TRIGGER z_row AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION probe_row('t_key_bloom');
CREATE TRIGGER a_statement AFTER INSERT ON t REFERENCING NEW TABLE AS added EXECUTE FUNCTION probe_statement();
CREATE TRIGGER a_partition AFTER INSERT ON parted FOR EACH ROW EXECUTE FUNCTION probe_row('parted_key_bloom');

INSERT INTO t SELECT unnest(keys(1, 100));
COPY t FROM stdin;
copied
\.
UPDATE t SET key = 'updated' WHERE key = 'key1';
INSERT INTO parted VALUES ('routed');
INSERT INTO parted_rest VALUES ('direct');
SELECT trigger, count(*), bool_and(seen) FROM probes GROUP BY trigger ORDER BY trigger;

DROP SCHEMA tracked_early CASCADE;
