-- Seeded random sequences of operations against an exact set, for each key type.
CREATE FUNCTION pick(step integer, purpose integer, choices integer) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN abs(hashint8extended(step, purpose) % choices);

CREATE FUNCTION run_sequences(universe anyarray, OUT lost bigint, OUT over_p bigint, OUT varied boolean)
LANGUAGE plpgsql AS $$
DECLARE
    f bloom;
    other bloom;
    model universe%TYPE;
    batch universe%TYPE;
    n integer;
    p float8;
    first integer;
    done integer[] := array_fill(0, ARRAY[6]);
    operation integer;
    grown integer := 0;
BEGIN
    lost := 0;
    over_p := 0;
    FOR step IN 0..599 LOOP
        IF step % 15 = 0 THEN
            n := 10 << pick(step, 1, 9);
            p := (ARRAY[0.5, 0.01, 1e-4, 1e-9])[1 + pick(step, 2, 4)];
            f := bloom_new(n, p);
            model := '{}';
        END IF;
        first := 1 + pick(step, 3, 1000);
        batch := universe[first : first + pick(step, 4, 4 << pick(step, 5, 9))];
        operation := 1 + pick(step, 6, 6);
        BEGIN
            other := bloom_add_all(bloom_new(n, p), batch);
            f := CASE operation WHEN 1 THEN bloom_add(f, batch[1]) WHEN 2 THEN bloom_add_all(f, batch)
                WHEN 3 THEN f | other WHEN 4 THEN f & other WHEN 5 THEN f::text::bloom ELSE f::bytea::bloom END;
            model := CASE WHEN operation = 1 THEN model || batch[1] WHEN operation <= 3 THEN model || batch
                WHEN operation = 4 THEN ARRAY(SELECT unnest(model) INTERSECT SELECT unnest(batch)) ELSE model END;
            done[operation] := done[operation] + 1;
        EXCEPTION WHEN invalid_parameter_value THEN
            ASSERT operation IN (3, 4);
        END;
        lost := lost + cardinality(model) - trues(bloom_contains_each(f, model));
        over_p := over_p + ((bloom_info(f)).current_p > p)::integer;
        grown := grown + ((bloom_info(f)).layers > 1)::integer;
    END LOOP;
    varied := 40 < ALL (done) AND grown > 20;
END $$;

SELECT * FROM run_sequences(keys(1, 2100));
SELECT * FROM run_sequences(ARRAY(SELECT generate_series(-1000::bigint, 1100)));
SELECT * FROM run_sequences(ARRAY(SELECT md5(key)::uuid FROM unnest(keys(1, 2100)) AS key));
SELECT * FROM run_sequences(ARRAY(SELECT int4send(i) FROM generate_series(1, 2100) AS i));

DROP FUNCTION run_sequences, pick;
