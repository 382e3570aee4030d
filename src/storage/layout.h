/*
 * layout.h
 *	  How a filter table divides its keys among its segments (docs/format.md).
 */
#ifndef BLOOMX_STORAGE_LAYOUT_H
#define BLOOMX_STORAGE_LAYOUT_H

#include "port/pg_bitutils.h"

#include "core/counts.h"
#include "core/filter.h"

#define BLOOMX_LAYOUT_VERSION 3
#define BLOOMX_MAX_TABLE_N 1e11
#define BLOOMX_MAX_SEGMENTS (1 << 24)

typedef struct BloomxLayout
{
	uint32 segments;
	BloomxShape shape; /* of each segment; all zeroes for whole hashes */
	BloomxKeyType key_type;
	uint64 seed; /* with which keys are hashed */
} BloomxLayout;

/*
 * A hash in the form by which a table orders it.  Sorted routes visit each segment
 * once.  The log holds routes, and only this file converts between the two.
 */
typedef uint64_t BloomxRoute;

static inline bool
bloomx_has_whole_hashes(const BloomxLayout *layout)
{
	return layout->shape.p == 0;
}

/*
 * Whole hashes are their own routes, so that those of a segment share their leading bits.
 * In Bloom bits those pick a block, and must be free to vary within a segment.  So there
 * a route has the halves swapped, and swapping again gives the hash.
 */
static inline BloomxRoute
bloomx_route_of(const BloomxLayout *layout, uint64_t hash)
{
	return bloomx_has_whole_hashes(layout) ? hash : hash << 32 | hash >> 32;
}

static inline uint64_t
bloomx_hash_of(const BloomxLayout *layout, BloomxRoute route)
{
	return bloomx_route_of(layout, route);
}

/*
 * Segments have consecutive numbers, from this one on.  Those of whole hashes are the
 * leaves of a binary tree in which node i has the children 2i and 2i + 1.  So splitting
 * the first segment gives the next two numbers.
 */
static inline int32
bloomx_first_segment(const BloomxLayout *layout)
{
	return bloomx_has_whole_hashes(layout) ? (int32) layout->segments : 0;
}

/* How many leading bits the routes of a segment of whole hashes share. */
static inline int
bloomx_segment_depth(int32 segment)
{
	return pg_leftmost_one_pos32((uint32) segment);
}

static inline int32
bloomx_segment_of(const BloomxLayout *layout, BloomxRoute route)
{
	if (!bloomx_has_whole_hashes(layout))
		return (int32) bloomx_scale(route, layout->segments);

	int32 last = 2 * (int32) layout->segments - 1;
	int32 node =
		(int32) ((route >> 1 | UINT64_C(1) << 63) >> (63 - bloomx_segment_depth(last)));

	return node >> (node > last);
}

/* The segment that has that place in the order of routes. */
static inline int32
bloomx_segment_in_order(const BloomxLayout *layout, uint32 place)
{
	if (!bloomx_has_whole_hashes(layout))
		return (int32) place;

	uint32 node = pg_nextpower2_32(layout->segments) + place;

	return (int32) (node < 2 * layout->segments ? node : node - layout->segments);
}

extern BloomxLayout bloomx_plan_layout(double n, double p);
extern uint32 bloomx_segments_for(uint64 keys);
extern void bloomx_check_collisions(double keys, double p);
extern void bloomx_routes_to_hashes(const BloomxLayout *layout, uint64_t *words,
									size_t count);
extern BloomxCounts bloomx_sorted_routes(const BloomxLayout *layout, BloomxCounts hashes);
extern BloomxCounts bloomx_take_share(BloomxCounts *sorted, const BloomxLayout *layout,
									  int32 segment);
extern uint64 bloomx_random_number(void);

#endif
