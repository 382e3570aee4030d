/*
 * value.h
 *	  Between bloom datums and the core's filters, and the errors on that way.
 */
#ifndef BLOOMX_VALUE_VALUE_H
#define BLOOMX_VALUE_VALUE_H

#include "fmgr.h"

#include "compat.h"
#include "core/filter.h"

/* For a filter whose bytes the core allocated. */
static inline Datum
bloomx_filter_datum(const BloomxFilter *filter)
{
	return PointerGetDatum(filter->bytes - VARHDRSZ);
}

/* Does reading the value take a fetch or decompression, which a cached copy would save? */
static inline bool
bloomx_is_cacheable(Datum value)
{
	return VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)) ||
		   VARATT_IS_COMPRESSED(DatumGetPointer(value));
}

/* value.c */
extern Datum bloomx_shapeless_datum(double p, BloomxKeyType key_type);
extern void bloomx_make_empty(BloomxFilter *filter, BloomxShape shape,
							  BloomxKeyType key_type);
extern size_t bloomx_datum_size(Datum value);
extern void bloomx_read_header(BloomxFilter *filter, Datum value, uint8 *buffer);
extern void bloomx_read_whole(BloomxFilter *filter, Datum value);
extern void bloomx_read_into(BloomxFilter *filter, Datum value, uint8 *buffer);
extern bool bloomx_is_local_split(FunctionCallInfo fcinfo);

/* errors.c */
extern const char *bloomx_describe_damage(BloomxStatus status);
extern char *bloomx_format_p(double p);
extern void bloomx_require_argument(FunctionCallInfo fcinfo, int argno, const char *name);
extern Datum bloomx_filter_argument(FunctionCallInfo fcinfo, int argno);
extern void bloomx_check_p(double p);
extern BloomxShape bloomx_make_shape(double n, double p, double max_n);
extern BloomxShape bloomx_value_shape(double n, double p);
extern void bloomx_check_shape_fits(BloomxShape shape);
extern void bloomx_check_key_type(BloomxKeyType of_filter, BloomxKeyType of_key);
extern void bloomx_check_stored(BloomxStatus status);
extern void bloomx_check_added(BloomxStatus status, const BloomxFilter *filter,
							   BloomxKeyType key_type);
extern void bloomx_check_can_remove(double p);

/* The largest n that is sized at all: far past any filter, and safe from overflow. */
#define BLOOMX_MAX_N 1e15

/* So many reads of the disk can be under way at once. */
#define BLOOMX_MAX_SLICES 128

/* Where the chunks of one value were when the map was made. */
typedef struct BloomxChunkMap BloomxChunkMap;

typedef struct BloomxSlice
{
	const struct varlena *datum; /* external, and not compressed */
	BloomxChunkMap *map;         /* or NULL */
	size_t offset;
	size_t length;
	uint8 *buffer;
} BloomxSlice;

/* chunks.c */
extern bool bloomx_ensure_snapshot(Datum value);
extern bool bloomx_is_sliceable(const struct varlena *datum);
extern void bloomx_read_slice(Datum value, size_t offset, size_t length, uint8 *buffer);
extern BloomxChunkMap *bloomx_map_chunks(const struct varlena *datum);
extern BloomxChunkMap *bloomx_keep_map(BloomxChunkMap *map, MemoryContext memory);
extern bool bloomx_map_is_outdated(const BloomxChunkMap *map);
extern void bloomx_read_slices(const BloomxSlice *slices, int count);
extern bool bloomx_try_read_chunks(const struct varlena *datum, size_t offset,
								   size_t length, uint8 *buffer);

#endif
