/*
 * fold.h
 *	  Moving counts into the segments.  All of this needs BLOOMX_LOCK_FOLD.
 */
#ifndef BLOOMX_TABLE_FOLD_H
#define BLOOMX_TABLE_FOLD_H

#include "table/segment.h"

/* The average for a segment of whole hashes, which then takes about 1.5 MB. */
#define BLOOMX_KEYS_PER_SEGMENT 300000

extern bool bloomx_add_to_bits(BloomxFilter *result, const BloomxLayout *layout,
							   BloomxReader *base, BloomxCounts *routes);
extern void bloomx_rewrite_segment(const BloomxTable *table, BloomxHead *head,
								   const BloomxSegment *segment, const BloomxCounts *more,
								   const BloomxLiveSet *live);
extern void bloomx_split_segments(const BloomxTable *table, BloomxHead *head,
								  uint64 more_keys);
extern void bloomx_fold(const BloomxTable *table, BloomxHead *head, BloomxCounts changes);

#endif
