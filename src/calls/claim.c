/*
 * claim.c
 *	  Remembering and forgetting keys, so that only one transaction is told it did.
 *
 * src/table/README gives the protocol: look a key up in the latest rows, and then either
 * claim it or wait for whoever has.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "calls/claim.h"
#include "calls/probe.h"
#include "table/log.h"
#include "table/serializable.h"
#include "table/shared.h"

#define CLAIMS_AHEAD 4
#define STEP BLOOMX_CLAIM_STEP

/* Where one commit has outdated a lookup, the next may soon do so again. */
#define KEYS_AFTER_CHANGE 64

static inline BloomxView *
latest_view(BloomxHandle *handle)
{
	BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	if (view->latest == NULL ||
		view->viewpoint.changes != bloomx_changes_announced(handle->relid))
		bloomx_read_latest(handle);
	return view;
}

static inline bool
has_own_claim(BloomxHandle *handle, uint64 hash)
{
	const BloomxView *view = &handle->views[BLOOMX_FOR_CLAIMS];

	return view->mode != BLOOMX_STANDS_ALONE && handle->pending &&
		   bloomx_pending_is_claimed(handle->pending, hash, &view->live);
}

static inline void
prefetch_key(const BloomxHandle *handle, uint64_t hash)
{
	bloomx_prefetch_claim(handle->relid, hash);
	if (handle->pending)
		bloomx_pending_prefetch(handle->pending, hash);
}

static inline BloomxPrecision
precision_for(const BloomxClaimant *claimant)
{
	return claimant->action == BLOOMX_FORGET ? BLOOMX_EXACT_SUM : BLOOMX_SIGN_ONLY;
}

/* Looks up at most `count` of the keys, from `first` on, in the view as it is. */
static void
look_up(const BloomxClaimant *claimant, BloomxView *view, BloomxLookahead *ahead,
		size_t first, size_t count)
{
	const uint64_t *hashes = ahead->hashes + first;
	bool in_run[STEP];
	int64 changes[STEP];
	ListCell *cell;

	count = Min(count, ahead->count - first);
	ahead->known = 0;
	memset(ahead->sums + first, 0, count * sizeof(int64));
	memset(ahead->is_foreign + first, false, count);
	bloomx_view_add_counts(view, hashes, count, precision_for(claimant),
						   ahead->sums + first);
	foreach (cell, view->head.log.foreign)
	{
		bloomx_probe_foreign(lfirst(cell), &view->head.layout, hashes, count, in_run,
							 changes);
		for (size_t i = 0; i < count; i++)
			ahead->is_foreign[first + i] |= in_run[i];
	}
	ahead->reading = view->reading;
	ahead->known = first + count;
}

/* Looks up keys that are to be claimed in that order.  It neither claims nor waits. */
void
bloomx_look_ahead(const BloomxClaimant *claimant, BloomxLookahead *ahead,
				  const uint64_t *hashes, size_t count)
{
	Assert(count <= STEP);
	ahead->hashes = hashes;
	ahead->count = count;
	for (size_t i = 0; i < Min(count, CLAIMS_AHEAD); i++)
		prefetch_key(claimant->handle, hashes[i]);
	look_up(claimant, latest_view(claimant->handle), ahead, 0, count);
}

/* The key's count, going by all that has committed and all our own changes. */
static inline int64
count_of(const BloomxClaimant *claimant, BloomxView *view, const BloomxLookahead *ahead,
		 size_t place)
{
	BloomxPending *pending = claimant->handle->pending;
	int64 sum = pending ? bloomx_pending_sum(pending, ahead->hashes[place],
											 InvalidCommandId, &view->live)
						: 0;

	if (likely(sum == 0))
		return ahead->sums[place];
	bloomx_view_add_counts(view, &ahead->hashes[place], 1, precision_for(claimant), &sum);
	return sum;
}

/*
 * The writer of a run that may change the answer, if any.  A key that seems new may be
 * about to come, and one that is present may be about to be forgotten.  A key whose row
 * is being deleted is still old, unless it is unique.  A writer that has ended, as by
 * COMMIT PREPARED, was not announced, and then the wait only makes us read again.
 */
static TransactionId
find_rival(const BloomxView *view, BloomxAction action, uint64_t hash, int64 sum)
{
	ListCell *cell;

	foreach (cell, view->head.log.foreign)
	{
		const BloomxForeignRun *run = lfirst(cell);
		bool in_run;
		int64 change;

		bloomx_probe_foreign(run, &view->head.layout, &hash, 1, &in_run, &change);
		if (in_run && ((sum > 0 ? view->is_unique ||
									  (change < 0 && view->mode != BLOOMX_COUNTS_ROWS)
								: action != BLOOMX_FORGET) ||
					   !TransactionIdIsInProgress(run->writer)))
			return run->writer;
	}
	return InvalidTransactionId;
}

/* On a tracked filter the key lasts only if a row with it is stored. */
static inline void
remember(const BloomxClaimant *claimant, uint64 hash)
{
	BloomxHandle *handle = claimant->handle;

	if (handle->views[BLOOMX_FOR_CLAIMS].mode == BLOOMX_STANDS_ALONE ||
		claimant->action == BLOOMX_INSERT_ROW)
	{
		bloomx_pending_add(bloomx_handle_pending(handle), hash, claimant->partition, 1);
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

/* This is the wait for a row's lock, with its wait event, timeouts and deadlock check. */
static void
await_end(BloomxHandle *handle, BloomxAttempt *attempt, TransactionId rival)
{
	handle->counts[BLOOMX_COUNT_WAITS] += TransactionIdIsInProgress(rival);
	bloomx_unlock_last_slot(attempt);
	XactLockTableWait(rival, NULL, NULL, XLTW_None);
	attempt->ended = rival;
	attempt->has_version = false;
}

/* COMMIT PREPARED is not announced, so the rows are read again in any case. */
static void
wait_for(BloomxHandle *handle, BloomxAttempt *attempt, TransactionId rival)
{
	await_end(handle, attempt, rival);
	bloomx_read_latest(handle);
	bloomx_check_not_doomed(handle->relid);
}

static inline bool
is_ours(BloomxClaimOutcome outcome, const BloomxAttempt *attempt)
{
	return likely(outcome == BLOOMX_GRANTED) ||
		   (outcome == BLOOMX_HELD &&
			TransactionIdIsCurrentTransactionId(attempt->holder));
}

/*
 * Goes on until the key is ours to change, or needs no change, and gives its count.
 * Nothing is held while the key is looked up, so every wait is one for a lock.  As DELETE
 * does not wait for an INSERT, an absent key is not waited for to forget it.
 */
static inline int64
settle(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t place,
	   BloomxAttempt *attempt)
{
	BloomxHandle *handle = claimant->handle;
	bool forgets = claimant->action == BLOOMX_FORGET;

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();

		BloomxView *view = latest_view(handle);

		if (unlikely(ahead->reading != view->reading || place >= ahead->known))
			look_up(claimant, view, ahead, place, KEYS_AFTER_CHANGE);

		int64 sum = count_of(claimant, view, ahead, place);
		TransactionId rival = InvalidTransactionId;

		if (claimant->action == BLOOMX_REMEMBER && sum <= 0 &&
			has_own_claim(handle, attempt->hash))
		{
			attempt->takes = false;
			return sum;
		}
		if (ahead->is_foreign[place])
			rival = find_rival(view, claimant->action, attempt->hash, sum);
		attempt->takes = (sum > 0) == forgets;
		attempt->changes = view->viewpoint.changes;
		if (TransactionIdIsValid(rival))
		{
			wait_for(handle, attempt, rival);
			continue;
		}
		if (!attempt->takes &&
			(forgets || (view->mode == BLOOMX_COUNTS_ROWS && !view->is_unique)))
			return sum;

		BloomxClaimOutcome outcome = bloomx_try_claim(attempt);

		if (is_ours(outcome, attempt))
			return sum;
		if (outcome == BLOOMX_HELD)
			wait_for(handle, attempt, attempt->holder);
		else if (outcome == BLOOMX_NEEDS_LAST_SLOT)
			bloomx_lock_last_slot(attempt);
	}
}

/* Doing this before a claim, and not after, lets a row take over that claim's entry. */
static inline void
make_room_for_claim(void)
{
	if (likely(!bloomx_claims_exceed_share()))
		return;
	bloomx_write_claims();
	bloomx_do_all_upkeep();
}

/* Call once the key's change, if any, is pending. */
static inline void
end_attempt(BloomxHandle *handle, BloomxAttempt *attempt)
{
	if (unlikely(attempt->has_last_slot))
	{
		bloomx_write_claims();
		bloomx_unlock_last_slot(attempt);
	}
	if (attempt->takes)
		bloomx_limit_pending(handle);
}

/* `amount` is how much of its count to forget, or 0 for all. */
static inline bool
change_key(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t place,
		   int64 amount)
{
	BloomxHandle *handle = claimant->handle;
	BloomxAttempt attempt = {.relid = handle->relid, .hash = ahead->hashes[place]};

	if (place + CLAIMS_AHEAD < ahead->count)
		prefetch_key(handle, ahead->hashes[place + CLAIMS_AHEAD]);

	make_room_for_claim();

	int64 sum = settle(claimant, ahead, place, &attempt);

	if (attempt.takes && claimant->action == BLOOMX_FORGET)
		forget(handle, attempt.hash, sum, amount > 0 ? amount : sum);
	else if (attempt.takes)
		remember(claimant, attempt.hash);
	if (claimant->action == BLOOMX_REMEMBER)
		handle->counts[attempt.takes ? BLOOMX_COUNT_REMEMBERED : BLOOMX_COUNT_SKIPPED]++;
	end_attempt(handle, &attempt);
	return attempt.takes;
}

/* Counts under the transaction's own snapshot, with all its changes so far. */
static void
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
}

/* As ON CONFLICT DO NOTHING does, refuse to act on a key that our snapshot lacks. */
static void
check_old_keys(BloomxHandle *handle, const uint64_t *hashes, size_t count,
			   const bool *is_new)
{
	uint64_t old[STEP];
	int64 sums[STEP];
	size_t old_count = 0;

	for (size_t i = 0; i < count; i++)
		if (!is_new[i] && !has_own_claim(handle, hashes[i]))
			old[old_count++] = hashes[i];
	if (old_count > 0)
		count_in_snapshot(handle, old, old_count, BLOOMX_SIGN_ONLY, sums);
	for (size_t i = 0; i < old_count; i++)
		if (sums[i] <= 0)
			bloomx_report_concurrent_change(handle->relid);
}

/* A key that we have just forgotten may have been removed and then added again. */
static void
check_not_removed(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				  const bool *was_present)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	const BloomxView *view = bloomx_view_for(handle, BLOOMX_FOR_CONFLICTS, snapshot);
	int64 changes[STEP];
	bool in_run[STEP];
	ListCell *cell;

	foreach (cell, view->head.log.foreign)
	{
		const BloomxForeignRun *run = lfirst(cell);

		if (!bloomx_may_subtract(run) || !TransactionIdDidCommit(run->writer))
			continue;
		bloomx_probe_foreign(run, &view->head.layout, hashes, count, in_run, changes);
		for (size_t i = 0; i < count; i++)
			if (was_present[i] && changes[i] < 0)
				bloomx_report_concurrent_change(handle->relid);
	}
	UnregisterSnapshot(snapshot);
}

/* Claims some of the keys that were looked up.  Under REPEATABLE READ they are distinct. */
static inline void
claim_keys(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t first,
		   size_t count, bool *changed)
{
	BloomxHandle *handle = claimant->handle;
	const uint64_t *hashes = ahead->hashes + first;
	int64 sums[STEP];

	if (!IsolationUsesXactSnapshot() || claimant->action == BLOOMX_REMEMBER)
	{
		for (size_t i = 0; i < count; i++)
			changed[i] = change_key(claimant, ahead, first + i, 0);
		if (IsolationUsesXactSnapshot())
			check_old_keys(handle, hashes, count, changed);
		return;
	}

	/*
	 * As DELETE does, remove only what our snapshot has, and fail if another has removed
	 * it.
	 */
	count_in_snapshot(handle, hashes, count, BLOOMX_EXACT_SUM, sums);
	for (size_t i = 0; i < count; i++)
	{
		changed[i] = sums[i] > 0;
		if (changed[i] && !change_key(claimant, ahead, first + i, sums[i]))
			bloomx_report_concurrent_change(handle->relid);
	}
	if (memchr(changed, true, count))
		check_not_removed(handle, hashes, count, changed);
}

/* Remembers or forgets one of the keys, and says whether it was new, or was there. */
bool
bloomx_claim_one(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t place)
{
	bool changed;

	claim_keys(claimant, ahead, place, 1, &changed);
	return changed;
}

/* The same for distinct keys.  Two calls cannot deadlock if each has its keys sorted. */
void
bloomx_claim(const BloomxClaimant *claimant, const uint64_t *hashes, size_t count,
			 bool *changed)
{
	BloomxLookahead ahead;

	for (size_t done = 0; done < count; done += STEP)
	{
		bloomx_look_ahead(claimant, &ahead, hashes + done, Min(count - done, STEP));
		claim_keys(claimant, &ahead, 0, ahead.count, changed + done);
	}
}

/*
 * Counts a row of a unique filter's source, unless its key is taken.  Like an index, it
 * goes by the latest rows at every isolation level.  The handle must be ready for writing.
 */
bool
bloomx_insert_unique(BloomxHandle *handle, uint64_t hash, uint64 partition)
{
	BloomxClaimant claimant = {.handle = handle,
							   .action = BLOOMX_INSERT_ROW,
							   .partition = partition};
	BloomxLookahead ahead;

	/* The query's condition has just found the key to be new. */
	if (handle->pending && bloomx_pending_ends_with_claim(handle->pending, hash))
	{
		bloomx_add_count(handle, hash, partition, 1);
		return true;
	}
	bloomx_begin_claims(&claimant, handle->key_type);
	bloomx_look_ahead(&claimant, &ahead, &hash, 1);
	return change_key(&claimant, &ahead, 0, 0);
}

/*
 * The same for a deleted row.  Its claim makes others wait to see whether the key becomes
 * free.  It looks nothing up, so duplicates can be deleted while the filter is stale.
 */
void
bloomx_delete_unique(BloomxHandle *handle, uint64_t hash, uint64 partition)
{
	BloomxAttempt attempt = {.relid = handle->relid, .hash = hash, .takes = true};

	make_room_for_claim();
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		attempt.changes = bloomx_changes_announced(handle->relid);

		BloomxClaimOutcome outcome = bloomx_try_claim(&attempt);

		if (is_ours(outcome, &attempt))
			break;
		if (outcome == BLOOMX_HELD)
			await_end(handle, &attempt, attempt.holder);
		else if (outcome == BLOOMX_NEEDS_LAST_SLOT)
			bloomx_lock_last_slot(&attempt);
	}
	bloomx_pending_add(bloomx_handle_pending(handle), hash, partition, -1);
	end_attempt(handle, &attempt);
}
