-- The i-th test key: a 54-byte URL, in no useful order.
CREATE FUNCTION url(i bigint) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'https://www.example.com/articles/' || lpad(to_hex(hashint8extended(i, i >> 32)), 16, '0') || '.html';
