/*
 * walk.h
 *	  Reading all that a filter table holds, one segment at a time.
 */
#ifndef BLOOMX_TABLE_WALK_H
#define BLOOMX_TABLE_WALK_H

#include "table/handle.h"

typedef struct BloomxWalk
{
	BloomxSegment segment;
	bool has_base; /* which only damage can take away */

	/* private */
	const BloomxTable *table;
	Snapshot snapshot;
	const BloomxHead *head;
	uint32 place;
	BloomxCounts unfolded; /* the log and our pending changes, for the segments to come */
	BloomxCounts share;    /* of those, for this segment */
	MemoryContext memory;
	MemoryContext caller;
} BloomxWalk;

extern void bloomx_walk_begin(BloomxWalk *walk, const BloomxTable *table,
							  Snapshot snapshot, const BloomxHead *head);
extern bool bloomx_walk_next(BloomxWalk *walk);
extern void bloomx_walk_require_base(const BloomxWalk *walk);
extern BloomxReader *bloomx_walk_bits(const BloomxWalk *walk);
extern BloomxCounts bloomx_walk_counts(const BloomxWalk *walk);
extern bool bloomx_find_repeat(const BloomxTable *table, Snapshot snapshot,
							   const BloomxHead *head, const BloomxLiveSet *live,
							   uint64 *hash);
extern BloomxSummary bloomx_summarize_table(const BloomxTable *table, Snapshot snapshot,
											const BloomxHead *head,
											const BloomxLiveSet *live);

#endif
