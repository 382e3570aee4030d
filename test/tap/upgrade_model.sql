-- What BloomRelease.pm keeps in a database beside its filters: a record of the keys that
-- each must hold.  Keys are numbered.  All of this runs under every release.

CREATE FUNCTION keys(first integer, last integer) RETURNS text[] LANGUAGE sql
RETURN ARRAY(SELECT 'key' || generate_series(first, last));

-- A change applies to each filter whose name starts with the subject, so a source stands
-- for all of its filters.  Rows are only added, so that writers do not wait for each other.
CREATE TABLE changes (turn serial, subject text, numbers int4multirange, are_held boolean);

CREATE PROCEDURE note(subject text, first integer, last integer, are_held boolean) LANGUAGE sql AS $$
    INSERT INTO changes VALUES (DEFAULT, subject, multirange(int4range(first, last, '[]')), are_held) $$;

CREATE FUNCTION held_by(filter regclass) RETURNS int4multirange LANGUAGE plpgsql AS $$
DECLARE
    held int4multirange := '{}';
    change changes;
BEGIN
    FOR change IN SELECT * FROM changes WHERE starts_with(filter::text, subject) ORDER BY turn LOOP
        held := CASE WHEN change.are_held THEN held + change.numbers ELSE held - change.numbers END;
    END LOOP;
    RETURN held;
END $$;

-- The filters that differ from the record.  No key has a number above 60,000.  Those below 1
-- come from one large load, and every eighth of them is probed.
CREATE FUNCTION mistakes() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    name regclass;
    key text;
    missing bigint;
    extra bigint;
BEGIN
    FOR name IN SELECT filter FROM bloom_tables ORDER BY filter::text LOOP
        key := CASE WHEN name::text ~ '_id_key_' THEN $k$bloom_key(i, 'key' || i)$k$ ELSE $k$'key' || i$k$ END;
        EXECUTE format('
            SELECT count(*) FILTER (WHERE $1 @> i), count(*) FILTER (WHERE NOT $1 @> i)
            FROM (SELECT generate_series(lower($1), 0, 8) UNION ALL SELECT generate_series(1, 60100)) AS numbers (i)
            WHERE bloom_seen(%L, %s) <> ($1 @> i)', name, key)
        INTO missing, extra USING held_by(name);
        IF missing + extra > 0 THEN
            RETURN NEXT format('%s: %s missing, %s extra', name, missing, extra);
        END IF;
    END LOOP;
END $$;

-- Each of these changes some filters and the record, and checks the answers that it gets.

CREATE PROCEDURE load_keys(filter regclass, first integer, last integer) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM bloom_load(filter, format('SELECT unnest(public.keys(%s, %s))', first, last));
    CALL note(filter::text, first, last, true);
END $$;

CREATE PROCEDURE remember(filter regclass, first integer, last integer) LANGUAGE plpgsql AS $$
DECLARE
    answers boolean[] := bloom_remember_each(filter, keys(first, last));
    held int4multirange := held_by(filter);
BEGIN
    ASSERT answers = ARRAY(SELECT NOT held @> i FROM generate_series(first, last) AS i), format('%s remembers wrongly', filter);
    CALL note(filter::text, first, last, true);
END $$;

CREATE PROCEDURE forget(filter regclass, first integer, last integer) LANGUAGE plpgsql AS $$
DECLARE
    answers boolean[] := bloom_forget_each(filter, keys(first, last));
    held int4multirange := held_by(filter);
BEGIN
    ASSERT answers = ARRAY(SELECT held @> i FROM generate_series(first, last) AS i), format('%s forgets wrongly', filter);
    CALL note(filter::text, first, last, false);
END $$;

CREATE PROCEDURE add_rows(source regclass, first integer, last integer) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($q$INSERT INTO %s SELECT i, 'key' || i FROM generate_series(%s, %s) AS i$q$, source, first, last);
    CALL note(coalesce(pg_partition_root(source), source)::text, first, last, true);
END $$;

-- Records that the source's filters hold the keys of its rows, and, unless told to, no others.
CREATE PROCEDURE note_rows(source regclass, keep_others boolean) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT keep_others THEN
        CALL note(source::text, NULL, NULL, false);
    END IF;
    EXECUTE format($q$
        INSERT INTO changes (subject, numbers, are_held)
        SELECT %L, coalesce(range_agg(int4range(id, id + 1)), '{}'), true FROM %1$s$q$, source);
END $$;
