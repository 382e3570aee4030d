/*
 * counts.c
 *	  Hashes with counts, in memory.
 *
 * Most lists have one tally for all their entries.  Each function has a path for those
 * that moves only the hashes.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/counts.h"
#include "core/host.h"
#include "core/sort.h"

#define POLL_STEP (1 << 20)

/* The sort of mixed entries distributes them into groups of about this many. */
#define GROUP_ENTRIES 4
#define INSERTION_SORT_LIMIT 32

typedef struct Entry
{
	uint64_t hash;
	BloomxTally tally;
} Entry;

/* Is the partition in the set?  BLOOMX_NO_PARTITION is in every set. */
bool
bloomx_is_live(const BloomxLiveSet *live, uint64_t partition)
{
	if (live == NULL || partition == BLOOMX_NO_PARTITION)
		return true;

	size_t place = bloomx_lower_bound(live->sorted, live->size, partition);

	return place < live->size && live->sorted[place] == partition;
}

/* Makes an empty list with room for so many entries.  One tally needs no array. */
BloomxCounts
bloomx_counts_alloc(size_t room, bool with_tallies)
{
	return (BloomxCounts){.hashes = bloomx_host_alloc(room * sizeof(uint64_t)),
						  .tallies = with_tallies
										 ? bloomx_host_alloc(room * sizeof(BloomxTally))
										 : NULL};
}

void
bloomx_counts_free(BloomxCounts *counts)
{
	if (counts->hashes)
		bloomx_host_free(counts->hashes);
	if (counts->tallies)
		bloomx_host_free(counts->tallies);
	*counts = (BloomxCounts){0};
}

/* Frees the array of tallies if they are all the same. */
static void
find_common_tally(BloomxCounts *counts)
{
	if (counts->tallies == NULL)
		return;
	for (size_t i = 1; i < counts->size; i++)
		if (!bloomx_same_tally(counts->tallies[i], counts->tallies[0]))
			return;
	counts->common = counts->size > 0 ? counts->tallies[0] : BLOOMX_ONCE;
	bloomx_host_free(counts->tallies);
	counts->tallies = NULL;
}

/* Appends an entry that is not below the last one, or adds it to that one. */
static inline void
append(BloomxCounts *counts, uint64_t hash, BloomxTally tally)
{
	size_t size = counts->size;

	if (size > 0 && counts->hashes[size - 1] == hash &&
		counts->tallies[size - 1].partition == tally.partition)
	{
		counts->tallies[size - 1].count += tally.count;
		return;
	}
	counts->hashes[size] = hash;
	counts->tallies[size] = tally;
	counts->size++;
}

static void
sort_with_common_tally(BloomxCounts *counts)
{
	size_t size = counts->size, distinct = size > 0;

	bloomx_sort(counts->hashes, size);
	for (size_t i = 1; i < size; i++)
		distinct += counts->hashes[i] != counts->hashes[i - 1];
	if (distinct == size)
		return;
	counts->tallies = bloomx_host_alloc(distinct * sizeof(BloomxTally));
	counts->size = 0;
	for (size_t i = 0; i < size; i++)
		append(counts, counts->hashes[i], counts->common);
}

static inline int
compare_entries(const void *first, const void *second)
{
	const Entry *a = first, *b = second;

	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	return (a->tally.partition > b->tally.partition) -
		   (a->tally.partition < b->tally.partition);
}

static void
sort_group(Entry *entries, size_t size)
{
	if (size > INSERTION_SORT_LIMIT)
	{
		bloomx_host_poll();
		qsort(entries, size, sizeof(Entry), compare_entries);
		return;
	}
	for (size_t i = 1; i < size; i++)
	{
		Entry entry = entries[i];
		size_t place = i;

		for (; place > 0 && compare_entries(&entries[place - 1], &entry) > 0; place--)
			entries[place] = entries[place - 1];
		entries[place] = entry;
	}
}

/* Distributes the entries by the leading bits in which their hashes differ. */
static void
sort_with_tallies(BloomxCounts *counts)
{
	size_t size = counts->size;
	uint64_t differing = 1;

	assert(size <= UINT32_MAX);
	for (size_t i = 1; i < size; i++)
		differing |= counts->hashes[i] ^ counts->hashes[0];

	int bits = 63 - __builtin_clzll(size / GROUP_ENTRIES | 2);
	int varying = 64 - __builtin_clzll(differing);
	int shift = varying > bits ? varying - bits : 0;
	size_t groups = (size_t) 1 << bits;
	uint32_t *ends = bloomx_host_alloc((groups + 1) * sizeof(uint32_t));
	Entry *entries = bloomx_host_alloc(size * sizeof(Entry));

	memset(ends, 0, (groups + 1) * sizeof(uint32_t));
	for (size_t i = 0; i < size; i++)
		ends[(counts->hashes[i] >> shift & (groups - 1)) + 1]++;
	for (size_t group = 0; group < groups; group++)
		ends[group + 1] += ends[group];
	for (size_t i = 0; i < size; i++)
	{
		if (i % POLL_STEP == 0)
			bloomx_host_poll();
		entries[ends[counts->hashes[i] >> shift & (groups - 1)]++] =
			(Entry){counts->hashes[i], counts->tallies[i]};
	}
	counts->size = 0;
	for (size_t group = 0, next = 0; group < groups; group++)
	{
		sort_group(entries + next, ends[group] - next);
		for (; next < ends[group]; next++)
			append(counts, entries[next].hash, entries[next].tally);
	}
	bloomx_host_free(entries);
	bloomx_host_free(ends);
}

/* Sorts a list from bloomx_counts_alloc(), and sums equal entries.  Zeroes stay. */
void
bloomx_counts_sort(BloomxCounts *counts)
{
	find_common_tally(counts);
	if (counts->tallies)
		sort_with_tallies(counts);
	else
		sort_with_common_tally(counts);
	find_common_tally(counts);
}

/* The one tally of both lists, or NULL if they have several. */
static const BloomxTally *
shared_tally(const BloomxCounts *a, const BloomxCounts *b)
{
	if ((a->size > 0 && a->tallies) || (b->size > 0 && b->tallies))
		return NULL;
	if (a->size == 0)
		return &b->common;
	return b->size == 0 || bloomx_same_tally(a->common, b->common) ? &a->common : NULL;
}

/* The sum of two sorted lists, as a new sorted list.  Zeroes stay. */
BloomxCounts
bloomx_counts_add(const BloomxCounts *a, const BloomxCounts *b)
{
	const BloomxTally *common = shared_tally(a, b);
	BloomxCounts sum = bloomx_counts_alloc(a->size + b->size, false);

	if (common && bloomx_merge_union(a->hashes, a->size, b->hashes, b->size,
									 sum.hashes) == a->size + b->size)
	{
		sum.size = a->size + b->size;
		sum.common = *common;
		return sum;
	}
	sum.tallies = bloomx_host_alloc((a->size + b->size) * sizeof(BloomxTally));
	for (size_t i = 0, j = 0; i < a->size || j < b->size;)
	{
		bool a_is_next =
			j == b->size || (i < a->size && (a->hashes[i] != b->hashes[j]
												 ? a->hashes[i] < b->hashes[j]
												 : bloomx_tally_at(a, i).partition <
													   bloomx_tally_at(b, j).partition));
		const BloomxCounts *next = a_is_next ? a : b;
		size_t place = a_is_next ? i : j;

		append(&sum, next->hashes[place], bloomx_tally_at(next, place));
		i += a_is_next;
		j += !a_is_next;
		if ((i + j) % POLL_STEP == 0)
			bloomx_host_poll();
	}
	find_common_tally(&sum);
	return sum;
}

/* Adds one sorted list to another.  Both own their arrays, and the second is freed. */
void
bloomx_counts_absorb(BloomxCounts *sum, BloomxCounts *more)
{
	BloomxCounts old = *sum;

	if (old.size == 0)
	{
		*sum = *more;
		*more = (BloomxCounts){0};
	}
	else if (more->size > 0)
		*sum = bloomx_counts_add(&old, more);
	else
		old = (BloomxCounts){0};
	bloomx_counts_free(&old);
	bloomx_counts_free(more);
}

static inline int64_t
live_count(BloomxTally tally, const BloomxLiveSet *live)
{
	return bloomx_is_live(live, tally.partition) ? tally.count : 0;
}

/* Drops the entries whose count is zero or whose partition is not live. */
void
bloomx_counts_prune(BloomxCounts *counts, const BloomxLiveSet *live)
{
	size_t kept = 0;

	if (counts->tallies == NULL)
	{
		if (live_count(counts->common, live) == 0)
			counts->size = 0;
		return;
	}
	for (size_t i = 0; i < counts->size; i++)
	{
		counts->hashes[kept] = counts->hashes[i];
		counts->tallies[kept] = counts->tallies[i];
		kept += live_count(counts->tallies[i], live) != 0;
	}
	counts->size = kept;
	find_common_tally(counts);
}

/* Keeps each hash of a sorted list whose live counts sum above zero, as BLOOMX_ONCE. */
void
bloomx_counts_keep_present(BloomxCounts *counts, const BloomxLiveSet *live)
{
	size_t kept = 0;

	for (size_t i = 0; i < counts->size;)
	{
		uint64_t hash = counts->hashes[i];
		int64_t sum = 0;

		for (; i < counts->size && counts->hashes[i] == hash; i++)
			sum += live_count(bloomx_tally_at(counts, i), live);
		counts->hashes[kept] = hash;
		kept += sum > 0;
	}
	if (counts->tallies)
		bloomx_host_free(counts->tallies);
	*counts = (BloomxCounts){kept, counts->hashes, NULL, BLOOMX_ONCE};
}

/* Splits the first entries off a list.  Both parts point into its arrays. */
BloomxCounts
bloomx_counts_take(BloomxCounts *counts, size_t size)
{
	BloomxCounts first = *counts;

	assert(size <= counts->size);
	first.size = size;
	if (size == 0)
		return first;
	counts->size -= size;
	counts->hashes += size;
	if (counts->tallies)
		counts->tallies += size;
	return first;
}
