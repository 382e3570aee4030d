/*
 * upkeep.h
 *	  Keeping the log short, and the commit that does so.
 */
#ifndef BLOOMX_UPKEEP_UPKEEP_H
#define BLOOMX_UPKEEP_UPKEEP_H

#include "xact/handle.h"

/* The average for a segment of whole hashes, which then takes about 1.5 MB. */
#define BLOOMX_KEYS_PER_SEGMENT 300000

/* fold.c, all of which needs BLOOMX_LOCK_FOLD */
extern bool bloomx_head_is_too_new(const BloomxHead *head);
extern bool bloomx_space_is_held(const BloomxTable *table, const BloomxHead *head);
extern bool bloomx_add_to_bits(BloomxFilter *result, const BloomxLayout *layout,
							   BloomxReader *base, BloomxCounts *routes);
extern void bloomx_rewrite_segment(const BloomxTable *table, BloomxHead *head,
								   const BloomxSegment *segment, const BloomxCounts *more,
								   const BloomxLiveSet *live);
extern void bloomx_split_segments(BloomxTable *table, BloomxHead *head, uint64 more_keys);
extern void bloomx_fold(BloomxTable *table, BloomxHead *head, BloomxCounts changes);

/* merge.c */
extern void bloomx_do_upkeep(BloomxHandle *handle, bool is_between_statements);

/* commit.c */
extern void bloomx_commit_init(void);
extern void bloomx_before_commit(BloomxPhase phase);

/* Call between the keys of a large change, while holding no lock that a claimer waits
 * for. */
static inline void
bloomx_do_upkeep_if_due(BloomxHandle *handle)
{
	if (unlikely(handle->needs_upkeep) && bloomx_phase == BLOOMX_RUNNING)
		bloomx_do_upkeep(handle, false);
}

#endif
