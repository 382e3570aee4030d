/*
 * filter.h
 *	  A filter in memory, and its stored form (docs/format.md).
 *
 * A filter is of one of three kinds; see BloomxKind.  Its bytes depend only on
 * which hashes or bits it holds, never on how they got there, so a union can
 * equal a filter built in one go.
 *
 * bloomx_parse() fills a BloomxFilter from the header alone.  A function needs
 * all of the filter's bytes unless it says that the header is enough.  A filter
 * is "sealed" when its header and digest have been written to its bytes.
 */
#ifndef BLOOMX_FILTER_H
#define BLOOMX_FILTER_H

#include <assert.h>

#include "core/block.h"

#define BLOOMX_FORMAT_BLOOM 1
#define BLOOMX_FORMAT_HASH_LIST 2
#define BLOOMX_FORMAT_COUNTED_LIST 3 /* only within filter tables */

/* Values are united and shipped, so they all hash their keys with this seed. */
#define BLOOMX_VALUE_SEED UINT64_C(0)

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

/* A hash list of up to this many hashes fits in a value, whichever they are. */
#define BLOOMX_MAX_LIST_HASHES ((size_t) 1 << 27)

#define BLOOMX_FIXED_HEADER_BYTES ((size_t) 32)
#define BLOOMX_LAYER_HEADER_BYTES ((size_t) 16)

/* This many leading bytes hold any filter's header, and all of an exact filter. */
#define BLOOMX_MAX_HEADER_BYTES                                                          \
	(BLOOMX_FIXED_HEADER_BYTES + BLOOMX_MAX_LAYERS * BLOOMX_LAYER_HEADER_BYTES)

typedef enum BloomxKind
{
	BLOOMX_EXACT,     /* format 1 up to 64 keys, which are kept as plain hashes */
	BLOOMX_BITS,      /* format 1 beyond that: layers of Bloom bits */
	BLOOMX_HASH_LIST, /* format 2: any number of whole hashes, compressed */
	BLOOMX_KINDS
} BloomxKind;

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
	BLOOMX_BAD_LIST,
	BLOOMX_BAD_DIGEST,

	/* why an operation has no result */
	BLOOMX_OVER_RATE,
	BLOOMX_TOO_LARGE,
	BLOOMX_NO_SHAPE,
	BLOOMX_KEY_TYPES_DIFFER,
	BLOOMX_FORMATS_DIFFER,
	BLOOMX_SHAPES_DIFFER,
	BLOOMX_LAYERS_DIFFER,
	BLOOMX_HAS_GROWN
} BloomxStatus;

/*
 * What a filter was made for.  n is 0 in an empty filter that has no shape
 * yet.  Such a filter takes n from its first keys, unless p is 0 too: then it
 * cannot take keys at all.  A hash list needs no shape, and has 0 for both.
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

/* How a hash list divides its hashes; list.h explains the terms. */
typedef struct BloomxListGeometry
{
	uint64_t prefix;     /* the shared bits in their place, followed by zeroes */
	uint64_t rest_mask;  /* the bits that are not shared */
	uint32_t directory;  /* its offset in the filter's bytes */
	uint8_t shared_bits; /* 0 to 64 */
	uint8_t group_bits;
	uint8_t bucket_bits;
	uint8_t low_bits; /* 0 to 63 */
} BloomxListGeometry;

/* What a counted list adds to a hash list; counted_list.h explains the terms. */
typedef struct BloomxCountGeometry
{
	uint32_t offset;  /* of the dictionary, where the hash list ends */
	uint32_t tallies; /* in the dictionary; 0 in any other kind of filter */
	uint32_t exceptions;
	uint8_t code_bits;
	bool has_negative; /* among its counts */
	bool has_zero;
} BloomxCountGeometry;

/* A parsed header, and the bytes that it describes. */
typedef struct BloomxFilter
{
	uint8_t *bytes;
	BloomxKind kind;
	int hash_count;  /* 0 in Bloom bits */
	int layer_count; /* 0 except in Bloom bits */
	BloomxKeyType key_type;
	BloomxListGeometry list; /* of a hash list */
	BloomxCountGeometry counts;
	size_t size;
	uint64_t digest;
	BloomxShape shape;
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

/* Copies `length` bytes, from `offset` in a filter that is not in memory, to `buffer`. */
typedef void (*BloomxFetch)(const void *source, size_t offset, size_t length,
							uint8_t *buffer);

/* Is it a hash list, with or without counts?  The header is enough. */
static inline bool
bloomx_is_hash_list(const BloomxFilter *filter)
{
	return filter->kind == BLOOMX_HASH_LIST;
}

/* Is it a hash list with counts?  The header is enough. */
static inline bool
bloomx_is_counted_list(const BloomxFilter *filter)
{
	return filter->counts.tallies > 0;
}

/* The number of its stored format.  The header is enough. */
static inline int
bloomx_format_version(const BloomxFilter *filter)
{
	if (bloomx_is_counted_list(filter))
		return BLOOMX_FORMAT_COUNTED_LIST;
	return bloomx_is_hash_list(filter) ? BLOOMX_FORMAT_HASH_LIST : BLOOMX_FORMAT_BLOOM;
}

/* Is it an empty filter that is still to get its n?  The header is enough. */
static inline bool
bloomx_is_shapeless(const BloomxFilter *filter)
{
	return filter->kind == BLOOMX_EXACT && filter->shape.n == 0;
}

/* The number of hashes in a hash list or an exact filter.  The header is enough. */
static inline size_t
bloomx_hash_count(const BloomxFilter *filter)
{
	assert(filter->kind != BLOOMX_BITS);
	return (size_t) filter->hash_count;
}

/* format.c */
extern const char *bloomx_key_type_name(BloomxKeyType key_type);
extern BloomxStatus bloomx_parse(BloomxFilter *filter, uint8_t *bytes, size_t size);
extern BloomxStatus bloomx_check_digest(const BloomxFilter *filter);
extern BloomxStatus bloomx_validate(BloomxFilter *filter, uint8_t *bytes, size_t size);
extern void bloomx_copy(BloomxFilter *copy, const BloomxFilter *filter);
extern void bloomx_seal(BloomxFilter *filter);

/* exact.c, grow.c and list_write.c */
extern void bloomx_make_exact(BloomxFilter *filter, BloomxShape shape,
							  BloomxKeyType key_type, const uint64_t *sorted, int count);
extern void bloomx_make_layered(BloomxFilter *filter, BloomxShape shape,
								BloomxKeyType key_type);
extern void bloomx_make_hash_list(BloomxFilter *filter, BloomxKeyType key_type,
								  const uint64_t *sorted, size_t count);

/* query.c */
extern bool bloomx_contains(const BloomxFilter *filter, uint64_t hash);
extern void bloomx_contains_each(const BloomxFilter *filter, const uint64_t *hashes,
								 size_t count, bool *found);

#define BLOOMX_MAX_PAIRS ((size_t) 1024)

extern void bloomx_contains_pairs(const BloomxFilter *const *filters,
								  const uint64_t *hashes, size_t count, bool *found);
extern bool bloomx_contains_by_slices(const BloomxFilter *header, uint64_t hash,
									  BloomxFetch fetch, const void *source);
extern int bloomx_slices_per_probe(const BloomxFilter *header);
extern size_t bloomx_keep_reported(const BloomxFilter *filter, uint64_t *hashes,
								   size_t count);
extern size_t bloomx_keep_unreported(const BloomxFilter *filter, uint64_t *hashes,
									 size_t count);
extern void bloomx_read_hashes(const BloomxFilter *filter, uint64_t *sorted);
extern uint64_t bloomx_capacity(const BloomxFilter *filter);
extern BloomxSummary bloomx_summarize(const BloomxFilter *filter);
extern BloomxStatus bloomx_check_rate(const BloomxFilter *filter);

/* list.c */
extern void bloomx_remove(BloomxFilter *result, const BloomxFilter *filter,
						  const uint64_t *sorted, size_t count);

/* combine.c */
extern size_t bloomx_keep_new(const BloomxFilter *filter, uint64_t *hashes, size_t count);
extern BloomxStatus bloomx_add(BloomxFilter *result, const BloomxFilter *filter,
							   BloomxKeyType key_type, uint64_t *hashes, size_t count,
							   uint32_t siblings, bool may_overwrite);
extern BloomxStatus bloomx_check_compatible(const BloomxFilter *a, const BloomxFilter *b);
extern BloomxStatus bloomx_union_into(BloomxFilter *target, const BloomxFilter *other);
extern BloomxStatus bloomx_intersect(BloomxFilter *result, const BloomxFilter *a,
									 const BloomxFilter *b);

#endif
