/*
 * probe.h
 *	  Asking a filter table about keys, with all that a user's call must check.
 */
#ifndef BLOOMX_CALLS_PROBE_H
#define BLOOMX_CALLS_PROBE_H

#include "table/handle.h"

extern BloomxView *bloomx_view_for(BloomxHandle *handle, BloomxPurpose purpose,
								   Snapshot snapshot);
extern void bloomx_probe_table(BloomxHandle *handle, BloomxView *view,
							   BloomxKeyType key_type, const uint64_t *hashes,
							   size_t count, bool *found);
extern void bloomx_sum_counts(BloomxHandle *handle, BloomxView *view, CommandId reader,
							  const uint64_t *hashes, size_t count,
							  BloomxPrecision precision, int64 *sums);
extern void bloomx_note_answers(BloomxHandle *handle, BloomxView *view,
								const uint64_t *hashes, size_t count, const bool *found);

/* With no metadata at all, the table was emptied after our changes were made. */
static inline BloomxPending *
bloomx_pending_for(const BloomxHandle *handle, const BloomxView *view)
{
	return view->head.has_metadata || view->head.foreign_writers != NIL ? handle->pending
																		: NULL;
}

/* A snapshot from before the table's first rows can still see our own later changes. */
static inline uint64
bloomx_seed_of(const BloomxHandle *handle, const BloomxView *view)
{
	return view->head.has_metadata ? view->head.layout.seed : handle->layout.seed;
}

#endif
