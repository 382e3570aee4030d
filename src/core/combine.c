/*
 * combine.c
 *	  Adding keys, union and intersection: the rules that hold for every kind.
 */
#include "core/host.h"
#include "core/kind.h"
#include "core/sizing.h"
#include "core/sort.h"

/* Keeps the distinct hashes that the filter does not report, sorted, and counts them. */
size_t
bloomx_keep_new(const BloomxFilter *filter, uint64_t *hashes, size_t count)
{
	return bloomx_keep_unreported(filter, hashes, bloomx_sort_unique(hashes, count));
}

/*
 * Makes a sealed filter with the hashes added, and scrambles them.  They are
 * what bloomx_keep_new() left, and at least one.  The result has newly allocated
 * bytes or, if it may overwrite the filter's and need not grow, those.
 *
 * `siblings` is how many filters share the keys with this one, itself
 * included: 1, or the number of segments in a filter table.
 */
BloomxStatus
bloomx_add(BloomxFilter *result, const BloomxFilter *filter, BloomxKeyType key_type,
		   uint64_t *hashes, size_t count, uint32_t siblings, bool may_overwrite)
{
	BloomxFilter base = *filter;

	assert(count >= 1 && siblings >= 1 && key_type != BLOOMX_KEY_NONE);
	if (filter->key_type != BLOOMX_KEY_NONE && filter->key_type != key_type)
		return BLOOMX_KEY_TYPES_DIFFER;
	base.key_type = key_type;
	if (bloomx_is_shapeless(&base))
	{
		base.shape.n = count;
		if (base.shape.p == 0)
			return BLOOMX_NO_SHAPE;
		if (!bloomx_shape_fits(base.shape))
			return BLOOMX_TOO_LARGE;
	}
	return bloomx_methods(&base)->add(result, &base, hashes, count, siblings,
									  may_overwrite);
}

/* Can the two be united?  Their headers are enough. */
BloomxStatus
bloomx_check_compatible(const BloomxFilter *a, const BloomxFilter *b)
{
	if (a->key_type != b->key_type && a->key_type != BLOOMX_KEY_NONE &&
		b->key_type != BLOOMX_KEY_NONE)
		return BLOOMX_KEY_TYPES_DIFFER;
	if (bloomx_is_shapeless(a) || bloomx_is_shapeless(b))
		return BLOOMX_OK;
	if (bloomx_format_version(a) != bloomx_format_version(b))
		return BLOOMX_FORMATS_DIFFER;
	if (a->shape.n != b->shape.n || a->shape.p != b->shape.p)
		return BLOOMX_SHAPES_DIFFER;
	for (int i = 0; i < a->layer_count && i < b->layer_count; i++)
		if (a->layers[i].blocks != b->layers[i].blocks ||
			a->layers[i].k != b->layers[i].k)
			return BLOOMX_LAYERS_DIFFER;
	return BLOOMX_OK;
}

static BloomxKeyType
common_key_type(const BloomxFilter *a, const BloomxFilter *b)
{
	return a->key_type != BLOOMX_KEY_NONE ? a->key_type : b->key_type;
}

/*
 * Of two compatible filters, the one whose kind and shape their union has.  The
 * order of the arguments makes no difference to those.  Of two shapeless filters,
 * it is the one with the stricter p among those that can take keys.
 */
static const BloomxFilter *
leading(const BloomxFilter *a, const BloomxFilter *b)
{
	if (!bloomx_is_shapeless(a))
		return b->layer_count > a->layer_count ? b : a;
	if (!bloomx_is_shapeless(b) || a->shape.p == 0)
		return b;
	return b->shape.p != 0 && b->shape.p < a->shape.p ? b : a;
}

/* Adds the keys of a filter to the one that leads it. */
static BloomxStatus
absorb(BloomxFilter *target, const BloomxFilter *other)
{
	/* A shapeless filter leaves one that has a shape exactly as it is. */
	if (bloomx_is_shapeless(target) || !bloomx_is_shapeless(other))
		target->key_type = common_key_type(target, other);
	if (bloomx_is_shapeless(other))
		return BLOOMX_OK;
	return bloomx_methods(target)->union_into(target, other);
}

/*
 * Adds the keys of `other` to `target`, whose bytes are changed, or freed and
 * replaced.  A union never adds a layer of its own, and may overfill one: after
 * the last union, call bloomx_check_rate() and bloomx_seal().
 */
BloomxStatus
bloomx_union_into(BloomxFilter *target, const BloomxFilter *other)
{
	BloomxStatus status = bloomx_check_compatible(target, other);
	BloomxFilter result;

	if (status != BLOOMX_OK)
		return status;
	if (leading(target, other) == target)
		return absorb(target, other);
	bloomx_copy(&result, other);
	status = absorb(&result, target);
	bloomx_host_free_value(target->bytes);
	*target = result;
	return status;
}

/* Keeps those hashes of one filter that the other reports. */
static void
intersect_hashes(BloomxFilter *result, const BloomxFilter *listed,
				 const BloomxFilter *other)
{
	const BloomxFilter *model = leading(listed, other);
	BloomxKeyType key_type = common_key_type(listed, other);
	uint64_t *hashes = bloomx_host_alloc(bloomx_hash_count(listed) * sizeof(uint64_t));

	bloomx_read_hashes(listed, hashes);

	size_t count = bloomx_keep_reported(other, hashes, bloomx_hash_count(listed));

	if (bloomx_is_hash_list(model))
		bloomx_make_hash_list(result, key_type, hashes, count);
	else
		bloomx_make_exact(result, model->shape, key_type, hashes, (int) count);
	bloomx_host_free(hashes);
}

/*
 * Makes a sealed filter that reports every key of both.  Grown filters are
 * refused: one key may sit in different layers of the two, and would be lost.
 */
BloomxStatus
bloomx_intersect(BloomxFilter *result, const BloomxFilter *a, const BloomxFilter *b)
{
	BloomxStatus status = bloomx_check_compatible(a, b);

	if (status == BLOOMX_KEY_TYPES_DIFFER || status == BLOOMX_FORMATS_DIFFER)
		return status;
	if (a->layer_count > 1 || b->layer_count > 1)
		return BLOOMX_HAS_GROWN;
	if (status != BLOOMX_OK)
		return status;

	if (a->kind == BLOOMX_BITS && b->kind == BLOOMX_BITS)
	{
		bloomx_copy(result, a);
		bloomx_intersect_bits(result, b);
		bloomx_seal(result);
	}
	else if (a->kind == BLOOMX_BITS || (b->kind != BLOOMX_BITS && b->size < a->size))
		intersect_hashes(result, b, a);
	else
		intersect_hashes(result, a, b);
	return BLOOMX_OK;
}
