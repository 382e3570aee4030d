/*
 * probe.c
 *	  Asking a filter table about keys, with all that a user's call must check.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "statement.h"
#include "table/probe.h"
#include "table/serializable.h"
#include "table/shared.h"
#include "track/state.h"
#include "value/errors.h"

#define KEYS_AHEAD 8

static inline bool
needs_foreign_runs(BloomxPurpose purpose)
{
	return IsolationIsSerializable() || purpose == BLOOMX_FOR_TRANSACTION;
}

static BloomxViewpoint
viewpoint_of(const BloomxHandle *handle, BloomxPurpose purpose, Snapshot snapshot)
{
	return (BloomxViewpoint){
		.statement = bloomx_statement(),
		.user = GetUserId(),
		.changes =
			needs_foreign_runs(purpose) ? bloomx_changes_announced(handle->relid) : 0,
		.xmin = snapshot->xmin,
		.xmax = snapshot->xmax,
		.running =
			snapshot->xcnt + (snapshot->takenDuringRecovery ? snapshot->subxcnt : 0),
		.command = snapshot->curcid,
	};
}

static void
read_view(BloomxHandle *handle, BloomxView *view, BloomxPurpose purpose,
		  Snapshot snapshot)
{
	BloomxHeadScope scope =
		needs_foreign_runs(purpose) ? BLOOMX_FOREIGN_RUNS_TOO : BLOOMX_VISIBLE_RUNS;
	BloomxTable table;

	bloomx_check_access(handle->relid, ACL_SELECT);
	bloomx_handle_lock(handle, AccessShareLock);
	bloomx_table_open(&table, handle->relid, AccessShareLock);
	bloomx_view_release(view);
	view->snapshot = snapshot;
	if (!bloomx_check_current(&table, snapshot))
	{
		if (IsolationUsesXactSnapshot())
			bloomx_report_concurrent_change(handle->relid);
		bloomx_view_use_latest(view, handle->relid, snapshot->curcid);
	}
	bloomx_view_read(view, &table, scope, handle->memory);

	/*
	 * Our own fold built on the latest rows.  A snapshot from before it that is reused
	 * for a later command, as for a rule's action, would see those and the ones that
	 * they replaced.
	 */
	if (view->latest == NULL && !IsolationUsesXactSnapshot() &&
		TransactionIdIsCurrentTransactionId(view->head.writer))
	{
		bloomx_view_use_latest(view, handle->relid, snapshot->curcid);
		bloomx_view_read(view, &table, scope, handle->memory);
	}
	bloomx_table_close(&table);
	if (handle->pending && !bloomx_pending_can_answer(handle->pending, snapshot->curcid))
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
		viewpoint.statement = bloomx_statement();
		view->viewpoint = viewpoint;
	}
	view->asked = snapshot;
	view->snapshot = view->latest ? view->latest : snapshot;
	return view;
}

/* Corrects the answers of the rows by our own changes from the commands before `reader`. */
void
bloomx_apply_pending(BloomxHandle *handle, CommandId reader, const uint64_t *hashes,
					 size_t count, bool *found)
{
	for (size_t i = 0; handle->pending && i < count; i++)
	{
		if (i + KEYS_AHEAD < count)
			bloomx_pending_prefetch(handle->pending, hashes[i + KEYS_AHEAD]);

		BloomxChange change = bloomx_pending_find(handle->pending, hashes[i], reader);

		if (change != BLOOMX_UNCHANGED)
			found[i] = change == BLOOMX_ADDED;
	}
}

/* Sets found[i] to whether a view from bloomx_view_for() reports hashes[i]. */
void
bloomx_probe_table(BloomxHandle *handle, BloomxView *view, BloomxKeyType key_type,
				   const uint64_t *hashes, size_t count, bool *found)
{
	Snapshot snapshot = view->asked;

	if (unlikely(view->head.layout.key_type != key_type))
		bloomx_check_key_type(view->head.layout.key_type, key_type);
	bloomx_view_probe(view, hashes, count, found);

	/* With no metadata at all, the table was emptied after those changes were made. */
	if (view->head.has_metadata || view->head.foreign_writers != NIL)
		bloomx_apply_pending(handle, snapshot->curcid, hashes, count, found);
	if (IsolationIsSerializable())
	{
		bloomx_lock_answers(handle->relid, snapshot, hashes, count, found);
		bloomx_check_unseen_writes(bloomx_view_for(handle, view - handle->views,
												   snapshot),
								   hashes, count, found);
	}
}
