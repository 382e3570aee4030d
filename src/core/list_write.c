/*
 * list_write.c
 *	  Encoding a hash list.  One set of hashes has exactly one encoding.
 */
#include "core/host.h"
#include "core/list.h"

#define POLL_STEP_GROUPS 4096

static int
slot_bits_for(uint64_t count)
{
	return 63 - __builtin_clzll(count | 1);
}

static uint64_t
directory_bytes(uint64_t count)
{
	uint64_t groups = (UINT64_C(1) << slot_bits_for(count)) / BLOOMX_GROUP_BUCKETS;

	return count == 0 ? 0 : ((groups > 0 ? groups : 1) + 1) * BLOOMX_ENTRY_BYTES;
}

/* The size of a list of so many hashes, whether or not it fits in a value. */
uint64_t
bloomx_list_bytes(uint64_t count, int shared_bits)
{
	int slot_bits = slot_bits_for(count);
	uint64_t bits =
		count * (64 - shared_bits - slot_bits + 1) + (UINT64_C(1) << slot_bits);

	return BLOOMX_FIXED_HEADER_BYTES + (count > 0 ? (bits + 7) / 8 : 0) +
		   directory_bytes(count);
}

/* Derives the geometry from the count, and returns the size of the list in bytes. */
size_t
bloomx_list_lay_out(BloomxFilter *filter, int shared_bits, uint64_t prefix)
{
	uint64_t count = bloomx_hash_count(filter);
	int slot_bits = slot_bits_for(count);
	int bucket_bits =
		slot_bits < BLOOMX_MAX_BUCKET_BITS ? slot_bits : BLOOMX_MAX_BUCKET_BITS;
	int low_bits = 64 - shared_bits - slot_bits;
	size_t size = bloomx_list_bytes(count, shared_bits);

	assert(low_bits >= 0 && low_bits < 64);
	filter->list = (BloomxListGeometry){
		.prefix = prefix,
		.rest_mask = shared_bits < 64 ? UINT64_MAX >> shared_bits : 0,
		.directory = (uint32_t) (size - directory_bytes(count)),
		.shared_bits = (uint8_t) shared_bits,
		.group_bits = (uint8_t) (slot_bits - bucket_bits),
		.bucket_bits = (uint8_t) bucket_bits,
		.low_bits = (uint8_t) low_bits,
	};
	return size;
}

/*
 * Allocates a list for exactly `count` hashes, at most BLOOMX_MAX_LIST_HASHES, of
 * which the lowest and the highest must be known.  Both are 0 for an empty list.
 */
void
bloomx_list_begin(BloomxListWriter *writer, BloomxFilter *filter, BloomxKeyType key_type,
				  size_t count, uint64_t lowest, uint64_t highest)
{
	int shared_bits = lowest == highest ? 64 : __builtin_clzll(lowest ^ highest);

	assert(count <= BLOOMX_MAX_LIST_HASHES);
	assert(count > 1 ? highest > lowest && highest - lowest >= count - 1
					 : lowest == highest);
	assert(count > 0 ? key_type != BLOOMX_KEY_NONE : lowest == 0);

	*filter = (BloomxFilter){.kind = BLOOMX_HASH_LIST,
							 .key_type = key_type,
							 .hash_count = (int) count};
	filter->size = bloomx_list_lay_out(filter, shared_bits, lowest);
	filter->list.prefix &= ~filter->list.rest_mask;
	filter->bytes = bloomx_host_alloc_value(filter->size);
	*writer = (BloomxListWriter){.filter = filter,
								 .next = filter->bytes + BLOOMX_FIXED_HEADER_BYTES};
}

/* Appends a field of 0 to 63 bits.  Bits of `value` above those must be 0. */
BLOOMX_INLINE void
put(BloomxListWriter *writer, uint64_t value, unsigned width)
{
	uint64_t word = writer->pending | value << writer->pending_bits;
	unsigned bits = writer->pending_bits + width;

	if (bits >= 64)
	{
		bloomx_store64(writer->next, word);
		writer->next += sizeof(word);
		word = value >> (64 - writer->pending_bits);
	}
	writer->pending = word;
	writer->pending_bits = bits % 64;
}

static void
put_zeroes(BloomxListWriter *writer, uint32_t count)
{
	for (; count > BLOOMX_LOAD_BITS; count -= BLOOMX_LOAD_BITS)
		put(writer, 0, BLOOMX_LOAD_BITS);
	put(writer, 0, count);
}

static void
put_marks(BloomxListWriter *writer, uint32_t buckets)
{
	for (uint32_t bucket = 0; bucket < buckets; bucket++)
	{
		uint32_t size = writer->bucket_sizes[bucket];

		if (size > BLOOMX_LOAD_BITS)
		{
			put_zeroes(writer, size);
			size = 0;
		}
		put(writer, UINT64_C(1) << size, size + 1);
	}
}

/* The table of a crowded group is padded to the size that its marks would have. */
static void
put_table(BloomxListWriter *writer)
{
	uint32_t end = 0;

	for (uint32_t bucket = 0; bucket < BLOOMX_GROUP_BUCKETS; bucket++)
		put(writer, end += writer->bucket_sizes[bucket], BLOOMX_ENTRY_BITS);
	put_zeroes(writer, end + BLOOMX_GROUP_BUCKETS - BLOOMX_CROWDED);
}

static void
put_entry(const BloomxListWriter *writer)
{
	const BloomxFilter *filter = writer->filter;

	bloomx_store32(filter->bytes + bloomx_entry_offset(&filter->list, writer->group),
				   writer->group_start);
}

/* Ends the current group, and any empty ones up to the given group. */
static void
advance_to(BloomxListWriter *writer, uint32_t group)
{
	uint32_t buckets = 1U << writer->filter->list.bucket_bits;

	while (writer->group < group)
	{
		if (writer->written - writer->group_start < BLOOMX_CROWDED)
			put_marks(writer, buckets);
		else
			put_table(writer);
		put_entry(writer);
		memset(writer->bucket_sizes, 0, buckets * sizeof(writer->bucket_sizes[0]));
		writer->group_start = writer->written;
		if (++writer->group % POLL_STEP_GROUPS == 0)
			bloomx_host_poll();
	}
}

/* Adds strictly ascending hashes, all of them above those added before. */
void
bloomx_list_append(BloomxListWriter *writer, const uint64_t *sorted, size_t count)
{
	BloomxListGeometry list = writer->filter->list;

	assert(writer->written + count <= bloomx_hash_count(writer->filter));
	for (size_t i = 0; i < count; i++)
	{
		uint32_t slot = bloomx_list_slot(&list, sorted[i]);

		if (slot >> list.bucket_bits != writer->group)
			advance_to(writer, slot >> list.bucket_bits);
		writer->bucket_sizes[slot % BLOOMX_GROUP_BUCKETS]++;
		writer->written++;
		put(writer, sorted[i] & bloomx_low_mask(list.low_bits), list.low_bits);
	}
}

/* Completes and seals the list, after its last hash. */
void
bloomx_list_finish(BloomxListWriter *writer)
{
	BloomxFilter *filter = writer->filter;

	assert(writer->written == bloomx_hash_count(filter));
	if (writer->written > 0)
	{
		advance_to(writer, 1U << filter->list.group_bits);
		put_entry(writer);
		for (unsigned bit = 0; bit < writer->pending_bits; bit += 8)
			*writer->next++ = (uint8_t) (writer->pending >> bit);
	}
	bloomx_seal(filter);
}

/* Makes a sealed hash list of 0 to BLOOMX_MAX_LIST_HASHES distinct hashes. */
void
bloomx_make_hash_list(BloomxFilter *filter, BloomxKeyType key_type,
					  const uint64_t *sorted, size_t count)
{
	BloomxListWriter writer;

	bloomx_list_begin(&writer, filter, key_type, count, count > 0 ? sorted[0] : 0,
					  count > 0 ? sorted[count - 1] : 0);
	bloomx_list_append(&writer, sorted, count);
	bloomx_list_finish(&writer);
}
