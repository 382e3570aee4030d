/*
 * test_growth.c
 *	  How filters grow.
 */
#include "check.h"
#include "core/kind.h"
#include "core/sizing.h"

TEST(up_to_64_keys_are_exact)
{
	BloomxFilter filter = filled_filter(1000000, 0.5, 0, 64);

	CHECK(filter.layer_count == 0 && filter.size == 32 + 64 * 8);
	CHECK(count_reported(&filter, 0, 100000) == 64);
	add_keys(&filter, 64, 1);
	CHECK(filter.layer_count == 1 && count_reported(&filter, 0, 65) == 65);
	free(filter.bytes);
}

TEST(large_filters_grow_gently)
{
	BloomxFilter filter = filled_filter(1600000, 0.01, 0, 1600000);

	for (int64_t first = 1600000; first < 2000000; first += 50000)
		add_keys(&filter, first, 50000);
	CHECK(filter.layer_count == 3);
	CHECK(filter.layers[1].capacity == 200000 && filter.layers[2].capacity == 400000);
	CHECK(count_reported(&filter, 0, 2000000) == 2000000);
	free(filter.bytes);
}

/* From the last capacity on, layers double: 16 of them must reach 90 million. */
TEST(small_filters_grow_quickly)
{
	BloomxFilter filter = new_filter(0, BLOOMX_DEFAULT_P);
	size_t batch = 1;

	for (int64_t first = 0; first < 300000; first += (int64_t) batch)
	{
		batch = 1 + first / 100;
		add_keys(&filter, first, batch);
	}

	uint64_t total = bloomx_summarize(&filter).capacity;

	for (int layer = filter.layer_count; layer < 16; layer++)
		total += filter.layers[filter.layer_count - 1].capacity
				 << (layer - filter.layer_count + 1);
	CHECK(total > 100000000);
	free(filter.bytes);
}

TEST(a_large_batch_fills_the_last_layer_and_gets_one_more)
{
	BloomxFilter filter = filled_filter(100000, 0.001, 0, 500000);

	CHECK(filter.layer_count == 2);
	CHECK(filter.layers[1].capacity > 400000 && filter.layers[1].capacity < 405000);
	CHECK(is_valid(&filter) && count_reported(&filter, 0, 500000) == 500000);
	free(filter.bytes);
}

TEST(order_and_repeats_make_no_difference)
{
	const size_t count = 30000;
	BloomxFilter plain = filled_filter(1000, 0.01, 0, count),
				 mixed = new_filter(1000, 0.01);
	uint64_t *hashes = hashes_of(0, 3 * count);

	for (size_t i = count; i < 3 * count; i++)
		hashes[i] = hashes[random_below(i % 2 ? count : 3)];
	for (size_t i = 1; i < 3 * count; i++)
	{
		size_t other = random_below(i + 1);
		uint64_t hash = hashes[i];

		hashes[i] = hashes[other];
		hashes[other] = hash;
	}
	CHECK(add_hashes(&mixed, hashes, 3 * count) == BLOOMX_OK);
	CHECK(same_bytes(&plain, &mixed));
	free(hashes);
	free(plain.bytes);
	free(mixed.bytes);
}

/* Hashes that crowd into one eighth of every layer. */
TEST(uneven_hashes_still_keep_p)
{
	const size_t count = 20000;
	BloomxFilter filter = new_filter(count, 0.01);
	uint64_t *hashes = hashes_of(0, count);

	for (size_t i = 0; i < count; i++)
		hashes[i] >>= 3;
	CHECK(add_hashes(&filter, hashes, count) == BLOOMX_OK);
	CHECK(filter.layer_count == 2 && is_valid(&filter));
	free(hashes);
	free(filter.bytes);
}

TEST(the_last_layer_takes_what_room_is_left)
{
	BloomxFilter blank = {.shape = {1000, 0.01}, .key_type = BLOOMX_KEY_BIGINT}, filter;
	BloomxLayer layers[] = {
		{.blocks = BLOOMX_MAX_BYTES / BLOOMX_BLOCK_BYTES - 100, .k = 7, .capacity = 1},
		{.blocks = 1, .k = 7, .capacity = 1000000},
	};
	uint64_t *hashes = hashes_of(100000, 100000);

	bloomx_append_layers(&filter, &blank, layers, 2);
	add_keys(&filter, 0, 5000);
	CHECK(filter.layer_count == 3 && filter.layers[2].blocks == 99);
	CHECK(filter.size <= BLOOMX_MAX_BYTES);
	CHECK(add_hashes(&filter, hashes, 100000) == BLOOMX_TOO_LARGE);
	CHECK(count_reported(&filter, 0, 5000) == 5000);
	free(hashes);
	free(filter.bytes);
}
