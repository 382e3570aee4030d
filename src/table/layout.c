/*
 * layout.c
 *	  How a filter table divides its keys (docs/format.md).
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "core/sizing.h"
#include "core/sort.h"
#include "table/layout.h"
#include "value/errors.h"

/*
 * Smaller segments need a larger margin for uneven loads.  Larger ones make a
 * fold, which some unlucky transaction must do, take longer.
 */
#define SEGMENT_BYTES (128 * 1024)

/* Segments cannot be split, so even a small table has enough to grow in. */
#define MIN_SEGMENTS 64

/*
 * Until it can be pruned, every version of a bucket's rows is visited by every
 * lookup there.  Many buckets keep that short in and beside a long transaction.
 */
#define MIN_BUCKETS 65536
#define MIN_BUCKETS_PER_SEGMENT 16

/* Past some number of keys, equal 64-bit hashes alone would break a small p. */
void
bloomx_check_collisions(double keys, double p)
{
	double limit = BLOOMX_COLLISION_SHARE * p * BLOOMX_HASH_VALUES;

	if (keys > limit)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a filter table with p = %s holds at most %.3g keys",
					   bloomx_format_p(p), limit),
				errdetail("With room for %.3g, too many different keys would have the same 64-bit hash.",
						  keys),
				errhint("Use a larger p."));
}

/*
 * The number of segments divides, or is a multiple of, the number of a
 * collector's partitions, so that a load writes each segment once.
 */
BloomxLayout
bloomx_plan_layout(double n, double p)
{
	BloomxShape whole = bloomx_make_shape(n, p, BLOOMX_MAX_TABLE_N);
	uint32 segments =
		Max(bloomx_estimate_bytes(whole) / (uint64) SEGMENT_BYTES, MIN_SEGMENTS);

	bloomx_check_collisions(n, p);
	if (segments < BLOOMX_PARTITIONS)
		segments = pg_nextpower2_32(segments);
	else
		segments -= segments % BLOOMX_PARTITIONS;
	return (BloomxLayout){.segments = segments,
						  .shape = {.n = (whole.n + segments - 1) / segments, .p = p}};
}

uint32
bloomx_buckets_per_segment(const BloomxLayout *layout)
{
	return Max(MIN_BUCKETS / layout->segments, MIN_BUCKETS_PER_SEGMENT);
}

void
bloomx_swap_all(uint64_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		words[i] = bloomx_swap_halves(words[i]);
}

/* How many of the routes go where the first does, among so many segments or buckets. */
size_t
bloomx_group_size(const uint64_t *sorted_routes, size_t count, uint32 groups)
{
	uint32 group = bloomx_scale(sorted_routes[0], groups);
	size_t size = 1;

	while (size < count && bloomx_scale(sorted_routes[size], groups) == group)
		size++;
	return size;
}
