/*
 * segment.h
 *	  The rows of one segment: a base, and the runs that have come since.
 */
#ifndef BLOOMX_TABLE_SEGMENT_H
#define BLOOMX_TABLE_SEGMENT_H

#include "table/head.h"

typedef struct BloomxSegment
{
	int32 number;
	BloomxRuns runs; /* oldest first, so the base leads */
} BloomxSegment;

extern bool bloomx_try_read_segment(BloomxSegment *segment, const BloomxTable *table,
									Snapshot snapshot, const BloomxHead *head,
									int32 number);
extern void bloomx_read_segment(BloomxSegment *segment, const BloomxTable *table,
								Snapshot snapshot, const BloomxHead *head, int32 number);
extern uint32 bloomx_writes_to(const BloomxSegment *segment);
extern void bloomx_replace_runs(const BloomxTable *table, BloomxHead *head,
								const BloomxSegment *segment, int first,
								const BloomxCounts *counts);
extern void bloomx_replace_segment(const BloomxTable *table, BloomxHead *head,
								   const BloomxSegment *segment,
								   const BloomxFilter *base);

#endif
