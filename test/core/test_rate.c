/*
 * test_rate.c
 *	  The false-positive rate stays under p, and is what the filter says it is.
 */
#include <math.h>

#include "check.h"
#include "core/layer.h"
#include "core/sizing.h"

static void
check_measured_rate(const BloomxFilter *filter, size_t probes)
{
	double rate = bloomx_summarize(filter).rate;
	double expected = rate * (double) probes;

	CHECK(rate <= filter->shape.p);
	CHECK(fabs((double) count_reported(filter, ABSENT, probes) - expected) <=
		  4.5 * sqrt(expected) + 1);
}

TEST(measured_rates_match_the_bits)
{
	for (int divisor = 10; divisor <= 100000; divisor *= 10)
		for (uint64_t n = 1000; n <= 100000; n *= 100)
		{
			BloomxFilter filter = new_filter(n, 1.0 / divisor);

			for (int64_t first = 0; first < 100000; first += 2500)
				add_keys(&filter, first, 2500);
			CHECK((filter.layer_count > 1) == (n < 100000));
			CHECK(count_reported(&filter, 0, 100000) == 100000);
			check_measured_rate(&filter, divisor < 10000 ? 300000 : 3000000);
			free(filter.bytes);
		}
}

TEST(there_is_no_floor_under_the_rate)
{
	BloomxFilter filter = filled_filter(1000000, 1e-9, 0, 1000000);

	CHECK(count_reported(&filter, ABSENT, 10000000) <= 1);
	free(filter.bytes);
}

TEST(counts_are_within_one_percent)
{
	const double rates[] = {0.1, 0.01, 1e-4, 1e-9};

	for (size_t i = 0; i < lengthof(rates); i++)
		for (size_t keys = 10000; keys <= 250000; keys *= 5)
			for (uint64_t n = keys / 50; n <= keys * 50; n *= 50)
			{
				BloomxFilter at_once = filled_filter(n, rates[i], 0, keys);
				BloomxFilter in_batches = new_filter(n, rates[i]);

				for (size_t first = 0; first < keys; first += keys / 4)
					add_keys(&in_batches, (int64_t) first, keys / 4);
				CHECK(fabs(bloomx_summarize(&at_once).keys / (double) keys - 1) < 0.01);
				CHECK(fabs(bloomx_summarize(&in_batches).keys / (double) keys - 1) <
					  0.01);
				free(at_once.bytes);
				free(in_batches.bytes);
			}
}

/* Guava's own run errs on 0.006334 of the keys, with 8.2 MB. */
TEST(nine_million_keys_probed_then_added)
{
	const int64_t keys = 9000000, batch = 10000;
	BloomxFilter filter;
	size_t errors = 0;

	bloomx_make_layered(&filter, (BloomxShape){keys, 0.03}, BLOOMX_KEY_BIGINT);
	for (int64_t first = 0; first < keys; first += batch)
	{
		uint64_t *hashes = hashes_of(first, batch);

		errors += count_reported(&filter, first, batch);
		bloomx_layer_set(&filter.layers[0], bloomx_layer_bits(&filter, 0), hashes, batch);
		free(hashes);
	}
	CHECK((double) errors / (double) keys <= 0.006334);
	CHECK(filter.size <= 8600000);
	CHECK(bloomx_check_rate(&filter) == BLOOMX_OK);
	free(filter.bytes);
}

TEST(bits_past_two_to_the_32_are_used)
{
	BloomxFilter filter = filled_filter(500000000, 0.01, 0, 100000);
	uint64_t last_hash = UINT64_MAX;
	static const uint8_t empty[64 * BLOOMX_BLOCK_BYTES];

	CHECK(filter.size * 8 > UINT64_C(1) << 32);
	CHECK(count_reported(&filter, 0, 100000) == 100000);
	CHECK(memcmp(filter.bytes + filter.size - sizeof(empty), empty, sizeof(empty)) != 0);
	bloomx_layer_set(&filter.layers[0], bloomx_layer_bits(&filter, 0), &last_hash, 1);
	CHECK(bloomx_block_test(filter.bytes + filter.size - BLOOMX_BLOCK_BYTES, last_hash,
							filter.layers[0].k));
	free(filter.bytes);
}
