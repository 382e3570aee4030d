/*
 * query.c
 *	  Questions to a filter whose bytes are all in memory.
 */
#include "core/filter.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/sizing.h"

#define MATCH_BATCH ((size_t) 4096)

static bool
exact_contains(const BloomxFilter *filter, uint64_t hash)
{
	int low = 0, high = filter->hash_count;

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (bloomx_exact_hash(filter, middle) < hash)
			low = middle + 1;
		else
			high = middle;
	}
	return low < filter->hash_count && bloomx_exact_hash(filter, low) == hash;
}

static const uint8_t *
block_of(const BloomxFilter *filter, int layer, uint64_t hash)
{
	return bloomx_layer_bits(filter, layer) +
		   bloomx_block_offset(hash, filter->layers[layer].blocks);
}

bool
bloomx_contains(const BloomxFilter *filter, uint64_t hash)
{
	if (filter->layer_count == 0)
		return exact_contains(filter, hash);
	for (int i = 0; i < filter->layer_count; i++)
		bloomx_block_prefetch(block_of(filter, i, hash));
	for (int i = 0; i < filter->layer_count; i++)
		if (bloomx_block_test(block_of(filter, i, hash), hash, filter->layers[i].k))
			return true;
	return false;
}

void
bloomx_contains_each(const BloomxFilter *filter, const uint64_t *hashes, size_t count,
					 bool *found)
{
	for (size_t i = 0; i < count; i++)
		found[i] = filter->hash_count > 0 && exact_contains(filter, hashes[i]);
	for (int i = 0; i < filter->layer_count; i++)
		bloomx_layer_test(&filter->layers[i], bloomx_layer_bits(filter, i), hashes, count,
						  found);
}

/*
 * Keeps, in order, the hashes that the filter reports, or those that it does
 * not.  Returns their number.
 */
size_t
bloomx_keep_matching(const BloomxFilter *filter, uint64_t *hashes, size_t count,
					 bool reported)
{
	bool found[MATCH_BATCH];
	size_t kept = 0;

	for (size_t done = 0; done < count; done += MATCH_BATCH)
	{
		size_t batch = count - done < MATCH_BATCH ? count - done : MATCH_BATCH;

		bloomx_host_poll();
		bloomx_contains_each(filter, hashes + done, batch, found);
		for (size_t i = 0; i < batch; i++)
		{
			hashes[kept] = hashes[done + i];
			kept += found[i] == reported;
		}
	}
	return kept;
}

static BloomxFill
measure(const BloomxFilter *filter, int layer)
{
	return bloomx_layer_measure(&filter->layers[layer], bloomx_layer_bits(filter, layer),
								NULL, 0);
}

BloomxSummary
bloomx_summarize(const BloomxFilter *filter)
{
	BloomxSummary summary = {.keys = filter->hash_count,
							 .capacity = filter->layer_count > 0 ? 0 : filter->shape.n};
	double unreported = 1;

	for (int i = 0; i < filter->layer_count; i++)
	{
		BloomxFill fill = measure(filter, i);

		/* Keys that an earlier layer reported by chance never reached this one. */
		summary.keys += unreported > 0 ? fill.keys / unreported : 0;
		summary.rate += fill.rate * unreported;
		summary.capacity += filter->layers[i].capacity;
		unreported *= 1 - fill.rate;
	}
	summary.rate += summary.keys / BLOOMX_HASH_VALUES;
	return summary;
}

/* Is every layer within its share of p? */
BloomxStatus
bloomx_check_rate(const BloomxFilter *filter)
{
	for (int i = 0; i < filter->layer_count; i++)
		if (measure(filter, i).rate > bloomx_layer_budget(filter->shape.p, i))
			return BLOOMX_OVER_RATE;
	return BLOOMX_OK;
}
