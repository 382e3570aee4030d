-- A table that is no filter table, or was changed by hand, gets a clear error.
CREATE TABLE plain (a integer);
SELECT bloom_seen('plain', 1);
SELECT outcome($$SELECT bloom_remember('temporary_files', 1)$$) AS view, outcome($$SELECT bloom_load('pg_class', 'SELECT 1')$$) AS catalog,
       outcome($$SELECT bloom_seen('pg_class_oid_index', 1)$$) AS index,
       outcome($$SELECT bloom_create_table('plain', 1, 0.1, true)$$) AS if_not_exists;

SELECT bloom_create_table('f', 100000, 0.0001);
SELECT bloom_load('f', 'SELECT generate_series(1, 100000)');
SELECT bloom_remember_each('f', ARRAY(SELECT generate_series(-20, 0))) IS NOT NULL AS logged;

-- The guard refuses most of this.
DROP TRIGGER bloomx_guard ON f;
CREATE FUNCTION after(damage text, OUT seen text, OUT remember text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE damage;
    seen := outcome('SELECT count(*) FROM generate_series(-20, 2000) AS i WHERE bloom_seen(''f'', i)');
    remember := outcome('SELECT bloom_remember_each(''f'', ARRAY(SELECT generate_series(-20, 2000)))');
    RAISE division_by_zero;
EXCEPTION WHEN division_by_zero THEN
    RETURN;
END $$;

SELECT damage, seen, remember FROM unnest(ARRAY[
    'SELECT',
    'TRUNCATE f',
    'DELETE FROM f WHERE segment = 7',
    'DELETE FROM f',
    'DELETE FROM f WHERE segment = -1',
    'UPDATE f SET entry = 32 WHERE segment = -1',
    'UPDATE f SET bucket = 4 WHERE segment = -1 AND bucket = 3',
    'UPDATE f SET filter = bloom_new(1) WHERE segment = -1',
    'UPDATE f SET filter = bloom_new(1) WHERE segment = 7 AND bucket = -1',
    'UPDATE f SET filter = NULL WHERE segment = 7',
    'DELETE FROM f WHERE segment = 7; UPDATE f SET segment = 7 WHERE segment = 8',
    'UPDATE f SET hashes = hashes || hashes',
    'UPDATE f SET hashes = repeat(''x'', 100000)::bytea',
    'ALTER TABLE f DROP CONSTRAINT f_pkey',
    'ALTER TABLE f DROP hashes',
    'ALTER TABLE f ADD note text',
    'ALTER TABLE f ALTER entry TYPE numeric',
    'ALTER TABLE f ALTER filter TYPE bytea',
    'TRUNCATE f; ALTER TABLE f ALTER entry SET DEFAULT random()',
    'SELECT FROM f FOR SHARE',
    'CREATE INDEX ON f (checksum)']) AS damage, after(damage);

-- The view warns, and lists the table without figures.
DELETE FROM f WHERE segment = 7;
SELECT count(*) FROM generate_series(1, 2000) AS i WHERE bloom_seen('f', i);
SELECT filter, keys FROM bloom_tables;

-- The trigger functions are good for nothing else.
CREATE TRIGGER misused BEFORE INSERT ON plain FOR EACH ROW EXECUTE FUNCTION bloom_track_row();
INSERT INTO plain VALUES (1);
CREATE OR REPLACE TRIGGER misused AFTER INSERT ON plain FOR EACH ROW EXECUTE FUNCTION bloom_track_row();
INSERT INTO plain VALUES (1);

DROP FUNCTION after;
DROP TABLE plain, f;
