-- Who may do what with a filter table.
CREATE ROLE regress_owner;
CREATE ROLE regress_user;
CREATE SCHEMA app AUTHORIZATION regress_owner;
GRANT ALL ON SCHEMA app TO regress_user;
SET search_path = app, public;

SET ROLE regress_owner;
CREATE TABLE t (key text);
INSERT INTO t VALUES ('hidden');
ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY some_rows ON t USING (key <> 'hidden');
SELECT bloom_track('t', 'key', keep_deleted => true);
SELECT bloom_seen('t_key_bloom', 'hidden') AS row_security_hides_nothing;
GRANT INSERT ON t TO regress_user;
RESET ROLE;

CREATE FUNCTION attempts(rights text, OUT insert text, OUT seen text, OUT seen_each text, OUT remember text, OUT load text,
                         OUT rebuild text, OUT untrack text, OUT track text, OUT info text, OUT listed bigint)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('REVOKE ALL ON t_key_bloom FROM regress_user; GRANT %s ON t_key_bloom TO regress_user', rights);
    SET ROLE regress_user;
    insert := outcome(format('INSERT INTO t VALUES (%L)', rights));
    seen := outcome('SELECT bloom_seen(''t_key_bloom'', ''a'')');
    seen_each := outcome('SELECT bloom_seen_each(''t_key_bloom'', ARRAY[''a''])');
    remember := outcome('SELECT bloom_remember(''t_key_bloom'', ''a'')');
    load := outcome('SELECT bloom_load(''t_key_bloom'', ''SELECT current_user::text'')');
    rebuild := outcome('SELECT bloom_rebuild(''t_key_bloom'')');
    untrack := outcome('SELECT bloom_untrack(''t_key_bloom'')');
    track := outcome('SELECT bloom_track(''t'', ''key'')');
    info := outcome('SELECT bloom_table_info(''t_key_bloom'')');
    listed := count(*) FROM bloom_tables;
    RESET ROLE;
END $$;
SELECT * FROM unnest(ARRAY['REFERENCES', 'SELECT', 'INSERT', 'SELECT, INSERT', 'ALL']) AS rights, attempts(rights);
SELECT bloom_seen_each('t_key_bloom', ARRAY['REFERENCES', 'regress_user']) AS inserted_and_loaded;

-- Code attached to the filter table never runs as someone else.
SET ROLE regress_owner;
CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran as %', current_user; END $$;
CREATE TRIGGER trap BEFORE INSERT OR UPDATE OR DELETE ON t_key_bloom EXECUTE FUNCTION trap();
REVOKE ALL ON t_key_bloom FROM regress_user;
RESET ROLE;
INSERT INTO t SELECT unnest(keys(1, 10000));

-- Nobody can point a trigger of their own at the filter.
SET ROLE regress_user;
CREATE TABLE mine (key text);
CREATE CONSTRAINT TRIGGER forged AFTER INSERT OR UPDATE OF key ON mine FROM t_key_bloom
    FOR EACH ROW EXECUTE FUNCTION bloom_track_row('0.1');
RESET ROLE;

GRANT SELECT ON t_key_bloom TO regress_user;
ALTER TABLE t_key_bloom ENABLE ROW LEVEL SECURITY;
SET ROLE regress_user;
SELECT bloom_seen('t_key_bloom', 'a');

-- The owner of a partitioned table that someone else tracked can still add partitions.
CREATE TABLE parted (id integer) PARTITION BY LIST (id);
RESET ROLE;
SELECT bloom_track('parted', 'id');
SET ROLE regress_user;
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1);
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA app CASCADE;
DROP ROLE regress_owner, regress_user;
