/*
 * list_probe.c
 *	  Probing a hash list, in memory or by slices.
 *
 * A probe stays inside the list's bytes even if they are damaged, since slices
 * cannot be checked against the digest.
 */
#include "core/host.h"
#include "core/list.h"

#define POLL_STEP ((size_t) 65536)
#define CACHE_LINE_BYTES 64

/* The largest slice.  Unless its keys were chosen, a group is under 1,500 bytes. */
#define WINDOW_BYTES ((size_t) 4096)

/* The most that bloomx_read_bits() touches. */
#define FIELD_BYTES ((size_t) 9)

#define EVERY_BYTE UINT64_C(0x0101010101010101)

/* The part of a stored list that was fetched last. */
typedef struct Window
{
	BloomxFetch fetch;
	const void *source;
	size_t start;
	size_t end;
	size_t limit; /* the probe reads nothing from here on */
	uint8_t bytes[WINDOW_BYTES];
} Window;

/* The hashes of a bucket, as places in its group. */
typedef struct Range
{
	uint32_t first;
	uint32_t end;
} Range;

static void
move_window(Window *window, size_t start)
{
	window->start = start;
	window->end =
		window->limit - start < WINDOW_BYTES ? window->limit : start + WINDOW_BYTES;
	window->fetch(window->source, start, window->end - start, window->bytes);
}

/* Reads through the window, or from the filter's own bytes if there is none. */
BLOOMX_INLINE uint64_t
read_field(const BloomxFilter *filter, Window *window, uint64_t position, unsigned width)
{
	if (window == NULL)
		return bloomx_read_bits(filter->bytes, position, width);
	if (position / 8 < window->start ||
		(position / 8 + FIELD_BYTES > window->end && window->end < window->limit))
		move_window(window, position / 8);
	return bloomx_read_bits(window->bytes, position - 8 * (uint64_t) window->start,
							width);
}

/* Each byte of the result counts the set bits in that byte of the word and those below. */
BLOOMX_INLINE uint64_t
running_counts(uint64_t word)
{
	word -= (word >> 1) & 0x55 * EVERY_BYTE;
	word = (word & 0x33 * EVERY_BYTE) + ((word >> 2) & 0x33 * EVERY_BYTE);
	return ((word + (word >> 4)) & 0x0f * EVERY_BYTE) * EVERY_BYTE;
}

/* How many of the running counts are at most `rank`, which is below 128. */
BLOOMX_INLINE unsigned
counts_up_to(uint64_t counts, unsigned rank)
{
	uint64_t at_most = (((rank | 0x80) * EVERY_BYTE - counts) >> 7) & EVERY_BYTE;

	return (unsigned) (at_most * EVERY_BYTE >> 56);
}

/* The place of the set bit that has `rank` set bits below it.  There must be one. */
BLOOMX_INLINE unsigned
select_bit(uint64_t word, uint64_t counts, unsigned rank)
{
	unsigned byte_start = 8 * counts_up_to(counts, rank);
	unsigned rank_in_byte = rank - (uint8_t) (counts << 8 >> byte_start);

	/* Give each bit of that byte a byte of its own, and count in the same way. */
	uint64_t spread =
		(uint8_t) (word >> byte_start) * EVERY_BYTE & UINT64_C(0x8040201008040201);
	uint64_t bits = ((spread + 0x7f * EVERY_BYTE) >> 7) & EVERY_BYTE;

	return byte_start + counts_up_to(bits * EVERY_BYTE, rank_in_byte);
}

/*
 * The place, in a group's marks, of the end mark that has `rank` others between
 * `at` and itself.  At least `length` if the marks are damaged.
 */
BLOOMX_INLINE uint32_t
find_end_mark(const BloomxFilter *filter, Window *window, BloomxGroup group,
			  uint32_t length, uint32_t at, unsigned rank)
{
	for (; at < length; at += BLOOMX_LOAD_BITS)
	{
		uint64_t word = read_field(filter, window, group.marks + at, BLOOMX_LOAD_BITS);
		uint64_t counts = running_counts(word);

		if (rank < counts >> 56)
			return at + (rank == 0 ? (unsigned) __builtin_ctzll(word)
								   : select_bit(word, counts, rank));
		rank -= counts >> 56;
	}
	return at;
}

BLOOMX_INLINE Range
find_bucket(const BloomxFilter *filter, Window *window, BloomxGroup group,
			uint32_t bucket)
{
	Range range = {0};

	if (group.count < BLOOMX_CROWDED)
	{
		uint32_t length = group.count + (1U << filter->list.bucket_bits);
		uint32_t at =
			bucket > 0 ? find_end_mark(filter, window, group, length, 0, bucket - 1) + 1
					   : 0;

		range.first = at - bucket;
		range.end = find_end_mark(filter, window, group, length, at, 0) - bucket;
	}
	else
	{
		uint64_t entry = group.marks + (uint64_t) bucket * BLOOMX_ENTRY_BITS;

		if (bucket > 0)
			range.first = (uint32_t) read_field(filter, window, entry - BLOOMX_ENTRY_BITS,
												BLOOMX_ENTRY_BITS);
		range.end = (uint32_t) read_field(filter, window, entry, BLOOMX_ENTRY_BITS);
	}
	return range.first <= range.end && range.end <= group.count ? range : (Range){0};
}

BLOOMX_INLINE bool
group_contains(const BloomxFilter *filter, Window *window, BloomxGroup group,
			   uint64_t hash)
{
	unsigned width = filter->list.low_bits;
	uint64_t low = hash & bloomx_low_mask(width);
	Range range =
		find_bucket(filter, window, group,
					bloomx_list_slot(&filter->list, hash) % BLOOMX_GROUP_BUCKETS);

	while (range.first < range.end)
	{
		uint32_t middle = (range.first + range.end) / 2;
		uint64_t there =
			read_field(filter, window, group.lows + (uint64_t) middle * width, width);

		if (there == low)
			return true;
		if (there < low)
			range.first = middle + 1;
		else
			range.end = middle;
	}
	return false;
}

BLOOMX_INLINE bool
is_in_range(const BloomxFilter *filter, uint64_t hash)
{
	return filter->hash_count > 0 &&
		   (hash & ~filter->list.rest_mask) == filter->list.prefix;
}

BLOOMX_INLINE uint32_t
group_number(const BloomxFilter *filter, uint64_t hash)
{
	return bloomx_list_slot(&filter->list, hash) >> BLOOMX_MAX_BUCKET_BITS;
}

BLOOMX_INLINE const uint8_t *
entry_of(const BloomxFilter *filter, uint64_t hash)
{
	return filter->bytes + bloomx_entry_offset(&filter->list, group_number(filter, hash));
}

BLOOMX_INLINE BloomxGroup
group_of(const BloomxFilter *filter, uint64_t hash)
{
	return bloomx_list_group(filter, group_number(filter, hash), entry_of(filter, hash));
}

/* Asks for the marks, and for the low bits around where an even spread puts the hash. */
BLOOMX_INLINE void
prefetch_group(const BloomxFilter *filter, BloomxGroup group, uint64_t hash)
{
	const BloomxListGeometry *list = &filter->list;
	uint64_t bucket = bloomx_list_slot(list, hash) % BLOOMX_GROUP_BUCKETS;
	uint64_t place = bucket * group.count >> list->bucket_bits;
	uintptr_t low = (uintptr_t) filter->bytes + (group.lows + place * list->low_bits) / 8;

	__builtin_prefetch(filter->bytes + group.marks / 8);
	__builtin_prefetch(filter->bytes +
					   (group.marks + place + bucket + BLOOMX_LOAD_BITS) / 8);
	__builtin_prefetch((const void *) (low - CACHE_LINE_BYTES));
	__builtin_prefetch((const void *) low);
	__builtin_prefetch((const void *) (low + CACHE_LINE_BYTES));
}

void
bloomx_list_prefetch(const BloomxFilter *filter, uint64_t hash, BloomxPrefetchStep step)
{
	if (!is_in_range(filter, hash))
		return;
	if (step == BLOOMX_PREFETCH_FIRST)
		__builtin_prefetch(entry_of(filter, hash));
	else
		prefetch_group(filter, group_of(filter, hash), hash);
}

bool
bloomx_list_contains(const BloomxFilter *filter, uint64_t hash)
{
	return is_in_range(filter, hash) &&
		   group_contains(filter, NULL, group_of(filter, hash), hash);
}

void
bloomx_list_contains_each(const BloomxFilter *filter, const uint64_t *hashes,
						  size_t count, bool *found)
{
	for (size_t i = 0; i < count; i++)
	{
		if (i % POLL_STEP == 0)
			bloomx_host_poll();
		if (i + 2 * BLOOMX_PROBES_AHEAD < count)
			bloomx_list_prefetch(filter, hashes[i + 2 * BLOOMX_PROBES_AHEAD],
								 BLOOMX_PREFETCH_FIRST);
		if (i + BLOOMX_PROBES_AHEAD < count)
			bloomx_list_prefetch(filter, hashes[i + BLOOMX_PROBES_AHEAD],
								 BLOOMX_PREFETCH_REST);
		found[i] = bloomx_list_contains(filter, hashes[i]);
	}
}

bool
bloomx_list_contains_by_slices(const BloomxFilter *header, uint64_t hash,
							   BloomxFetch fetch, const void *source)
{
	uint8_t entry[2 * BLOOMX_ENTRY_BYTES];
	Window window;

	if (!is_in_range(header, hash))
		return false;

	uint32_t number = group_number(header, hash);

	fetch(source, bloomx_entry_offset(&header->list, number), sizeof(entry), entry);

	BloomxGroup group = bloomx_list_group(header, number, entry);
	uint64_t last_mark = group.marks + group.count + (1U << header->list.bucket_bits) - 1;

	window.fetch = fetch;
	window.source = source;
	window.limit = last_mark / 8 + FIELD_BYTES;
	move_window(&window, group.lows / 8);
	return group_contains(header, &window, group, hash);
}
