/*
 * claim.c
 *	  Remembering and forgetting keys so that, of two transactions, only one is told that
 *it did.
 *
 * src/table/README gives the protocol: reserve the keys, look them up in the latest rows,
 * and then either claim them or wait for whoever has.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "calls/claim.h"
#include "calls/probe.h"
#include "statement.h"
#include "table/locks.h"
#include "table/log.h"
#include "table/rights.h"
#include "table/shared.h"
#include "track/feed.h"
#include "track/state.h"

/* Another's reservation lasts for one lookup, and there is no lock to wait on. */
#define RESERVATION_NAP_MICROSECONDS 50

#define CLAIMS_AHEAD 4
#define STEP BLOOMX_MAX_RESERVATIONS

/* Up to STEP distinct keys. */
typedef struct Keys
{
	const uint64_t *hashes;
	size_t count;
	BloomxLookup earlier; /* if there is just one */
	const int64 *amounts; /* to forget, or NULL for all that there is */
} Keys;

/* The answer tells what the table holds, so changing it needs SELECT too. */
static AclMode
rights_for(BloomxAction action)
{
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

static pg_noinline void
read_latest(BloomxHandle *handle)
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

static pg_noinline void
prepare_statement(BloomxHandle *handle, BloomxAction action, BloomxKeyType key_type)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	if (view->viewpoint.statement != bloomx_statement() ||
		view->viewpoint.user != GetUserId())
		handle->claim_rights = ACL_NO_RIGHTS;
	bloomx_check_may_claim(handle->relid, action);
	bloomx_lock_source(handle->relid);
	do
		lock_for_claims(handle, action, key_type);
	while (!(is_still_current(handle) && action == BLOOMX_REMEMBER) &&
		   !try_read_latest(handle));
	handle->claim_rights |= rights_for(action);
	view->viewpoint.statement = bloomx_statement();
	view->viewpoint.user = GetUserId();
}

/* Checks that the caller may change the table, with keys of that type.  Call first. */
void
bloomx_begin_claims(const BloomxClaimant *claimant, BloomxKeyType key_type)
{
	BloomxHandle *handle = claimant->handle;
	const BloomxViewpoint *viewpoint = &handle->views[BLOOMX_FOR_CLAIMS].viewpoint;

	if (unlikely(viewpoint->statement != bloomx_statement() ||
				 viewpoint->user != GetUserId() || handle->is_outdated ||
				 (rights_for(claimant->action) & ~handle->claim_rights)))
		prepare_statement(handle, claimant->action, key_type);
	bloomx_require_key_type(handle, key_type);
}

static inline BloomxView *
latest_view(BloomxHandle *handle)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	if (view->latest == NULL ||
		view->viewpoint.changes != bloomx_changes_announced(handle->relid))
		read_latest(handle);
	return view;
}

static inline bool
has_own_claim(BloomxHandle *handle, uint64 hash)
{
	const BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	return view->mode != BLOOMX_STANDS_ALONE && handle->pending &&
		   bloomx_pending_is_claimed(handle->pending, hash, &view->live);
}

/* Gives the first keys' counts, going by all that has committed and all our own changes. */
static inline void
look_up(const BloomxClaimant *claimant, const Keys *keys, size_t count, int64 *sums)
{
	BloomxHandle *handle = claimant->handle;
	BloomxView *view = latest_view(handle);
	bool forgets = claimant->action == BLOOMX_FORGET;

	if (keys->earlier.reading == view->reading &&
		!(forgets && keys->earlier.is_present) &&
		(handle->pending == NULL ||
		 bloomx_pending_sum(handle->pending, *keys->hashes, InvalidCommandId,
							&view->live) == 0))
		*sums = keys->earlier.is_present;
	else
		bloomx_sum_counts(handle, view, InvalidCommandId, keys->hashes, count,
						  forgets ? BLOOMX_EXACT_SUM : BLOOMX_SIGN_ONLY, sums);
	for (size_t i = 0; !forgets && i < count; i++)
		if (sums[i] <= 0 && has_own_claim(handle, keys->hashes[i]))
			sums[i] = 1;
}

/*
 * Must we wait for the writer of a run that has the key?  A key that seems new may be
 * about to come, and one that is present may be about to be forgotten.  A key whose row
 * is being deleted is still old.  A writer that has ended, as by COMMIT PREPARED, was not
 * announced, and then the wait only makes us read again.
 */
static inline bool
is_dispute(const BloomxView *view, BloomxAction action, int64 sum, const BloomxRun *run,
		   int64 change)
{
	return (sum > 0 ? change < 0 && view->mode != BLOOMX_COUNTS_ROWS
					: action == BLOOMX_REMEMBER) ||
		   !TransactionIdIsInProgress(run->writer);
}

/*
 * How many keys, from the first on, no other transaction's rows dispute.  If that is not
 * all, *writer is the transaction to wait for.
 */
static size_t
count_undisputed(const BloomxClaimant *claimant, const uint64_t *hashes, size_t count,
				 const int64 *sums, TransactionId *writer)
{
	const BloomxView *view = &claimant->handle->views[BLOOMX_FOR_CLAIMS];
	bool in_run[STEP];
	int64 changes[STEP];

	for (int number = 0; number < view->head.log.foreign.count; number++)
	{
		const BloomxRun *run = &view->head.log.foreign.items[number];

		bloomx_view_probe_foreign(view, run, hashes, count, in_run, changes);
		for (size_t i = 0; i < count; i++)
			if (in_run[i] && is_dispute(view, claimant->action, sums[i], run, changes[i]))
			{
				*writer = run->writer;
				count = i;
			}
	}
	return count;
}

/* On a tracked filter the key lasts only if a row with it is stored. */
static inline void
remember(const BloomxClaimant *claimant, uint64 hash)
{
	BloomxHandle *handle = claimant->handle;

	if (handle->views[BLOOMX_FOR_CLAIMS].mode == BLOOMX_STANDS_ALONE)
	{
		bloomx_pending_add(bloomx_handle_pending(handle), hash, BLOOMX_NO_PARTITION, 1);
		return;
	}
	if (claimant->scope == 0 &&
		(handle->scope == 0 || !bloomx_scope_is_open(handle->scope)))
		handle->scope = bloomx_statement_scope();
	bloomx_pending_claim(bloomx_handle_pending(handle), hash,
						 claimant->scope != 0 ? claimant->scope : handle->scope);
}

/* What others add to the count meanwhile stays, so their rows keep the key. */
static void
forget(BloomxHandle *handle, uint64 hash, int64 sum, int64 amount)
{
	if (handle->views[BLOOMX_FOR_CLAIMS].mode == BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" cannot forget a key that a row of its source has",
					   get_rel_name(handle->relid)),
				errhint("Delete the rows, and their key goes with them."));
	if (amount > sum)
		bloomx_report_concurrent_change(handle->relid);
	for (; amount > 0; amount -= PG_INT32_MAX)
		bloomx_pending_add(bloomx_handle_pending(handle), hash, BLOOMX_NO_PARTITION,
						   (int32) -Min(amount, PG_INT32_MAX));
}

/*
 * Deals with keys from the first on until one needs a wait, and returns how many.
 * *rival is then the transaction to wait for, if any.  On entry it is one that has ended.
 */
static size_t
claim_some(const BloomxClaimant *claimant, const Keys *keys, bool *changed,
		   TransactionId *rival)
{
	BloomxHandle *handle = claimant->handle;
	bool forgets = claimant->action == BLOOMX_FORGET;
	int64 sums[STEP];

	bloomx_limit_pending(handle, BLOOMX_MAX_CLAIMS);

	size_t count =
		bloomx_reserve(handle->relid, keys->hashes, keys->count, *rival, rival);
	bool is_claimed = TransactionIdIsValid(*rival);

	look_up(claimant, keys, count + is_claimed, sums);

	/*
	 * As DELETE does not wait for an INSERT, an absent key is not waited for to forget
	 * it.
	 */
	if (is_claimed && forgets && sums[count] <= 0)
	{
		*rival = InvalidTransactionId;
		count++;
	}

	size_t settled = count_undisputed(claimant, keys->hashes, count, sums, rival);

	for (size_t i = 0; i < count; i++)
		changed[i] = i < settled && (sums[i] > 0) == forgets;

	bool is_crowded = bloomx_settle_reservations(changed);

	for (size_t i = 0; i < settled; i++)
		if (changed[i] && forgets)
			forget(handle, keys->hashes[i], sums[i],
				   keys->amounts ? keys->amounts[i] : sums[i]);
		else if (changed[i])
			remember(claimant, keys->hashes[i]);
	if (unlikely(is_crowded || bloomx_occasion() != BLOOMX_TO_MAKE_ROOM))
		bloomx_limit_pending(handle, 0);
	return settled;
}

static void
claim_all(const BloomxClaimant *claimant, Keys keys, bool *changed)
{
	TransactionId rival = InvalidTransactionId;

	while (keys.count > 0)
	{
		size_t step = claim_some(claimant, &keys, changed, &rival);

		if (TransactionIdIsValid(rival))
		{
			XactLockTableWait(rival, NULL, NULL, XLTW_None);

			/* COMMIT PREPARED is not announced. */
			read_latest(claimant->handle);
		}
		else if (step == 0)
			pg_usleep(RESERVATION_NAP_MICROSECONDS);
		CHECK_FOR_INTERRUPTS();
		keys.hashes += step;
		keys.count -= step;
		keys.amounts = keys.amounts ? keys.amounts + step : NULL;
		changed += step;
	}
}

/* Counts under the transaction's own snapshot, with all its changes so far. */
static const BloomxView *
count_in_snapshot(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				  BloomxPrecision precision, int64 *sums)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	BloomxView *view = bloomx_view_for(handle, BLOOMX_FOR_TRANSACTION, snapshot);
	bool found[STEP];

	bloomx_sum_counts(handle, view, InvalidCommandId, hashes, count, precision, sums);
	for (size_t i = 0; i < count; i++)
		found[i] = sums[i] > 0;
	bloomx_note_answers(handle, view, hashes, count, found);
	UnregisterSnapshot(snapshot);
	return view;
}

/* As ON CONFLICT DO NOTHING does, refuse to act on a key that our snapshot lacks. */
static void
remember_under_snapshot(const BloomxClaimant *claimant, Keys keys, bool *is_new)
{
	uint64_t old[STEP];
	int64 sums[STEP];
	size_t count = 0;

	claim_all(claimant, keys, is_new);
	for (size_t i = 0; i < keys.count; i++)
		if (!is_new[i] && !has_own_claim(claimant->handle, keys.hashes[i]))
			old[count++] = keys.hashes[i];
	if (count > 0)
		count_in_snapshot(claimant->handle, old, count, BLOOMX_SIGN_ONLY, sums);
	for (size_t i = 0; i < count; i++)
		if (sums[i] <= 0)
			bloomx_report_concurrent_change(claimant->handle->relid);
}

/* As DELETE does, remove only what our snapshot has, and fail if another has removed it. */
static void
forget_under_snapshot(const BloomxClaimant *claimant, Keys keys, bool *was_present)
{
	BloomxHandle *handle = claimant->handle;
	uint64_t present[STEP];
	int64 sums[STEP];
	bool hits[STEP];
	size_t count = 0;

	count_in_snapshot(handle, keys.hashes, keys.count, BLOOMX_EXACT_SUM, sums);
	for (size_t i = 0; i < keys.count; i++)
	{
		was_present[i] = sums[i] > 0;
		present[count] = keys.hashes[i];
		sums[count] = sums[i];
		count += was_present[i];
	}
	claim_all(claimant, (Keys){present, count, .amounts = sums}, hits);
	if (memchr(hits, false, count))
		bloomx_report_concurrent_change(handle->relid);

	/* The key may have been removed and then added again. */
	const BloomxView *view =
		count_in_snapshot(handle, present, 0, BLOOMX_SIGN_ONLY, sums);

	for (int number = 0; number < view->head.log.foreign.count; number++)
	{
		const BloomxRun *run = &view->head.log.foreign.items[number];

		if (!run->has_negative || !TransactionIdDidCommit(run->writer))
			continue;
		bloomx_view_probe_foreign(view, run, present, count, hits, sums);
		for (size_t i = 0; i < count; i++)
			if (sums[i] < 0)
				bloomx_report_concurrent_change(handle->relid);
	}
}

static inline void
claim_at_isolation_level(const BloomxClaimant *claimant, Keys keys, bool *changed)
{
	if (!IsolationUsesXactSnapshot())
		claim_all(claimant, keys, changed);
	else if (claimant->action == BLOOMX_REMEMBER)
		remember_under_snapshot(claimant, keys, changed);
	else
		forget_under_snapshot(claimant, keys, changed);
}

static inline void
prefetch_key(const BloomxHandle *handle, uint64_t hash)
{
	bloomx_prefetch_claim(handle->relid, hash);
	if (handle->pending)
		bloomx_pending_prefetch(handle->pending, hash);
}

/*
 * Remembers or forgets distinct keys, and says which were new, or were there.  It waits
 * for another transaction that has claimed one.  Two calls cannot deadlock if each has
 * its keys sorted.
 */
void
bloomx_claim(const BloomxClaimant *claimant, const uint64_t *hashes, size_t count,
			 bool *changed)
{
	for (size_t done = 0; done < count; done += STEP)
		claim_at_isolation_level(claimant,
								 (Keys){.hashes = hashes + done,
										.count = Min(count - done, STEP)},
								 changed + done);
}

/*
 * Looks up at most BLOOMX_VIEW_STEP keys that are to be claimed one by one, and returns
 * the reading that the answers hold for.  It neither claims nor waits.
 */
uint64
bloomx_look_ahead(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				  bool *is_present)
{
	BloomxView *view = latest_view(handle);
	int64 sums[BLOOMX_VIEW_STEP];

	for (size_t i = 0; i < Min(count, CLAIMS_AHEAD); i++)
		prefetch_key(handle, hashes[i]);
	memset(sums, 0, count * sizeof(int64));
	bloomx_view_add_counts(view, hashes, count, BLOOMX_SIGN_ONLY, sums);
	for (size_t i = 0; i < count; i++)
		is_present[i] = sums[i] > 0;
	return view->reading;
}

/* As bloomx_claim() for the first of the keys, and prepares for those that follow. */
bool
bloomx_claim_first(const BloomxClaimant *claimant, const uint64_t *hashes, size_t count,
				   BloomxLookup earlier)
{
	bool changed;

	if (count > CLAIMS_AHEAD)
		prefetch_key(claimant->handle, hashes[CLAIMS_AHEAD]);
	claim_at_isolation_level(claimant,
							 (Keys){.hashes = hashes, .count = 1, .earlier = earlier},
							 &changed);
	return changed;
}
