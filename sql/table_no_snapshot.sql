-- A domain's check runs with no snapshot when a variable is declared just after COMMIT.
SELECT bloom_create_table('urls', 1000);
SELECT bloom_load('urls', 'SELECT unnest(keys(1, 100000))');

SELECT format('CREATE DOMAIN checked AS text CHECK (%s)', condition),
       'DO $$ BEGIN COMMIT; DECLARE variable checked; BEGIN END; END $$', 'DROP DOMAIN checked'
FROM unnest(ARRAY[
    $$NOT bloom_seen('urls', VALUE)$$, $$bloom_seen('urls', coalesce(VALUE, 'key1'))$$,
    $$bloom_seen_each('urls', ARRAY[VALUE, 'key1']) = '{f,t}'$$,
    $$bloom_remember('urls', coalesce(VALUE, 'new'))$$,
    $$bloom_remember_each('urls', ARRAY[VALUE, 'key1']) = '{t,f}'$$]) AS condition \gexec

DROP TABLE urls;
