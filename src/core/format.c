/*
 * format.c
 *	  Reading, checking and writing the stored form (docs/format.md).
 *
 * Anyone can compute a digest, so it only detects accidents.  Memory safety
 * rests on bloomx_parse() alone: whatever it accepts can be probed, added to
 * and combined without leaving its bytes.
 */
#include "core/filter.h"
#include "core/hash.h"
#include "core/host.h"
#include "core/sizing.h"

/* Offsets in the fixed header.  The first word is the digest's seed. */
enum
{
	AT_VERSION = 0,
	AT_KEY_TYPE = 1,
	AT_LAYER_COUNT = 2,
	AT_HASH_COUNT = 3,
	AT_FLAGS = 4,
	AT_DIGEST = 8,
	AT_N = 16,
	AT_P = 24
};

/* Far above what fits in a value, and low enough that sums cannot overflow. */
#define MAX_CAPACITY (UINT64_C(1) << 40)

#define COPY_STEP_BYTES ((size_t) 16 * 1024 * 1024)

/* As in the text form. */
const char *
bloomx_key_type_name(BloomxKeyType key_type)
{
	static const char *const names[BLOOMX_KEY_TYPES] = {
		[BLOOMX_KEY_NONE] = "any",      [BLOOMX_KEY_TEXT] = "text",
		[BLOOMX_KEY_BIGINT] = "bigint", [BLOOMX_KEY_UUID] = "uuid",
		[BLOOMX_KEY_BYTEA] = "bytea",
	};

	return names[key_type];
}

static uint8_t *
layer_header(const BloomxFilter *filter, int layer)
{
	return filter->bytes + BLOOMX_FIXED_HEADER_BYTES + layer * BLOOMX_LAYER_HEADER_BYTES;
}

/* Sets the layers' offsets, and returns the size that the header implies. */
static uint64_t
lay_out(BloomxFilter *filter)
{
	uint64_t size = BLOOMX_FIXED_HEADER_BYTES + filter->hash_count * sizeof(uint64_t) +
					filter->layer_count * BLOOMX_LAYER_HEADER_BYTES;

	for (int i = 0; i < filter->layer_count; i++)
	{
		filter->layers[i].offset = size;
		size += (uint64_t) filter->layers[i].blocks * BLOOMX_BLOCK_BYTES;
	}
	return size;
}

static bool
shape_is_valid(const BloomxFilter *filter)
{
	BloomxShape shape = filter->shape;
	bool p_in_range = shape.p >= BLOOMX_MIN_P && shape.p <= BLOOMX_MAX_P;

	if (shape.n == 0)
		return filter->hash_count + filter->layer_count == 0 &&
			   (p_in_range || bloomx_load64(filter->bytes + AT_P) == 0);
	if (!p_in_range || shape.n > MAX_CAPACITY)
		return false;
	/* An exact filter must be able to take its first layer later. */
	return filter->layer_count > 0 || bloomx_shape_fits(shape);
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
		   layer->capacity <= MAX_CAPACITY;
}

/*
 * Parses the header of a filter of `size` bytes.  Reads no further than
 * BLOOMX_MAX_HEADER_BYTES, so `bytes` may hold just that much of it.
 */
BloomxStatus
bloomx_parse(BloomxFilter *filter, uint8_t *bytes, size_t size)
{
	if (size >= 1 && bytes[AT_VERSION] != BLOOMX_FORMAT_VERSION)
		return BLOOMX_BAD_VERSION;
	if (size < BLOOMX_FIXED_HEADER_BYTES || size > BLOOMX_MAX_BYTES)
		return BLOOMX_BAD_LENGTH;
	if (bloomx_load64(bytes) >> (8 * AT_FLAGS) != 0)
		return BLOOMX_BAD_FLAGS;

	uint64_t p_bits = bloomx_load64(bytes + AT_P);

	filter->bytes = bytes;
	filter->size = size;
	filter->digest = bloomx_load64(bytes + AT_DIGEST);
	filter->key_type = bytes[AT_KEY_TYPE];
	filter->layer_count = bytes[AT_LAYER_COUNT];
	filter->hash_count = bytes[AT_HASH_COUNT];
	filter->shape.n = bloomx_load64(bytes + AT_N);
	memcpy(&filter->shape.p, &p_bits, sizeof(p_bits));

	if (filter->key_type >= BLOOMX_KEY_TYPES ||
		(filter->key_type == BLOOMX_KEY_NONE &&
		 filter->hash_count + filter->layer_count > 0))
		return BLOOMX_BAD_KEY_TYPE;
	if (filter->layer_count > BLOOMX_MAX_LAYERS ||
		filter->hash_count > BLOOMX_MAX_EXACT ||
		(filter->layer_count > 0 && filter->hash_count > 0))
		return BLOOMX_BAD_LAYERS;
	if (!shape_is_valid(filter))
		return BLOOMX_BAD_SHAPE;
	if (size <
		BLOOMX_FIXED_HEADER_BYTES + filter->layer_count * BLOOMX_LAYER_HEADER_BYTES)
		return BLOOMX_BAD_LENGTH;
	for (int i = 0; i < filter->layer_count; i++)
		if (!parse_layer(&filter->layers[i], layer_header(filter, i)))
			return BLOOMX_BAD_LAYERS;
	return lay_out(filter) == size ? BLOOMX_OK : BLOOMX_BAD_LENGTH;
}

static uint64_t
compute_digest(const BloomxFilter *filter)
{
	return bloomx_digest(filter->bytes + AT_N, filter->size - AT_N,
						 bloomx_load64(filter->bytes));
}

BloomxStatus
bloomx_check_digest(const BloomxFilter *filter)
{
	return compute_digest(filter) == filter->digest ? BLOOMX_OK : BLOOMX_BAD_DIGEST;
}

/* The one check for bytes from outside.  What it accepts keeps its p. */
BloomxStatus
bloomx_validate(BloomxFilter *filter, uint8_t *bytes, size_t size)
{
	BloomxStatus status = bloomx_parse(filter, bytes, size);

	if (status == BLOOMX_OK)
		status = bloomx_check_digest(filter);
	if (status != BLOOMX_OK)
		return status;
	for (int i = 1; i < filter->hash_count; i++)
		if (bloomx_exact_hash(filter, i - 1) >= bloomx_exact_hash(filter, i))
			return BLOOMX_BAD_HASH_ORDER;
	return bloomx_check_rate(filter);
}

static void
allocate(BloomxFilter *filter)
{
	filter->size = lay_out(filter);
	filter->bytes = bloomx_host_alloc_value(filter->size);
}

/* Makes a sealed exact filter of at most BLOOMX_MAX_EXACT distinct hashes. */
void
bloomx_make_exact(BloomxFilter *filter, BloomxShape shape, BloomxKeyType key_type,
				  const uint64_t *sorted, int count)
{
	*filter = (BloomxFilter){.shape = shape, .key_type = key_type, .hash_count = count};
	allocate(filter);
	for (int i = 0; i < count; i++)
		bloomx_store64(filter->bytes + BLOOMX_FIXED_HEADER_BYTES + i * sizeof(uint64_t),
					   sorted[i]);
	bloomx_seal(filter);
}

/* Makes an unsealed filter with an empty first layer.  The shape must fit. */
void
bloomx_make_layered(BloomxFilter *filter, BloomxShape shape, BloomxKeyType key_type)
{
	BloomxFilter blank = {.shape = shape, .key_type = key_type};
	BloomxLayer first = bloomx_first_layer(shape);

	bloomx_copy(filter, &blank, &first, 1);
}

/* Copies, or zeroes if source is NULL, in steps that can be cancelled. */
static void
fill_bytes(uint8_t *target, const uint8_t *source, size_t size)
{
	for (size_t done = 0; done < size; done += COPY_STEP_BYTES)
	{
		size_t step = size - done < COPY_STEP_BYTES ? size - done : COPY_STEP_BYTES;

		bloomx_host_poll();
		if (source)
			memcpy(target + done, source + done, step);
		else
			memset(target + done, 0, step);
	}
}

/*
 * Makes an unsealed copy with some empty layers appended.  An exact filter
 * that gains layers loses its hashes: the caller sets their bits.
 */
void
bloomx_copy(BloomxFilter *copy, const BloomxFilter *filter, const BloomxLayer *new_layers,
			int new_count)
{
	*copy = *filter;
	for (int i = 0; i < new_count; i++)
		copy->layers[copy->layer_count++] = new_layers[i];
	if (copy->layer_count > 0)
		copy->hash_count = 0;
	allocate(copy);
	if (filter->layer_count == 0 && new_count == 0)
		memcpy(copy->bytes, filter->bytes, copy->size);
	for (int i = 0; i < copy->layer_count; i++)
		fill_bytes(bloomx_layer_bits(copy, i),
				   i < filter->layer_count ? bloomx_layer_bits(filter, i) : NULL,
				   bloomx_layer_bytes(&copy->layers[i]));
}

/* Writes the header and the digest.  The last step of every change. */
void
bloomx_seal(BloomxFilter *filter)
{
	uint8_t *bytes = filter->bytes;
	uint64_t p_bits;

	memcpy(&p_bits, &filter->shape.p, sizeof(p_bits));
	memset(bytes, 0, AT_DIGEST);
	bytes[AT_VERSION] = BLOOMX_FORMAT_VERSION;
	bytes[AT_KEY_TYPE] = (uint8_t) filter->key_type;
	bytes[AT_LAYER_COUNT] = (uint8_t) filter->layer_count;
	bytes[AT_HASH_COUNT] = (uint8_t) filter->hash_count;
	bloomx_store64(bytes + AT_N, filter->shape.n);
	bloomx_store64(bytes + AT_P, p_bits);
	for (int i = 0; i < filter->layer_count; i++)
	{
		const BloomxLayer *layer = &filter->layers[i];
		uint8_t *header = layer_header(filter, i);

		bloomx_store64(header, layer->blocks | (uint64_t) layer->k << 32);
		bloomx_store64(header + sizeof(uint64_t), layer->capacity);
	}
	filter->digest = compute_digest(filter);
	bloomx_store64(bytes + AT_DIGEST, filter->digest);
}
