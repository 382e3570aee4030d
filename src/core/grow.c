/*
 * grow.c
 *	  Making the layers of Bloom bits, and adding keys to them so that p is kept.
 *
 * Only the last layer takes keys.  What a batch would do to it is measured
 * first, so the result is allocated at most once and never has to be undone.
 */
#include "core/host.h"
#include "core/kind.h"
#include "core/layer.h"
#include "core/sizing.h"
#include "core/sort.h"

/*
 * A filter quadruples until its new layers hold this many keys.  Below that,
 * space is cheap, and layers, which every probe pays for, are what to save.
 */
#define QUICK_GROWTH_KEYS 131072
#define SMALLEST_GROWTH_KEYS 1024
#define QUICK_GROWTH_FACTOR 4

/*
 * Past that, a filter that has only just outgrown its n should stay small: its second
 * layer is an eighth of the first, and each later layer twice the one before.
 */
#define SECOND_LAYER_DIVISOR 8
#define LATER_LAYER_FACTOR 2

/* If a new layer would miss its budget, it is sized again for one part in so many more. */
#define RETRY_GROWTH_DIVISOR 8

/* The last layer is topped up to just under its capacity. */
#define TOP_UP_SHARE 0.98

/* Sets the layers' offsets, and returns the size that the header implies. */
uint64_t
bloomx_lay_out_layers(BloomxFilter *filter)
{
	uint64_t size =
		BLOOMX_FIXED_HEADER_BYTES + filter->layer_count * BLOOMX_LAYER_HEADER_BYTES;

	for (int i = 0; i < filter->layer_count; i++)
	{
		filter->layers[i].offset = size;
		size += (uint64_t) filter->layers[i].blocks * BLOOMX_BLOCK_BYTES;
	}
	return size;
}

/*
 * Makes an unsealed copy with some empty layers appended.  An exact filter
 * loses its hashes by that: the caller sets their bits.
 */
void
bloomx_append_layers(BloomxFilter *copy, const BloomxFilter *filter,
					 const BloomxLayer *new_layers, int new_count)
{
	assert(!bloomx_is_hash_list(filter));
	assert(filter->layer_count + new_count >= 1);
	assert(filter->layer_count + new_count <= BLOOMX_MAX_LAYERS);

	*copy = *filter;
	copy->kind = BLOOMX_BITS;
	copy->hash_count = 0;
	for (int i = 0; i < new_count; i++)
		copy->layers[copy->layer_count++] = new_layers[i];
	copy->size = bloomx_lay_out_layers(copy);
	copy->bytes = bloomx_host_alloc_value(copy->size);
	for (int i = 0; i < copy->layer_count; i++)
		bloomx_fill_bytes(bloomx_layer_bits(copy, i),
						  i < filter->layer_count ? bloomx_layer_bits(filter, i) : NULL,
						  bloomx_layer_bytes(&copy->layers[i]));
}

/* Makes unsealed Bloom bits with an empty first layer.  The shape must fit. */
void
bloomx_make_layered(BloomxFilter *filter, BloomxShape shape, BloomxKeyType key_type)
{
	BloomxFilter blank = {.kind = BLOOMX_EXACT, .shape = shape, .key_type = key_type};
	BloomxLayer first = bloomx_first_layer(shape);

	bloomx_append_layers(filter, &blank, &first, 1);
}

static uint64_t
larger(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static uint64_t
next_capacity(const BloomxFilter *filter, uint32_t siblings)
{
	const BloomxLayer *last = &filter->layers[filter->layer_count - 1];
	uint64_t gentle = filter->layer_count == 1 ? last->capacity / SECOND_LAYER_DIVISOR
											   : last->capacity * LATER_LAYER_FACTOR;
	uint64_t quick_limit = QUICK_GROWTH_KEYS / siblings;
	uint64_t quick =
		larger((QUICK_GROWTH_FACTOR - 1) * bloomx_capacity(filter), SMALLEST_GROWTH_KEYS);

	return larger(gentle, quick < quick_limit ? quick : quick_limit);
}

/*
 * Sizes a layer to follow the filter's last, for at least the sorted hashes.
 * Near the size limit it takes what room is left.  False if that is too little.
 */
static bool
size_next_layer(BloomxLayer *layer, const BloomxFilter *filter, uint32_t siblings,
				const uint64_t *sorted, size_t count)
{
	uint64_t used = BLOOMX_FIXED_HEADER_BYTES + BLOOMX_LAYER_HEADER_BYTES;

	for (int i = 0; i < filter->layer_count; i++)
		used += BLOOMX_LAYER_HEADER_BYTES + bloomx_layer_bytes(&filter->layers[i]);
	if (filter->layer_count == BLOOMX_MAX_LAYERS ||
		used + BLOOMX_BLOCK_BYTES > BLOOMX_MAX_BYTES)
		return false;

	uint64_t room = (BLOOMX_MAX_BYTES - used) / BLOOMX_BLOCK_BYTES;
	double budget = bloomx_layer_budget(filter->shape.p, filter->layer_count);

	for (uint64_t keys = larger(next_capacity(filter, siblings), count);;
		 keys += keys / RETRY_GROWTH_DIVISOR + 1)
	{
		uint64_t blocks = bloomx_blocks_for(keys, budget);

		if (blocks > room)
		{
			keys = larger(keys * room / blocks, 1);
			blocks = room;
		}
		*layer = (BloomxLayer){.blocks = (uint32_t) blocks,
							   .k = bloomx_choose_k(budget),
							   .capacity = keys};
		if (bloomx_layer_measure(layer, NULL, sorted, count).rate <= budget)
			return true;
		if (blocks == room)
			return false;
	}
}

/*
 * Moves about the given share of the hashes to the front, keeps both parts
 * sorted, and returns the size of the first.  A prefix would not do: sorted
 * hashes would crowd into the first blocks.
 */
static size_t
pick_share(uint64_t *sorted, size_t count, double share)
{
	uint64_t threshold = (uint64_t) (share * BLOOMX_HASH_VALUES);
	uint64_t *rest = bloomx_host_alloc(count * sizeof(uint64_t));
	size_t picked = 0;

	for (size_t i = 0; i < count; i++)
	{
		if (bloomx_mix(sorted[i]) < threshold)
			sorted[picked++] = sorted[i];
		else
			rest[i - picked] = sorted[i];
	}
	memcpy(sorted + picked, rest, (count - picked) * sizeof(uint64_t));
	bloomx_host_free(rest);
	return picked;
}

/*
 * Moves the hashes that the last layer has room for to the front, and returns
 * their number.  `bits` is NULL if the layer is still to be made.
 */
static size_t
fit_in_last_layer(const BloomxFilter *filter, const uint8_t *bits, uint64_t *sorted,
				  size_t count)
{
	const BloomxLayer *last = &filter->layers[filter->layer_count - 1];
	double budget = bloomx_layer_budget(filter->shape.p, filter->layer_count - 1);

	if (bloomx_layer_measure(last, bits, sorted, count).rate <= budget)
		return count;

	double room =
		(double) last->capacity - bloomx_layer_measure(last, bits, NULL, 0).keys;

	if (room < 1 || room > (double) count)
		return 0;

	size_t picked = pick_share(sorted, count, TOP_UP_SHARE * room / (double) count);

	if (picked < count && bloomx_layer_measure(last, bits, sorted, picked).rate <= budget)
		return picked;
	bloomx_sort_unique(sorted, count);
	return 0;
}

/*
 * The add method of Bloom bits.  It also turns an exact filter into bits, if the
 * filter's own hashes are among those given.
 */
BloomxStatus
bloomx_add_to_layers(BloomxFilter *result, const BloomxFilter *filter, uint64_t *sorted,
					 size_t count, uint32_t siblings, bool may_overwrite)
{
	/* This is the header of the result, worked out before any bytes are touched. */
	BloomxFilter plan = *filter;
	const uint8_t *last_bits = NULL;

	if (filter->kind == BLOOMX_EXACT)
		plan.layers[plan.layer_count++] = bloomx_first_layer(filter->shape);
	else
		last_bits = bloomx_layer_bits(filter, filter->layer_count - 1);

	plan.kind = BLOOMX_BITS;

	int last = plan.layer_count - 1;
	size_t fitting = fit_in_last_layer(&plan, last_bits, sorted, count);
	uint64_t *rest = sorted + fitting;

	if (fitting < count)
	{
		BloomxLayer next;

		if (!size_next_layer(&next, &plan, siblings, rest, count - fitting))
			return BLOOMX_TOO_LARGE;
		plan.layers[plan.layer_count++] = next;
	}

	if (may_overwrite && plan.layer_count == filter->layer_count)
		*result = *filter;
	else
		bloomx_append_layers(result, filter, plan.layers + filter->layer_count,
							 plan.layer_count - filter->layer_count);
	bloomx_layer_set(&result->layers[last], bloomx_layer_bits(result, last), sorted,
					 fitting);
	if (fitting < count)
	{
		/* The count of keys assumes that no layer holds what an earlier one reports. */
		size_t unreported =
			fitting > 0 ? bloomx_keep_unreported(result, rest, count - fitting) : count;

		bloomx_layer_set(&result->layers[last + 1], bloomx_layer_bits(result, last + 1),
						 rest, unreported);
	}
	bloomx_seal(result);
	return BLOOMX_OK;
}
