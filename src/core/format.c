/*
 * format.c
 *	  Reading, checking and writing the stored form (docs/format.md).
 *
 * Anyone can compute a digest, so it only detects accidents.  Memory safety
 * rests on bloomx_parse() alone: whatever it accepts can be probed, added to
 * and combined without leaving its bytes.
 */
#include "core/hash.h"
#include "core/host.h"
#include "core/kind.h"

#define COPY_STEP_BYTES ((size_t) 16 * 1024 * 1024)

/* The name of a key type, as in the text form. */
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

/*
 * Parses the header of a filter of `size` bytes.  Reads no further than
 * BLOOMX_MAX_HEADER_BYTES, so `bytes` may hold just that much of it.
 */
BloomxStatus
bloomx_parse(BloomxFilter *filter, uint8_t *bytes, size_t size)
{
	if (size >= 1 && (bytes[BLOOMX_AT_VERSION] < BLOOMX_FORMAT_BLOOM ||
					  bytes[BLOOMX_AT_VERSION] > BLOOMX_FORMAT_COUNTED_LIST))
		return BLOOMX_BAD_VERSION;
	if (size < BLOOMX_FIXED_HEADER_BYTES || size > BLOOMX_MAX_BYTES)
		return BLOOMX_BAD_LENGTH;
	if (bytes[BLOOMX_AT_VERSION] != BLOOMX_FORMAT_COUNTED_LIST &&
		bloomx_load32(bytes + BLOOMX_AT_FLAGS) != 0)
		return BLOOMX_BAD_FLAGS;

	filter->bytes = bytes;
	filter->size = size;
	filter->digest = bloomx_load64(bytes + BLOOMX_AT_DIGEST);
	filter->key_type = bytes[BLOOMX_AT_KEY_TYPE];
	filter->counts = (BloomxCountGeometry){0};
	if (bytes[BLOOMX_AT_VERSION] != BLOOMX_FORMAT_BLOOM)
		filter->kind = BLOOMX_HASH_LIST;
	else
		filter->kind = bytes[BLOOMX_AT_LAYER_COUNT] > 0 ? BLOOMX_BITS : BLOOMX_EXACT;

	/* Only an empty filter, which is no more than a fixed header, can lack a key type. */
	if (filter->key_type >= BLOOMX_KEY_TYPES ||
		(filter->key_type == BLOOMX_KEY_NONE && size > BLOOMX_FIXED_HEADER_BYTES))
		return BLOOMX_BAD_KEY_TYPE;
	return bloomx_methods(filter)->parse(filter);
}

/* Reads and checks the counts and the shape in a header of format 1, or writes them. */
BloomxStatus
bloomx_parse_shape(BloomxFilter *filter)
{
	BloomxShape *shape = &filter->shape;
	uint64_t p_bits = bloomx_load64(filter->bytes + BLOOMX_AT_P);

	filter->layer_count = filter->bytes[BLOOMX_AT_LAYER_COUNT];
	filter->hash_count = filter->bytes[BLOOMX_AT_EXACT_COUNT];
	shape->n = bloomx_load64(filter->bytes + BLOOMX_AT_N);
	memcpy(&shape->p, &p_bits, sizeof(p_bits));

	if (filter->layer_count > BLOOMX_MAX_LAYERS ||
		filter->hash_count > (filter->kind == BLOOMX_EXACT ? BLOOMX_MAX_EXACT : 0))
		return BLOOMX_BAD_LAYERS;

	bool p_in_range = shape->p >= BLOOMX_MIN_P && shape->p <= BLOOMX_MAX_P;
	bool is_empty = filter->hash_count + filter->layer_count == 0;
	bool is_valid = shape->n == 0 ? is_empty && (p_in_range || p_bits == 0)
								  : p_in_range && shape->n <= BLOOMX_MAX_CAPACITY;

	return is_valid ? BLOOMX_OK : BLOOMX_BAD_SHAPE;
}

void
bloomx_write_shape(const BloomxFilter *filter)
{
	uint64_t p_bits;

	memcpy(&p_bits, &filter->shape.p, sizeof(p_bits));
	filter->bytes[BLOOMX_AT_LAYER_COUNT] = (uint8_t) filter->layer_count;
	filter->bytes[BLOOMX_AT_EXACT_COUNT] = (uint8_t) filter->hash_count;
	bloomx_store64(filter->bytes + BLOOMX_AT_N, filter->shape.n);
	bloomx_store64(filter->bytes + BLOOMX_AT_P, p_bits);
}

static uint64_t
compute_digest(const BloomxFilter *filter)
{
	return bloomx_hash_seeded(filter->bytes + BLOOMX_AT_DIGESTED,
							  filter->size - BLOOMX_AT_DIGESTED,
							  bloomx_load64(filter->bytes));
}

/* Do the bytes match the digest in their header? */
BloomxStatus
bloomx_check_digest(const BloomxFilter *filter)
{
	return compute_digest(filter) == filter->digest ? BLOOMX_OK : BLOOMX_BAD_DIGEST;
}

/* The one check for values from outside.  What it accepts keeps its p. */
BloomxStatus
bloomx_validate(BloomxFilter *filter, uint8_t *bytes, size_t size)
{
	if (size >= 1 && bytes[BLOOMX_AT_VERSION] == BLOOMX_FORMAT_COUNTED_LIST)
		return BLOOMX_BAD_VERSION;

	BloomxStatus status = bloomx_parse(filter, bytes, size);

	if (status == BLOOMX_OK)
		status = bloomx_check_digest(filter);
	return status == BLOOMX_OK ? bloomx_methods(filter)->validate(filter) : status;
}

/* Copies bytes, or zeroes them if source is NULL, in steps that can be cancelled. */
void
bloomx_fill_bytes(uint8_t *target, const uint8_t *source, size_t size)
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

/* Makes a copy with bytes of its own, which is sealed if the filter is. */
void
bloomx_copy(BloomxFilter *copy, const BloomxFilter *filter)
{
	*copy = *filter;
	copy->bytes = bloomx_host_alloc_value(filter->size);
	bloomx_fill_bytes(copy->bytes, filter->bytes, filter->size);
}

/* Writes the header and the digest.  The last step of every change. */
void
bloomx_seal(BloomxFilter *filter)
{
	memset(filter->bytes, 0, BLOOMX_AT_DIGEST);
	filter->bytes[BLOOMX_AT_VERSION] = (uint8_t) bloomx_format_version(filter);
	filter->bytes[BLOOMX_AT_KEY_TYPE] = (uint8_t) filter->key_type;
	bloomx_methods(filter)->write_header(filter);
	filter->digest = compute_digest(filter);
	bloomx_store64(filter->bytes + BLOOMX_AT_DIGEST, filter->digest);
}
