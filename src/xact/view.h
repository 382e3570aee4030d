/*
 * view.h
 *	  Reading a filter table, for the caller's snapshot or as it is now.
 */
#ifndef BLOOMX_XACT_VIEW_H
#define BLOOMX_XACT_VIEW_H

#include "xact/handle.h"

/* view.c */
extern BloomxView *bloomx_snapshot_view(BloomxHandle *handle, Snapshot snapshot);
extern BloomxView *bloomx_latest_view(BloomxHandle *handle);
extern void bloomx_read_view(BloomxHandle *handle, BloomxView *view, Snapshot snapshot);
extern Snapshot bloomx_move_snapshot_view(BloomxHandle *handle, CommandId command);
extern void bloomx_visit_unseen_runs(BloomxHandle *handle, BloomxUnseenVisitor visitor,
									 void *arg);
extern bool bloomx_prepare_keys(BloomxHandle *handle, BloomxView *view,
								const uint64_t *hashes, size_t count);
extern void bloomx_add_view_counts(BloomxHandle *handle, BloomxView *view,
								   const uint64_t *hashes, size_t count,
								   BloomxPrecision precision, int64 *sums);

/* cross_check.c, which is empty without assertions */
#ifdef USE_ASSERT_CHECKING
extern void bloomx_cross_check(BloomxHandle *handle, BloomxView *view,
							   const uint64_t *hashes, size_t count);
#else
#define bloomx_cross_check(handle, view, hashes, count) ((void) 0)
#endif

/* With no metadata at all, the table was emptied after our changes were made. */
static inline BloomxPending *
bloomx_pending_for(const BloomxHandle *handle, const BloomxView *view)
{
	const BloomxHead *head = &view->contents.head;

	return head->has_metadata || head->unseen_writers != NIL ? handle->pending : NULL;
}

/* A snapshot from before the table's first rows can still see our own later changes. */
static inline uint64
bloomx_seed_of(const BloomxHandle *handle, const BloomxView *view)
{
	return view->contents.head.has_metadata ? view->contents.head.layout.seed
											: handle->description.layout.seed;
}

/* probe.c */
extern BloomxView *bloomx_begin_probes(BloomxHandle *handle, AclMode rights);
extern void bloomx_count_keys(BloomxHandle *handle, BloomxView *view, CommandId reader,
							  const uint64_t *hashes, size_t count,
							  BloomxPrecision precision, int64 *sums);
extern void bloomx_probe_table(BloomxHandle *handle, BloomxView *view,
							   BloomxKeyType key_type, const uint64_t *hashes,
							   size_t count, bool *found);
extern void bloomx_check_knows_tables(const BloomxHandle *handle, const BloomxView *view,
									  BloomxKeyType key_type);
extern List *bloomx_tables_with_hash(BloomxHandle *handle, BloomxView *view,
									 uint64_t hash);

/* serializable.c */
extern void bloomx_depend_on_answers(BloomxHandle *handle, const uint64_t *hashes,
									 size_t count, const int64 *sums);
extern void bloomx_check_not_doomed(Oid relid);
extern void bloomx_check_readers(const BloomxTable *table, const BloomxCounts *changes);

#endif
