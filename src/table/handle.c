/*
 * handle.c
 *	  What a connection keeps about each filter table that it uses, and what becomes of
 *	  that when a transaction ends.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "table/handle.h"
#include "table/log.h"
#include "table/shared.h"
#include "table/upkeep.h"

/* Past this many, the handles that a transaction has not used are freed at its end. */
#define MAX_IDLE_HANDLES 16

/* In the order of their OIDs, which is the order in which a commit locks the tables. */
static List *handles;
static BloomxHandle *last_handle;
static BloomxOccasion occasion;
static bool has_written_for_parent; /* as the current subtransaction commits */
static ProcessUtility_hook_type previous_utility_hook;

/* The handle lasts at least until the transaction ends.  The table need not exist. */
BloomxHandle *
bloomx_handle(Oid relid)
{
	int place = 0;

	if (likely(last_handle && last_handle->relid == relid))
		return last_handle;
	bloomx_stats_attach();
	while (place < list_length(handles) &&
		   ((BloomxHandle *) list_nth(handles, place))->relid < relid)
		place++;
	if (place == list_length(handles) ||
		((BloomxHandle *) list_nth(handles, place))->relid != relid)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		MemoryContext memory =
			AllocSetContextCreate(TopMemoryContext, "bloomx table", ALLOCSET_SMALL_SIZES);
		BloomxHandle *handle = MemoryContextAlloc(memory, sizeof(BloomxHandle));

		*handle = (BloomxHandle){.relid = relid, .memory = memory};
		handles = list_insert_nth(handles, place, handle);
		MemoryContextSwitchTo(caller);
	}
	last_handle = list_nth(handles, place);
	last_handle->is_used = true;
	return last_handle;
}

/* Locks the table, and forgets what a change to it has outdated. */
void
bloomx_handle_lock(BloomxHandle *handle, LOCKMODE lock)
{
	LockRelationOid(handle->relid, lock);
	AcceptInvalidationMessages();
	handle->is_locked = true;
	if (handle->is_outdated)
	{
		handle->is_outdated = handle->is_local = false;
		handle->key_type = BLOOMX_KEY_NONE;
		for (int i = 0; i < BLOOMX_PURPOSES; i++)
			bloomx_view_clear(&handle->views[i]);
	}
	if (!handle->is_local)
		bloomx_check_not_distributed(handle->relid);
	handle->is_local = true;
}

BloomxPending *
bloomx_handle_pending(BloomxHandle *handle)
{
	if (unlikely(handle->pending == NULL))
		handle->pending = bloomx_pending_create();
	return handle->pending;
}

/* Call after writing rows, so that later commands and other writers look at them. */
void
bloomx_handle_written(BloomxHandle *handle)
{
	CommandCounterIncrement();
	bloomx_announce_change(handle->relid);
	handle->has_written = true;
	handle->written_before = GetCurrentCommandId(false);
}

/* Adds this connection's counts to the server's.  Cannot fail. */
void
bloomx_report_counts(void)
{
	ListCell *cell;

	foreach (cell, handles)
	{
		BloomxHandle *handle = lfirst(cell);

		for (int i = 0; i < BLOOMX_PURPOSES && handle->is_used; i++)
		{
			BloomxView *view = &handle->views[i];

			handle->counts[BLOOMX_COUNT_FROM_COPY] +=
				view->keys_asked - view->keys_in_place;
			handle->counts[BLOOMX_COUNT_IN_PLACE] += view->keys_in_place;
			view->keys_asked = view->keys_in_place = 0;
		}
		if (handle->is_used)
			bloomx_stats_add(handle->relid, handle->counts);
	}
}

/* Unless this is BLOOMX_TO_MAKE_ROOM, the transaction has run its last statement. */
BloomxOccasion
bloomx_occasion(void)
{
	return occasion;
}

static List *
handles_with_changes(void)
{
	List *found = NIL;
	ListCell *cell;

	foreach (cell, handles)
		if (((BloomxHandle *) lfirst(cell))->pending)
			found = lappend(found, lfirst(cell));
	return found;
}

/* Moves the current subtransaction's claims, on all tables, from shared memory to rows. */
void
bloomx_write_claims(void)
{
	List *written = handles_with_changes();
	ListCell *cell;

	foreach (cell, written)
		bloomx_flush_pending(lfirst(cell));
	bloomx_release_claims_from(GetCurrentSubTransactionId());
	list_free(written);
}

/* Call afterwards, while holding no lock that a claimer may be waiting for. */
void
bloomx_do_all_upkeep(void)
{
	List *written = handles_with_changes();
	ListCell *cell;

	foreach (cell, written)
		bloomx_do_upkeep(lfirst(cell), false);
	list_free(written);
}

/*
 * All logs are written before any upkeep, which takes locks that it keeps until the
 * commit: nobody may wait while holding those.  A prepared transaction does none.
 */
static void
write_before_commit(bool is_prepare)
{
	ListCell *cell;

	occasion = is_prepare ? BLOOMX_TO_PREPARE : BLOOMX_TO_COMMIT;
	foreach (cell, handles_with_changes())
		bloomx_flush_pending(lfirst(cell));
	if (!is_prepare)
		bloomx_do_all_upkeep();
	foreach (cell, handles)
		for (int i = 0; i < BLOOMX_PURPOSES; i++)
			bloomx_view_release(&((BloomxHandle *) lfirst(cell))->views[i]);
}

/* Runs once others can see the outcome, and before those who wait for us are woken. */
static void
end_transaction(void)
{
	bool is_crowded = list_length(handles) > MAX_IDLE_HANDLES;
	ListCell *cell;

	bloomx_report_counts();

	foreach (cell, handles)
	{
		BloomxHandle *handle = lfirst(cell);

		if (handle->has_written)
			bloomx_announce_change(handle->relid);
		if (handle->is_outdated || (is_crowded && !handle->is_used))
		{
			handles = foreach_delete_current(handles, cell);
			MemoryContextDelete(handle->memory);
			continue;
		}
		for (int i = 0; i < BLOOMX_PURPOSES; i++)
		{
			bloomx_view_end_transaction(&handle->views[i]);
			bloomx_prefilter_trim(&handle->views[i].prefilter);
		}
		handle->pending = NULL;
		handle->unwritable = 0;
		handle->is_used = handle->is_locked = handle->has_written = false;
		handle->needs_upkeep = handle->has_sql_writes = false;
		handle->written_before = FirstCommandId;
		handle->truncations = 0;
		handle->answers[0] = handle->answers[1] = 0;
		handle->emptied_in = handle->outran_snapshot_in = InvalidSubTransactionId;
	}
	bloomx_release_all_claims();
	last_handle = NULL;
	occasion = BLOOMX_TO_MAKE_ROOM;
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		write_before_commit(event == XACT_EVENT_PRE_PREPARE);
	else if (event != XACT_EVENT_PARALLEL_PRE_COMMIT)
		end_transaction();
}

/*
 * A loop that claims each key in an exception block never runs in the parent, which could
 * thus never write what it inherits.  So a child writes that just before it becomes part
 * of the parent.  The changes stay pending until that has happened.
 */
static void
write_for_parent(SubTransactionId parent)
{
	ListCell *cell;

	if (!bloomx_has_many_claims_from(parent) || IsInParallelMode())
		return;
	foreach (cell, handles_with_changes())
		bloomx_write_pending(lfirst(cell), parent);
	bloomx_do_all_upkeep();
	has_written_for_parent = true;
}

/*
 * What a subtransaction holds at SAVEPOINT cannot be written until that is released,
 * which may be never.  Such remainders must not add up to the whole share.
 */
static void
write_before_savepoint(void)
{
	ListCell *cell;

	bloomx_write_claims();
	foreach (cell, handles_with_changes())
		bloomx_do_upkeep(lfirst(cell), true);
}

static void
run_utility(PlannedStmt *statement, const char *text, bool is_read_only,
			ProcessUtilityContext context, ParamListInfo parameters,
			QueryEnvironment *environment, DestReceiver *result,
			QueryCompletion *completion)
{
	const TransactionStmt *command = (TransactionStmt *) statement->utilityStmt;

	if (IsA(command, TransactionStmt) && command->kind == TRANS_STMT_SAVEPOINT &&
		bloomx_share_is_nearly_used())
		write_before_savepoint();
	(previous_utility_hook ? previous_utility_hook
						   : standard_ProcessUtility)(statement, text, is_read_only,
													  context, parameters, environment,
													  result, completion);
}

static void
drop_written_for_parent(SubTransactionId parent)
{
	ListCell *cell;

	foreach (cell, handles)
	{
		BloomxHandle *handle = lfirst(cell);

		if (handle->pending)
			bloomx_pending_drop_written(handle->pending, parent);
		handle->unwritable = 0;
	}
	bloomx_release_claims_from(parent);
}

static void
roll_back(SubTransactionId aborted)
{
	ListCell *cell;

	foreach (cell, handles)
	{
		BloomxHandle *handle = lfirst(cell);

		if (handle->pending)
			bloomx_pending_roll_back(handle->pending, aborted);
		if (handle->has_written)
			bloomx_announce_change(handle->relid);
		if (handle->truncating_in >= aborted)
			handle->truncations = 0;
		if (handle->emptied_in >= aborted)
			handle->emptied_in = InvalidSubTransactionId;
		if (handle->outran_snapshot_in >= aborted)
			handle->outran_snapshot_in = InvalidSubTransactionId;
		handle->is_locked = false;
		handle->unwritable = 0;
	}
	bloomx_release_claims_from(aborted);
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *arg)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB && has_written_for_parent)
		drop_written_for_parent(parent);
	has_written_for_parent = false;
	if (event == SUBXACT_EVENT_PRE_COMMIT_SUB)
		write_for_parent(parent);
	else if (event == SUBXACT_EVENT_ABORT_SUB)
		roll_back(id);
}

void
bloomx_invalidate_handles(Oid relid)
{
	ListCell *cell;

	foreach (cell, handles)
		if (!OidIsValid(relid) || ((BloomxHandle *) lfirst(cell))->relid == relid)
			((BloomxHandle *) lfirst(cell))->is_outdated = true;
}

void
bloomx_handles_init(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = run_utility;
}
