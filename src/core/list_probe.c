/*
 * list_probe.c
 *	  Probing a hash list, in memory or by slices.
 *
 * A probe finds the hash's group in the directory, its bucket in the group's marks,
 * and its low bits in the bucket.  It stays inside the list's bytes even if they
 * are damaged, since slices cannot be checked against the digest.
 */
#include "core/host.h"
#include "core/layer.h"
#include "core/list.h"

#define POLL_STEP ((size_t) 65536)

/* A batch is probed in sets of so many hashes, of which four are under way. */
#define SET_SIZE ((size_t) 32)
#define SETS_UNDER_WAY 4

/* The largest slice.  Unless its keys were chosen, a group is under 2,400 bytes. */
#define WINDOW_BYTES ((size_t) 4096)

/* The most that bloomx_read_bits() touches. */
#define FIELD_BYTES ((size_t) 9)

/* Most hashes are within this distance of their even place in a group. */
#define GUESS_BYTES 32

/* Nearly all buckets have at most this many hashes. */
#define SHORT_BUCKET 4

/*
 * The way to count and find set bits.  It must be a constant, so that only one is
 * compiled in.
 */
typedef enum BloomxInstructions
{
	BLOOMX_PORTABLE,
	BLOOMX_BMI2 /* only in a BLOOMX_TARGET_BMI2 function, and if bloomx_use_bmi2 is set */
} BloomxInstructions;

#ifdef __x86_64__
#define BLOOMX_TARGET_BMI2 __attribute__((target("bmi,bmi2,popcnt")))
#else
#define BLOOMX_TARGET_BMI2
#endif

#define BLOOMX_EVERY_BYTE UINT64_C(0x0101010101010101)

/* Each byte of the result counts the set bits in that byte of the word and those below. */
BLOOMX_INLINE uint64_t
bloomx_running_counts(uint64_t word)
{
	word -= (word >> 1) & 0x55 * BLOOMX_EVERY_BYTE;
	word = (word & 0x33 * BLOOMX_EVERY_BYTE) + ((word >> 2) & 0x33 * BLOOMX_EVERY_BYTE);
	return ((word + (word >> 4)) & 0x0f * BLOOMX_EVERY_BYTE) * BLOOMX_EVERY_BYTE;
}

/* How many of the running counts are at most `rank`, which is below 128. */
BLOOMX_INLINE unsigned
bloomx_counts_up_to(uint64_t counts, unsigned rank)
{
	uint64_t at_most =
		(((rank | 0x80) * BLOOMX_EVERY_BYTE - counts) >> 7) & BLOOMX_EVERY_BYTE;

	return (unsigned) (at_most * BLOOMX_EVERY_BYTE >> 56);
}

/* The number of set bits. */
BLOOMX_INLINE unsigned
bloomx_count_bits(uint64_t word, BloomxInstructions instructions)
{
	if (instructions == BLOOMX_BMI2)
		return __builtin_popcountll(word);
	return bloomx_running_counts(word) >> 56;
}

/* The place of the set bit that has `rank` set bits below it.  There must be one. */
BLOOMX_INLINE unsigned
bloomx_select_bit(uint64_t word, unsigned rank, BloomxInstructions instructions)
{
#ifdef __x86_64__
	if (instructions == BLOOMX_BMI2)
	{
		/* The intrinsic would not compile in a function that portable code inlines too. */
		__asm__ volatile("pdep %0, %1, %0" : "+r"(word) : "r"(UINT64_C(1) << rank));
		return __builtin_ctzll(word);
	}
#else
	(void) instructions;
#endif

	uint64_t counts = bloomx_running_counts(word);
	unsigned byte_start = 8 * bloomx_counts_up_to(counts, rank);
	unsigned rank_in_byte = rank - (uint8_t) (counts << 8 >> byte_start);

	/* Give each bit of that byte a byte of its own, and count in the same way. */
	uint64_t spread =
		(uint8_t) (word >> byte_start) * BLOOMX_EVERY_BYTE & UINT64_C(0x8040201008040201);
	uint64_t bits = ((spread + 0x7f * BLOOMX_EVERY_BYTE) >> 7) & BLOOMX_EVERY_BYTE;

	return byte_start + bloomx_counts_up_to(bits * BLOOMX_EVERY_BYTE, rank_in_byte);
}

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

/*
 * A probe under way.  `lows`, `start` and `count` cover its group, and later just its
 * bucket.
 */
typedef struct Probe
{
	const uint8_t *bytes;
	uint64_t lows;
	uint64_t marks;
	uint32_t start;
	uint32_t count;
	uint32_t bucket;
	uint32_t buckets;
	uint32_t low_bits;
} Probe;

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
read_field(const Probe *probe, Window *window, uint64_t position, unsigned width)
{
	if (window == NULL)
		return bloomx_read_bits(probe->bytes, position, width);

	size_t byte = position / 8;

	/* Only a search in a crowded group leaves the window, and it may go on either way. */
	if (byte < window->start ||
		(byte + FIELD_BYTES > window->end && window->end < window->limit))
		move_window(window, byte > WINDOW_BYTES / 2 ? byte - WINDOW_BYTES / 2 : 0);
	return bloomx_read_bits(window->bytes, position - 8 * (uint64_t) window->start,
							width);
}

BLOOMX_INLINE bool
is_in_range(const BloomxFilter *filter, uint64_t hash)
{
	return filter->hash_count > 0 &&
		   (hash & ~filter->list.rest_mask) == filter->list.prefix;
}

BLOOMX_INLINE size_t
entry_offset(const BloomxFilter *filter, uint64_t hash)
{
	return bloomx_entry_offset(&filter->list, bloomx_list_slot(&filter->list, hash) /
												  BLOOMX_GROUP_BUCKETS);
}

/* Starts the probe of a hash that is in the list's range, given its group's entry. */
BLOOMX_INLINE Probe
find_group(const BloomxFilter *filter, uint64_t hash, const uint8_t *entry)
{
	uint32_t slot = bloomx_list_slot(&filter->list, hash);
	BloomxGroup group = bloomx_list_group(filter, slot / BLOOMX_GROUP_BUCKETS, entry);

	return (Probe){.bytes = filter->bytes,
				   .lows = group.lows,
				   .marks = group.marks,
				   .start = group.start,
				   .count = group.count,
				   .bucket = slot % BLOOMX_GROUP_BUCKETS,
				   .buckets = 1U << filter->list.bucket_bits,
				   .low_bits = filter->list.low_bits};
}

BLOOMX_INLINE uint64_t
read_marks(const Probe *probe, Window *window, uint32_t at)
{
	return read_field(probe, window, probe->marks + at, BLOOMX_LOAD_BITS);
}

/* Where the bucket's marks start: after the end marks of all earlier buckets. */
BLOOMX_INLINE uint32_t
first_mark(const Probe *probe, Window *window, BloomxInstructions instructions)
{
	uint32_t length = probe->count + probe->buckets, ends_left = probe->bucket;

	if (ends_left == 0)
		return 0;
	for (uint32_t at = 0; at < length; at += BLOOMX_LOAD_BITS)
	{
		uint64_t word = read_marks(probe, window, at);
		unsigned ends = bloomx_count_bits(word, instructions);

		if (ends >= ends_left)
			return at + bloomx_select_bit(word, ends_left - 1, instructions) + 1;
		ends_left -= ends;
	}
	return length;
}

/* The place of the first end mark from `at` on. */
BLOOMX_INLINE uint32_t
next_end_mark(const Probe *probe, Window *window, uint32_t at)
{
	for (; at < probe->count + probe->buckets; at += BLOOMX_LOAD_BITS)
	{
		uint64_t word = read_marks(probe, window, at);

		if (word != 0)
			return at + __builtin_ctzll(word);
	}
	return at;
}

/* Narrows the probe from its group to its bucket. */
BLOOMX_INLINE void
find_bucket(Probe *probe, Window *window, BloomxInstructions instructions)
{
	uint32_t first = 0, end;

	if (__builtin_expect(probe->count < BLOOMX_CROWDED, true))
	{
		uint32_t at = first_mark(probe, window, instructions);

		first = at - probe->bucket;
		end = next_end_mark(probe, window, at) - probe->bucket;
	}
	else
	{
		uint64_t entry = probe->marks + (uint64_t) probe->bucket * BLOOMX_ENTRY_BITS;

		if (probe->bucket > 0)
			first = (uint32_t) read_field(probe, window, entry - BLOOMX_ENTRY_BITS,
										  BLOOMX_ENTRY_BITS);
		end = (uint32_t) read_field(probe, window, entry, BLOOMX_ENTRY_BITS);
	}
	if (__builtin_expect(first > end || end > probe->count, false))
		first = end = 0;
	probe->lows += (uint64_t) first * probe->low_bits;
	probe->start += first;
	probe->count = end - first;
}

/* The size of a short bucket cannot be predicted, so it is searched without a branch. */
BLOOMX_INLINE bool
find_hash(const Probe *probe, Window *window, uint64_t hash)
{
	uint64_t width = probe->low_bits, low = hash & bloomx_low_mask(width);
	uint64_t first = probe->lows;
	uint32_t count = probe->count;

	/* Each halving keeps the last hash that is not above this one. */
	for (; __builtin_expect(count > SHORT_BUCKET, false); count -= count / 2)
		if (read_field(probe, window, first + count / 2 * width, width) <= low)
			first += count / 2 * width;
#pragma GCC unroll 2
	for (int halving = SHORT_BUCKET; halving > 1; halving /= 2, count -= count / 2)
	{
		uint64_t step = count / 2 * width;

		first +=
			step & -(uint64_t) (read_field(probe, window, first + step, width) <= low);
	}
	return (count > 0) & (read_field(probe, window, first, width) == low);
}

/* Asks for the low bits where an even spread puts them, so they come with the marks. */
BLOOMX_INLINE void
guess_low_bits(const Probe *probe, const BloomxFilter *filter)
{
	uint64_t place = (uint64_t) probe->bucket * probe->count >> filter->list.bucket_bits;
	const uint8_t *guess = probe->bytes + (probe->lows + place * probe->low_bits) / 8;

	__builtin_prefetch((const void *) ((uintptr_t) guess - GUESS_BYTES));
	__builtin_prefetch(guess + GUESS_BYTES);
}

/* Some consecutive probes of a batch.  filters[i * stride] is the filter for hashes[i]. */
typedef struct Set
{
	const BloomxFilter *const *filters;
	const uint64_t *hashes;
	size_t count;
	Probe probes[SET_SIZE];
} Set;

/*
 * A prefetch holds later instructions up until its page has been looked up.  Only
 * prefetches that are close together overlap those waits, so they get a loop of their own.
 */
BLOOMX_INLINE void
prefetch_all(const uint8_t *const *addresses, size_t count)
{
	for (size_t i = 0; i < count; i++)
		__builtin_prefetch(addresses[i]);
}

BLOOMX_INLINE void
ask_for_entries(const Set *set, size_t stride)
{
	const uint8_t *entries[SET_SIZE];

	for (size_t i = 0; i < set->count; i++)
		entries[i] = set->filters[i * stride]->bytes +
					 entry_offset(set->filters[i * stride], set->hashes[i]);
	prefetch_all(entries, set->count);
}

/* A hash outside the list's range is looked up in an empty group. */
BLOOMX_INLINE void
find_groups(Set *set, size_t stride)
{
	static const uint8_t nothing[FIELD_BYTES];
	const uint8_t *marks[2 * SET_SIZE];

	for (size_t i = 0; i < set->count; i++)
	{
		const BloomxFilter *filter = set->filters[i * stride];
		uint64_t hash = set->hashes[i];
		Probe *probe = &set->probes[i];

		*probe =
			is_in_range(filter, hash)
				? find_group(filter, hash, filter->bytes + entry_offset(filter, hash))
				: (Probe){.bytes = nothing};
		marks[i] = probe->bytes + probe->marks / 8;
		marks[set->count + i] =
			probe->bytes + (probe->marks + probe->count + probe->buckets) / 8;
	}
	prefetch_all(marks, 2 * set->count);

	/* A short set may have no other whose work would hide its last wait. */
	for (size_t i = 0; set->count < SET_SIZE && i < set->count; i++)
		guess_low_bits(&set->probes[i], set->filters[i * stride]);
}

BLOOMX_INLINE void
find_buckets(Set *set, BloomxInstructions instructions)
{
	const uint8_t *lows[2 * SET_SIZE];

	for (size_t i = 0; i < set->count; i++)
	{
		Probe *probe = &set->probes[i];

		find_bucket(probe, NULL, instructions);
		lows[i] = probe->bytes + probe->lows / 8;
		lows[set->count + i] =
			probe->bytes + sizeof(uint64_t) +
			(probe->lows + (uint64_t) probe->count * probe->low_bits) / 8;
	}
	prefetch_all(lows, 2 * set->count);
}

/*
 * A probe waits for memory three times: for the entry, the marks and the low bits.
 * So it is made in four steps, each of which asks for what the next will need, and
 * every turn takes one step for each of four different sets.
 */
BLOOMX_INLINE void
probe_batch(const BloomxFilter *const *filters, size_t stride, const uint64_t *hashes,
			size_t count, bool *found, BloomxInstructions instructions)
{
	Set sets[SETS_UNDER_WAY];

	/* The sets before the first and after the last are empty. */
	for (int i = 0; i < SETS_UNDER_WAY; i++)
		sets[i].count = 0;
	for (size_t turn = 0, first = 0, done = 0; done < count; turn++)
	{
		Set *newest = &sets[turn % SETS_UNDER_WAY];
		const Set *oldest = &sets[(turn + 1) % SETS_UNDER_WAY];

		newest->filters = filters + first * stride;
		newest->hashes = hashes + first;
		newest->count = count - first < SET_SIZE ? count - first : SET_SIZE;
		first += newest->count;
		ask_for_entries(newest, stride);
		find_groups(&sets[(turn + 3) % SETS_UNDER_WAY], stride);
		find_buckets(&sets[(turn + 2) % SETS_UNDER_WAY], instructions);
		for (size_t i = 0; i < oldest->count; i++)
			found[done++] = find_hash(&oldest->probes[i], NULL, oldest->hashes[i]);
	}
}

static void
probe_batch_portable(const BloomxFilter *const *filters, size_t stride,
					 const uint64_t *hashes, size_t count, bool *found)
{
	probe_batch(filters, stride, hashes, count, found, BLOOMX_PORTABLE);
}

BLOOMX_TARGET_BMI2 static void
probe_batch_bmi2(const BloomxFilter *const *filters, size_t stride,
				 const uint64_t *hashes, size_t count, bool *found)
{
	probe_batch(filters, stride, hashes, count, found, BLOOMX_BMI2);
}

static void
probe_all(const BloomxFilter *const *filters, size_t stride, const uint64_t *hashes,
		  size_t count, bool *found)
{
	for (size_t done = 0; done < count; done += POLL_STEP)
	{
		bloomx_host_poll();
		(bloomx_use_bmi2
			 ? probe_batch_bmi2
			 : probe_batch_portable)(filters + done * stride, stride, hashes + done,
									 count - done < POLL_STEP ? count - done : POLL_STEP,
									 found + done);
	}
}

void
bloomx_list_contains_each(const BloomxFilter *filter, const uint64_t *hashes,
						  size_t count, bool *found)
{
	probe_all(&filter, 0, hashes, count, found);
}

void
bloomx_list_contains_pairs(const BloomxFilter *const *filters, const uint64_t *hashes,
						   size_t count, bool *found)
{
	probe_all(filters, 1, hashes, count, found);
}

bool
bloomx_list_contains(const BloomxFilter *filter, uint64_t hash)
{
	if (!is_in_range(filter, hash))
		return false;

	Probe probe = find_group(filter, hash, filter->bytes + entry_offset(filter, hash));

	guess_low_bits(&probe, filter);
	find_bucket(&probe, NULL, BLOOMX_PORTABLE);
	return find_hash(&probe, NULL, hash);
}

/* Starts a probe, and fetches its group into the window unless that is NULL. */
BLOOMX_INLINE Probe
fetch_group(const BloomxFilter *header, uint64_t hash, Window *window)
{
	uint8_t entry[2 * BLOOMX_ENTRY_BYTES];

	if (window == NULL)
		return find_group(header, hash, header->bytes + entry_offset(header, hash));
	window->fetch(window->source, entry_offset(header, hash), sizeof(entry), entry);

	Probe probe = find_group(header, hash, entry);

	window->limit = (probe.marks + probe.count + probe.buckets - 1) / 8 + FIELD_BYTES;
	move_window(window, probe.lows / 8);
	return probe;
}

BLOOMX_INLINE bool
find_rank(const BloomxFilter *header, uint64_t hash, Window *window, uint32_t *rank)
{
	Probe probe = fetch_group(header, hash, window);
	uint64_t width = probe.low_bits, low = hash & bloomx_low_mask(width);
	uint32_t first = 0;

	find_bucket(&probe, window, BLOOMX_PORTABLE);
	for (uint32_t count = probe.count; count > 1; count -= count / 2)
		if (read_field(&probe, window, probe.lows + (first + count / 2) * width, width) <=
			low)
			first += count / 2;
	*rank = probe.start + first;
	return probe.count > 0 &&
		   read_field(&probe, window, probe.lows + first * width, width) == low;
}

/*
 * False if the list lacks the hash.  Otherwise *rank is the number of hashes below it.
 * `fetch` is NULL if all of the list is in memory.
 */
bool
bloomx_list_rank(const BloomxFilter *header, uint64_t hash, BloomxFetch fetch,
				 const void *source, uint32_t *rank)
{
	Window window;

	if (!is_in_range(header, hash))
		return false;
	if (fetch == NULL)
		return find_rank(header, hash, NULL, rank);
	window.fetch = fetch;
	window.source = source;
	return find_rank(header, hash, &window, rank);
}

bool
bloomx_list_contains_by_slices(const BloomxFilter *header, uint64_t hash,
							   BloomxFetch fetch, const void *source)
{
	return bloomx_list_rank(header, hash, fetch, source, &(uint32_t){0});
}
