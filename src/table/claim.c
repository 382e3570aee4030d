/*
 * claim.c
 *	  Changing keys so that, of two transactions, only one is told that it did.
 *
 * The README gives the protocol: reserve the keys, look them up in the latest rows, and
 * then either claim them or wait for whoever has.
 */
#include "postgres.h"

#include "access/transam.h"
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

#define CLAIMS_AHEAD 4
#define NO_FORESIGHT ((BloomxForesight){0})

/* The answer tells what the table holds, so changing it needs SELECT too. */
static AclMode
rights_for(BloomxChange change)
{
	return ACL_SELECT | (change == BLOOMX_ADDED ? ACL_INSERT : ACL_DELETE);
}

/* Checks the caller's rights, and that the transaction can write. */
void
bloomx_check_may_claim(Oid relid, BloomxChange change)
{
	const char *function = change == BLOOMX_ADDED ? "bloom_remember()" : "bloom_forget()";

	bloomx_check_access(relid, rights_for(change));
	PreventCommandIfReadOnly(function);
	PreventCommandIfParallelMode(function);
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
prepare_statement(BloomxHandle *handle, BloomxChange change, BloomxKeyType key_type)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];
	BloomxTable table;

	if (view->viewpoint.statement != bloomx_statement() ||
		view->viewpoint.user != GetUserId())
		handle->claim_rights = ACL_NO_RIGHTS;
	bloomx_check_may_claim(handle->relid, change);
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
	if (change == BLOOMX_REMOVED)
	{
		bloomx_check_can_remove(view->head.layout.shape.p);
		bloomx_lock(&table, BLOOMX_LOCK_FORGET, RowExclusiveLock);
	}
	bloomx_table_close(&table);
	handle->claim_rights |= rights_for(change);
	handle->key_type = view->head.layout.key_type;
	view->viewpoint.statement = bloomx_statement();
	view->viewpoint.user = GetUserId();
}

/* Checks that the caller may change the table, with keys of that type.  Call first. */
void
bloomx_begin_claims(BloomxHandle *handle, BloomxChange change, BloomxKeyType key_type)
{
	const BloomxViewpoint *viewpoint = &handle->views[BLOOMX_FOR_CLAIMS].viewpoint;

	if (unlikely(viewpoint->statement != bloomx_statement() ||
				 viewpoint->user != GetUserId() || handle->is_outdated ||
				 (rights_for(change) & ~handle->claim_rights)))
		prepare_statement(handle, change, key_type);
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

static inline BloomxView *
latest_view(BloomxHandle *handle)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	if (view->latest == NULL ||
		view->viewpoint.changes != bloomx_changes_announced(handle->relid))
		catch_up(handle);
	return view;
}

/*
 * Says which keys are present, going by all that has committed and all our own changes.
 * Foresight is for a single key.
 */
static inline void
look_up(BloomxHandle *handle, const uint64_t *hashes, size_t count,
		BloomxForesight foresight, bool *is_present)
{
	BloomxView *view = latest_view(handle);

	if (foresight.reading == view->reading)
		*is_present = foresight.is_present;
	else
		bloomx_view_probe(view, hashes, count, is_present);
	bloomx_apply_pending(handle, InvalidCommandId, hashes, count, is_present);
}

/*
 * Must we wait for a transaction that has written this run with the key?  As DELETE does
 * not wait for an INSERT, a key that is absent is not worth waiting for to remove it.
 */
static inline bool
is_dispute(BloomxChange change, bool is_present, const BloomxRun *run)
{
	if (change == BLOOMX_ADDED)
		return !is_present || run->removes;
	return is_present && (change == BLOOMX_REMOVED || run->removes);
}

/*
 * How many keys, from the first on, no other transaction's rows dispute.  If that is not
 * all, *writer is the transaction to wait for.
 */
static size_t
count_undisputed(const BloomxView *view, BloomxChange change, const uint64_t *hashes,
				 size_t count, const bool *is_present, TransactionId *writer)
{
	bool in_run[BLOOMX_MAX_RESERVATIONS];
	ListCell *cell;

	foreach (cell, view->head.log.foreign_runs)
	{
		const BloomxRun *run = lfirst(cell);

		bloomx_view_probe_foreign(view, run, hashes, count, in_run);
		for (size_t i = 0; i < count; i++)
			if (in_run[i] && is_dispute(change, is_present[i], run))
			{
				*writer = run->writer;
				count = i;
			}
	}
	return count;
}

/*
 * Deals with keys from the first on until one needs a wait, and returns how many.
 * *rival is then the transaction to wait for, if any.  On entry it is one that has ended.
 */
static size_t
claim_some(BloomxHandle *handle, BloomxChange change, const uint64_t *hashes,
		   size_t count, BloomxForesight foresight, bool *changed, TransactionId *rival)
{
	bool is_present[BLOOMX_MAX_RESERVATIONS];
	size_t reserved = bloomx_reserve(handle->relid, hashes, count, *rival, rival);
	bool is_claimed = TransactionIdIsValid(*rival);

	look_up(handle, hashes, reserved + is_claimed, foresight, is_present);
	if (is_claimed && change != BLOOMX_ADDED && !is_present[reserved])
	{
		*rival = InvalidTransactionId;
		count = reserved + 1;
	}
	else
		count = reserved;

	size_t settled = count_undisputed(&handle->views[BLOOMX_FOR_CLAIMS], change, hashes,
									  count, is_present, rival);

	for (size_t i = 0; i < count; i++)
		changed[i] =
			i < settled && change == (is_present[i] ? BLOOMX_REMOVED : BLOOMX_ADDED);

	bool is_crowded = bloomx_settle_reservations(changed);

	for (size_t i = 0; i < count; i++)
		if (changed[i])
			bloomx_pending_add(bloomx_handle_pending(handle), hashes[i], change);
	if (change != BLOOMX_UNCHANGED)
		bloomx_limit_pending(handle, is_crowded ? 0 : BLOOMX_MAX_CLAIMS);
	return settled;
}

static void
claim_step(BloomxHandle *handle, BloomxChange change, const uint64_t *hashes,
		   size_t count, BloomxForesight foresight, bool *changed)
{
	TransactionId rival = InvalidTransactionId;

	for (size_t done = 0, step; done < count; done += step)
	{
		step = claim_some(handle, change, hashes + done, count - done, foresight,
						  changed + done, &rival);
		if (TransactionIdIsValid(rival))
		{
			XactLockTableWait(rival, NULL, NULL, XLTW_None);

			/* COMMIT PREPARED is not announced. */
			catch_up(handle);
		}
		else if (step == 0)
			pg_usleep(RESERVATION_NAP_MICROSECONDS);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Probes under the transaction's own snapshot, with all its changes so far. */
static const BloomxView *
probe_snapshot(BloomxHandle *handle, const uint64_t *hashes, size_t count, bool *found)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());

	bloomx_probe_table(handle, bloomx_view_for(handle, BLOOMX_FOR_TRANSACTION, snapshot),
					   handle->key_type, hashes, count, found);
	bloomx_apply_pending(handle, InvalidCommandId, hashes, count, found);
	UnregisterSnapshot(snapshot);
	return &handle->views[BLOOMX_FOR_TRANSACTION];
}

/* Copies the hashes whose mark is as wanted, and counts them. */
static size_t
select_hashes(uint64_t *selected, const uint64_t *hashes, size_t count, const bool *marks,
			  bool wanted)
{
	size_t selected_count = 0;

	for (size_t i = 0; i < count; i++)
		if (marks[i] == wanted)
			selected[selected_count++] = hashes[i];
	return selected_count;
}

/* As ON CONFLICT DO NOTHING does, refuse to act on a key that our snapshot lacks. */
static void
add_under_snapshot(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				   BloomxForesight foresight, bool *is_new)
{
	uint64_t old[BLOOMX_MAX_RESERVATIONS];
	bool found[BLOOMX_MAX_RESERVATIONS];

	claim_step(handle, BLOOMX_ADDED, hashes, count, foresight, is_new);
	count = select_hashes(old, hashes, count, is_new, false);
	if (count > 0)
		probe_snapshot(handle, old, count, found);
	if (memchr(found, false, count))
		bloomx_report_concurrent_change(handle->relid);
}

/* As DELETE does, remove only what our snapshot has, and fail if another has removed it. */
static void
remove_under_snapshot(BloomxHandle *handle, const uint64_t *hashes, size_t count,
					  bool *was_present)
{
	uint64_t present[BLOOMX_MAX_RESERVATIONS];
	bool hits[BLOOMX_MAX_RESERVATIONS];
	ListCell *cell;

	probe_snapshot(handle, hashes, count, was_present);
	count = select_hashes(present, hashes, count, was_present, true);
	claim_step(handle, BLOOMX_REMOVED, present, count, NO_FORESIGHT, hits);
	if (memchr(hits, false, count))
		bloomx_report_concurrent_change(handle->relid);

	/* The key may have been removed and then added again. */
	const BloomxView *view = probe_snapshot(handle, present, 0, hits);

	foreach (cell, view->head.log.foreign_runs)
	{
		const BloomxRun *run = lfirst(cell);

		if (!run->removes || !TransactionIdDidCommit(run->writer))
			continue;
		bloomx_view_probe_foreign(view, run, present, count, hits);
		if (memchr(hits, true, count))
			bloomx_report_concurrent_change(handle->relid);
	}
}

static inline void
claim_at_isolation_level(BloomxHandle *handle, BloomxChange change,
						 const uint64_t *hashes, size_t count, BloomxForesight foresight,
						 bool *changed)
{
	Assert(change != BLOOMX_UNCHANGED && handle->key_type != BLOOMX_KEY_NONE);
	if (!IsolationUsesXactSnapshot())
		claim_step(handle, change, hashes, count, foresight, changed);
	else if (change == BLOOMX_ADDED)
		add_under_snapshot(handle, hashes, count, foresight, changed);
	else
		remove_under_snapshot(handle, hashes, count, changed);
}

static inline void
prefetch_key(const BloomxHandle *handle, uint64_t hash)
{
	bloomx_prefetch_claim(handle->relid, hash);
	if (handle->pending)
		bloomx_pending_prefetch(handle->pending, hash);
}

/*
 * Adds or removes distinct keys, and says for which that changed the table.  It waits for
 * another transaction that is changing one.  Two calls cannot deadlock if each has its
 * keys sorted.
 */
void
bloomx_claim(BloomxHandle *handle, BloomxChange change, const uint64_t *hashes,
			 size_t count, bool *changed)
{
	for (size_t done = 0; done < count; done += BLOOMX_MAX_RESERVATIONS)
		claim_at_isolation_level(handle, change, hashes + done,
								 Min(count - done, BLOOMX_MAX_RESERVATIONS), NO_FORESIGHT,
								 changed + done);
}

/*
 * Looks up keys that are to be claimed one by one, and returns the reading that the
 * answers hold for.  It neither claims nor waits.
 */
uint64
bloomx_foresee_claims(BloomxHandle *handle, const uint64_t *hashes, size_t count,
					  bool *is_present)
{
	BloomxView *view = latest_view(handle);

	for (size_t i = 0; i < Min(count, CLAIMS_AHEAD); i++)
		prefetch_key(handle, hashes[i]);
	bloomx_view_probe(view, hashes, count, is_present);
	return view->reading;
}

/* As bloomx_claim() for the first of the keys, and prepares for those that follow. */
bool
bloomx_claim_foreseen(BloomxHandle *handle, BloomxChange change, const uint64_t *hashes,
					  size_t count, BloomxForesight foresight)
{
	bool changed;

	if (count > CLAIMS_AHEAD)
		prefetch_key(handle, hashes[CLAIMS_AHEAD]);
	claim_at_isolation_level(handle, change, hashes, 1, foresight, &changed);
	return changed;
}

/* Waits until no other transaction is removing any of the keys.  Changes nothing. */
void
bloomx_await_removals(BloomxHandle *handle, const uint64_t *hashes, size_t count)
{
	bool changed[BLOOMX_MAX_RESERVATIONS];

	for (size_t done = 0; done < count; done += BLOOMX_MAX_RESERVATIONS)
		claim_step(handle, BLOOMX_UNCHANGED, hashes + done,
				   Min(count - done, BLOOMX_MAX_RESERVATIONS), NO_FORESIGHT, changed);
}
