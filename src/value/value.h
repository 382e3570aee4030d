/*
 * value.h
 *	  Between bloom datums and the core's filters.
 */
#ifndef BLOOMX_VALUE_H
#define BLOOMX_VALUE_H

#include "core/filter.h"

/* For a filter whose bytes the core allocated. */
static inline Datum
bloomx_filter_datum(const BloomxFilter *filter)
{
	return PointerGetDatum(filter->bytes - VARHDRSZ);
}

extern Datum bloomx_empty_datum(BloomxShape shape, BloomxKeyType key_type);
extern size_t bloomx_datum_size(Datum value);
extern void bloomx_read_header(BloomxFilter *filter, Datum value, uint8 *buffer);
extern void bloomx_read_whole(BloomxFilter *filter, Datum value);
extern void bloomx_read_slice(Datum value, size_t offset, size_t length, uint8 *buffer);

#endif
