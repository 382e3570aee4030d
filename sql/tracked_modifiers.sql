-- A field of bloom_key is read with its column's modifier, so it gives the key that its row will have.
CREATE SCHEMA tracked_modifiers;
SET search_path = tracked_modifiers, public;
CREATE TABLE prices (id integer, price numeric(10, 2));
CREATE TABLE events (at timestamptz(0));
CREATE TABLE new_prices (id integer, price numeric);
CREATE TABLE new_events (at timestamptz);
SELECT bloom_track('prices', 'id, price') AS counted,
       bloom_track('prices', 'id, price', keep_deleted => true, name => 'prices_kept') AS kept;
SELECT bloom_track('events', 'at') AS counted, bloom_track('events', 'at', keep_deleted => true, name => 'events_kept') AS kept;
INSERT INTO new_prices VALUES (1, 1.004);
INSERT INTO new_events VALUES ('2026-01-01 12:00:00.3+00');

-- Each filter is offered one value, and then another that is rounded to the same.
INSERT INTO prices SELECT * FROM new_prices WHERE bloom_remember('prices_id_price_bloom', bloom_key(id, price));
INSERT INTO events SELECT * FROM new_events WHERE bloom_remember('events_at_bloom', bloom_key(at));
UPDATE new_prices SET price = 1.003;
UPDATE new_events SET at = '2026-01-01 12:00:00.4+00';
INSERT INTO prices SELECT * FROM new_prices WHERE bloom_remember('prices_id_price_bloom', bloom_key(id, price));
INSERT INTO prices SELECT * FROM new_prices WHERE bloom_remember('prices_kept', bloom_key(id, price));
INSERT INTO events SELECT * FROM new_events WHERE bloom_remember('events_at_bloom', bloom_key(at));
INSERT INTO events SELECT * FROM new_events WHERE bloom_remember('events_kept', bloom_key(at));
SELECT (SELECT count(*) FROM prices) AS prices, (SELECT count(*) FROM events) AS events;

-- Two such values in one batch are one key too, and a value that is rounded to another is new.
INSERT INTO new_prices VALUES (1, 1.005), (1, 1.006), (2, 1.001), (2, 1.002);
INSERT INTO prices SELECT * FROM new_prices WHERE bloom_remember('prices_id_price_bloom', bloom_key(id, price));
SELECT * FROM prices ORDER BY id, price;
SELECT bloom_seen('prices_kept', bloom_key(1, 1.014)) AS rounded_down, bloom_seen('prices_kept', bloom_key(1, 1.015)) AS rounded_up,
       bloom_seen('prices_kept', bloom_key(1, '0.999')) AS literal;

-- A varchar(n) cuts off the spaces that do not fit, and keeps the others.
CREATE TABLE codes (code varchar(5), at time);
INSERT INTO codes VALUES ('abc       ', '12:00');
SELECT bloom_track('codes', 'code, at', name => 'pairs'), bloom_track('codes', 'code', name => 'plain');
SELECT bloom_seen('pairs', bloom_key(code, time '12:00')) FROM unnest(ARRAY['abc      ', 'abc  ', 'abc', 'too long ']) AS code;

-- These would be written in another way than the tracked key.
SELECT bloom_seen('pairs', bloom_key('abc', timestamptz '2026-01-01 12:00+01'));
SELECT bloom_seen('plain', bloom_key(code)) FROM codes;

SET client_min_messages = warning;
DROP SCHEMA tracked_modifiers CASCADE;
