/*
 * layout.c
 *	  How a filter table divides its keys among its segments (docs/format.md).
 */
#include "postgres.h"

#include "core/sizing.h"
#include "core/sort.h"
#include "storage/layout.h"
#include "value/value.h"

/*
 * Every fold of the log writes a row for each segment, so there should be few.  But
 * now and then some transaction must rewrite one, which should not take long.
 */
#define SEGMENT_BYTES (1024 * 1024)

/* Segments of Bloom bits cannot be split, so even a small table has enough to grow in. */
#define MIN_SEGMENTS 64

/* The average for a segment of whole hashes, which then takes about 1.5 MB. */
#define KEYS_PER_SEGMENT 300000

/*
 * Rewriting a segment takes room for a second copy, which must be a small share of the
 * table.  So a smaller table has up to so many smaller segments.
 */
#define SMALL_SEGMENTS 32
#define KEYS_PER_SMALL_SEGMENT 32768

/* The number of segments for so many whole hashes. */
uint32
bloomx_segments_for(uint64 keys)
{
	return Min(Max(keys / KEYS_PER_SEGMENT + 1,
				   Min(keys / KEYS_PER_SMALL_SEGMENT + 1, SMALL_SEGMENTS)),
			   BLOOMX_MAX_SEGMENTS);
}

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
 * Checks a user's n and p, and gives the layout for them, with no key type yet.
 * The number of segments divides, or is a multiple of, the number of a collector's
 * partitions, so that a load writes each segment once.
 */
BloomxLayout
bloomx_plan_layout(double n, double p)
{
	BloomxShape whole = bloomx_make_shape(n, p, BLOOMX_MAX_TABLE_N);

	/* Segments of whole hashes are split as the keys come, which costs less than a fold. */
	if (p == 0)
		return (BloomxLayout){.segments = 1};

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

/* Converts in place. */
void
bloomx_routes_to_hashes(const BloomxLayout *layout, uint64_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		words[i] = bloomx_hash_of(layout, words[i]);
}

/* Turns counts of hashes, which own their arrays, into the form that is stored. */
BloomxCounts
bloomx_sorted_routes(const BloomxLayout *layout, BloomxCounts hashes)
{
	for (size_t i = 0; i < hashes.size; i++)
		hashes.hashes[i] = bloomx_route_of(layout, hashes.hashes[i]);
	bloomx_counts_sort(&hashes);
	return hashes;
}

/* Splits off the routes of a segment, which must not come after any other that has some. */
BloomxCounts
bloomx_take_share(BloomxCounts *sorted, const BloomxLayout *layout, int32 segment)
{
	size_t first = 0, end = sorted->size;

	while (first < end)
		if (bloomx_segment_of(layout, sorted->hashes[(first + end) / 2]) == segment)
			first = (first + end) / 2 + 1;
		else
			end = (first + end) / 2;
	return bloomx_counts_take(sorted, first);
}

/* A number that is not 0 and that nobody can foresee, for a seed or a partition. */
uint64
bloomx_random_number(void)
{
	uint64 number = 0;

	while (number == 0)
		if (!pg_strong_random(&number, sizeof(number)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate a random number"));
	return number;
}
