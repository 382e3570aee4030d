/*
 * bits.c
 *	  Bloom bits: a filter of one or more layers.  grow.c adds keys to it.
 *
 * A key is reported if any layer has all of its bits set.
 */
#include "core/host.h"
#include "core/kind.h"
#include "core/layer.h"
#include "core/sizing.h"

#define POLL_STEP_BLOCKS 8192

typedef enum BitOperation
{
	BIT_OR,
	BIT_AND
} BitOperation;

static uint8_t *
layer_header(const BloomxFilter *filter, int layer)
{
	return filter->bytes + BLOOMX_FIXED_HEADER_BYTES + layer * BLOOMX_LAYER_HEADER_BYTES;
}

static bool
parse_layer(BloomxLayer *layer, const uint8_t *header)
{
	uint64_t geometry = bloomx_load64(header);
	uint64_t k = geometry >> 32;

	layer->blocks = (uint32_t) geometry;
	layer->k = (int) k;
	layer->capacity = bloomx_load64(header + sizeof(geometry));
	return layer->blocks >= 1 && k >= 1 && k <= BLOOMX_MAX_K && layer->capacity >= 1 &&
		   layer->capacity <= BLOOMX_MAX_CAPACITY;
}

static BloomxStatus
parse(BloomxFilter *filter)
{
	BloomxStatus status = bloomx_parse_shape(filter);

	if (status != BLOOMX_OK)
		return status;
	if (filter->size <
		BLOOMX_FIXED_HEADER_BYTES + filter->layer_count * BLOOMX_LAYER_HEADER_BYTES)
		return BLOOMX_BAD_LENGTH;
	for (int i = 0; i < filter->layer_count; i++)
		if (!parse_layer(&filter->layers[i], layer_header(filter, i)))
			return BLOOMX_BAD_LAYERS;
	return bloomx_lay_out_layers(filter) == filter->size ? BLOOMX_OK : BLOOMX_BAD_LENGTH;
}

static void
write_header(const BloomxFilter *filter)
{
	bloomx_write_shape(filter);
	for (int i = 0; i < filter->layer_count; i++)
	{
		const BloomxLayer *layer = &filter->layers[i];
		uint8_t *header = layer_header(filter, i);

		bloomx_store64(header, layer->blocks | (uint64_t) layer->k << 32);
		bloomx_store64(header + sizeof(uint64_t), layer->capacity);
	}
}

static const uint8_t *
block_of(const BloomxFilter *filter, int layer, uint64_t hash)
{
	return bloomx_layer_bits(filter, layer) +
		   bloomx_block_offset(hash, filter->layers[layer].blocks);
}

static bool
contains(const BloomxFilter *filter, uint64_t hash)
{
	for (int i = 0; i < filter->layer_count; i++)
		bloomx_block_prefetch(block_of(filter, i, hash));
	for (int i = 0; i < filter->layer_count; i++)
		if (bloomx_block_test(block_of(filter, i, hash), hash, filter->layers[i].k))
			return true;
	return false;
}

static void
contains_each(const BloomxFilter *filter, const uint64_t *hashes, size_t count,
			  bool *found)
{
	memset(found, false, count);
	for (int i = 0; i < filter->layer_count; i++)
		bloomx_layer_test(&filter->layers[i], bloomx_layer_bits(filter, i), hashes, count,
						  found);
}

/*
 * Takes the layers in turn.  For each, it screens the pairs that are still open,
 * and then tests all bits of those that passed, as bloomx_layer_test() does.
 */
static void
contains_pairs(const BloomxFilter *const *filters, const uint64_t *hashes, size_t count,
			   bool *found)
{
	const uint8_t *blocks[BLOOMX_MAX_PAIRS];
	uint16_t open[BLOOMX_MAX_PAIRS];

	memset(found, false, count);
	for (int layer = 0;; layer++)
	{
		size_t open_count = 0, passed = 0;

		for (size_t i = 0; i < count; i++)
			if (layer < filters[i]->layer_count && !found[i])
			{
				blocks[i] = block_of(filters[i], layer, hashes[i]);
				open[open_count++] = (uint16_t) i;
			}
		if (open_count == 0)
			return;
		for (size_t at = 0; at < open_count; at++)
		{
			size_t i = open[at];
			size_t ahead =
				open[at + BLOOMX_SCREENS_AHEAD < open_count ? at + BLOOMX_SCREENS_AHEAD
															: at];

			bloomx_screen_prefetch(blocks[ahead], hashes[ahead]);
			open[passed] = (uint16_t) i;
			passed +=
				bloomx_screen_test(blocks[i], hashes[i], filters[i]->layers[layer].k);
		}
		for (size_t at = 0; at < passed; at++)
		{
			size_t i = open[at];

			if (at + BLOOMX_BLOCKS_AHEAD < passed)
				bloomx_block_prefetch(blocks[open[at + BLOOMX_BLOCKS_AHEAD]]);
			found[i] =
				bloomx_block_test(blocks[i], hashes[i], filters[i]->layers[layer].k);
		}
	}
}

static bool
contains_by_slices(const BloomxFilter *header, uint64_t hash, BloomxFetch fetch,
				   const void *source)
{
	uint8_t block[BLOOMX_BLOCK_BYTES];

	for (int i = 0; i < header->layer_count; i++)
	{
		const BloomxLayer *layer = &header->layers[i];

		fetch(source, layer->offset + bloomx_block_offset(hash, layer->blocks),
			  sizeof(block), block);
		if (bloomx_block_test(block, hash, layer->k))
			return true;
	}
	return false;
}

static BloomxFill
measure(const BloomxFilter *filter, int layer)
{
	return bloomx_layer_measure(&filter->layers[layer], bloomx_layer_bits(filter, layer),
								NULL, 0);
}

static BloomxSummary
summarize(const BloomxFilter *filter)
{
	BloomxSummary summary = {0};
	double unreported = 1;

	for (int i = 0; i < filter->layer_count; i++)
	{
		BloomxFill fill = measure(filter, i);

		/* Keys that an earlier layer reported by chance never reached this one. */
		summary.keys += unreported > 0 ? fill.keys / unreported : 0;
		summary.rate += fill.rate * unreported;
		unreported *= 1 - fill.rate;
	}
	return summary;
}

/* BLOOMX_OVER_RATE if any layer is over its share of p. */
BloomxStatus
bloomx_check_rate(const BloomxFilter *filter)
{
	for (int i = 0; i < filter->layer_count; i++)
		if (measure(filter, i).rate > bloomx_layer_budget(filter->shape.p, i))
			return BLOOMX_OVER_RATE;
	return BLOOMX_OK;
}

BLOOMX_INLINE void
combine_layer(BloomxFilter *target, const BloomxFilter *other, int layer,
			  BitOperation operation)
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

			bloomx_store64(into + i, operation == BIT_OR ? a | b : a & b);
		}
		into += BLOOMX_BLOCK_BYTES;
		from += BLOOMX_BLOCK_BYTES;
	}
}

static BloomxStatus
union_into(BloomxFilter *target, const BloomxFilter *other)
{
	if (other->kind == BLOOMX_EXACT)
	{
		uint64_t hashes[BLOOMX_MAX_EXACT];
		int last = target->layer_count - 1;

		bloomx_read_hashes(other, hashes);
		bloomx_layer_set(&target->layers[last], bloomx_layer_bits(target, last), hashes,
						 bloomx_keep_unreported(target, hashes,
												bloomx_hash_count(other)));
	}
	for (int i = 0; i < other->layer_count; i++)
	{
		/* Layers of one geometry can have been sized for slightly different batches. */
		if (target->layers[i].capacity < other->layers[i].capacity)
			target->layers[i].capacity = other->layers[i].capacity;
		combine_layer(target, other, i, BIT_OR);
	}
	return BLOOMX_OK;
}

/* Clears the bits of the target's only layer that are clear in the other's. */
void
bloomx_intersect_bits(BloomxFilter *target, const BloomxFilter *other)
{
	assert(target->layer_count == 1 && other->layer_count == 1);
	combine_layer(target, other, 0, BIT_AND);
}

const BloomxMethods bloomx_bits_methods = {
	.parse = parse,
	.write_header = write_header,
	.validate = bloomx_check_rate,
	.contains = contains,
	.contains_each = contains_each,
	.contains_pairs = contains_pairs,
	.contains_by_slices = contains_by_slices,
	.summarize = summarize,
	.add = bloomx_add_to_layers,
	.union_into = union_into,
};
