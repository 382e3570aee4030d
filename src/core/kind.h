/*
 * kind.h
 *	  What each kind of filter provides.  Private to the core.
 *
 * The functions of filter.h do what is common to all kinds, and pass the rest to
 * the methods of the filter's kind.  A method has the contract of the function
 * that it is named after.
 */
#ifndef BLOOMX_KIND_H
#define BLOOMX_KIND_H

#include "core/filter.h"

/* Offsets in the fixed header.  The first word is the digest's seed. */
enum
{
	BLOOMX_AT_VERSION = 0,
	BLOOMX_AT_KEY_TYPE = 1,
	BLOOMX_AT_FLAGS = 4,
	BLOOMX_AT_DIGEST = 8,
	BLOOMX_AT_DIGESTED = 16,

	/* format 1 */
	BLOOMX_AT_LAYER_COUNT = 2,
	BLOOMX_AT_EXACT_COUNT = 3,
	BLOOMX_AT_N = 16,
	BLOOMX_AT_P = 24,

	/* format 2 */
	BLOOMX_AT_SHARED_BITS = 2,
	BLOOMX_AT_RESERVED = 3,
	BLOOMX_AT_LIST_COUNT = 16,
	BLOOMX_AT_PREFIX = 24,

	/* a counted list has the fields of format 2, and these in place of its flags */
	BLOOMX_AT_CODE_BITS = 3,
	BLOOMX_AT_TALLIES = 4
};

typedef struct BloomxMethods
{
	/* Reads and writes the fields of the header that formats do not share. */
	BloomxStatus (*parse)(BloomxFilter *filter);
	void (*write_header)(const BloomxFilter *filter);

	/* Checks the content of a parsed filter. */
	BloomxStatus (*validate)(const BloomxFilter *filter);

	bool (*contains)(const BloomxFilter *filter, uint64_t hash);
	void (*contains_each)(const BloomxFilter *filter, const uint64_t *hashes,
						  size_t count, bool *found);

	/* All the filters are of this kind, and at most BLOOMX_MAX_PAIRS. */
	void (*contains_pairs)(const BloomxFilter *const *filters, const uint64_t *hashes,
						   size_t count, bool *found);

	/* NULL for exact filters, which are no larger than a header. */
	bool (*contains_by_slices)(const BloomxFilter *header, uint64_t hash,
							   BloomxFetch fetch, const void *source);

	/* NULL for Bloom bits, which do not keep their hashes. */
	void (*read_hashes)(const BloomxFilter *filter, uint64_t *sorted);

	/* Fills in the keys and the rate, leaving out collisions of whole hashes. */
	BloomxSummary (*summarize)(const BloomxFilter *filter);

	/* The filter has its final shape and key type. */
	BloomxStatus (*add)(BloomxFilter *result, const BloomxFilter *filter,
						uint64_t *sorted, size_t count, uint32_t siblings,
						bool may_overwrite);

	/*
	 * The two are compatible, and `other` has a shape and no more layers than
	 * the target.  The target has its final key type.
	 */
	BloomxStatus (*union_into)(BloomxFilter *target, const BloomxFilter *other);
} BloomxMethods;

extern const BloomxMethods bloomx_exact_methods;
extern const BloomxMethods bloomx_bits_methods;
extern const BloomxMethods bloomx_list_methods;

static inline const BloomxMethods *
bloomx_methods(const BloomxFilter *filter)
{
	static const BloomxMethods *const methods[BLOOMX_KINDS] = {
		[BLOOMX_EXACT] = &bloomx_exact_methods,
		[BLOOMX_BITS] = &bloomx_bits_methods,
		[BLOOMX_HASH_LIST] = &bloomx_list_methods,
	};

	return methods[filter->kind];
}

/* format.c */
/* Far above what fits in a value, and low enough that sums cannot overflow. */
#define BLOOMX_MAX_CAPACITY (UINT64_C(1) << 40)

extern BloomxStatus bloomx_parse_shape(BloomxFilter *filter);
extern void bloomx_write_shape(const BloomxFilter *filter);
extern void bloomx_fill_bytes(uint8_t *target, const uint8_t *source, size_t size);

/* bits.c */
extern void bloomx_intersect_bits(BloomxFilter *target, const BloomxFilter *other);

/* grow.c */
extern void bloomx_append_layers(BloomxFilter *copy, const BloomxFilter *filter,
								 const BloomxLayer *new_layers, int new_count);
extern uint64_t bloomx_lay_out_layers(BloomxFilter *filter);
extern BloomxStatus bloomx_add_to_layers(BloomxFilter *result, const BloomxFilter *filter,
										 uint64_t *sorted, size_t count,
										 uint32_t siblings, bool may_overwrite);

#endif
