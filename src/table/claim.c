/*
 * claim.c
 *	  Changing keys so that, of two transactions, only one is told that it did.
 *
 * The README gives the protocol: reserve the keys, look them up in the latest rows, and
 * then either claim them or wait for whoever has.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "statement.h"
#include "table/claim.h"
#include "table/create.h"
#include "table/log.h"
#include "table/probe.h"
#include "table/shared.h"
#include "track/state.h"

/* Another's reservation lasts for one lookup, and there is no lock to wait on. */
#define RESERVATION_NAP_MICROSECONDS 50

/* The answer tells what the table holds, so changing it needs SELECT too. */
void
bloomx_check_may_claim(Oid relid)
{
	bloomx_check_access(relid, ACL_SELECT | ACL_INSERT);
	PreventCommandIfReadOnly("bloom_remember()");
	PreventCommandIfParallelMode("bloom_remember()");
}

/* Sees all our own work, since it is read again after each write. */
static void
read_latest(BloomxHandle *handle, const BloomxTable *table)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	BloomxViewpoint viewpoint = view->viewpoint;

	viewpoint.changes = bloomx_changes_announced(handle->relid);
	bloomx_view_use_latest(view, handle->relid, GetCurrentCommandId(false));
	bloomx_view_read(view, table, BLOOMX_FOREIGN_RUNS_TOO, handle->memory);
	view->viewpoint = viewpoint;
}

/* Our own DELETE of the table's rows is announced by nobody. */
static bool
is_laid_out(const BloomxView *view, const BloomxTable *table)
{
	return view->latest && view->head.has_metadata &&
		   view->head.layout.key_type != BLOOMX_KEY_NONE &&
		   bloomx_row_is_visible(table, view->head.tid, SnapshotSelf);
}

static pg_noinline void
prepare_statement(BloomxHandle *handle, BloomxKeyType key_type)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	BloomxTable table;

	bloomx_check_may_claim(handle->relid);
	bloomx_handle_lock(handle, RowExclusiveLock);
	bloomx_table_open(&table, handle->relid, RowExclusiveLock);
	if (view->viewpoint.statement == 0 || !is_laid_out(view, &table))
		read_latest(handle, &table);
	while (!bloomx_check_current(&table, view->snapshot) || !is_laid_out(view, &table))
	{
		CHECK_FOR_INTERRUPTS();
		bloomx_lay_out(handle, key_type);
		read_latest(handle, &table);
	}
	bloomx_table_close(&table);
	handle->key_type = view->head.layout.key_type;
	view->viewpoint.statement = bloomx_statement();
	view->viewpoint.user = GetUserId();
}

/* Checks that the caller may change the table, with keys of that type.  Call first. */
void
bloomx_begin_claims(BloomxHandle *handle, BloomxKeyType key_type)
{
	const BloomxViewpoint *viewpoint = &handle->views[BLOOMX_FOR_CLAIMS].viewpoint;

	if (unlikely(viewpoint->statement != bloomx_statement() ||
				 viewpoint->user != GetUserId() || handle->is_outdated))
		prepare_statement(handle, key_type);
	bloomx_require_key_type(handle, key_type);
}

static pg_noinline void
catch_up(BloomxHandle *handle)
{
	BloomxTable table;

	bloomx_table_open(&table, handle->relid, AccessShareLock);
	read_latest(handle, &table);
	bloomx_table_close(&table);
	if (!handle->views[BLOOMX_FOR_CLAIMS].head.has_metadata)
		bloomx_report_concurrent_change(handle->relid);
}

/*
 * How many keys, from the first on, no other transaction has written a change for.
 * If that is not all, *writer is the transaction that has.
 */
static size_t
count_undisputed(const BloomxView *view, const uint64_t *hashes, size_t count,
				 const bool *is_present, TransactionId *writer)
{
	bool is_changed[BLOOMX_MAX_RESERVATIONS];
	ListCell *cell;

	foreach (cell, view->head.log.foreign_runs)
	{
		const BloomxRun *run = lfirst(cell);

		bloomx_view_probe_foreign(view, run, hashes, count, is_changed);
		for (size_t i = 0; i < count; i++)
			if (is_changed[i] && !is_present[i])
			{
				*writer = run->writer;
				count = i;
			}
	}
	return count;
}

/* As ON CONFLICT DO NOTHING does, refuse to act on a key that our snapshot lacks. */
static void
check_in_snapshot(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				  const bool *is_new)
{
	uint64_t old[BLOOMX_MAX_RESERVATIONS];
	bool found[BLOOMX_MAX_RESERVATIONS];
	size_t old_count = 0;

	for (size_t i = 0; i < count; i++)
		if (!is_new[i] && bloomx_pending_find(bloomx_handle_pending(handle), hashes[i],
											  InvalidCommandId) == BLOOMX_UNCHANGED)
			old[old_count++] = hashes[i];
	if (old_count == 0)
		return;

	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());

	bloomx_probe_table(handle, BLOOMX_FOR_TRANSACTION, snapshot, handle->key_type, old,
					   old_count, found);
	UnregisterSnapshot(snapshot);
	if (memchr(found, false, old_count))
		bloomx_report_concurrent_change(handle->relid);
}

/*
 * Deals with keys from the first on until one needs a wait, and returns how many.
 * *rival is then the transaction to wait for, if any.  On entry it is one that has ended.
 */
static size_t
remember_some(BloomxHandle *handle, const uint64_t *hashes, size_t count, bool *is_new,
			  TransactionId *rival)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	bool is_present[BLOOMX_MAX_RESERVATIONS];
	bool has_waited = TransactionIdIsValid(*rival);
	size_t reserved = bloomx_reserve(handle->relid, hashes, count, *rival, rival);

	/* COMMIT PREPARED is not announced. */
	if (has_waited || view->latest == NULL ||
		view->viewpoint.changes != bloomx_changes_announced(handle->relid))
		catch_up(handle);
	bloomx_view_probe(view, hashes, reserved, is_present);
	bloomx_apply_pending(handle, InvalidCommandId, hashes, reserved, is_present);
	count = count_undisputed(view, hashes, reserved, is_present, rival);
	for (size_t i = 0; i < reserved; i++)
		is_new[i] = i < count && !is_present[i];

	bool is_crowded = bloomx_settle_reservations(is_new);

	for (size_t i = 0; i < count; i++)
		if (is_new[i])
			bloomx_pending_add(bloomx_handle_pending(handle), hashes[i], BLOOMX_ADDED);
	bloomx_limit_pending(handle, is_crowded ? 0 : BLOOMX_MAX_CLAIMS);
	if (IsolationUsesXactSnapshot())
		check_in_snapshot(handle, hashes, count, is_new);
	return count;
}

/*
 * Adds keys, and says which were new.  It waits for another transaction that has added
 * one of them.  Two calls cannot deadlock if each has its keys sorted.
 */
void
bloomx_remember(BloomxHandle *handle, const uint64_t *hashes, size_t count, bool *is_new)
{
	TransactionId rival = InvalidTransactionId;

	Assert(handle->key_type != BLOOMX_KEY_NONE);
	for (size_t done = 0, step; done < count; done += step)
	{
		step = remember_some(handle, hashes + done, Min(count - done, BLOOMX_MAX_RESERVATIONS),
							 is_new + done, &rival);
		if (TransactionIdIsValid(rival))
			XactLockTableWait(rival, NULL, NULL, XLTW_None);
		else if (step == 0)
			pg_usleep(RESERVATION_NAP_MICROSECONDS);
		CHECK_FOR_INTERRUPTS();
	}
}
