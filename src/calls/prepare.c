/*
 * prepare.c
 *	  Readying a filter table for changes: its first rows, the rights and the locks.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"
#include "upkeep/upkeep.h"

void
bloomx_require_current(Oid filter)
{
	const char *reason = bloomx_why_stale(bloomx_describe(filter));

	if (reason)
		bloomx_report_stale(filter, reason);
}

/*
 * A filter that had no rows, as after a crash if it is unlogged, is right for the tables
 * that have none.  Every other writer waits to lay the filter out before it can commit a
 * row, and the rows of our own statement are still to be counted, unless it has
 * truncated the filter after counting some.  A row that it has just deleted is still to
 * be subtracted, so the rows from before the statement always matter.
 */
static void
stamp_first_time(BloomxHandle *handle, Oid source)
{
	BloomxTable filter;

	bloomx_table_open(&filter, handle->relid, RowExclusiveLock, NULL);

	Snapshot before = bloomx_latest_snapshot();

	if (ActiveSnapshotSet())
		before->curcid = GetActiveSnapshot()->curcid;

	bool has_counted =
		bloomx_pending_has_entry_since(bloomx_handle_pending(handle), before->curcid);

	bloomx_delete_stamps(&filter, InvalidOid);
	foreach_ptr (const BloomxTracker, tracker,
				 bloomx_complete_trackers(source, handle->relid))
	{
		bool has_rows = bloomx_has_rows(tracker->table, before) ||
						(has_counted && bloomx_has_rows(tracker->table, filter.snapshot));

		if (!has_rows && tracker->holds_rows)
			bloomx_note_rows_read(handle->relid, tracker->table, before);
		bloomx_write_stamp(&filter, tracker, bloomx_random_number(),
						   has_rows ? BLOOMX_UNREAD : BLOOMX_CURRENT);
	}
	UnregisterSnapshot(before);
	bloomx_publish_stamps(&filter);
	bloomx_table_close(&filter);
}

static inline bool
is_laid_out(const BloomxHead *head)
{
	return head->layout.key_type != BLOOMX_KEY_NONE && !head->is_legacy;
}

/* `is_checked` keeps a user's call from giving a stale filter its first rows. */
static pg_noinline void
find_layout(BloomxHandle *handle, BloomxKeyType key_type, bool is_checked)
{
	BloomxDescription *description = &handle->description;
	BloomxHead head = bloomx_latest_head(handle->relid);

	if (!is_laid_out(&head))
	{
		if (is_checked)
			bloomx_require_current(handle->relid);
		if (bloomx_described(description)->key_type != BLOOMX_KEY_NONE)
			key_type = description->key_type;
		if (bloomx_lay_out(handle->relid, key_type) &&
			OidIsValid(bloomx_described(description)->source))
			stamp_first_time(handle, description->source);
		head = bloomx_latest_head(handle->relid);
	}

	/* Our own invalidations must come first, since they clear the layout. */
	bloomx_described(description)->layout = head.layout;
	description->has_copied_rows = head.is_copied;
}

/* Gives the description a layout.  The key type is for a filter that stands alone. */
void
bloomx_prepare_filter(BloomxHandle *handle, BloomxKeyType key_type)
{
	bloomx_open_handle(handle, ACL_NO_RIGHTS, false);
	if (bloomx_described(&handle->description)->layout.key_type == BLOOMX_KEY_NONE)
		find_layout(handle, key_type, false);
}

/*
 * The writer's lock comes after the layout, since the first writer of an older layout
 * waits for all who hold it.  It is taken now and not at the commit, so that the
 * statement's timeout covers the wait.  Opening the table checks its indexes.
 */
static pg_noinline void
lock_for_changes(BloomxHandle *handle, BloomxKeyType key_type, bool is_checked)
{
	BloomxTable table;

	if (bloomx_described(&handle->description)->layout.key_type == BLOOMX_KEY_NONE)
	{
		find_layout(handle, key_type, is_checked);
		bloomx_table_open(&table, handle->relid, RowExclusiveLock, NULL);
		bloomx_table_close(&table);
	}
	LockRelationOid(handle->relid, RowExclusiveLock);
	handle->access.can_write = true;
}

static inline void
require_key_type(const BloomxHandle *handle, BloomxKeyType key_type)
{
	if (unlikely(handle->description.layout.key_type != key_type))
		bloomx_check_key_type(handle->description.layout.key_type, key_type);
}

/* Call before hashing the key of a tracked table's row, which needs no rights. */
void
bloomx_begin_changes(BloomxHandle *handle, BloomxKeyType key_type)
{
	bloomx_do_upkeep_if_due(handle);

	/*
	 * A writer has locked its table already, and would deadlock if it went on to the
	 * parent.
	 */
	bloomx_open_handle(handle, ACL_NO_RIGHTS, false);
	if (unlikely(!handle->access.can_write))
		lock_for_changes(handle, key_type, false);
	require_key_type(handle, key_type);
}

/* The answer tells what the table holds, so changing it needs SELECT too. */
static inline AclMode
rights_for(BloomxAction action)
{
	return ACL_SELECT | (action == BLOOMX_REMEMBER ? ACL_INSERT : ACL_DELETE);
}

static void
check_can_write(BloomxAction action)
{
	const char *function =
		action == BLOOMX_REMEMBER ? "bloom_remember()" : "bloom_forget()";

	PreventCommandIfReadOnly(function);
	PreventCommandIfParallelMode(function);
}

/* The checks for a call that has no key. */
void
bloomx_check_may_claim(Oid relid, BloomxAction action)
{
	bloomx_check_access(relid, rights_for(action));
	check_can_write(action);
}

static pg_noinline void
prepare_claims(BloomxHandle *handle, BloomxAction action, BloomxKeyType key_type)
{
	const BloomxDescription *description = &handle->description;

	check_can_write(action);
	bloomx_check_not_memoized();
	if (description->why_restoring)
		bloomx_report_stale(handle->relid, description->why_restoring);
	lock_for_changes(handle, key_type, true);
	if (action == BLOOMX_FORGET)
		bloomx_check_can_remove(description->layout.shape.p);

	/* A rebuild would replace the counts that are about to be subtracted. */
	if (action == BLOOMX_FORGET && description->mode != BLOOMX_COUNTS_ROWS)
	{
		bloomx_lock(handle->relid, BLOOMX_LOCK_REPAIR, ShareLock);
		AcceptInvalidationMessages();
	}
	handle->access.prepared_for |= 1 << action;
}

/* Checks that the caller may remember or forget the site's keys.  Call before hashing. */
void
bloomx_begin_claims(const BloomxClaimant *claimant, BloomxCallSite *site)
{
	BloomxKeyType key_type = site->declared->key_type;
	BloomxHandle *handle = claimant->handle;
	const BloomxHead *head = &handle->latest_view.contents.head;

	if (claimant->scope != 0)
		bloomx_check_scope_not_held(claimant->scope);
	bloomx_do_upkeep_if_due(handle);
	bloomx_open_handle(handle, rights_for(claimant->action), true);
	if (unlikely(!(handle->access.prepared_for & 1 << claimant->action)))
		prepare_claims(handle, claimant->action, key_type);

	Oid target = claimant->scope != 0 && claimant->action == BLOOMX_REMEMBER &&
						 handle->description.mode != BLOOMX_STANDS_ALONE
					 ? bloomx_note_scope_filter(claimant->scope, handle->relid)
					 : InvalidOid;

	if (unlikely(OidIsValid(target)))
		bloomx_check_claim_target(&handle->description, target);

	/* Without a guard, SQL can have deleted or replaced the rows. */
	if (unlikely(!handle->description.is_guarded))
	{
		bloomx_latest_view(handle);
		if (!head->has_metadata || head->layout.seed != handle->description.layout.seed)
			find_layout(handle, key_type, true);
	}
	bloomx_fit_call_site(site, handle->description.layout.key_type);
	require_key_type(handle, site->kind->key_type);
}

/* Counts a new row, after bloomx_begin_changes().  False if its key is unique and taken. */
bool
bloomx_count_row(const BloomxClaimant *row, uint64_t hash, bool is_unique)
{
	if (is_unique)
		return bloomx_insert_unique(row, hash);
	bloomx_pending_add(bloomx_handle_pending(row->handle), hash, row->partition, 1,
					   row->command);
	bloomx_limit_pending(row->handle);
	return true;
}
