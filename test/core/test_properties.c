/*
 * test_properties.c
 *	  Random sequences of operations, against an exact set.
 */
#include "check.h"
#include "core/hash.h"

#define UNIVERSE 6000
#define POOL 3

typedef struct Modelled
{
	BloomxFilter filter;
	bool holds[UNIVERSE];
} Modelled;

static void
check_promises(const Modelled *set)
{
	for (int key = 0; key < UNIVERSE; key++)
		if (set->holds[key])
			CHECK(bloomx_contains(&set->filter,
								  bloomx_hash_integer(key, BLOOMX_VALUE_SEED)));
	CHECK(bloomx_summarize(&set->filter).rate <= set->filter.shape.p);
	CHECK(is_valid(&set->filter));
}

static void
add_some(Modelled *set)
{
	size_t count = random_below(UINT64_C(4) << random_below(10));
	size_t first = random_below(UNIVERSE - count);

	add_keys(&set->filter, (int64_t) first, count);
	memset(set->holds + first, true, count);
}

static bool
combine(Modelled *set, const Modelled *other, bool uniting)
{
	BloomxFilter result = {0};
	BloomxStatus status = uniting
							  ? unite(&result, &set->filter, &other->filter)
							  : bloomx_intersect(&result, &set->filter, &other->filter);

	if (status != BLOOMX_OK)
	{
		CHECK(uniting ? status == BLOOMX_OVER_RATE || status == BLOOMX_LAYERS_DIFFER
					  : status == BLOOMX_HAS_GROWN);
		free(result.bytes);
		return false;
	}
	free(set->filter.bytes);
	set->filter = result;
	for (int key = 0; key < UNIVERSE; key++)
		set->holds[key] = uniting ? set->holds[key] || other->holds[key]
								  : set->holds[key] && other->holds[key];
	return true;
}

TEST(no_sequence_loses_a_key_or_passes_p)
{
	const double rates[] = {0.5, 0.05, 1e-4, 1e-9};
	int combined = 0, grown = 0;

	for (int trial = 0; trial < 200; trial++)
	{
		uint64_t n = 1 + random_below(UINT64_C(8) << random_below(11));
		Modelled pool[POOL];

		for (int i = 0; i < POOL; i++)
			pool[i] = (Modelled){.filter = new_filter(n, rates[trial % lengthof(rates)])};
		for (int step = 0; step < 30; step++)
		{
			Modelled *set = &pool[random_below(POOL)];
			uint64_t choice = random_below(5);

			if (choice < 3)
				add_some(set);
			else
				combined += combine(set, &pool[random_below(POOL)], choice == 3);
			grown += set->filter.layer_count > 1;
			check_promises(set);
		}
		for (int i = 0; i < POOL; i++)
			free(pool[i].filter.bytes);
	}
	CHECK(combined > 1000 && grown > 1000);
}

TEST(a_union_equals_the_filter_of_all_keys)
{
	for (int trial = 0; trial < 300; trial++)
	{
		size_t keys = 1 + random_below(UINT64_C(8) << random_below(10));
		size_t split = random_below(keys + 1), overlap = random_below(split + 1);
		BloomxFilter a = filled_filter(4096, 0.001, 0, split);
		BloomxFilter b = filled_filter(4096, 0.001, (int64_t) (split - overlap),
									   keys - split + overlap);
		BloomxFilter whole = filled_filter(4096, 0.001, 0, keys), united;

		CHECK(unite(&united, &a, &b) == BLOOMX_OK);
		CHECK(same_bytes(&united, &whole));
		free(a.bytes);
		free(b.bytes);
		free(whole.bytes);
		free(united.bytes);
	}
}
