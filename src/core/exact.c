/*
 * exact.c
 *	  A Bloom filter of at most 64 keys, which keeps their hashes in place of bits.
 *
 * It is smaller than a block of bits, and becomes bits with its 65th key.
 */
#include "core/host.h"
#include "core/kind.h"
#include "core/layer.h"
#include "core/sizing.h"
#include "core/sort.h"

/* Where the hash with this index starts.  With their count, it is the filter's size. */
static size_t
offset_of(int index)
{
	return BLOOMX_FIXED_HEADER_BYTES + index * sizeof(uint64_t);
}

static uint64_t
hash_at(const BloomxFilter *filter, int index)
{
	return bloomx_load64(filter->bytes + offset_of(index));
}

static BloomxStatus
parse(BloomxFilter *filter)
{
	BloomxStatus status = bloomx_parse_shape(filter);

	if (status != BLOOMX_OK)
		return status;
	/* The filter must be able to take its first layer later. */
	if (!bloomx_shape_fits(filter->shape))
		return BLOOMX_BAD_SHAPE;
	return offset_of(filter->hash_count) == filter->size ? BLOOMX_OK : BLOOMX_BAD_LENGTH;
}

static BloomxStatus
validate(const BloomxFilter *filter)
{
	for (int i = 1; i < filter->hash_count; i++)
		if (hash_at(filter, i - 1) >= hash_at(filter, i))
			return BLOOMX_BAD_HASH_ORDER;
	return BLOOMX_OK;
}

/* Makes a sealed exact filter of at most BLOOMX_MAX_EXACT distinct hashes. */
void
bloomx_make_exact(BloomxFilter *filter, BloomxShape shape, BloomxKeyType key_type,
				  const uint64_t *sorted, int count)
{
	assert(count >= 0 && count <= BLOOMX_MAX_EXACT);
	*filter = (BloomxFilter){.kind = BLOOMX_EXACT,
							 .shape = shape,
							 .key_type = key_type,
							 .hash_count = count,
							 .size = offset_of(count),
							 .bytes = bloomx_host_alloc_value(offset_of(count))};
	for (int i = 0; i < count; i++)
		bloomx_store64(filter->bytes + offset_of(i), sorted[i]);
	bloomx_seal(filter);
}

static bool
contains(const BloomxFilter *filter, uint64_t hash)
{
	int low = 0, high = filter->hash_count;

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (hash_at(filter, middle) < hash)
			low = middle + 1;
		else
			high = middle;
	}
	return low < filter->hash_count && hash_at(filter, low) == hash;
}

static void
contains_each(const BloomxFilter *filter, const uint64_t *hashes, size_t count,
			  bool *found)
{
	for (size_t i = 0; i < count; i++)
		found[i] = contains(filter, hashes[i]);
}

static void
contains_pairs(const BloomxFilter *const *filters, const uint64_t *hashes, size_t count,
			   bool *found)
{
	for (size_t i = 0; i < count; i++)
		found[i] = contains(filters[i], hashes[i]);
}

static void
read_hashes(const BloomxFilter *filter, uint64_t *sorted)
{
	for (int i = 0; i < filter->hash_count; i++)
		sorted[i] = hash_at(filter, i);
}

static BloomxSummary
summarize(const BloomxFilter *filter)
{
	return (BloomxSummary){.keys = filter->hash_count};
}

static BloomxStatus
add(BloomxFilter *result, const BloomxFilter *filter, uint64_t *sorted, size_t count,
	uint32_t siblings, bool may_overwrite)
{
	uint64_t own[BLOOMX_MAX_EXACT];
	uint64_t *all = bloomx_host_alloc((count + filter->hash_count) * sizeof(uint64_t));
	BloomxStatus status = BLOOMX_OK;

	read_hashes(filter, own);
	count = bloomx_merge_union(own, filter->hash_count, sorted, count, all);
	if (count <= BLOOMX_MAX_EXACT)
		bloomx_make_exact(result, filter->shape, filter->key_type, all, (int) count);
	else
		status =
			bloomx_add_to_layers(result, filter, all, count, siblings, may_overwrite);
	bloomx_host_free(all);
	return status;
}

static BloomxStatus
union_into(BloomxFilter *target, const BloomxFilter *other)
{
	uint64_t a[BLOOMX_MAX_EXACT], b[BLOOMX_MAX_EXACT], all[2 * BLOOMX_MAX_EXACT];
	uint8_t *old_bytes = target->bytes;

	read_hashes(target, a);
	read_hashes(other, b);

	size_t count = bloomx_merge_union(a, target->hash_count, b, other->hash_count, all);

	if (count <= BLOOMX_MAX_EXACT)
		bloomx_make_exact(target, target->shape, target->key_type, all, (int) count);
	else
	{
		bloomx_make_layered(target, target->shape, target->key_type);
		bloomx_layer_set(&target->layers[0], bloomx_layer_bits(target, 0), all, count);
	}
	bloomx_host_free_value(old_bytes);
	return BLOOMX_OK;
}

const BloomxMethods bloomx_exact_methods = {
	.parse = parse,
	.write_header = bloomx_write_shape,
	.validate = validate,
	.contains = contains,
	.contains_each = contains_each,
	.contains_pairs = contains_pairs,
	.read_hashes = read_hashes,
	.summarize = summarize,
	.add = add,
	.union_into = union_into,
};
