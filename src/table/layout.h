/*
 * layout.h
 *	  How a filter table divides its keys (docs/format.md).
 *
 * A table has one row of metadata, one row for each segment, and a log.  A
 * segment is a bloom value for its share of the keys.  New hashes go to the log,
 * where each segment has several buckets, until they are folded into it.  A key
 * has been seen if its segment reports it or its bucket holds it.
 */
#ifndef BLOOMX_TABLE_LAYOUT_H
#define BLOOMX_TABLE_LAYOUT_H

#include "core/filter.h"

#define BLOOMX_LAYOUT_VERSION 1
#define BLOOMX_MAX_TABLE_N 1e11
#define BLOOMX_MAX_SEGMENTS (1 << 24)

typedef struct BloomxLayout
{
	uint32 segments;
	BloomxShape shape; /* of each segment */
	BloomxKeyType key_type;
} BloomxLayout;

/*
 * A hash's "route", its halves swapped, picks its segment and bucket.  Sorted
 * routes therefore visit each once, and leave the hash's leading bits, which
 * pick a block, free to vary within a segment.  Swapping again gives the hash.
 */
static inline uint64
bloomx_swap_halves(uint64 word)
{
	return word << 32 | word >> 32;
}

extern BloomxLayout bloomx_plan_layout(double n, double p);
extern uint32 bloomx_buckets_per_segment(const BloomxLayout *layout);
extern void bloomx_check_collisions(double keys, double p);
extern void bloomx_swap_all(uint64_t *words, size_t count);
extern size_t bloomx_group_size(const uint64_t *sorted_routes, size_t count,
								uint32 groups);

#endif
