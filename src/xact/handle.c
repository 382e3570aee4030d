/*
 * handle.c
 *	  What a connection keeps about each filter table that it uses.
 *
 * Nothing here writes a row.  The end of a subtransaction runs inside the user's
 * EXCEPTION block, whose handler would take an error of ours for its own.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"

#include "xact/handle.h"

/* Past this many, the handles that a transaction has not used are freed at its end. */
#define MAX_IDLE_HANDLES 16

/* The writers of unseen runs are forgotten long before their xids could wrap around. */
#define MAX_VIEW_AGE (1 << 20)

List *bloomx_handles;
BloomxPhase bloomx_phase;
static BloomxHandle *last_handle;

static void
expire(BloomxView *view)
{
	if (view->is_valid && view->contents.head.log.unseen != NIL)
		view->is_valid =
			ReadNextFullTransactionId().value - view->read_at.value < MAX_VIEW_AGE;
}

static pg_noinline BloomxHandle *
find_handle(Oid relid)
{
	int place = 0;

	/* Keys are released and counts are added when nothing may fail any more. */
	bloomx_shared(&bloomx_changes_part);
	while (place < list_length(bloomx_handles) &&
		   ((BloomxHandle *) list_nth(bloomx_handles, place))->relid < relid)
		place++;
	if (place == list_length(bloomx_handles) ||
		((BloomxHandle *) list_nth(bloomx_handles, place))->relid != relid)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		MemoryContext memory =
			AllocSetContextCreate(TopMemoryContext, "bloomx table", ALLOCSET_SMALL_SIZES);
		BloomxHandle *new = MemoryContextAlloc(memory, sizeof(BloomxHandle));

		*new = (BloomxHandle){.relid = relid,
							  .description = {.filter = relid, .memory = memory}};
		bloomx_handles = list_insert_nth(bloomx_handles, place, new);
		MemoryContextSwitchTo(caller);
	}

	BloomxHandle *handle = list_nth(bloomx_handles, place);

	if (!handle->is_used)
	{
		expire(&handle->snapshot_view);
		expire(&handle->latest_view);
	}
	handle->is_used = true;
	return handle;
}

/* The handle lasts at least until the transaction ends.  The table need not exist. */
BloomxHandle *
bloomx_handle(Oid relid)
{
	if (unlikely(last_handle == NULL || last_handle->relid != relid))
		last_handle = find_handle(relid);
	return last_handle;
}

/* Takes no lock. */
BloomxDescription *
bloomx_describe(Oid relid)
{
	return bloomx_described(&bloomx_handle(relid)->description);
}

/*
 * Commands on the source lock it and then the filter, so we keep to that order.  If we
 * have the filter already, it is too late for that.  Waiting could then deadlock with a
 * command that has locked the source, and that waits for a partition which we have
 * written.
 */
static void
lock_source(BloomxHandle *handle)
{
	for (Oid locked = InvalidOid, source;
		 OidIsValid(source = bloomx_described(&handle->description)->source) &&
		 source != locked;
		 locked = source)
		if (handle->is_locked)
			(void) ConditionalLockRelationOid(source, AccessShareLock);
		else
			LockRelationOid(source, AccessShareLock);
}

static pg_noinline void
check_and_lock(BloomxHandle *handle, AclMode rights, bool locks_source)
{
	BloomxAccess access = handle->access;

	if (access.statement != bloomx_client_statement() || access.user != GetUserId() ||
		access.generation != handle->description.generation)
		access = (BloomxAccess){.statement = bloomx_client_statement(),
								.generation = handle->description.generation,
								.user = GetUserId()};
	if (rights != ACL_NO_RIGHTS)
		bloomx_check_access(handle->relid, rights);
	if (locks_source)
		lock_source(handle);
	LockRelationOid(handle->relid, AccessShareLock);
	handle->is_locked = true;
	if (bloomx_described(&handle->description)->is_distributed)
		bloomx_check_not_distributed(handle->relid);
	access.rights |= rights;
	access.has_source_lock |= locks_source;
	handle->access = access;
}

/*
 * Checks the caller's rights, takes a reader's locks, and updates the description.  A
 * loop in PL/pgSQL takes no new lock, so it would not learn of a dropped sub-partition
 * otherwise.
 */
void
bloomx_open_handle(BloomxHandle *handle, AclMode rights, bool locks_source)
{
	const BloomxAccess *access = &handle->access;

	AcceptInvalidationMessages();
	if (unlikely(access->statement != bloomx_client_statement() ||
				 access->generation != handle->description.generation ||
				 access->user != GetUserId() || (rights & ~access->rights) ||
				 locks_source > access->has_source_lock))
		check_and_lock(handle, rights, locks_source);
}

BloomxPending *
bloomx_handle_pending(BloomxHandle *handle)
{
	if (unlikely(handle->pending == NULL))
		handle->pending = bloomx_pending_create(handle->relid);
	return handle->pending;
}

/* Adds this connection's counts to the server's.  Cannot fail. */
void
bloomx_report_counts(void)
{
	foreach_ptr (BloomxHandle, handle, bloomx_handles)
		if (handle->is_used)
			bloomx_stats_add(handle->relid, handle->counts);
}

/* With `only_keys`, a function or an enum has changed, which a key may use. */
void
bloomx_invalidate_handles(Oid relid, bool only_keys)
{
	foreach_ptr (BloomxHandle, handle, bloomx_handles)
		bloomx_invalidate_description(&handle->description,
									  only_keys ? handle->relid : relid);
}

/*
 * A snapshot does not list our own transaction, so the next one can look the same although
 * our rows have committed or gone.  The marks on our keys tell both views of a commit.
 */
static void
outdate_views(BloomxHandle *handle)
{
	BloomxView *seen = &handle->snapshot_view, *latest = &handle->latest_view;

	seen->is_valid &= seen->knows_writes && seen->own_writes == 0 &&
					  (bloomx_own_writes.count == 0 || seen->goes_by_marks);
	seen->is_behind |= bloomx_own_writes.count > 0;
	latest->is_valid &= latest->is_settled && latest->own_writes == 0;
}

/* Runs once others can see the outcome, and before those who wait for us are woken. */
void
bloomx_handles_end_transaction(void)
{
	bool is_crowded = list_length(bloomx_handles) > MAX_IDLE_HANDLES;
	ListCell *cell;

	bloomx_report_counts();
	foreach (cell, bloomx_handles)
	{
		BloomxHandle *handle = lfirst(cell);

		if (handle->pending)
			bloomx_pending_roll_back(handle->pending, TopSubTransactionId);
		if (!handle->is_used && is_crowded)
		{
			bloomx_handles = foreach_delete_current(bloomx_handles, cell);
			MemoryContextDelete(handle->description.memory);
			continue;
		}
		outdate_views(handle);
		bloomx_trim_contents(&handle->snapshot_view.contents);
		bloomx_trim_contents(&handle->latest_view.contents);
		handle->cross_check = NULL;
		memset(&handle->is_used, 0,
			   sizeof(BloomxHandle) - offsetof(BloomxHandle, is_used));
	}
	last_handle = NULL;
	bloomx_phase = BLOOMX_RUNNING;
	bloomx_own_writes = (BloomxOwnWrites){0};
}

void
bloomx_handles_end_subtransaction(SubTransactionId id, SubTransactionId parent,
								  bool commits)
{
	foreach_ptr (BloomxHandle, handle, bloomx_handles)
	{
		if (handle->pending && commits)
			bloomx_pending_release(handle->pending, id, parent);
		if (commits)
			continue;
		if (handle->pending)
			bloomx_pending_roll_back(handle->pending, id);
		if (handle->truncating_in >= id)
		{
			handle->truncations = 0;
			handle->truncated = NIL;
		}
		if (handle->emptied_in >= id)
			handle->emptied_in = InvalidSubTransactionId;
		if (handle->read_newer_rows_in >= id)
			handle->read_newer_rows_in = InvalidSubTransactionId;
		handle->snapshot_view.is_valid &= handle->snapshot_view.knows_writes;
		handle->latest_view.is_valid &= handle->latest_view.knows_writes;
	}

	/* The rollback takes away rows that a view may have read. */
	if (!commits && bloomx_own_writes.last_in >= id)
		bloomx_count_own_write(FirstCommandId);
}
