/*
 * test_counts.c
 *	  Hashes with counts are sorted, added and pruned as a plain array of entries is.
 */
#include "check.h"
#include "core/host.h"
#include "model.h"

#define ROUNDS 400
#define MAX_LIVE 64

static Model
sorted_model(void)
{
	Model model = random_model();

	sort_model(&model);
	return model;
}

/* Later steps are faster, and lists smaller, if one tally is not kept as an array. */
static bool
is_compact(const BloomxCounts *counts)
{
	for (size_t i = 1; counts->tallies && i < counts->size; i++)
		if (!bloomx_same_tally(counts->tallies[i], counts->tallies[0]))
			return true;
	return counts->tallies == NULL;
}

/* Some of the low partition numbers, or NULL for all.  It lasts until the next call. */
static const BloomxLiveSet *
random_live_set(void)
{
	static uint64_t numbers[MAX_LIVE];
	static BloomxLiveSet live = {0, numbers};
	uint64_t end = random_below(MAX_LIVE);

	live.size = 0;
	for (uint64_t number = 1; number < end; number++)
		if (random_below(2))
			numbers[live.size++] = number;
	return random_below(4) == 0 ? NULL : &live;
}

static int64_t
live_count(BloomxTally tally, const BloomxLiveSet *live)
{
	bool is_live = live == NULL || tally.partition == BLOOMX_NO_PARTITION;

	for (size_t i = 0; !is_live && i < live->size; i++)
		is_live = live->sorted[i] == tally.partition;
	return is_live ? tally.count : 0;
}

TEST(counts_are_sorted_and_summed)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model = random_model();
		BloomxCounts counts = counts_of(&model);

		bloomx_counts_sort(&counts);
		sort_model(&model);
		CHECK(same_entries(&counts, &model));
		CHECK(is_compact(&counts));
		bloomx_counts_free(&counts);
		free(model.entries);
	}
}

TEST(counts_add_up_in_either_order)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model a = sorted_model(), b = sorted_model(), both = {.size = a.size + b.size};
		BloomxCounts terms[] = {counts_of(&a), counts_of(&b)};

		both.entries = bloomx_host_alloc(both.size * sizeof(ModelEntry));
		memcpy(both.entries, a.entries, a.size * sizeof(ModelEntry));
		memcpy(both.entries + a.size, b.entries, b.size * sizeof(ModelEntry));
		sort_model(&both);
		for (int first = 0; first < 2; first++)
		{
			BloomxCounts sum = bloomx_counts_add(&terms[first], &terms[!first]);

			CHECK(same_entries(&sum, &both));
			CHECK(is_compact(&sum));
			bloomx_counts_free(&sum);
		}
		CHECK(same_entries(&terms[0], &a) && same_entries(&terms[1], &b));
		bloomx_counts_free(&terms[0]);
		bloomx_counts_free(&terms[1]);
		free(both.entries);
		free(a.entries);
		free(b.entries);
	}
}

TEST(counts_and_their_opposites_leave_nothing)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model = sorted_model();
		BloomxCounts counts = counts_of(&model);

		for (size_t i = 0; i < model.size; i++)
			model.entries[i].tally.count *= -1;

		BloomxCounts opposites = counts_of(&model);
		BloomxCounts sum = bloomx_counts_add(&counts, &opposites);

		CHECK(sum.size == model.size);
		bloomx_counts_prune(&sum, NULL);
		CHECK(sum.size == 0);
		bloomx_counts_free(&sum);
		bloomx_counts_free(&opposites);
		bloomx_counts_free(&counts);
		free(model.entries);
	}
}

TEST(counts_of_zero_or_of_dead_partitions_are_pruned)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model = sorted_model(), kept = {0, model.entries};
		BloomxCounts counts = counts_of(&model);
		const BloomxLiveSet *live = random_live_set();

		for (size_t i = 0; i < model.size; i++)
			if (live_count(model.entries[i].tally, live) != 0)
				kept.entries[kept.size++] = model.entries[i];
		bloomx_counts_prune(&counts, live);
		CHECK(same_entries(&counts, &kept));
		CHECK(is_compact(&counts));
		bloomx_counts_free(&counts);
		free(model.entries);
	}
}

TEST(counts_are_present_if_their_live_sum_is_positive)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model = sorted_model(), present = {0, model.entries};
		BloomxCounts counts = counts_of(&model);
		const BloomxLiveSet *live = random_live_set();

		for (size_t i = 0; i < model.size; i++)
			model.entries[i].tally =
				(BloomxTally){BLOOMX_NO_PARTITION,
							  live_count(model.entries[i].tally, live)};
		sort_model(&model);
		for (size_t i = 0; i < model.size; i++)
			if (model.entries[i].tally.count > 0)
				present.entries[present.size++] =
					(ModelEntry){model.entries[i].hash, BLOOMX_ONCE};
		bloomx_counts_keep_present(&counts, live);
		CHECK(same_entries(&counts, &present));
		bloomx_counts_free(&counts);
		free(model.entries);
	}
}

TEST(counts_are_taken_in_pieces)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model = sorted_model();
		BloomxCounts counts = counts_of(&model), rest = counts;

		for (size_t done = 0; done < model.size;)
		{
			Model expected = {random_below(model.size - done + 1), model.entries + done};
			BloomxCounts piece = bloomx_counts_take(&rest, expected.size);

			CHECK(same_entries(&piece, &expected));
			done += expected.size;
		}
		CHECK(rest.size == 0);
		bloomx_counts_free(&counts);
		free(model.entries);
	}
}

TEST(counts_of_all_zeroes_are_an_empty_list)
{
	BloomxCounts empty = {0};
	BloomxCounts sum = bloomx_counts_add(&empty, &empty);

	bloomx_counts_sort(&empty);
	bloomx_counts_prune(&empty, NULL);
	bloomx_counts_keep_present(&empty, NULL);
	CHECK(bloomx_counts_take(&empty, 0).size == 0);
	CHECK(empty.size == 0 && sum.size == 0);
	bloomx_counts_free(&empty);
	bloomx_counts_free(&sum);
}
