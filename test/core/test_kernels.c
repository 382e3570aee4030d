/*
 * test_kernels.c
 *	  Every version of the inner loops that this CPU runs agrees with the
 *	  definition, bit for bit.
 */
#include <stdio.h>

#include "check.h"
#include "core/hash.h"
#include "core/layer.h"
#include "core/sort.h"

#define BLOCKS 37
#define KEYS 1500

/* The wording of docs/format.md, with none of the code under test. */
static size_t
defined_bit(uint64_t hash, uint64_t i)
{
	uint64_t word = hash + (i / 5 + 1) * UINT64_C(0x9e3779b97f4a7c15);
	uint64_t block = ((hash >> 32) * BLOCKS + ((hash & 0xffffffff) * BLOCKS >> 32)) >> 32;

	word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
	word ^= word >> 31;
	return block * 4096 + (word >> (12 * (i % 5)) & 4095);
}

static void
check_kernels(int k, const uint64_t *hashes)
{
	uint8_t bits[BLOCKS * BLOOMX_BLOCK_BYTES + 1] = {0},
											   defined[BLOCKS * BLOOMX_BLOCK_BYTES] = {0};
	uint8_t *unaligned = bits + 1;
	BloomxLayer layer = {.blocks = BLOCKS, .k = k};
	size_t added = KEYS - random_below(100);
	bool found[2 * KEYS] = {0};
	int set_bits = 0;

	bloomx_layer_set(&layer, unaligned, hashes, added);
	bloomx_layer_test(&layer, unaligned, hashes, lengthof(found), found);
	for (size_t key = 0; key < lengthof(found); key++)
	{
		bool all_set = true;

		for (int i = 0; i < k; i++)
		{
			size_t bit = defined_bit(hashes[key], i);
			bool is_set = defined[bit / 8] >> bit % 8 & 1;

			all_set &= is_set || key < added;
			set_bits += !is_set && key < added;
			defined[bit / 8] |= (key < added) << bit % 8;
		}
		CHECK(found[key] == all_set);
	}
	CHECK(memcmp(unaligned, defined, sizeof(defined)) == 0);
	for (size_t block = 0; block < BLOCKS; block++)
		set_bits -= bloomx_kernels->count(unaligned + block * BLOOMX_BLOCK_BYTES);
	CHECK(set_bits == 0);
	CHECK(bloomx_kernels->count(memset(bits, 0xff, sizeof(bits))) == BLOOMX_BLOCK_BITS);
}

/* The third vector of docs/format.md. */
static void
check_reference_vector(void)
{
	uint64_t hashes[1003] = {bloomx_hash_bytes("a", 1), bloomx_hash_bytes("", 0),
							 bloomx_hash_bytes("\xc3\xa9", 2)};
	BloomxFilter empty = new_filter(1003, 0.01), filter;
	char key[256];

	for (int i = 1; i <= 1000; i++)
		hashes[2 + i] = bloomx_hash_bytes(key, snprintf(key, sizeof(key), "key%d", i));
	CHECK(bloomx_add(&filter, &empty, BLOOMX_KEY_TEXT, hashes,
					 bloomx_keep_new(&empty, hashes, lengthof(hashes)), 1,
					 false) == BLOOMX_OK);
	CHECK(filter.digest == UINT64_C(0x19a84a8152e9a5b8));
	free(empty.bytes);
	free(filter.bytes);
}

TEST(all_kernels_give_the_defined_bytes)
{
	uint64_t *hashes = hashes_of(0, (size_t) 2 * KEYS);

	hashes[0] = 0;
	hashes[1] = UINT64_MAX;
	for (int i = 0; bloomx_all_kernels[i]; i++)
	{
		bool supported = bloomx_all_kernels[i]->is_supported();

		printf("       %s: %s\n", bloomx_all_kernels[i]->name,
			   supported ? "tested" : "not on this CPU");
		if (!supported)
			continue;
		bloomx_kernels = bloomx_all_kernels[i];
		for (int k = 1; k <= BLOOMX_MAX_K; k++)
			check_kernels(k, hashes);
		check_reference_vector();
	}
	free(hashes);
}

static int
compare(const void *a, const void *b)
{
	return (*(const uint64_t *) a > *(const uint64_t *) b) -
		   (*(const uint64_t *) a < *(const uint64_t *) b);
}

TEST(sorting_agrees_with_qsort_on_any_spread)
{
	for (int trial = 0; trial < 256; trial++)
	{
		size_t count = random_below(trial % 16 ? 300 : 50000), distinct = 0;
		uint64_t *hashes = hashes_of(0, count), *expected = hashes_of(0, count);

		for (size_t i = 0; i < count; i++)
			hashes[i] = expected[i] =
				hashes[i] >> (trial < 128 ? (uint64_t) trial % 64 : random_below(64));
		qsort(expected, count, sizeof(uint64_t), compare);
		for (size_t i = 0; i < count; i++)
			if (distinct == 0 || expected[i] != expected[distinct - 1])
				expected[distinct++] = expected[i];
		CHECK(bloomx_sort_unique(hashes, count) == distinct);
		CHECK(memcmp(hashes, expected, distinct * sizeof(uint64_t)) == 0);
		for (size_t i = 0; i < distinct; i++)
		{
			CHECK(bloomx_lower_bound(hashes, distinct, hashes[i]) == i);
			CHECK(bloomx_lower_bound(hashes, distinct, hashes[i] + 1) == i + 1);
		}
		free(hashes);
		free(expected);
	}
}
