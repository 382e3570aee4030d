/*
 * list.c
 *	  Parsing, decoding, validating and merging hash lists.
 */
#include "core/host.h"
#include "core/list.h"
#include "core/sort.h"

#define POLL_STEP_GROUPS 4096

/* The validator decodes this many hashes at a time. */
#define PIECE_HASHES ((size_t) 2048)

static BloomxStatus
parse(BloomxFilter *filter)
{
	uint64_t count = bloomx_load64(filter->bytes + BLOOMX_AT_LIST_COUNT);
	uint64_t prefix = bloomx_load64(filter->bytes + BLOOMX_AT_PREFIX);
	int shared_bits = filter->bytes[BLOOMX_AT_SHARED_BITS];
	bool is_counted = filter->bytes[BLOOMX_AT_VERSION] == BLOOMX_FORMAT_COUNTED_LIST;

	if (!is_counted && filter->bytes[BLOOMX_AT_RESERVED] != 0)
		return BLOOMX_BAD_FLAGS;
	/* The bits that are not shared must be enough to tell the hashes apart. */
	if (count > BLOOMX_MAX_LIST_HASHES ||
		(count > 1 ? shared_bits > __builtin_clzll(count - 1) : shared_bits != 64))
		return BLOOMX_BAD_LIST;
	filter->hash_count = (int) count;
	filter->layer_count = 0;
	filter->shape = (BloomxShape){0};

	size_t list_bytes = bloomx_list_lay_out(filter, shared_bits, prefix);

	if (!is_counted && list_bytes != filter->size)
		return BLOOMX_BAD_LENGTH;
	if ((prefix & filter->list.rest_mask) != 0)
		return BLOOMX_BAD_LIST;
	return is_counted ? bloomx_parse_counts(filter, list_bytes) : BLOOMX_OK;
}

static void
write_header(const BloomxFilter *filter)
{
	filter->bytes[BLOOMX_AT_SHARED_BITS] = filter->list.shared_bits;
	bloomx_store64(filter->bytes + BLOOMX_AT_LIST_COUNT, bloomx_hash_count(filter));
	bloomx_store64(filter->bytes + BLOOMX_AT_PREFIX, filter->list.prefix);
	if (bloomx_is_counted_list(filter))
		bloomx_write_counts_header(filter);
}

/* Writes the bucket numbers of a group's hashes from `from` up to `to`. */
static void
read_marks(const BloomxFilter *filter, BloomxGroup group, uint32_t from, uint32_t to,
		   uint64_t *buckets)
{
	uint32_t length = group.count + (1U << filter->list.bucket_bits), index = 0;

	for (uint32_t at = 0; at < length && index < to; at += BLOOMX_LOAD_BITS)
	{
		uint64_t hashes =
			bloomx_read_bits(filter->bytes, group.marks + at, BLOOMX_LOAD_BITS) ^
			bloomx_low_mask(BLOOMX_LOAD_BITS);

		/* Each mark before a hash's own is an earlier hash or the end of a bucket. */
		for (; hashes != 0 && index < to; hashes &= hashes - 1, index++)
			if (index >= from)
				buckets[index - from] = at + __builtin_ctzll(hashes) - index;
	}
}

/* The same for a crowded group. */
static void
read_table(const BloomxFilter *filter, BloomxGroup group, uint32_t from, uint32_t to,
		   uint64_t *buckets)
{
	uint32_t index = from;

	for (uint64_t bucket = 0; bucket < BLOOMX_GROUP_BUCKETS; bucket++)
	{
		uint64_t end =
			bloomx_read_bits(filter->bytes, group.marks + bucket * BLOOMX_ENTRY_BITS,
							 BLOOMX_ENTRY_BITS);

		for (; index < end && index < to; index++)
			buckets[index - from] = bucket;
	}
}

static void
read_group(const BloomxFilter *filter, uint32_t number, BloomxGroup group, uint32_t from,
		   uint32_t to, uint64_t *sorted)
{
	const uint8_t *bytes = filter->bytes;
	unsigned low_bits = filter->list.low_bits;
	uint64_t base = filter->list.prefix | (uint64_t) number << filter->list.bucket_bits
															<< low_bits;

	if (group.count < BLOOMX_CROWDED)
		read_marks(filter, group, from, to, sorted);
	else
		read_table(filter, group, from, to, sorted);
	for (uint64_t i = from; i < to; i++, sorted++)
		*sorted = base | *sorted << low_bits |
				  bloomx_read_bits(bytes, group.lows + i * low_bits, low_bits);
}

static const uint8_t *
entry_of(const BloomxFilter *filter, uint32_t group)
{
	return filter->bytes + bloomx_entry_offset(&filter->list, group);
}

/*
 * Decodes `count` hashes, starting with the one that has `first` hashes before it.
 *
 * A damaged list gives wrong hashes, but exactly as many as were asked for.
 */
void
bloomx_list_read(const BloomxFilter *filter, size_t first, size_t count, uint64_t *sorted)
{
	uint32_t groups = 1U << filter->list.group_bits, number = 0;
	uint32_t next = (uint32_t) first, end = (uint32_t) (first + count);

	assert(bloomx_is_hash_list(filter) && first + count <= bloomx_hash_count(filter));
	bloomx_fill_bytes((uint8_t *) sorted, NULL, count * sizeof(uint64_t));
	for (uint32_t step = groups / 2; step > 0; step /= 2)
		if (bloomx_load32(entry_of(filter, number + step)) <= next)
			number += step;
	for (; next < end && number < groups; number++)
	{
		BloomxGroup group = bloomx_list_group(filter, number, entry_of(filter, number));
		uint32_t stop = group.start + group.count < end ? group.start + group.count : end;

		if (number % POLL_STEP_GROUPS == 0)
			bloomx_host_poll();
		if (group.start > next || stop <= next)
			continue;
		read_group(filter, number, group, next - group.start, stop - group.start,
				   sorted + (next - first));
		next = stop;
	}
}

static void
read_hashes(const BloomxFilter *filter, uint64_t *sorted)
{
	bloomx_list_read(filter, 0, bloomx_hash_count(filter), sorted);
}

/* Feeds a list to a writer.  False unless it ascends strictly, and not past `highest`. */
static bool
rewrite(BloomxListWriter *writer, const BloomxFilter *filter, uint64_t highest)
{
	uint64_t piece[PIECE_HASHES], previous = 0;
	size_t count = bloomx_hash_count(filter);

	for (size_t done = 0; done < count; done += PIECE_HASHES)
	{
		size_t size = count - done < PIECE_HASHES ? count - done : PIECE_HASHES;

		bloomx_host_poll();
		bloomx_list_read(filter, done, size, piece);
		for (size_t i = 0; i < size; previous = piece[i++])
			if (piece[i] > highest || (piece[i] <= previous && done + i > 0))
				return false;
		bloomx_list_append(writer, piece, size);
	}
	bloomx_list_finish(writer);
	return true;
}

/* A list is valid if it is, byte for byte, the encoding of the hashes that it gives. */
static BloomxStatus
validate(const BloomxFilter *filter)
{
	size_t count = bloomx_hash_count(filter);
	uint64_t lowest = 0, highest = 0;
	BloomxListWriter writer;
	BloomxFilter again;

	if (count > 0)
	{
		bloomx_list_read(filter, 0, 1, &lowest);
		bloomx_list_read(filter, count - 1, 1, &highest);
		if (highest < lowest || highest - lowest < count - 1)
			return BLOOMX_BAD_LIST;
	}
	bloomx_list_begin(&writer, &again, filter->key_type, count, lowest, highest);

	bool is_valid = again.size == filter->size && rewrite(&writer, filter, highest) &&
					memcmp(again.bytes, filter->bytes, filter->size) == 0;

	bloomx_host_free_value(again.bytes);
	return is_valid ? BLOOMX_OK : BLOOMX_BAD_LIST;
}

static BloomxSummary
summarize(const BloomxFilter *filter)
{
	return (BloomxSummary){.keys = filter->hash_count};
}

static uint64_t
hash_at(const BloomxFilter *filter, size_t place)
{
	uint64_t hash;

	bloomx_list_read(filter, place, 1, &hash);
	return hash;
}

typedef size_t (*Merge)(const uint64_t *a, size_t a_count, const uint64_t *b,
						size_t b_count, uint64_t *target);

/* Writes out a list merged with sorted hashes, without ever holding all of it decoded. */
static void
write_merged(BloomxListWriter *writer, const BloomxFilter *filter, const uint64_t *sorted,
			 size_t count, Merge merge)
{
	uint64_t piece[PIECE_HASHES], merged[2 * PIECE_HASHES];
	size_t own_count = bloomx_hash_count(filter);

	for (size_t done = 0; done < own_count || count > 0;)
	{
		size_t own = own_count - done < PIECE_HASHES ? own_count - done : PIECE_HASHES;
		size_t given = count < PIECE_HASHES ? count : PIECE_HASHES;

		bloomx_host_poll();
		bloomx_list_read(filter, done, own, piece);

		/* Neither side may get ahead of what is still to come from the other. */
		if (done + own < own_count && given > 0 && sorted[given - 1] > piece[own - 1])
			given = bloomx_lower_bound(sorted, given, piece[own - 1] + 1);
		if (given < count && given == PIECE_HASHES && own > 0 &&
			piece[own - 1] > sorted[given - 1])
			own = bloomx_lower_bound(piece, own, sorted[given - 1] + 1);
		bloomx_list_append(writer, merged, merge(piece, own, sorted, given, merged));
		done += own;
		sorted += given;
		count -= given;
	}
	bloomx_list_finish(writer);
}

static BloomxStatus
add(BloomxFilter *result, const BloomxFilter *filter, uint64_t *sorted, size_t count,
	uint32_t siblings, bool may_overwrite)
{
	size_t own = bloomx_hash_count(filter);
	uint64_t lowest = sorted[0], highest = sorted[count - 1];
	BloomxListWriter writer;

	/* A list does not grow ahead of its keys, and is never changed in place. */
	(void) siblings;
	(void) may_overwrite;
	if (own + count > BLOOMX_MAX_LIST_HASHES)
		return BLOOMX_TOO_LARGE;
	if (own > 0 && hash_at(filter, 0) < lowest)
		lowest = hash_at(filter, 0);
	if (own > 0 && hash_at(filter, own - 1) > highest)
		highest = hash_at(filter, own - 1);
	bloomx_list_begin(&writer, result, filter->key_type, own + count, lowest, highest);
	write_merged(&writer, filter, sorted, count, bloomx_merge_union);
	return BLOOMX_OK;
}

/* Makes a sealed hash list without some sorted hashes, all of which the list holds. */
void
bloomx_remove(BloomxFilter *result, const BloomxFilter *filter, const uint64_t *sorted,
			  size_t count)
{
	size_t own = bloomx_hash_count(filter), first = 0, last = 0;
	BloomxListWriter writer;

	assert(bloomx_is_hash_list(filter) && count <= own);
	if (count == own)
	{
		bloomx_make_hash_list(result, filter->key_type, NULL, 0);
		return;
	}

	/* The removed hashes match the list's own up to the first that stays, from either end. */
	for (size_t step = BLOOMX_MAX_LIST_HASHES; step > 0; step /= 2)
	{
		if (first + step <= count &&
			hash_at(filter, first + step - 1) == sorted[first + step - 1])
			first += step;
		if (last + step <= count &&
			hash_at(filter, own - last - step) == sorted[count - last - step])
			last += step;
	}
	bloomx_list_begin(&writer, result, filter->key_type, own - count,
					  hash_at(filter, first), hash_at(filter, own - 1 - last));
	write_merged(&writer, filter, sorted, count, bloomx_merge_difference);
}

/* Only the smaller list is decoded whole. */
static BloomxStatus
union_into(BloomxFilter *target, const BloomxFilter *other)
{
	BloomxFilter larger = other->hash_count > target->hash_count ? *other : *target,
				 result;
	const BloomxFilter *smaller = other->hash_count > target->hash_count ? target : other;
	uint64_t *sorted = bloomx_host_alloc(bloomx_hash_count(smaller) * sizeof(uint64_t));
	BloomxStatus status = BLOOMX_OK;

	larger.key_type = target->key_type;
	read_hashes(smaller, sorted);

	size_t count = bloomx_keep_unreported(&larger, sorted, bloomx_hash_count(smaller));

	if (count > 0)
		status = add(&result, &larger, sorted, count, 1, false);
	else
		bloomx_copy(&result, &larger);
	bloomx_host_free(sorted);
	if (status == BLOOMX_OK)
	{
		bloomx_host_free_value(target->bytes);
		*target = result;
	}
	return status;
}

const BloomxMethods bloomx_list_methods = {
	.parse = parse,
	.write_header = write_header,
	.validate = validate,
	.contains = bloomx_list_contains,
	.contains_each = bloomx_list_contains_each,
	.contains_pairs = bloomx_list_contains_pairs,
	.contains_by_slices = bloomx_list_contains_by_slices,
	.read_hashes = read_hashes,
	.summarize = summarize,
	.add = add,
	.union_into = union_into,
};
