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

extern void bloomx_partition(const uint64_t *hashes, size_t count, uint64_t *target,
							 BloomxPartitions *partitions);
extern void bloomx_sort(uint64_t *hashes, size_t count);
extern size_t bloomx_sort_unique(uint64_t *hashes, size_t count);
extern size_t bloomx_lower_bound(const uint64_t *sorted, size_t count, uint64_t hash);
extern size_t bloomx_merge_union(const uint64_t *a, size_t a_count, const uint64_t *b,
								 size_t b_count, uint64_t *target);
extern size_t bloomx_merge_difference(const uint64_t *a, size_t a_count,
									  const uint64_t *b, size_t b_count,
									  uint64_t *target);

#endif
