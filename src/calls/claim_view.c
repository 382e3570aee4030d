/*
 * claim_view.c
 *	  Readying a filter table for a statement's claims: rights, locks and the latest rows.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "calls/claim.h"
#include "calls/viewpoint.h"

#include "table/locks.h"
#include "table/rights.h"
#include "table/shared.h"
#include "track/feed.h"
#include "track/state.h"

/* The answer tells what the table holds, so changing it needs SELECT too. */
static AclMode
rights_for(BloomxAction action)
{
	if (action == BLOOMX_INSERT_ROW)
		return ACL_NO_RIGHTS;
	return ACL_SELECT | (action == BLOOMX_REMEMBER ? ACL_INSERT : ACL_DELETE);
}

/* Checks the caller's rights, and that the transaction can write. */
void
bloomx_check_may_claim(Oid relid, BloomxAction action)
{
	const char *function =
		action == BLOOMX_REMEMBER ? "bloom_remember()" : "bloom_forget()";

	bloomx_check_access(relid, rights_for(action));
	PreventCommandIfReadOnly(function);
	PreventCommandIfParallelMode(function);
}

/*
 * Sees all our own work, since it is read again after each write.  False if the rows that
 * the handle knows of have been deleted, which only a table without a guard allows.
 */
static bool
try_read_latest(BloomxHandle *handle)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	BloomxViewpoint viewpoint = view->viewpoint;
	BloomxTable table;

	bloomx_table_open(&table, handle->relid, AccessShareLock);
	do
	{
		CHECK_FOR_INTERRUPTS();
		viewpoint.changes = bloomx_changes_announced(handle->relid);
		bloomx_view_use_latest(view, handle->relid, GetCurrentCommandId(false));
		bloomx_view_read(view, &table, BLOOMX_FOREIGN_RUNS_TOO, handle->memory);
	} while (!bloomx_check_current(view, &table));
	bloomx_table_close(&table);
	if (!view->head.has_metadata || view->head.layout.seed != handle->layout.seed)
	{
		handle->is_outdated = true;
		return false;
	}
	view->viewpoint = viewpoint;
	return true;
}

void
bloomx_read_latest(BloomxHandle *handle)
{
	if (!try_read_latest(handle))
		bloomx_report_concurrent_change(handle->relid);
}

/* The first writer of an older layout waits for all who hold a writer's lock. */
static void
lock_for_claims(BloomxHandle *handle, BloomxAction action, BloomxKeyType key_type)
{
	do
	{
		if (handle->key_type == BLOOMX_KEY_NONE || handle->is_outdated)
		{
			if (action != BLOOMX_INSERT_ROW)
				bloomx_require_current(handle->relid);
			bloomx_prepare_filter(handle, key_type);
		}
		bloomx_handle_lock(handle, RowExclusiveLock);
	} while (handle->key_type == BLOOMX_KEY_NONE);
	if (action != BLOOMX_FORGET)
		return;
	bloomx_check_can_remove(handle->layout.shape.p);

	/* A rebuild would replace the counts that are about to be subtracted. */
	if (bloomx_mode_of(handle->relid) != BLOOMX_COUNTS_ROWS)
		bloomx_lock(handle->relid, BLOOMX_LOCK_REPAIR, ShareLock);
}

/* Also checks that the table can be written, which is better known now than at commit. */
static bool
is_still_current(BloomxHandle *handle)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	BloomxTable table;

	bloomx_table_open(&table, handle->relid, RowExclusiveLock);

	/* Our own DELETE of the table's rows is announced by nobody. */
	bool is_current = view->viewpoint.statement != 0 &&
					  bloomx_row_is_visible(&table, view->head.tid, SnapshotSelf) &&
					  bloomx_check_current(view, &table);

	bloomx_table_close(&table);
	return is_current;
}

static inline BloomxViewpoint
claimers_viewpoint(const BloomxHandle *handle)
{
	const BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	BloomxViewpoint viewpoint =
		bloomx_own_viewpoint(handle, view, GetCurrentCommandId(false));

	viewpoint.changes = view->viewpoint.changes;
	return viewpoint;
}

static pg_noinline void
prepare_statement(BloomxHandle *handle, BloomxAction action, BloomxKeyType key_type)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	if (view->viewpoint.statement != bloomx_checks_version() ||
		view->viewpoint.user != GetUserId())
		handle->claim_rights = ACL_NO_RIGHTS;
	/*
	 * A writer has locked its table already, and would deadlock if it went on to the
	 * parent.
	 */
	view->is_for_rows = action == BLOOMX_INSERT_ROW;
	if (!view->is_for_rows)
	{
		bloomx_check_may_claim(handle->relid, action);
		bloomx_lock_source(handle->relid);
	}
	do
		lock_for_claims(handle, action, key_type);
	while (!(is_still_current(handle) && action != BLOOMX_FORGET) &&
		   !try_read_latest(handle));
	handle->claim_rights |= rights_for(action);
	view->viewpoint = claimers_viewpoint(handle);
}

/* Checks that the caller may change the table, with keys of that type.  Call first. */
void
bloomx_begin_claims(const BloomxClaimant *claimant, BloomxKeyType key_type)
{
	BloomxHandle *handle = claimant->handle;
	BloomxViewpoint viewpoint = claimers_viewpoint(handle);

	if (claimant->scope != 0)
		bloomx_check_scope_not_held(claimant->scope);
	if (unlikely(memcmp(&viewpoint, &handle->views[BLOOMX_FOR_CLAIMS].viewpoint,
						sizeof(viewpoint)) != 0 ||
				 handle->is_outdated ||
				 (rights_for(claimant->action) & ~handle->claim_rights)))
		prepare_statement(handle, claimant->action, key_type);
	bloomx_require_key_type(handle, key_type);
}
