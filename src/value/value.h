/*
 * value.h
 *	  Between bloom datums and the core's filters.
 */
#ifndef BLOOMX_VALUE_H
#define BLOOMX_VALUE_H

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

/*
 * An empty filter that takes n from its first keys; or, if p is 0, one that takes no
 * keys.
 */
extern Datum bloomx_shapeless_datum(double p, BloomxKeyType key_type);

/* Makes a sealed, empty filter: of whole hashes if p is 0, and otherwise of that shape. */
extern void bloomx_make_empty(BloomxFilter *filter, BloomxShape shape,
							  BloomxKeyType key_type);

/* The filter's size, without reading it. */
extern size_t bloomx_datum_size(Datum value);

/* The reads below raise an error for a damaged value, and need no active snapshot. */

/* Reads just the header, into a buffer of BLOOMX_MAX_HEADER_BYTES. */
extern void bloomx_read_header(BloomxFilter *filter, Datum value, uint8 *buffer);

/*
 * Brings the whole filter into the current memory context, unless the datum
 * holds it already.  Treat its bytes as read-only, and do not pfree them.
 */
extern void bloomx_read_whole(BloomxFilter *filter, Datum value);

/* The same for an external value that is not compressed, into a buffer of its size. */
extern void bloomx_read_into(BloomxFilter *filter, Datum value, uint8 *buffer);

/* Copies `length` bytes, from `offset` in the filter, to `buffer`. */
extern void bloomx_read_slice(Datum value, size_t offset, size_t length, uint8 *buffer);

/*
 * Did PostgreSQL itself split the aggregate that calls this support function?  If not,
 * Citus did, and a partial state comes from another server or from the user.
 */
extern bool bloomx_is_local_split(FunctionCallInfo fcinfo);

#endif
