/*
 * query.c
 *	  Questions to a filter of any kind.
 */
#include "core/host.h"
#include "core/list.h"
#include "core/sizing.h"

#define MATCH_BATCH ((size_t) 4096)

/* Does the filter report the hash? */
bool
bloomx_contains(const BloomxFilter *filter, uint64_t hash)
{
	return bloomx_methods(filter)->contains(filter, hash);
}

/* Sets found[i] to whether the filter reports hashes[i].  Faster than one by one. */
void
bloomx_contains_each(const BloomxFilter *filter, const uint64_t *hashes, size_t count,
					 bool *found)
{
	bloomx_methods(filter)->contains_each(filter, hashes, count, found);
}

/* Sets found[i] to whether filters[i] reports hashes[i], for up to BLOOMX_MAX_PAIRS. */
void
bloomx_contains_pairs(const BloomxFilter *const *filters, const uint64_t *hashes,
					  size_t count, bool *found)
{
	const BloomxFilter *own_filters[BLOOMX_MAX_PAIRS];
	uint64_t own_hashes[BLOOMX_MAX_PAIRS];
	uint16_t places[BLOOMX_MAX_PAIRS];
	bool own_found[BLOOMX_MAX_PAIRS];

	assert(count <= BLOOMX_MAX_PAIRS);

	size_t alike = 0;

	while (alike < count && filters[alike]->kind == filters[0]->kind)
		alike++;
	if (count > 0 && alike == count)
	{
		bloomx_methods(filters[0])->contains_pairs(filters, hashes, count, found);
		return;
	}

	/* Each kind probes its own pairs together. */
	for (BloomxKind kind = 0; kind < BLOOMX_KINDS; kind++)
	{
		size_t own = 0;

		for (size_t i = 0; i < count; i++)
		{
			own_filters[own] = filters[i];
			own_hashes[own] = hashes[i];
			places[own] = (uint16_t) i;
			own += filters[i]->kind == kind;
		}
		if (own == 0)
			continue;
		bloomx_methods(own_filters[0])
			->contains_pairs(own_filters, own_hashes, own, own_found);
		for (size_t i = 0; i < own; i++)
			found[places[i]] = own_found[i];
	}
}

/*
 * As bloomx_contains(), for a filter of more than BLOOMX_MAX_HEADER_BYTES of which
 * only the header is in memory.  Fetches small slices of the rest from `source`.
 */
bool
bloomx_contains_by_slices(const BloomxFilter *header, uint64_t hash, BloomxFetch fetch,
						  const void *source)
{
	assert(header->size > BLOOMX_MAX_HEADER_BYTES);
	return bloomx_methods(header)->contains_by_slices(header, hash, fetch, source);
}

/* How many slices that takes for an absent key.  The header is enough. */
int
bloomx_slices_per_probe(const BloomxFilter *header)
{
	return bloomx_is_hash_list(header) ? BLOOMX_LIST_SLICES : header->layer_count;
}

static size_t
keep_matching(const BloomxFilter *filter, uint64_t *hashes, size_t count, bool reported)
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

/* Keep, in order, the hashes that the filter does or does not report, and count them. */
size_t
bloomx_keep_reported(const BloomxFilter *filter, uint64_t *hashes, size_t count)
{
	return keep_matching(filter, hashes, count, true);
}

size_t
bloomx_keep_unreported(const BloomxFilter *filter, uint64_t *hashes, size_t count)
{
	return keep_matching(filter, hashes, count, false);
}

/* Writes out all bloomx_hash_count() hashes of a hash list or an exact filter. */
void
bloomx_read_hashes(const BloomxFilter *filter, uint64_t *sorted)
{
	assert(filter->kind != BLOOMX_BITS);
	bloomx_methods(filter)->read_hashes(filter, sorted);
}

/*
 * The number of keys that the filter's layers were sized for: n for an exact filter,
 * and 0 for a hash list.  The header is enough.
 */
uint64_t
bloomx_capacity(const BloomxFilter *filter)
{
	uint64_t capacity = 0;

	for (int i = 0; i < filter->layer_count; i++)
		capacity += filter->layers[i].capacity;
	return filter->kind == BLOOMX_BITS ? capacity : filter->shape.n;
}

/* Measures the filter.  This reads all of Bloom bits, and the header of other kinds. */
BloomxSummary
bloomx_summarize(const BloomxFilter *filter)
{
	BloomxSummary summary = bloomx_methods(filter)->summarize(filter);

	summary.rate += summary.keys / BLOOMX_HASH_VALUES;
	summary.capacity = bloomx_capacity(filter);
	return summary;
}
