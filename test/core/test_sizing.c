/*
 * test_sizing.c
 *	  Filters are as small as promised, and large enough for their n.
 */
#include "check.h"
#include "core/sizing.h"

static double
bits_per_key(uint64_t n, double p)
{
	return 8.0 * (double) bloomx_estimate_bytes((BloomxShape){n, p}) / (double) n;
}

TEST(size_is_near_the_classic_filter)
{
	for (uint64_t n = 1000000; n <= 10000000000; n *= 10)
	{
		double p = 0.01;

		CHECK(bits_per_key(n, p) <= 10.0);
		for (int drop = 0; drop < 4; drop++)
		{
			double more = bits_per_key(n, p / 10) - bits_per_key(n, p);

			CHECK(more > 4.7 && more < 5.5);
			p /= 10;
		}
	}
	CHECK(bloomx_estimate_bytes((BloomxShape){90000000, 1e-4}) <= 226000000);
	CHECK(bloomx_estimate_bytes((BloomxShape){10000000000, 1e-4}) <= 25500000000);
}

/* Stored filters can only be united with new ones if this never changes. */
TEST(sizing_is_the_same_everywhere)
{
	uint64_t summary = 0;

	for (uint64_t n = 1; n < 100000000; n = n * 3 + 1)
		for (int64_t divisor = 2; divisor <= 1000000000; divisor *= 7)
		{
			BloomxLayer layer =
				bloomx_first_layer((BloomxShape){n, 1 / (double) divisor});

			summary = bloomx_mix(summary + (uint64_t) layer.blocks * 64 + layer.k);
		}
	CHECK(summary == UINT64_C(0xa7ee3fafff259c0c));
}

TEST(n_keys_fit_without_growth)
{
	const double rates[] = {0.5, 0.1, 0.01, 1e-4, 1e-7, 1e-9};

	for (int64_t trial = 0; trial < 1800; trial++)
	{
		size_t n = 65 + random_below(trial % 10 == 0 ? 20000 : 1000);
		BloomxFilter filter =
			filled_filter(n, rates[trial % lengthof(rates)], trial << 20, n);

		CHECK(filter.layer_count == 1);
		CHECK(filter.size == bloomx_estimate_bytes(filter.shape));
		free(filter.bytes);
	}
}

TEST(budgets_add_up_to_less_than_p)
{
	double sum = BLOOMX_COLLISION_SHARE * BLOOMX_MIN_P;

	for (int layer = 0; layer < BLOOMX_MAX_LAYERS; layer++)
	{
		sum += bloomx_layer_budget(BLOOMX_MIN_P, layer);
		CHECK(bloomx_choose_k(bloomx_layer_budget(BLOOMX_MIN_P, layer)) <= BLOOMX_MAX_K);
	}
	CHECK(sum < BLOOMX_MIN_P);

	/* The most keys that a value can hold collide less often than their share. */
	CHECK(8.0 * BLOOMX_MAX_BYTES / bits_per_key(100000000, BLOOMX_MIN_P) /
			  BLOOMX_HASH_VALUES <
		  BLOOMX_COLLISION_SHARE * BLOOMX_MIN_P);
}

TEST(the_quick_check_of_size_agrees_with_the_full_one)
{
	for (uint64_t n = 80000000; n < 130000000; n += 1000000)
	{
		BloomxShape shape = {n, BLOOMX_MIN_P};

		CHECK(bloomx_shape_fits(shape) ==
			  (bloomx_estimate_bytes(shape) <= BLOOMX_MAX_BYTES));
	}
}
