/*
 * add.c
 *	  Adding a batch of keys, and growing so that p is kept.
 *
 * Only the last layer takes keys.  What a batch would do to it is measured
 * first, so the result is allocated at most once and never has to be undone.
 */
#include "core/filter.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/sizing.h"
#include "core/sort.h"

/*
 * A filter quadruples until its new layers hold this many keys.  Below that,
 * space is cheap, and layers, which every probe pays for, are what to save.
 */
#define QUICK_GROWTH_KEYS 131072
#define SMALLEST_GROWTH_KEYS 1024

/* The last layer is topped up to just under its capacity. */
#define TOP_UP_SHARE 0.98

static uint64_t
larger(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static uint64_t
next_capacity(const BloomxFilter *filter, uint32_t siblings)
{
	const BloomxLayer *last = &filter->layers[filter->layer_count - 1];
	uint64_t gentle = filter->layer_count == 1 ? last->capacity / 8 : last->capacity * 2;
	uint64_t quick_limit = QUICK_GROWTH_KEYS / siblings;
	uint64_t total = 0;

	for (int i = 0; i < filter->layer_count; i++)
		total += filter->layers[i].capacity;

	uint64_t quick = larger(3 * total, SMALLEST_GROWTH_KEYS);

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
		 keys += keys / 8 + 1)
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

/* Adds sorted hashes that are not reported yet.  An exact filter's own are among them. */
static BloomxStatus
add_to_layers(BloomxFilter *result, const BloomxFilter *filter, uint64_t *sorted,
			  size_t count, uint32_t siblings, bool may_overwrite)
{
	BloomxFilter plan = *filter;
	const uint8_t *last_bits = NULL;

	if (filter->layer_count == 0)
		plan.layers[plan.layer_count++] = bloomx_first_layer(filter->shape);
	else
		last_bits = bloomx_layer_bits(filter, filter->layer_count - 1);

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
		bloomx_copy(result, filter, plan.layers + filter->layer_count,
					plan.layer_count - filter->layer_count);
	bloomx_layer_set(&result->layers[last], bloomx_layer_bits(result, last), sorted,
					 fitting);
	if (fitting < count)
	{
		/* The count of keys assumes that no layer holds what an earlier one reports. */
		size_t unreported =
			fitting > 0 ? bloomx_keep_matching(result, rest, count - fitting, false)
						: count;

		bloomx_layer_set(&result->layers[last + 1], bloomx_layer_bits(result, last + 1),
						 rest, unreported);
	}
	bloomx_seal(result);
	return BLOOMX_OK;
}

static BloomxStatus
add_to_exact(BloomxFilter *result, const BloomxFilter *filter, const uint64_t *hashes,
			 size_t count, uint32_t siblings)
{
	uint64_t *all = bloomx_host_alloc((count + filter->hash_count) * sizeof(uint64_t));
	BloomxStatus status = BLOOMX_OK;

	memcpy(all, hashes, count * sizeof(uint64_t));
	for (int i = 0; i < filter->hash_count; i++)
		all[count++] = bloomx_exact_hash(filter, i);
	if (filter->hash_count > 0)
		count = bloomx_sort_unique(all, count);

	if (count <= BLOOMX_MAX_EXACT)
		bloomx_make_exact(result, filter->shape, filter->key_type, all, (int) count);
	else
		status = add_to_layers(result, filter, all, count, siblings, false);
	bloomx_host_free(all);
	return status;
}

/* Keeps the distinct hashes that the filter does not report, sorted, and counts them. */
size_t
bloomx_keep_new(const BloomxFilter *filter, uint64_t *hashes, size_t count)
{
	return bloomx_keep_matching(filter, hashes, bloomx_sort_unique(hashes, count), false);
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

	if (filter->key_type != BLOOMX_KEY_NONE && filter->key_type != key_type)
		return BLOOMX_KEY_TYPES_DIFFER;
	base.key_type = key_type;
	if (base.shape.n == 0)
	{
		base.shape.n = count;
		if (base.shape.p == 0)
			return BLOOMX_NO_SHAPE;
		if (!bloomx_shape_fits(base.shape))
			return BLOOMX_TOO_LARGE;
	}
	if (base.layer_count == 0)
		return add_to_exact(result, &base, hashes, count, siblings);
	return add_to_layers(result, &base, hashes, count, siblings, may_overwrite);
}
