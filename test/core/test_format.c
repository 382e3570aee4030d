/*
 * test_format.c
 *	  The validator refuses damage, and lies under a correct digest.
 */
#include "check.h"
#include "core/hash.h"
#include "core/host.h"

static BloomxStatus
validate_resized(const BloomxFilter *filter, size_t size)
{
	uint8_t *bytes = memset(bloomx_host_alloc(size), 0, size);
	BloomxFilter parsed;

	memcpy(bytes, filter->bytes, size < filter->size ? size : filter->size);

	BloomxStatus status = bloomx_validate(&parsed, bytes, size);

	free(bytes);
	return status;
}

TEST(every_cut_and_every_flipped_bit_is_refused)
{
	const size_t key_counts[] = {0, 5, 64, 100, 900};

	for (size_t i = 0; i < lengthof(key_counts); i++)
	{
		BloomxFilter filter = filled_filter(100, 0.01, 0, key_counts[i]);

		for (size_t size = 0; size < filter.size + 600; size++)
			CHECK((validate_resized(&filter, size) == BLOOMX_OK) ==
				  (size == filter.size));
		for (size_t bit = 0; bit < 8 * filter.size; bit++)
		{
			filter.bytes[bit / 8] ^= 1 << bit % 8;
			CHECK(!is_valid(&filter));
			filter.bytes[bit / 8] ^= 1 << bit % 8;
		}
		free(filter.bytes);
	}
}

/* Overwrites bytes of a filter with so many keys, and gives it a correct digest. */
static BloomxStatus
validate_forged(size_t keys, size_t offset, size_t length, uint8_t value)
{
	BloomxFilter filter = filled_filter(100, 0.01, 0, keys), parsed;

	memset(filter.bytes + offset, value, length);
	bloomx_store64(filter.bytes + 8,
				   bloomx_hash_seeded(filter.bytes + 16, filter.size - 16,
									  bloomx_load64(filter.bytes)));

	BloomxStatus status = bloomx_validate(&parsed, filter.bytes, filter.size);

	free(filter.bytes);
	return status;
}

TEST(a_correct_digest_excuses_nothing)
{
	CHECK(validate_forged(100, 0, 1, 1) == BLOOMX_OK);
	CHECK(validate_forged(100, 0, 1, 3) == BLOOMX_BAD_VERSION);
	CHECK(validate_forged(100, 1, 1, 0) == BLOOMX_BAD_KEY_TYPE);
	CHECK(validate_forged(100, 1, 1, 5) == BLOOMX_BAD_KEY_TYPE);
	CHECK(validate_forged(100, 2, 1, 33) == BLOOMX_BAD_LAYERS);
	CHECK(validate_forged(100, 3, 1, 1) == BLOOMX_BAD_LAYERS);
	CHECK(validate_forged(5, 3, 1, 6) == BLOOMX_BAD_LENGTH);
	CHECK(validate_forged(100, 7, 1, 1) == BLOOMX_BAD_FLAGS);
	CHECK(validate_forged(100, 16, 8, 0) == BLOOMX_BAD_SHAPE);
	CHECK(validate_forged(5, 16, 4, 0xff) == BLOOMX_BAD_SHAPE);
	CHECK(validate_forged(100, 24, 8, 0xff) == BLOOMX_BAD_SHAPE);
	CHECK(validate_forged(100, 24, 8, 0) == BLOOMX_BAD_SHAPE);
	CHECK(validate_forged(100, 32, 4, 0) == BLOOMX_BAD_LAYERS);
	CHECK(validate_forged(100, 32, 4, 0xff) == BLOOMX_BAD_LENGTH);
	CHECK(validate_forged(100, 36, 1, 0) == BLOOMX_BAD_LAYERS);
	CHECK(validate_forged(100, 36, 1, 65) == BLOOMX_BAD_LAYERS);
	CHECK(validate_forged(100, 40, 8, 0xff) == BLOOMX_BAD_LAYERS);
	CHECK(validate_forged(5, 32, 16, 0) == BLOOMX_BAD_HASH_ORDER);
	CHECK(validate_forged(100, 48, 500, 0xff) == BLOOMX_OVER_RATE);
}
