/*
 * layout.h
 *	  How a filter table divides its keys among its segments (docs/format.md).
 */
#ifndef BLOOMX_TABLE_LAYOUT_H
#define BLOOMX_TABLE_LAYOUT_H

#include "core/filter.h"

#define BLOOMX_LAYOUT_VERSION 2
#define BLOOMX_MAX_TABLE_N 1e11
#define BLOOMX_MAX_SEGMENTS (1 << 24)

typedef struct BloomxLayout
{
	int version;
	uint32 segments;
	BloomxShape shape; /* of each segment */
	BloomxKeyType key_type;
} BloomxLayout;

/*
 * A hash in the form by which a table orders it.  Sorted routes visit each segment
 * once.  The log holds routes, and only this file converts between the two.
 */
typedef uint64_t BloomxRoute;

/*
 * A hash's leading bits pick a block of Bloom bits, and must be free to vary within
 * a segment.  So its route has the halves swapped, and swapping again gives the hash.
 */
static inline BloomxRoute
bloomx_route_of(const BloomxLayout *layout, uint64_t hash)
{
	return hash << 32 | hash >> 32;
}

static inline uint64_t
bloomx_hash_of(const BloomxLayout *layout, BloomxRoute route)
{
	return bloomx_route_of(layout, route);
}

static inline int32
bloomx_segment_of(const BloomxLayout *layout, BloomxRoute route)
{
	return (int32) bloomx_scale(route, layout->segments);
}

/* Segments have consecutive numbers, from this one on. */
static inline int32
bloomx_first_segment(const BloomxLayout *layout)
{
	return 0;
}

/* The segment that has that place in the order of routes. */
static inline int32
bloomx_segment_in_order(const BloomxLayout *layout, uint32 place)
{
	return (int32) place;
}

extern BloomxLayout bloomx_plan_layout(double n, double p);
extern void bloomx_make_blank(BloomxFilter *blank, const BloomxLayout *layout);
extern void bloomx_check_collisions(double keys, double p);
extern void bloomx_hashes_to_routes(const BloomxLayout *layout, uint64_t *words,
									size_t count);
extern void bloomx_routes_to_hashes(const BloomxLayout *layout, uint64_t *words,
									size_t count);
extern size_t bloomx_routes_in_segment(const BloomxLayout *layout, int32 segment,
									   const BloomxRoute *sorted, size_t count);

#endif
