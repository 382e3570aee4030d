/*
 * probe.c
 *	  Asking a filter table about keys, with all that a user's call must check.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "calls/probe.h"
#include "calls/viewpoint.h"
#include "table/rights.h"
#include "table/serializable.h"
#include "table/shared.h"
#include "track/state.h"
#include "value/errors.h"

#define KEYS_AHEAD 8

static inline bool
needs_foreign_runs(BloomxPurpose purpose)
{
	return purpose == BLOOMX_FOR_CONFLICTS;
}

static inline BloomxViewpoint
viewpoint_of(const BloomxHandle *handle, BloomxPurpose purpose, Snapshot snapshot)
{
	BloomxViewpoint viewpoint =
		bloomx_own_viewpoint(handle, &handle->views[purpose], snapshot->curcid);

	viewpoint.changes =
		needs_foreign_runs(purpose) ? bloomx_changes_announced(handle->relid) : 0;
	viewpoint.xmin = snapshot->xmin;
	viewpoint.xmax = snapshot->xmax;
	viewpoint.running =
		snapshot->xcnt + (snapshot->takenDuringRecovery ? snapshot->subxcnt : 0);
	return viewpoint;
}

/*
 * Is the head of no use under the view's own snapshot?  Our own fold or rebuild built on
 * the latest rows, and an older snapshot would see both those and the ones that they
 * replaced.  REPEATABLE READ allows that only where its snapshot sees the same, or after
 * a TRUNCATE of the source.  A rewrite of the table hides all its rows.
 */
static bool
needs_latest(const BloomxHandle *handle, const BloomxHead *head)
{
	if (!head->has_metadata)
		return head->has_foreign_copy;
	return TransactionIdIsCurrentTransactionId(head->writer) &&
		   (!IsolationUsesXactSnapshot() ||
			handle->emptied_in != InvalidSubTransactionId);
}

static void
read_view(BloomxHandle *handle, BloomxView *view, BloomxPurpose purpose,
		  Snapshot snapshot)
{
	BloomxHeadScope scope =
		needs_foreign_runs(purpose) ? BLOOMX_FOREIGN_RUNS_TOO : BLOOMX_VISIBLE_RUNS;
	BloomxTable table;

	if (purpose != BLOOMX_FOR_FINDS && purpose != BLOOMX_FOR_CONFLICTS)
		bloomx_check_access(handle->relid, ACL_SELECT);
	bloomx_lock_source(handle->relid);
	bloomx_handle_lock(handle, AccessShareLock);
	if (handle->outran_snapshot_in != InvalidSubTransactionId &&
		handle->emptied_in == InvalidSubTransactionId)
		bloomx_report_concurrent_change(handle->relid);
	bloomx_table_open(&table, handle->relid, AccessShareLock);
	bloomx_view_release(view);
	view->snapshot = snapshot;
	bloomx_view_read(view, &table, scope, handle->memory);
	if (needs_latest(handle, &view->head))
	{
		bool was_hidden = !view->head.has_metadata;

		bloomx_view_use_latest(view, handle->relid, snapshot->curcid);
		bloomx_view_read(view, &table, scope, handle->memory);
		if (was_hidden && view->head.has_metadata && IsolationUsesXactSnapshot())
			bloomx_report_concurrent_change(handle->relid);
	}
	while (!bloomx_check_current(view, &table))
	{
		if (IsolationUsesXactSnapshot())
			bloomx_report_concurrent_change(handle->relid);
		CHECK_FOR_INTERRUPTS();
		bloomx_view_use_latest(view, handle->relid, snapshot->curcid);
		bloomx_view_read(view, &table, scope, handle->memory);
	}
	bloomx_table_close(&table);
}

static void
check_pending(const BloomxHandle *handle, CommandId command)
{
	if (!bloomx_pending_can_answer(handle->pending, command))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" has changed too much since this query began",
					   get_rel_name(handle->relid)),
				errdetail(
					"The keys that the transaction added before and after that have been written together."),
				errhint(
					"Fetch from a cursor before adding many keys, or open it afterwards."));
}

/*
 * The table as the snapshot sees it, for a role that may probe it.  The snapshot must
 * be active or registered while the view is used.  In PL/pgSQL one call site outlives
 * many statements and errors, so nothing is assumed from the last call.
 */
BloomxView *
bloomx_view_for(BloomxHandle *handle, BloomxPurpose purpose, Snapshot snapshot)
{
	BloomxView *view = &handle->views[purpose];
	BloomxViewpoint viewpoint = viewpoint_of(handle, purpose, snapshot);

	Assert(purpose != BLOOMX_FOR_CLAIMS);
	if (unlikely(handle->is_outdated ||
				 memcmp(&viewpoint, &view->viewpoint, sizeof(viewpoint)) != 0))
	{
		read_view(handle, view, purpose, snapshot);
		view->viewpoint = viewpoint;
	}
	if (handle->pending)
		check_pending(handle, snapshot->curcid);
	view->asked = snapshot;
	view->snapshot = view->latest ? view->latest : snapshot;
	return view;
}

/*
 * Sets sums[i] to the count of hashes[i] in the view's rows, and in our pending changes
 * by commands before `reader`.  It takes at most BLOOMX_VIEW_STEP keys.
 */
void
bloomx_sum_counts(BloomxHandle *handle, BloomxView *view, CommandId reader,
				  const uint64_t *hashes, size_t count, BloomxPrecision precision,
				  int64 *sums)
{
	BloomxPending *pending = bloomx_pending_for(handle, view);

	memset(sums, 0, count * sizeof(int64));

	/* A single key's two lookups can wait for memory together. */
	if (count == 1 && pending)
	{
		bloomx_pending_prefetch(pending, *hashes);
		bloomx_view_add_counts(view, hashes, 1, BLOOMX_EXACT_SUM, sums);
		*sums += bloomx_pending_sum(pending, *hashes, reader, &view->live);
		return;
	}
	for (size_t i = 0; pending && i < count; i++)
	{
		if (i + KEYS_AHEAD < count)
			bloomx_pending_prefetch(pending, hashes[i + KEYS_AHEAD]);
		sums[i] = bloomx_pending_sum(pending, hashes[i], reader, &view->live);
	}
	bloomx_view_add_counts(view, hashes, count, precision, sums);
}

/* Tells SERIALIZABLE of at most BLOOMX_VIEW_STEP answers.  It may read the view again. */
void
bloomx_note_answers(BloomxHandle *handle, BloomxView *view, const uint64_t *hashes,
					size_t count, const bool *found)
{
	BloomxLockedAnswers locked;

	if (!IsolationIsSerializable() ||
		!bloomx_lock_answers(&locked, handle, view->asked, hashes, count, found))
		return;
	bloomx_check_unseen_writes(&locked, handle,
							   bloomx_view_for(handle, BLOOMX_FOR_CONFLICTS, view->asked),
							   hashes, count, found);

	/* Taking a lock can bring an invalidation, which clears all the handle's views. */
	bloomx_view_for(handle, view - handle->views, view->asked);
}

/* Sets found[i] to whether a view from bloomx_view_for() reports hashes[i]. */
void
bloomx_probe_table(BloomxHandle *handle, BloomxView *view, BloomxKeyType key_type,
				   const uint64_t *hashes, size_t count, bool *found)
{
	int64 sums[BLOOMX_VIEW_STEP];

	if (unlikely(view->head.layout.key_type != key_type))
		bloomx_check_key_type(view->head.layout.key_type, key_type);
	for (size_t done = 0; done < count; done += BLOOMX_VIEW_STEP)
	{
		size_t step = Min(count - done, BLOOMX_VIEW_STEP);

		CHECK_FOR_INTERRUPTS();
		bloomx_sum_counts(handle, view, view->asked->curcid, hashes + done, step,
						  BLOOMX_SIGN_ONLY, sums);
		int64 found_count = 0;

		for (size_t i = 0; i < step; i++)
		{
			found[done + i] = sums[i] > 0;
			found_count += sums[i] > 0;
		}
		handle->counts[BLOOMX_COUNT_PROBES] += (int64) step;
		handle->counts[BLOOMX_COUNT_FOUND] += found_count;
		bloomx_note_answers(handle, view, hashes + done, step, found + done);
	}
}
