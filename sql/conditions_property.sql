-- A random query changes a filter for exactly the keys that it returns, or is refused first.
-- The variables CONDITION_QUERIES and CONDITION_SEED give a longer run, or another one.
\set queries 1500
\set seed 0.17
\getenv queries CONDITION_QUERIES
\getenv seed CONDITION_SEED
CREATE SCHEMA random_conditions;
SET search_path = random_conditions, public;
SELECT FROM setseed(:seed);

CREATE TABLE rows AS
SELECT i AS n, CASE WHEN random() > 0.05 THEN (random() * 40)::integer END AS k, nullif(random() > 0.4, random() > 0.9) AS ok
FROM generate_series(1, 60) AS i;
CREATE INDEX ON rows (n);
CREATE INDEX ON rows (k);
CREATE TABLE parts (LIKE rows) PARTITION BY HASH (n);
CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parts TABLE rows;
CREATE TABLE guarded AS TABLE rows;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY some_rows ON guarded USING (n % 3 > 0 AND current_user <> '');
CREATE TABLE few AS SELECT j FROM generate_series(1, 60, 3) AS j, generate_series(1, 2) AS copy WHERE copy = 1 OR j < 20;
CREATE TABLE sink (k integer, n integer);
ANALYZE rows, parts, guarded, few;

-- The filter has the even keys.  Other keys than these 41 are negative, and are never claimed.
SELECT bloom_create_table('f'), bloom_load('f', 'SELECT generate_series(0, 40, 2)');
CREATE VIEW new_rows AS SELECT k, n FROM rows WHERE bloom_remember('f', k);
CREATE VIEW new_barred WITH (security_barrier) AS SELECT k, n FROM rows WHERE bloom_remember('f', k) AND ok;
CREATE TABLE new_guarded AS SELECT k, n FROM rows;
ALTER TABLE new_guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY only_new ON new_guarded USING (bloom_remember('f', k));
CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM rows WHERE n > 5;

CREATE FUNCTION one_of(VARIADIC choices text[]) RETURNS text LANGUAGE sql
RETURN choices[1 + floor(random() * cardinality(choices))];

-- Each query has the columns k and n.  In it @ is the claim, and $1 is 0, $2 true and $3 small.
CREATE FUNCTION random_core() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    source text := one_of('rows', 'rows', 'parts', 'guarded', 'barred', '(SELECT * FROM rows ORDER BY n DESC)',
                          '(SELECT * FROM rows WHERE ok UNION ALL SELECT * FROM parts WHERE NOT ok)',
                          '(SELECT k, min(n) AS n, bool_or(ok) AS ok FROM rows GROUP BY k)') || ' AS r ' ||
        one_of('', '', '', 'JOIN few ON j = n', 'LEFT JOIN few ON j = n', 'RIGHT JOIN few ON j = n', ', few',
               'FULL JOIN few ON j = n JOIN few AS x (i) ON i < n', ', LATERAL generate_series(1, n % 3) AS g');
    other text := one_of('true', 'ok', 'n % 4 > 0', '$2', 'random() < 2', 'EXISTS (SELECT FROM few WHERE j = n)',
                         'NOT EXISTS (SELECT FROM few WHERE j = n)', 'n NOT IN (TABLE few)', 'EXISTS (TABLE few)',
                         '(SELECT x.ok FROM parts AS x WHERE x.n = r.n)');
    condition text := format(one_of('@ AND %s', '@ AND %s', '%s AND @', '(@ AND %s) IS TRUE', 'coalesce(@ AND %s, false)',
                                    'n < 0 OR (@ AND %s)', '(SELECT @) AND %s', 'EXISTS (SELECT WHERE @) AND %s',
                                    'CASE WHEN %s THEN @ END', 'CASE WHEN @ THEN %s END'), other);
BEGIN
    IF random() < 0.12 THEN
        RETURN one_of('TABLE new_rows', 'TABLE new_barred', 'TABLE new_guarded',
                      'SELECT k, n FROM rows JOIN few ON @ AND j = n',
                      'SELECT k, n FROM few LEFT JOIN rows ON @ AND j = n',
                      'SELECT k, n FROM rows, LATERAL (SELECT WHERE @) AS l WHERE ok',
                      'SELECT k, n FROM (VALUES (1, 1)) AS v (k, n) WHERE @',
                      'SELECT k, min(n) AS n FROM rows GROUP BY k HAVING @ AND count(*) > 1');
    END IF;
    RETURN format(one_of('SELECT k, n %s', 'SELECT k, n %s', 'SELECT k, n %s ORDER BY n DESC', 'SELECT k, n %s LIMIT $3',
                         'SELECT k, n %s ORDER BY k LIMIT $3', 'SELECT k, n %s ORDER BY random() LIMIT 4',
                         'SELECT k, n %s OFFSET $1', 'SELECT k, min(n) AS n %s GROUP BY k'),
                  format('FROM %s WHERE %s', source, condition));
END $$;

CREATE FUNCTION random_query(depth integer) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF depth = 0 THEN
        RETURN random_core();
    END IF;
    RETURN format(one_of(
        'SELECT * FROM (%s) AS q', 'SELECT * FROM (%s) AS q WHERE n > 20', 'SELECT * FROM (%s) AS q WHERE $2',
        'SELECT * FROM (%s) AS q WHERE k %% 3 = 0', 'SELECT * FROM (%s) AS q ORDER BY n',
        'SELECT * FROM (%s) AS q LIMIT $3', 'SELECT * FROM (%s) AS q ORDER BY k DESC LIMIT 3',
        'SELECT * FROM (%s) AS q OFFSET $3', 'SELECT * FROM (%s) AS q OFFSET $1',
        'SELECT * FROM (%s) AS q ORDER BY n / 10 FETCH FIRST 2 ROWS WITH TIES',
        'SELECT k, n FROM (%s) AS q JOIN few ON j = n', 'SELECT k, n FROM (%s) AS q LEFT JOIN few ON j = n',
        'SELECT k, n FROM few LEFT JOIN (%s) AS q ON j = n',
        'SELECT * FROM (%s) AS q WHERE EXISTS (SELECT FROM few WHERE j = n)',
        'SELECT k, n FROM rows WHERE ok AND k IN (SELECT k FROM (%s) AS q)',
        'SELECT k, min(n) AS n FROM (%s) AS q GROUP BY k', 'SELECT k, min(n) AS n FROM (%s) AS q GROUP BY k HAVING $2',
        'SELECT k, min(n) AS n FROM (%s) AS q GROUP BY k HAVING k > 9',
        'SELECT k, min(n) AS n FROM (%s) AS q GROUP BY k HAVING min(n) > 9',
        'SELECT k, min(n) AS n FROM (%s) AS q GROUP BY ROLLUP (k)',
        'SELECT DISTINCT * FROM (%s) AS q', 'SELECT DISTINCT ON (n / 10) * FROM (%s) AS q',
        'SELECT k, (row_number() OVER (ORDER BY n))::integer AS n FROM (%s) AS q',
        'SELECT k, 1 AS n FROM (SELECT k, rank() OVER (ORDER BY n) FROM (%s) AS q) AS w WHERE rank < 4',
        'SELECT k, generate_series(1, n %% 2) AS n FROM (%s) AS q',
        '(%s) UNION ALL SELECT -j, j FROM few', 'SELECT -j AS k, j AS n FROM few UNION ALL (%s)',
        '(%s) UNION SELECT -j, j FROM few', '(%s) EXCEPT SELECT k, n FROM rows WHERE ok',
        '(%s) INTERSECT SELECT k, n FROM rows WHERE ok',
        'WITH w AS (%s) TABLE w', 'WITH w AS (%s) SELECT * FROM w WHERE n > 20', 'WITH w AS (%s) TABLE w LIMIT 3',
        'WITH w AS NOT MATERIALIZED (%s) TABLE w UNION ALL TABLE w',
        'WITH RECURSIVE c AS ((%s) UNION ALL SELECT r.k, r.n FROM c AS p (i, m) JOIN rows AS r ON r.n = m + 1 WHERE @) TABLE c'
    ), random_query(depth - 1));
END $$;

-- Runs the query in one of the ways that users do, and gives the keys of its rows.
CREATE FUNCTION run(query text, way text) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    size integer := random() * 8;
    keys integer[] := '{}';
    item record;
    some_rows refcursor;
BEGIN
    IF way = 'prepared' THEN
        EXECUTE 'DEALLOCATE ALL';
        EXECUTE 'PREPARE q (integer, boolean, integer) AS ' || query;
        FOR item IN EXECUTE format('EXECUTE q (0, true, %s)', size) LOOP
            keys := keys || item.k;
        END LOOP;
    ELSIF way = 'cursor' THEN
        OPEN some_rows FOR EXECUTE query USING 0, true, size;
        LOOP
            FETCH some_rows INTO item;
            EXIT WHEN NOT found;
            keys := keys || item.k;
        END LOOP;
    ELSE
        EXECUTE format(CASE way WHEN 'aggregate' THEN 'SELECT array_agg(k) FROM (%s) AS q'
                       ELSE 'WITH i AS (INSERT INTO sink %s RETURNING k) SELECT array_agg(k) FROM i' END, query)
            INTO keys USING 0, true, size;
    END IF;
    RETURN ARRAY(SELECT DISTINCT k FROM unnest(keys) AS k WHERE k >= 0 ORDER BY k);
END $$;

-- Says "refused", "no keys" or "right", or else what is wrong.  Rolls back.
CREATE FUNCTION trial() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    query text := random_query((random() * random() * 4)::integer);
    way text := one_of('prepared', 'prepared', 'cursor', 'aggregate', 'insert');
    forgets boolean := random() < 0.3 AND query !~ 'TABLE new_';
    scans bigint := pg_stat_get_xact_numscans('f_pkey'::regclass);
    returned integer[];
    changed integer[];
    expected integer[];
BEGIN
    PERFORM set_config('plan_cache_mode', one_of('force_generic_plan', 'force_custom_plan'), true),
            set_config('join_collapse_limit', one_of('1', '8'), true),
            set_config(one_of('enable_hashjoin', 'enable_nestloop', 'enable_sort', 'enable_seqscan', 'enable_hashagg',
                              'bloomx.enable_batching', 'jit', 'jit'), 'off', true),
            set_config('geqo_threshold', one_of('2', '12', '12'), true);
    returned := run(replace(query, '@', CASE WHEN forgets THEN 'bloom_forget' ELSE 'bloom_remember' END || '(''f'', k)'), way);
    changed := ARRAY(SELECT k FROM generate_series(0, 40) AS k WHERE bloom_seen('f', k) <> (k % 2 = 0));

    -- Without a limit, no key may be missing either.
    expected := CASE WHEN query ~ 'LIMIT|OFFSET \$3|RECURSIVE|TABLE new_' THEN returned
                     ELSE run(replace(query, '@', format('(k %% 2 = %s)', (NOT forgets)::integer)), way) END;
    RAISE '%', CASE WHEN changed <> returned OR returned <> expected
                    THEN format('%s as %s returns %s and changes %s, of %s', query, way, returned, changed, expected)
                    WHEN returned = '{}' THEN 'no keys' ELSE 'right' END;
EXCEPTION
    WHEN raise_exception THEN
        RETURN SQLERRM;
    WHEN OTHERS THEN
        RETURN CASE WHEN SQLERRM !~ '^a condition that changes' THEN format('%s as %s: %s', query, way, SQLERRM)
                    WHEN pg_stat_get_xact_numscans('f_pkey'::regclass) <> scans THEN query || ' was refused too late'
                    ELSE 'refused' END;
END $$;

CREATE TABLE trials (outcome text);
CREATE ROLE regress_conditions;
GRANT USAGE ON SCHEMA random_conditions TO regress_conditions;
GRANT ALL ON ALL TABLES IN SCHEMA random_conditions TO regress_conditions;
CREATE PROCEDURE run_trials(count integer, seed double precision) LANGUAGE plpgsql AS $$
BEGIN
    SET search_path = random_conditions, public;
    SET ROLE regress_conditions;
    SET jit = off;
    PERFORM setseed(seed);
    FOR i IN 1..count LOOP
        INSERT INTO trials VALUES (trial());
        COMMIT;
    END LOOP;
    RESET ROLE;
END $$;

-- The first trial of each connection loads the library while its query is being planned.
\set some '\\c \\\\ SELECT count(*) AS done FROM random_conditions.trials \\gset \\\\ CALL random_conditions.run_trials(:queries / 20, :seed + :done / 1e7);'
:some :some :some :some :some :some :some :some :some :some
:some :some :some :some :some :some :some :some :some :some
SELECT outcome FROM trials WHERE outcome NOT IN ('right', 'no keys', 'refused') LIMIT 10;
SELECT count(*) = :queries AS all_ran, avg((outcome = 'right')::integer) > 0.4 AS many_are_right,
       avg((outcome = 'refused')::integer) BETWEEN 0.1 AND 0.5 AS some_are_refused
FROM trials;

SET client_min_messages = warning;
DROP SCHEMA random_conditions CASCADE;
DROP ROLE regress_conditions;
