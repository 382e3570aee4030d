/*
 * test_vectors.c
 *	  The reference vectors, on CPUs that have no server to run their SQL.
 *
 * The stored values are read from the SQL test, whose path is in BLOOMX_VECTORS, so that
 * they are kept in one place.  This file repeats only the keys that they were made of.
 */
#include <stdio.h>

#include "check.h"
#include "core/hash.h"
#include "core/sort.h"

#define MAX_KEYS 2600
#define MAX_LITERAL_BYTES 16384

/* The hashes of the keys of one vector. */
typedef struct Keys
{
	BloomxKeyType type;
	size_t count;
	uint64_t hashes[MAX_KEYS];
} Keys;

static Keys
one_key(BloomxKeyType type, const char *bytes, size_t length)
{
	return (Keys){type, 1, {bloomx_hash_bytes(bytes, length)}};
}

static Keys
integers(int64_t first, int64_t last)
{
	Keys keys = {.type = BLOOMX_KEY_BIGINT};

	for (int64_t key = first; key <= last; key++)
		keys.hashes[keys.count++] = bloomx_hash_integer(key, BLOOMX_VALUE_SEED);
	return keys;
}

/* "key1" to "key<numbered>", after "a", "" and an accented e if `with_short`. */
static Keys
texts(bool with_short, int numbered)
{
	static const char *const short_keys[] = {"a", "", "\xc3\xa9"};
	Keys keys = {.type = BLOOMX_KEY_TEXT};
	char key[16];

	for (size_t i = 0; with_short && i < lengthof(short_keys); i++)
		keys.hashes[keys.count++] =
			bloomx_hash_bytes(short_keys[i], strlen(short_keys[i]));
	for (int i = 1; i <= numbered; i++)
		keys.hashes[keys.count++] =
			bloomx_hash_bytes(key, snprintf(key, sizeof(key), "key%d", i));
	return keys;
}

static BloomxFilter
make_bloom(Keys keys, uint64_t n, double p)
{
	BloomxFilter empty = new_filter(n, p), filter;
	size_t count = bloomx_keep_new(&empty, keys.hashes, keys.count);

	if (count == 0)
		return empty;
	if (bloomx_add(&filter, &empty, keys.type, keys.hashes, count, 1, false) != BLOOMX_OK)
		abort();
	free(empty.bytes);
	return filter;
}

static BloomxFilter
make_list(Keys keys)
{
	BloomxFilter filter;

	bloomx_make_hash_list(&filter, keys.type, keys.hashes,
						  bloomx_sort_unique(keys.hashes, keys.count));
	return filter;
}

/*
 * Decodes the file's next filter literal into MAX_LITERAL_BYTES of room, and returns its
 * size, or 0 if there is none.  Only such a literal has "p=" before a number and a colon.
 */
static size_t
read_literal(FILE *file, uint8_t *bytes)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	size_t size = 0;
	uint32_t bits = 0;
	int c, bit_count = 0, matched = 0;

	while (matched == 0 && (c = getc(file)) != EOF)
		if (c == ':' && fscanf(file, "n=%*[0-9]:p=%*[0-9.e-]:%n", &matched) == EOF)
			return 0;
	while ((c = getc(file)) != EOF && c != '\'' && size < MAX_LITERAL_BYTES)
	{
		const char *digit = strchr(digits, c);

		if (digit == NULL)
			continue;
		bits = bits << 6 | (uint32_t) (digit - digits);
		bit_count += 6;
		if (bit_count >= 8)
		{
			bit_count -= 8;
			bytes[size++] = (uint8_t) (bits >> bit_count);
		}
	}
	return size;
}

/* The next literal is valid, reports the keys, and equals `made`, which this frees. */
static void
check_next(FILE *file, Keys keys, BloomxFilter made)
{
	static uint8_t bytes[MAX_LITERAL_BYTES];
	BloomxFilter stored;
	bool valid = bloomx_validate(&stored, bytes, read_literal(file, bytes)) == BLOOMX_OK;

	CHECK(valid);
	CHECK(valid && same_bytes(&stored, &made));
	CHECK(valid && bloomx_keep_unreported(&stored, keys.hashes, keys.count) == 0);
	free(made.bytes);
}

static void
check_bloom(FILE *file, Keys keys, uint64_t n, double p)
{
	check_next(file, keys, make_bloom(keys, n, p));
}

static void
check_list(FILE *file, Keys keys)
{
	check_next(file, keys, make_list(keys));
}

/* The order is that of the file, and a vector that is added there must be added here. */
TEST(the_stored_vectors_are_read_and_made_again)
{
	static const char uuid[] =
		"\xa0\xee\xbc\x99\x9c\x0b\x4e\xf8\xbb\x6d\x6b\xb9\xbd\x38\x0a\x11";
	const char *path = getenv("BLOOMX_VECTORS");
	FILE *file = path != NULL ? fopen(path, "r") : NULL;
	Keys none = {.type = BLOOMX_KEY_NONE};
	uint8_t rest[MAX_LITERAL_BYTES];

	CHECK(file != NULL);
	if (file == NULL)
		return;

	check_bloom(file, none, 1000, 0.01);
	check_bloom(file, texts(true, 0), 1000, 0.01);
	check_bloom(file, integers(-1, 1), 3, BLOOMX_DEFAULT_P);
	check_bloom(file, one_key(BLOOMX_KEY_UUID, uuid, 16), 1, BLOOMX_DEFAULT_P);
	check_bloom(file, one_key(BLOOMX_KEY_BYTEA, "\x00\xff", 2), 1, BLOOMX_DEFAULT_P);
	check_bloom(file, texts(true, 1000), 1003, 0.01);
	check_bloom(file, integers(1, 2600), 1, 0.5);

	check_list(file, none);
	check_list(file, one_key(BLOOMX_KEY_TEXT, "a", 1));
	check_list(file, texts(true, 0));
	check_list(file, integers(-2, 2));

	CHECK(read_literal(file, rest) == 0);
	CHECK(fclose(file) == 0);
}

/* Of this vector the file has only an MD5 sum. */
TEST(a_list_of_several_groups_has_the_stored_sum)
{
	BloomxFilter list = make_list(texts(false, 1000));
	/* NOLINTNEXTLINE(cert-env33-c): the command is a constant. */
	FILE *search = popen("md5sum | cut -c -32 | grep -qFf - \"$BLOOMX_VECTORS\"", "w");

	if (search == NULL)
		abort();
	CHECK(fwrite(list.bytes, 1, list.size, search) == list.size);
	CHECK(pclose(search) == 0);
	free(list.bytes);
}
