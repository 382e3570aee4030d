/*
 * sort.c
 *	  Ordering hashes.  They are evenly spread, so distribution beats comparison.
 */
#include <assert.h>

#include "core/block.h"
#include "core/host.h"
#include "core/sort.h"

#define INSERTION_SORT_LIMIT 32
#define POLL_STEP (1 << 20)
#define CACHE_LINE_BYTES 64

/* One level of the sort distributes by at least this many bits. */
#define FEWEST_LEVEL_BITS 5

/* A group that fits in the CPU's cache gets enough bits to part most of its hashes. */
#define MOST_LEVEL_BITS 12

/* A search steps this far from its guess, and then this many times further each time. */
#define FIRST_STEP 8
#define STEP_FACTOR 4

/* Copies hashes to target, grouped by the `bits` bits that start at `shift`. */
BLOOMX_INLINE void
distribute(const uint64_t *hashes, size_t count, int shift, int bits, uint64_t *target,
		   uint32_t *starts)
{
	unsigned groups = 1U << bits;
	uint32_t next[1 << MOST_LEVEL_BITS];

	assert(count <= UINT32_MAX);
	memset(starts, 0, (groups + 1) * sizeof(starts[0]));
#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++)
		starts[((hashes[i] >> shift) & (groups - 1)) + 1]++;
	for (unsigned group = 0; group < groups; group++)
	{
		starts[group + 1] += starts[group];
		next[group] = starts[group];
	}
	for (size_t done = 0; done < count; done += POLL_STEP)
	{
		size_t end = count - done < POLL_STEP ? count : done + POLL_STEP;

		bloomx_host_poll();
#pragma GCC unroll 4
		for (size_t i = done; i < end; i++)
		{
			uint64_t hash = hashes[i];
			uint64_t *place = target + next[(hash >> shift) & (groups - 1)]++;

			/* There are too many streams of writes for the CPU to foresee. */
			__builtin_prefetch((const void *) ((uintptr_t) place + CACHE_LINE_BYTES), 1);
			*place = hash;
		}
	}
}

/* Copies fewer than 2^32 hashes to `target`, grouped by partition. */
void
bloomx_partition(const uint64_t *hashes, size_t count, uint64_t *target,
				 BloomxPartitions *partitions)
{
	distribute(hashes, count, 64 - BLOOMX_PARTITION_BITS, BLOOMX_PARTITION_BITS, target,
			   partitions->starts);
}

/*
 * Brings each hash to within INSERTION_SORT_LIMIT places of its own.  Each
 * level uses up at least five of the 64 bits, which bounds the recursion.
 */
static void
nearly_sort(uint64_t *hashes, size_t count, uint64_t *scratch)
{
	uint32_t starts[(1 << MOST_LEVEL_BITS) + 1];
	uint64_t differing = 0;
	int bits = FEWEST_LEVEL_BITS;

	for (size_t i = 1; i < count; i++)
		differing |= hashes[i] ^ hashes[0];
	if (differing == 0)
		return;
	while (bits < (count >> (MOST_LEVEL_BITS + 2) > 0 ? BLOOMX_PARTITION_BITS
													  : MOST_LEVEL_BITS) &&
		   count >> bits > 0)
		bits++;

	int unsorted_bits = 64 - __builtin_clzll(differing);

	distribute(hashes, count, unsorted_bits > bits ? unsorted_bits - bits : 0, bits,
			   scratch, starts);
	memcpy(hashes, scratch, count * sizeof(hashes[0]));
	for (int group = 0; group < 1 << bits; group++)
		if (starts[group + 1] - starts[group] > INSERTION_SORT_LIMIT)
			nearly_sort(hashes + starts[group], starts[group + 1] - starts[group],
						scratch);
}

/* Moves each hash that is out of order one place down, with no branch to mispredict. */
static void
swap_neighbours(uint64_t *hashes, size_t count)
{
	uint64_t highest = hashes[0];

	for (size_t i = 1; i < count; i++)
	{
		uint64_t hash = hashes[i];

		hashes[i - 1] = hash < highest ? hash : highest;
		highest = hash < highest ? highest : hash;
	}
	hashes[count - 1] = highest;
}

/* Sorts fewer than 2^32 hashes in place. */
void
bloomx_sort(uint64_t *hashes, size_t count)
{
	if (count > INSERTION_SORT_LIMIT)
	{
		uint64_t *scratch = bloomx_host_alloc(count * sizeof(hashes[0]));

		nearly_sort(hashes, count, scratch);
		bloomx_host_free(scratch);
		swap_neighbours(hashes, count);
		swap_neighbours(hashes, count);
	}
	for (size_t i = 1; i < count; i++)
	{
		uint64_t hash = hashes[i];
		size_t place = i;

		if (i % POLL_STEP == 0)
			bloomx_host_poll();
		for (; place > 0 && hashes[place - 1] > hash; place--)
			hashes[place] = hashes[place - 1];
		hashes[place] = hash;
	}
}

/* Sorts, drops repeats, and returns how many hashes are left. */
size_t
bloomx_sort_unique(uint64_t *hashes, size_t count)
{
	size_t kept = count > 0;

	bloomx_sort(hashes, count);
	for (size_t i = 1; i < count; i++)
		if (hashes[i] != hashes[kept - 1])
			hashes[kept++] = hashes[i];
	return kept;
}

/*
 * The place of the first sorted hash that is not below `hash`.
 *
 * Starts where an even spread would put the hash, and widens the search from there.
 */
size_t
bloomx_lower_bound(const uint64_t *sorted, size_t count, uint64_t hash)
{
	size_t low = bloomx_scale(hash, (uint32_t) count), high = low;

	for (size_t step = FIRST_STEP; low > 0 && sorted[low - 1] >= hash;
		 step *= STEP_FACTOR)
	{
		high = low - 1;
		low = low > step ? low - step : 0;
	}
	for (size_t step = FIRST_STEP; high < count && sorted[high] < hash;
		 step *= STEP_FACTOR)
	{
		low = high + 1;
		high = count - high > step ? high + step : count;
	}
	while (low < high)
	{
		size_t middle = (low + high) / 2;

		if (sorted[middle] < hash)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Appends the hashes from `first` up to `end`, and returns the target's new count. */
static size_t
append(uint64_t *target, size_t count, const uint64_t *hashes, size_t first, size_t end)
{
	if (first < end)
		memcpy(target + count, hashes + first, (end - first) * sizeof(hashes[0]));
	return count + end - first;
}

/*
 * Merges of two ascending arrays without repeats into a separate target.  They
 * return the number of hashes in it.  For the union it needs room for both arrays,
 * and for the difference, which is `a` without `b`, room for `a`.
 *
 * Which array is ahead cannot be predicted, so the merges do not branch on it.
 */
size_t
bloomx_merge_union(const uint64_t *a, size_t a_count, const uint64_t *b, size_t b_count,
				   uint64_t *target)
{
	size_t i = 0, j = 0, count = 0;

	while (i < a_count && j < b_count)
	{
		uint64_t from_a = a[i], from_b = b[j];

		target[count++] = from_a < from_b ? from_a : from_b;
		i += from_a <= from_b;
		j += from_b <= from_a;
		if (count % POLL_STEP == 0)
			bloomx_host_poll();
	}
	return append(target, append(target, count, a, i, a_count), b, j, b_count);
}

size_t
bloomx_merge_difference(const uint64_t *a, size_t a_count, const uint64_t *b,
						size_t b_count, uint64_t *target)
{
	size_t i = 0, j = 0, count = 0;

	for (size_t step = 1; i < a_count && j < b_count; step++)
	{
		uint64_t from_a = a[i], from_b = b[j];

		target[count] = from_a;
		count += from_a < from_b;
		i += from_a <= from_b;
		j += from_b <= from_a;
		if (step % POLL_STEP == 0)
			bloomx_host_poll();
	}
	return append(target, count, a, i, a_count);
}
