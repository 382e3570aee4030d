/*
 * list.h
 *	  Hash lists: format 2, an Elias-Fano code that is cut into groups.
 *
 * From its highest bit down, a hash consists of
 *
 *	  shared bits | group number | bucket number | low bits
 *
 * The shared bits are those in which all hashes of the list agree; the header
 * has them once.  There are as many buckets as make one or two hashes a bucket,
 * and 128 buckets form a group.  A group stores its hashes' low bits in order,
 * and then its "marks", which say where each bucket ends: a 0 for each hash and
 * a 1 after each bucket.  A directory after the groups counts the hashes before
 * each.  So a probe reads one entry of the directory and then one group.
 *
 * Chosen keys can crowd any number of hashes into one group.  Its marks would
 * take long to scan, so a crowded group uses their space for a table of the
 * buckets' ends.  Within a bucket, a probe is a binary search.
 */
#ifndef BLOOMX_LIST_H
#define BLOOMX_LIST_H

#include "core/kind.h"

#define BLOOMX_MAX_BUCKET_BITS 7
#define BLOOMX_GROUP_BUCKETS (1 << BLOOMX_MAX_BUCKET_BITS)

/* The width of an entry in the directory, or in the table of a crowded group. */
#define BLOOMX_ENTRY_BITS 32
#define BLOOMX_ENTRY_BYTES ((size_t) BLOOMX_ENTRY_BITS / 8)

/* From this many hashes on, a group is crowded, and its marks have room for the table. */
#define BLOOMX_CROWDED (BLOOMX_GROUP_BUCKETS * BLOOMX_ENTRY_BITS)

/* A probe in place fetches the directory's entry, and the group. */
#define BLOOMX_LIST_SLICES 2

/* Writes a list from its hashes in ascending pieces.  The fields are private. */
typedef struct BloomxListWriter
{
	BloomxFilter *filter;
	uint8_t *next;    /* where `pending` goes */
	uint64_t pending; /* bits that do not fill a word yet */
	unsigned pending_bits;
	uint32_t group;       /* the one being written */
	uint32_t group_start; /* the number of hashes before it */
	uint32_t written;
	uint32_t bucket_sizes[BLOOMX_GROUP_BUCKETS];
} BloomxListWriter;

extern void bloomx_list_begin(BloomxListWriter *writer, BloomxFilter *filter,
							  BloomxKeyType key_type, size_t count, uint64_t lowest,
							  uint64_t highest);
extern void bloomx_list_append(BloomxListWriter *writer, const uint64_t *sorted,
							   size_t count);
extern void bloomx_list_finish(BloomxListWriter *writer);
extern void bloomx_list_read(const BloomxFilter *filter, size_t first, size_t count,
							 uint64_t *sorted);
extern uint64_t bloomx_list_bytes(uint64_t count, int shared_bits);

/* The rest is private to the list's own files. */

/* Positions count bits from the start of the filter. */
typedef struct BloomxGroup
{
	uint32_t start; /* the number of hashes before it */
	uint32_t count;
	uint64_t lows;  /* the position of its low bits */
	uint64_t marks; /* the position of its marks or table */
} BloomxGroup;

extern size_t bloomx_list_lay_out(BloomxFilter *filter, int shared_bits, uint64_t prefix);

/* The fields that a counted list adds to the header, in counted_list.c. */
extern BloomxStatus bloomx_parse_counts(BloomxFilter *list, size_t list_bytes);
extern void bloomx_write_counts_header(const BloomxFilter *list);
extern bool bloomx_list_rank(const BloomxFilter *header, uint64_t hash, BloomxFetch fetch,
							 const void *source, uint32_t *rank);

/* The methods in list_probe.c. */
extern void bloomx_list_contains_pairs(const BloomxFilter *const *filters,
									   const uint64_t *hashes, size_t count, bool *found);
extern bool bloomx_list_contains(const BloomxFilter *filter, uint64_t hash);
extern void bloomx_list_contains_each(const BloomxFilter *filter, const uint64_t *hashes,
									  size_t count, bool *found);
extern bool bloomx_list_contains_by_slices(const BloomxFilter *header, uint64_t hash,
										   BloomxFetch fetch, const void *source);

/* A word whose lowest 0 to 63 bits are set. */
BLOOMX_INLINE uint64_t
bloomx_low_mask(unsigned bits)
{
	return (UINT64_C(1) << bits) - 1;
}

/* The hash's group number, followed by its bucket number. */
BLOOMX_INLINE uint32_t
bloomx_list_slot(const BloomxListGeometry *list, uint64_t hash)
{
	return (uint32_t) ((hash & list->rest_mask) >> list->low_bits);
}

/* Where a group's entry in the directory is.  The next entry has its end. */
BLOOMX_INLINE size_t
bloomx_entry_offset(const BloomxListGeometry *list, uint32_t group)
{
	return list->directory + group * BLOOMX_ENTRY_BYTES;
}

/* Finds a group from its entry.  If that is damaged, the group is still within the list. */
BLOOMX_INLINE BloomxGroup
bloomx_list_group(const BloomxFilter *filter, uint32_t number, const uint8_t *entry)
{
	const BloomxListGeometry *list = &filter->list;
	uint64_t both = bloomx_load64(entry);
	uint32_t start = (uint32_t) both, end = (uint32_t) (both >> BLOOMX_ENTRY_BITS);

	if (end > (uint32_t) filter->hash_count || start > end)
		start = end = 0;

	uint64_t lows = 8 * BLOOMX_FIXED_HEADER_BYTES +
					((uint64_t) number << list->bucket_bits) +
					(uint64_t) start * (list->low_bits + 1);

	return (BloomxGroup){.start = start,
						 .count = end - start,
						 .lows = lows,
						 .marks = lows + (uint64_t) (end - start) * list->low_bits};
}

/* One unaligned load yields at least this many bits, wherever in a byte they start. */
#define BLOOMX_LOAD_BITS 56

/*
 * Reads a field of 0 to 63 bits.  This touches eight bytes even for a short field,
 * which is safe because a directory of at least that size follows the last group.
 */
BLOOMX_INLINE uint64_t
bloomx_read_bits(const uint8_t *bytes, uint64_t position, unsigned width)
{
	const uint8_t *first = bytes + position / 8;
	unsigned skipped = position % 8;
	uint64_t word = bloomx_load64(first) >> skipped;

	if (width > BLOOMX_LOAD_BITS)
		word |= (uint64_t) first[8] << 1 << (63 - skipped);
	return word & bloomx_low_mask(width);
}

#endif
