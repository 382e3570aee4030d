/*
 * model.c
 *	  A plain model of hashes with counts, and random instances of it.
 */
#include "model.h"
#include "check.h"
#include "core/hash.h"
#include "core/host.h"

/* Partition numbers and counts are mostly small, but use all of their 64 bits at times. */
static BloomxTally
random_tally(uint64_t partitions, uint64_t counts)
{
	BloomxTally tally = {random_below(partitions), 1 + (int64_t) random_below(counts)};

	if (tally.partition % 5 == 4)
		tally.partition = ~tally.partition;
	if (tally.count % 7 == 6)
		tally.count <<= 33;
	if (counts > 1 && random_below(3) == 0)
		tally.count = 1 - tally.count;
	return tally;
}

/* A power of two below 2^bits, which is 1 in at least a third of the draws. */
static uint64_t
random_scale(int bits)
{
	return random_below(3) == 0 ? 1 : UINT64_C(1) << random_below(bits);
}

Model
random_model(void)
{
	size_t size = random_below(UINT64_C(2) << random_below(13));
	Model model = {size, bloomx_host_alloc(size * sizeof(ModelEntry))};

	/* Models share their keys, so that two of them have hashes in common. */
	uint64_t keys = random_below(2) ? UINT64_MAX : 1 + random_below(4 * size + 1);
	uint64_t varying = UINT64_MAX >> (random_below(2) ? 0 : random_below(64));
	uint64_t partitions = random_scale(11), counts = random_scale(8);
	uint64_t rarity = random_below(4) == 0 ? UINT64_MAX : random_scale(9);
	BloomxTally usual = random_below(2) ? BLOOMX_ONCE : random_tally(partitions, counts);

	for (size_t i = 0; i < size; i++)
	{
		model.entries[i].hash = bloomx_mix(random_below(keys)) | ~varying;
		model.entries[i].tally =
			random_below(rarity) == 0 ? random_tally(partitions, counts) : usual;
	}

	/* One distant hash crowds all the others together. */
	if (size > 0 && random_below(4) == 0)
		model.entries[0].hash = 0;
	return model;
}

static int
compare_entries(const void *first, const void *second)
{
	const ModelEntry *a = first, *b = second;

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	if (a->tally.partition != b->tally.partition)
		return a->tally.partition < b->tally.partition ? -1 : 1;
	return 0;
}

void
sort_model(Model *model)
{
	ModelEntry *entries = model->entries;
	size_t kept = 0;

	qsort(entries, model->size, sizeof(ModelEntry), compare_entries);
	for (size_t i = 0; i < model->size; i++)
		if (kept > 0 && compare_entries(&entries[kept - 1], &entries[i]) == 0)
			entries[kept - 1].tally.count += entries[i].tally.count;
		else
			entries[kept++] = entries[i];
	model->size = kept;
}

BloomxCounts
counts_of(const Model *model)
{
	bool with_tallies = random_below(4) == 0;

	for (size_t i = 1; i < model->size; i++)
		with_tallies |=
			!bloomx_same_tally(model->entries[i].tally, model->entries[0].tally);

	BloomxCounts counts = bloomx_counts_alloc(model->size, with_tallies);

	counts.size = model->size;
	for (size_t i = 0; i < model->size; i++)
	{
		counts.hashes[i] = model->entries[i].hash;
		*(with_tallies ? &counts.tallies[i] : &counts.common) = model->entries[i].tally;
	}
	return counts;
}

bool
same_entries(const BloomxCounts *counts, const Model *model)
{
	if (counts->size != model->size)
		return false;
	for (size_t i = 0; i < model->size; i++)
		if (counts->hashes[i] != model->entries[i].hash ||
			!bloomx_same_tally(bloomx_tally_at(counts, i), model->entries[i].tally))
			return false;
	return true;
}
