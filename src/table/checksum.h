/*
 * checksum.h
 *	  The checksum of a filter table's row (docs/format.md).
 */
#ifndef BLOOMX_TABLE_CHECKSUM_H
#define BLOOMX_TABLE_CHECKSUM_H

#include "core/hash.h"
#include "table/rows.h"

/*
 * The checksum is the digest of the row's filter, or 0, under this mask.  The mask
 * covers the rest of the row, so that a row can be neither changed nor moved.
 */
static inline uint64
bloomx_checksum_mask(const BloomxRow *row)
{
	uint64 place =
		bloomx_mix((uint64) (uint32) row->segment << 32 | (uint32) row->bucket);

	return bloomx_mix(place + (uint64) row->entry) ^
		   (row->bytes ? bloomx_hash_bytes(row->bytes, row->size) : 0);
}

#endif
