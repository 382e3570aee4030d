/*
 * filter.h
 *	  A filter in memory, and its stored form (docs/format.md).
 *
 * A filter is either exact, a sorted list of at most 64 hashes, or a list of
 * layers of bits.  It stores no count of its keys: its bytes depend only on
 * which bits are set, so a union can equal a filter built in one go.
 */
#ifndef BLOOMX_FILTER_H
#define BLOOMX_FILTER_H

#include "core/block.h"

#define BLOOMX_FORMAT_VERSION 1

#define BLOOMX_MIN_P 1e-9
#define BLOOMX_MAX_P 0.5
#define BLOOMX_DEFAULT_P 0.0001

#define BLOOMX_MAX_EXACT 64
#define BLOOMX_MAX_LAYERS 32
#define BLOOMX_MAX_K 64

/*
 * With its length word a value is at most 640 MiB, so that its text form fits
 * in the 1 GB that PostgreSQL allows for a line of a dump.
 */
#define BLOOMX_LENGTH_WORD_BYTES 4
#define BLOOMX_MAX_BYTES ((size_t) 640 * 1024 * 1024 - BLOOMX_LENGTH_WORD_BYTES)

#define BLOOMX_FIXED_HEADER_BYTES ((size_t) 32)
#define BLOOMX_LAYER_HEADER_BYTES ((size_t) 16)

/* This many leading bytes hold any filter's header, and all of an exact filter. */
#define BLOOMX_MAX_HEADER_BYTES                                                          \
	(BLOOMX_FIXED_HEADER_BYTES + BLOOMX_MAX_LAYERS * BLOOMX_LAYER_HEADER_BYTES)

/* The numbers are stored. */
typedef enum BloomxKeyType
{
	BLOOMX_KEY_NONE = 0,
	BLOOMX_KEY_TEXT = 1,
	BLOOMX_KEY_BIGINT = 2,
	BLOOMX_KEY_UUID = 3,
	BLOOMX_KEY_BYTEA = 4,
	BLOOMX_KEY_TYPES
} BloomxKeyType;

typedef enum BloomxStatus
{
	BLOOMX_OK,

	/* why text or bytes are not a filter */
	BLOOMX_NO_PREFIX,
	BLOOMX_BAD_PREFIX,
	BLOOMX_BAD_BASE64,
	BLOOMX_BAD_LENGTH,
	BLOOMX_BAD_VERSION,
	BLOOMX_BAD_FLAGS,
	BLOOMX_BAD_KEY_TYPE,
	BLOOMX_BAD_SHAPE,
	BLOOMX_BAD_LAYERS,
	BLOOMX_BAD_HASH_ORDER,
	BLOOMX_BAD_DIGEST,

	/* why an operation has no result */
	BLOOMX_OVER_RATE,
	BLOOMX_TOO_LARGE,
	BLOOMX_NO_SHAPE,
	BLOOMX_KEY_TYPES_DIFFER,
	BLOOMX_SHAPES_DIFFER,
	BLOOMX_LAYERS_DIFFER,
	BLOOMX_HAS_GROWN
} BloomxStatus;

/*
 * What a filter was made for.  n is 0 in an empty filter that has no shape
 * yet.  Such a filter takes n from its first keys, unless p is 0 too: then it
 * cannot take keys at all.
 */
typedef struct BloomxShape
{
	uint64_t n;
	double p;
} BloomxShape;

typedef struct BloomxLayer
{
	uint32_t blocks;
	int k;             /* bits set for each key */
	uint64_t capacity; /* keys that it was sized for */
	size_t offset;     /* of its bits in the filter's bytes */
} BloomxLayer;

/* A parsed header, and the bytes that it describes. */
typedef struct BloomxFilter
{
	uint8_t *bytes;
	size_t size;
	uint64_t digest;
	BloomxKeyType key_type;
	BloomxShape shape;
	int hash_count;
	int layer_count; /* 0 in the exact form */
	BloomxLayer layers[BLOOMX_MAX_LAYERS];
} BloomxFilter;

typedef struct BloomxSummary
{
	double keys;       /* estimated distinct keys */
	double rate;       /* false-positive rate, read from the bits */
	uint64_t capacity; /* of all layers together */
} BloomxSummary;

static inline uint8_t *
bloomx_layer_bits(const BloomxFilter *filter, int layer)
{
	return filter->bytes + filter->layers[layer].offset;
}

static inline size_t
bloomx_layer_bytes(const BloomxLayer *layer)
{
	return layer->blocks * BLOOMX_BLOCK_BYTES;
}

static inline uint64_t
bloomx_exact_hash(const BloomxFilter *filter, int index)
{
	return bloomx_load64(filter->bytes + BLOOMX_FIXED_HEADER_BYTES +
						 index * sizeof(uint64_t));
}

/* format.c */
extern const char *bloomx_key_type_name(BloomxKeyType key_type);
extern BloomxStatus bloomx_parse(BloomxFilter *filter, uint8_t *bytes, size_t size);
extern BloomxStatus bloomx_check_digest(const BloomxFilter *filter);
extern BloomxStatus bloomx_validate(BloomxFilter *filter, uint8_t *bytes, size_t size);
extern void bloomx_make_exact(BloomxFilter *filter, BloomxShape shape,
							  BloomxKeyType key_type, const uint64_t *sorted, int count);
extern void bloomx_make_layered(BloomxFilter *filter, BloomxShape shape,
								BloomxKeyType key_type);
extern void bloomx_copy(BloomxFilter *copy, const BloomxFilter *filter,
						const BloomxLayer *new_layers, int new_count);
extern void bloomx_seal(BloomxFilter *filter);

/* query.c */
extern bool bloomx_contains(const BloomxFilter *filter, uint64_t hash);
extern void bloomx_contains_each(const BloomxFilter *filter, const uint64_t *hashes,
								 size_t count, bool *found);
extern size_t bloomx_keep_matching(const BloomxFilter *filter, uint64_t *hashes,
								   size_t count, bool reported);
extern BloomxSummary bloomx_summarize(const BloomxFilter *filter);
extern BloomxStatus bloomx_check_rate(const BloomxFilter *filter);

/* add.c */
extern size_t bloomx_keep_new(const BloomxFilter *filter, uint64_t *hashes, size_t count);
extern BloomxStatus bloomx_add(BloomxFilter *result, const BloomxFilter *filter,
							   BloomxKeyType key_type, uint64_t *hashes, size_t count,
							   uint32_t siblings, bool may_overwrite);

/* combine.c */
extern BloomxStatus bloomx_check_compatible(const BloomxFilter *a, const BloomxFilter *b);
extern BloomxStatus bloomx_union_into(BloomxFilter *target, const BloomxFilter *other);
extern BloomxStatus bloomx_intersect(BloomxFilter *result, const BloomxFilter *a,
									 const BloomxFilter *b);

#endif
