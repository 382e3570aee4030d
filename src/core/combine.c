/*
 * combine.c
 *	  Union and intersection.
 */
#include "core/filter.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/sort.h"

#define POLL_STEP_BLOCKS 8192

/* Can the two be united?  Needs only their headers. */
BloomxStatus
bloomx_check_compatible(const BloomxFilter *a, const BloomxFilter *b)
{
	if (a->key_type != b->key_type && a->key_type != BLOOMX_KEY_NONE &&
		b->key_type != BLOOMX_KEY_NONE)
		return BLOOMX_KEY_TYPES_DIFFER;
	if (a->shape.n == 0 || b->shape.n == 0)
		return BLOOMX_OK;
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

static size_t
read_exact(const BloomxFilter *filter, uint64_t *hashes)
{
	for (int i = 0; i < filter->hash_count; i++)
		hashes[i] = bloomx_exact_hash(filter, i);
	return filter->hash_count;
}

BLOOMX_INLINE void
combine_layer(BloomxFilter *target, const BloomxFilter *other, int layer, bool unite)
{
	uint8_t *restrict into = bloomx_layer_bits(target, layer);
	const uint8_t *restrict from = bloomx_layer_bits(other, layer);

	for (uint32_t block = 0; block < other->layers[layer].blocks; block++)
	{
		if (block % POLL_STEP_BLOCKS == 0)
			bloomx_host_poll();
		for (size_t i = 0; i < BLOOMX_BLOCK_BYTES; i += sizeof(uint64_t))
		{
			uint64_t a = bloomx_load64(into + i), b = bloomx_load64(from + i);

			bloomx_store64(into + i, unite ? a | b : a & b);
		}
		into += BLOOMX_BLOCK_BYTES;
		from += BLOOMX_BLOCK_BYTES;
	}
}

/* Adds the keys of a filter that has no more layers than the target, in place. */
static void
absorb(BloomxFilter *target, const BloomxFilter *other)
{
	uint64_t hashes[BLOOMX_MAX_EXACT];
	size_t count = bloomx_keep_matching(target, hashes, read_exact(other, hashes), false);
	int last = target->layer_count - 1;

	bloomx_layer_set(&target->layers[last], bloomx_layer_bits(target, last), hashes,
					 count);
	for (int i = 0; i < other->layer_count; i++)
	{
		/* Layers of one geometry can have been sized for slightly different batches. */
		if (target->layers[i].capacity < other->layers[i].capacity)
			target->layers[i].capacity = other->layers[i].capacity;
		combine_layer(target, other, i, true);
	}
}

static void
unite_exact(BloomxFilter *result, const BloomxFilter *a, const BloomxFilter *b)
{
	uint64_t hashes[2 * BLOOMX_MAX_EXACT];
	size_t count = read_exact(a, hashes);

	count = bloomx_sort_unique(hashes, count + read_exact(b, hashes + count));
	if (count <= BLOOMX_MAX_EXACT)
	{
		bloomx_make_exact(result, a->shape, common_key_type(a, b), hashes, (int) count);
		return;
	}
	bloomx_make_layered(result, a->shape, common_key_type(a, b));
	bloomx_layer_set(&result->layers[0], bloomx_layer_bits(result, 0), hashes, count);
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

	/* Of two shapeless filters, keep one that can take keys. */
	if (other->shape.n == 0 && (target->shape.p != 0 || other->shape.p == 0))
		return BLOOMX_OK;
	if (target->layer_count > 0 && target->layer_count >= other->layer_count)
	{
		absorb(target, other);
		return BLOOMX_OK;
	}

	if (target->shape.n == 0)
		bloomx_copy(&result, other, NULL, 0);
	else if (other->layer_count == 0)
		unite_exact(&result, target, other);
	else
	{
		bloomx_copy(&result, other, NULL, 0);
		absorb(&result, target);
	}
	bloomx_host_free_value(target->bytes);
	*target = result;
	return BLOOMX_OK;
}

/*
 * Makes a sealed filter that reports every key of both.  Grown filters are
 * refused: one key may sit in different layers of the two, and would be lost.
 */
BloomxStatus
bloomx_intersect(BloomxFilter *result, const BloomxFilter *a, const BloomxFilter *b)
{
	BloomxStatus status = bloomx_check_compatible(a, b);

	if (status != BLOOMX_KEY_TYPES_DIFFER && (a->layer_count > 1 || b->layer_count > 1))
		return BLOOMX_HAS_GROWN;
	if (status != BLOOMX_OK)
		return status;

	if (a->layer_count == 1 && b->layer_count == 1)
	{
		bloomx_copy(result, a, NULL, 0);
		combine_layer(result, b, 0, false);
		bloomx_seal(result);
		return BLOOMX_OK;
	}

	const BloomxFilter *exact = a->layer_count == 0 ? a : b;
	uint64_t hashes[BLOOMX_MAX_EXACT];
	size_t count =
		bloomx_keep_matching(exact == a ? b : a, hashes, read_exact(exact, hashes), true);

	bloomx_make_exact(result, a->shape.n > 0 ? a->shape : b->shape, common_key_type(a, b),
					  hashes, (int) count);
	return BLOOMX_OK;
}
