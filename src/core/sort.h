/*
 * sort.h
 *	  Ordering hashes.  They are evenly spread, so distribution beats comparison.
 */
#ifndef BLOOMX_SORT_H
#define BLOOMX_SORT_H

#include <stddef.h>
#include <stdint.h>

#define BLOOMX_PARTITION_BITS 8
#define BLOOMX_PARTITIONS (1 << BLOOMX_PARTITION_BITS)

/* Partition i, the hashes whose leading bits are i, is [starts[i], starts[i + 1]). */
typedef struct BloomxPartitions
{
	uint32_t starts[BLOOMX_PARTITIONS + 1];
} BloomxPartitions;

/* Copies fewer than 2^32 hashes to `target`, grouped by partition. */
extern void bloomx_partition(const uint64_t *hashes, size_t count, uint64_t *target,
							 BloomxPartitions *partitions);

/* Sorts fewer than 2^32 hashes in place. */
extern void bloomx_sort(uint64_t *hashes, size_t count);

/* Sorts, drops repeats, and returns how many hashes are left. */
extern size_t bloomx_sort_unique(uint64_t *hashes, size_t count);

/* The place of the first sorted hash that is not below `hash`. */
extern size_t bloomx_lower_bound(const uint64_t *sorted, size_t count, uint64_t hash);

/*
 * Merges of two ascending arrays without repeats into a separate target.  They
 * return the number of hashes in it.  For the union it needs room for both arrays,
 * and for the difference, which is `a` without `b`, room for `a`.
 */
extern size_t bloomx_merge_union(const uint64_t *a, size_t a_count, const uint64_t *b,
								 size_t b_count, uint64_t *target);
extern size_t bloomx_merge_difference(const uint64_t *a, size_t a_count,
									  const uint64_t *b, size_t b_count,
									  uint64_t *target);

#endif
