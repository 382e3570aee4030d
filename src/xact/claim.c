/*
 * claim.c
 *	  Changing keys so that only one transaction is told that it did.
 *
 * change_key() shows the protocol, and the README says why it is safe.  All callers have
 * made the filter ready for writing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "xact/claim.h"

#define KEYS_AHEAD 4
#define STEP BLOOMX_CLAIM_STEP

/* Where one commit has outdated a lookup, the next may soon do so again. */
#define KEYS_AFTER_CHANGE 64

static inline void
prefetch_key(const BloomxHandle *handle, uint64_t hash)
{
	bloomx_prefetch_slot(handle->relid, hash);
	if (handle->pending)
		bloomx_pending_prefetch(handle->pending, hash);
}

static inline BloomxPrecision
precision_for(const BloomxClaimant *claimant)
{
	return claimant->action == BLOOMX_FORGET ? BLOOMX_EXACT_SUM : BLOOMX_SIGN_ONLY;
}

/* Looks up at most `count` of the keys, from `first` on, in the latest view. */
static void
look_up(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t first,
		size_t count)
{
	BloomxHandle *handle = claimant->handle;
	BloomxView *view = &handle->latest_view;
	const BloomxHead *head = &view->contents.head;
	const uint64_t *hashes = ahead->hashes + first;

	count = Min(count, ahead->count - first);
	ahead->known = 0;
	memset(ahead->sums + first, 0, count * sizeof(int64));
	bloomx_prepare_keys(handle, view, hashes, count);

	/* The keys were hashed for rows that a trigger of ours has since taken away. */
	if (unlikely(!head->has_metadata ||
				 head->layout.seed != handle->description.layout.seed))
		bloomx_report_concurrent_change(handle->relid);
	bloomx_add_view_counts(handle, view, hashes, count, precision_for(claimant),
						   ahead->sums + first);
	bloomx_find_unseen(&view->contents, hashes, count, ahead->in_unseen_run + first);
	ahead->readings = view->contents.readings;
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
	ahead->snapshot_readings = 0;
	if (count == 1)
		bloomx_prefetch_contents(&claimant->handle->latest_view.contents, *hashes);
	for (size_t i = 0; i < Min(count, KEYS_AHEAD); i++)
		prefetch_key(claimant->handle, hashes[i]);
	bloomx_latest_view(claimant->handle);
	look_up(claimant, ahead, 0, count);
}

/*
 * The count of a key that has been looked up, with all our own changes, in those
 * partitions.
 */
static int64
count_in(BloomxHandle *handle, uint64 hash, const BloomxLiveSet *partitions)
{
	BloomxContents *contents = &handle->latest_view.contents;
	BloomxLiveSum total = {partitions, 0};

	bloomx_visit_stored(contents, hash, bloomx_add_if_live, &total);
	bloomx_pending_visit(handle->pending, hash, InvalidCommandId, &contents->live,
						 bloomx_add_if_live, &total);
	return total.sum;
}

/*
 * A new row is also checked against a partition that is being detached.  Older snapshots
 * can still write that through its parent, and pg_dump restores it as attached.
 */
static inline int64
count_of(const BloomxClaimant *claimant, const BloomxLookahead *ahead, size_t place)
{
	BloomxHandle *handle = claimant->handle;
	BloomxContents *contents = &handle->latest_view.contents;
	uint64_t hash = ahead->hashes[place];

	if (unlikely(handle->description.reserved.set) &&
		claimant->action == BLOOMX_INSERT_ROW)
		return count_in(handle, hash, handle->description.reserved.set);

	int64 sum =
		bloomx_pending_sum(handle->pending, hash, InvalidCommandId, &contents->live);

	/* A stored sum that is only known to be above zero cannot be added to. */
	if (likely(sum == 0))
		return ahead->sums[place];
	bloomx_add_stored_counts(contents, &hash, 1, precision_for(claimant), &sum);
	return sum;
}

/* Does a filter that counts rows have the key only in a partition that is being detached? */
bool
bloomx_is_in_leaving_partition(BloomxHandle *handle, uint64_t hash)
{
	if (handle->description.reserved.set == NULL || handle->pending == NULL)
		return false;
	bloomx_prepare_keys(handle, bloomx_latest_view(handle), &hash, 1);
	return count_in(handle, hash, handle->latest_view.contents.live.set) <= 0;
}

static void
find_open_scope(BloomxTally tally, void *is_claimed)
{
	*(bool *) is_claimed |= tally.count == 0 && tally.partition <= PG_UINT32_MAX &&
							bloomx_scope_is_open((BloomxScope) tally.partition);
}

/* A row that uses up a written claim is in a newer run, or in a pending change. */
static inline bool
has_own_claim(BloomxHandle *handle, uint64 hash)
{
	BloomxContents *contents = &handle->latest_view.contents;
	BloomxOwnClaim claim =
		bloomx_pending_find_claim(handle->pending, hash, &contents->live);
	bool is_claimed = claim == BLOOMX_CLAIMED;

	if (unlikely(claim == BLOOMX_ASK_THE_LOG))
		bloomx_visit_own_run(contents, hash, find_open_scope, &is_claimed);
	return is_claimed;
}

/* Has the key a claim of ours that no row has used up? */
bool
bloomx_has_claimed(BloomxHandle *handle, uint64_t hash)
{
	if (bloomx_pending_ends_with_claim(bloomx_handle_pending(handle), hash))
		return true;
	bloomx_latest_view(handle);
	return has_own_claim(handle, hash);
}

/*
 * Must we wait for another transaction that is changing the key?
 *
 *	 the key is   we want to   the filter            so we
 *	 absent       forget       is of any kind        go on, as DELETE does beside INSERT
 *	 absent       add          is of any kind        wait, since the key may be coming
 *	 present      do either    is unique             wait, as an index does
 *	 present      do either    only counts rows      go on, until a delete has committed
 *	 present      do either    does not count rows   wait, if the other may forget it
 */
static inline bool
must_wait(const BloomxClaimant *claimant, int64 sum, bool other_may_forget)
{
	const BloomxDescription *filter = &claimant->handle->description;

	if (sum <= 0)
		return claimant->action != BLOOMX_FORGET;
	return filter->is_unique || (filter->mode != BLOOMX_COUNTS_ROWS && other_may_forget);
}

/* The writer of an unseen run that we must wait for, or that has ended since we read it. */
static TransactionId
find_unseen_writer(const BloomxClaimant *claimant, uint64_t hash, int64 sum)
{
	const BloomxHead *head = &claimant->handle->latest_view.contents.head;

	foreach_ptr (const BloomxUnseenRun, run, head->log.unseen)
	{
		bool in_run;
		BloomxKeyChange change;

		bloomx_probe_unseen(run, &head->layout, &hash, 1, &in_run, &change);
		if (in_run && (must_wait(claimant, sum, change.subtracts) ||
					   !TransactionIdIsInProgress(run->writer)))
			return run->writer;
	}
	return InvalidTransactionId;
}

/* This is the wait for a row's lock, with its wait event, timeouts and deadlock check. */
static void
wait_for(BloomxHandle *handle, BloomxAttempt *attempt, TransactionId other)
{
	handle->counts[BLOOMX_COUNT_WAITS] += TransactionIdIsInProgress(other);
	bloomx_unlock_last_slot(attempt);
	XactLockTableWait(other, NULL, NULL, XLTW_None);
	attempt->ended = other;
	handle->latest_view.is_valid = false;

	/* The other may have attached or dropped a partition too. */
	AcceptInvalidationMessages();
}

/*
 * Tries the key in the claim table.  If it is then ours, this records the claim at once,
 * so that a rollback finds the key to release.  On false, wait or look again and repeat.
 */
static inline bool
try_key(BloomxHandle *handle, BloomxAttempt *attempt, bool waits, BloomxScope scope)
{
	bloomx_pending_reserve(handle->pending);

	BloomxSlotOutcome outcome = bloomx_try_key(attempt);

	if (outcome == BLOOMX_KEY_HELD && waits)
		wait_for(handle, attempt, attempt->holder);
	else if (outcome == BLOOMX_KEY_CHANGED)
		handle->latest_view.is_valid = false;
	else if (outcome == BLOOMX_GROUP_FULL)
		bloomx_lock_last_slot(attempt);
	else
	{
		if (attempt->takes)
			bloomx_pending_claim(handle->pending, attempt->hash, scope,
								 outcome == BLOOMX_KEY_TAKEN);
		return true;
	}
	return false;
}

/* Writing before a claim, and not after it, lets a row take over that claim's entry. */
static inline void
begin_attempt(BloomxHandle *handle)
{
	bloomx_handle_pending(handle);
	if (unlikely(bloomx_holds_too_many_keys()))
		bloomx_write_all_pending();
}

/* Call once the key's change, if any, is pending. */
static inline void
end_attempt(BloomxHandle *handle, BloomxAttempt *attempt)
{
	if (unlikely(attempt->has_last_slot))
	{
		bloomx_write_all_pending();
		bloomx_unlock_last_slot(attempt);
	}
	bloomx_limit_pending(handle);
}

/* What others add to the count meanwhile stays, so their rows keep the key. */
static void
forget(BloomxHandle *handle, uint64 hash, int64 sum, int64 amount)
{
	if (handle->description.mode == BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" cannot forget a key that a row of its source has",
					   get_rel_name(handle->relid)),
				errhint("Delete the rows, and their key goes with them."));
	if (amount > sum)
		bloomx_report_concurrent_change(handle->relid);
	for (; amount > 0; amount -= BLOOMX_MAX_CHANGE)
		bloomx_pending_add(handle->pending, hash, BLOOMX_NO_PARTITION,
						   (int32) -Min(amount, BLOOMX_MAX_CHANGE),
						   GetCurrentCommandId(true));
}

/*
 * Adds or removes one key, and says whether it did.  `amount` is how much of its count to
 * forget, or 0 for all.  Nothing is held while we wait, so every wait is one for a lock.
 */
static inline bool
change_key(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t place,
		   int64 amount)
{
	BloomxHandle *handle = claimant->handle;
	BloomxAttempt attempt = {.relid = handle->relid, .hash = ahead->hashes[place]};
	BloomxAction action = claimant->action;

	/* On a tracked filter, the key lasts only if a row with it is stored. */
	bool only_claims =
		action == BLOOMX_REMEMBER && handle->description.mode != BLOOMX_STANDS_ALONE;
	BloomxScope scope = !only_claims           ? 0
						: claimant->scope != 0 ? claimant->scope
											   : bloomx_statement_scope();
	int64 sum;

	if (place + KEYS_AHEAD < ahead->count)
		prefetch_key(handle, ahead->hashes[place + KEYS_AHEAD]);
	begin_attempt(handle);
	for (uint64 first_reading = handle->latest_view.contents.readings;;)
	{
		CHECK_FOR_INTERRUPTS();

		/* 1. Look the key up in the rows, which may have been read some time ago. */
		BloomxView *view = bloomx_latest_view(handle);

		if (unlikely(ahead->readings != view->contents.readings || place >= ahead->known))
			look_up(claimant, ahead, place, KEYS_AFTER_CHANGE);
		sum = count_of(claimant, ahead, place);
		attempt.takes = (sum > 0) == (action == BLOOMX_FORGET);
		if (only_claims && attempt.takes && has_own_claim(handle, attempt.hash))
		{
			attempt.takes = false;
			break;
		}

		/* 2. Wait for a change that was in the log by then, and had not committed. */
		TransactionId writer = unlikely(ahead->in_unseen_run[place])
								   ? find_unseen_writer(claimant, attempt.hash, sum)
								   : InvalidTransactionId;

		if (TransactionIdIsValid(writer))
		{
			wait_for(handle, &attempt, writer);
			continue;
		}

		/*
		 * 3. Ask the claim table about any later change.  An answer that changes nothing
		 * only has to be true at some time in this call, or a busy key could keep us here
		 * for ever.
		 */
		bool waits = attempt.takes || must_wait(claimant, sum, true);

		attempt.change_number = !waits && view->contents.readings != first_reading
									? PG_UINT64_MAX
									: view->change_number;
		if (!try_key(handle, &attempt, waits, scope))
			continue;
		if (!ahead->in_unseen_run[place])
			bloomx_cross_check(handle, view, &attempt.hash, 1);
		break;
	}
	if (TransactionIdIsValid(attempt.ended))
		bloomx_check_not_doomed(handle->relid);
	if (attempt.takes && action == BLOOMX_FORGET)
		forget(handle, attempt.hash, sum, amount > 0 ? amount : sum);
	else if (attempt.takes && !only_claims && action != BLOOMX_RESERVE)
		bloomx_pending_add(handle->pending, attempt.hash, claimant->partition, 1,
						   action == BLOOMX_INSERT_ROW ? claimant->command
													   : GetCurrentCommandId(true));
	if (action == BLOOMX_REMEMBER || action == BLOOMX_RESERVE)
		handle->counts[attempt.takes ? BLOOMX_COUNT_REMEMBERED : BLOOMX_COUNT_SKIPPED]++;
	end_attempt(handle, &attempt);
	return attempt.takes;
}

/* Counts under the transaction's own snapshot, with all its changes so far. */
static void
count_in_snapshot(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				  BloomxPrecision precision, int64 *sums)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	bloomx_count_keys(handle, bloomx_snapshot_view(handle, GetActiveSnapshot()),
					  InvalidCommandId, hashes, count, precision, sums);
	PopActiveSnapshot();
}

/* Asks the snapshot about the old keys from `first` on that we have not changed. */
static void
look_up_in_snapshot(BloomxHandle *handle, BloomxLookahead *ahead, size_t first)
{
	const BloomxContents *latest = &handle->latest_view.contents;
	uint64_t old[STEP];
	int64 sums[STEP];
	size_t count = 0;

	for (size_t i = first; i < ahead->count; i++)
	{
		old[count] = ahead->hashes[i];
		ahead->in_snapshot[i] = ahead->sums[i] > 0 &&
								bloomx_pending_sum(handle->pending, old[count],
												   InvalidCommandId, &latest->live) == 0;
		count += ahead->in_snapshot[i];
	}
	count_in_snapshot(handle, old, count, BLOOMX_SIGN_ONLY, sums);
	for (size_t i = ahead->count; i-- > first;)
		ahead->in_snapshot[i] = ahead->in_snapshot[i] && sums[--count] > 0;
	ahead->snapshot_readings = latest->readings;
}

/* As ON CONFLICT DO NOTHING does, refuse to act on a key that our snapshot lacks. */
static void
check_old_key(BloomxHandle *handle, BloomxLookahead *ahead, size_t place)
{
	const BloomxContents *latest = &bloomx_latest_view(handle)->contents;
	int64 sum = 1;

	if (has_own_claim(handle, ahead->hashes[place]))
		return;
	if (ahead->snapshot_readings != latest->readings)
		look_up_in_snapshot(handle, ahead, place);
	if (!ahead->in_snapshot[place] ||
		bloomx_pending_sum(handle->pending, ahead->hashes[place], InvalidCommandId,
						   &latest->live) != 0)
		count_in_snapshot(handle, &ahead->hashes[place], 1, BLOOMX_SIGN_ONLY, &sum);
	if (sum <= 0)
		bloomx_report_concurrent_change(handle->relid);
}

typedef struct Forgotten
{
	const BloomxHandle *handle;
	const uint64_t *hashes;
	size_t count;
	const bool *was_present;
} Forgotten;

static void
check_run_keeps(const BloomxUnseenRun *run, void *arg)
{
	const Forgotten *keys = arg;
	BloomxKeyChange changes[STEP];
	bool in_run[STEP];

	if (!bloomx_may_subtract(run) || !TransactionIdDidCommit(run->writer))
		return;
	bloomx_probe_unseen(run, &keys->handle->snapshot_view.contents.head.layout,
						keys->hashes, keys->count, in_run, changes);
	for (size_t i = 0; i < keys->count; i++)
		if (keys->was_present[i] && changes[i].subtracts)
			bloomx_report_concurrent_change(keys->handle->relid);
}

/* A key that we have just forgotten may have been removed and then added again. */
static void
check_not_removed(BloomxHandle *handle, const uint64_t *hashes, size_t count,
				  const bool *was_present)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	bloomx_snapshot_view(handle, GetActiveSnapshot());
	bloomx_visit_unseen_runs(handle, check_run_keeps,
							 &(Forgotten){handle, hashes, count, was_present});
	PopActiveSnapshot();
}

/*
 * Remembers or forgets some of the keys that were looked up, and says of each whether it
 * was new, or was there.  They are distinct.  Two calls cannot deadlock if each has them
 * sorted.
 */
void
bloomx_claim_keys(const BloomxClaimant *claimant, BloomxLookahead *ahead, size_t first,
				  size_t count, bool *changed)
{
	BloomxHandle *handle = claimant->handle;
	const uint64_t *hashes = ahead->hashes + first;
	bool uses_snapshot =
		IsolationUsesXactSnapshot() && claimant->action != BLOOMX_INSERT_ROW;
	bool forgets_seen = uses_snapshot && claimant->action == BLOOMX_FORGET;
	int64 seen[STEP];

	/*
	 * As DELETE does, remove only what our snapshot has, and fail if another has removed
	 * it.
	 */
	if (forgets_seen)
		count_in_snapshot(handle, hashes, count, BLOOMX_EXACT_SUM, seen);
	for (size_t i = 0; i < count; i++)
	{
		changed[i] = (!forgets_seen || seen[i] > 0) &&
					 change_key(claimant, ahead, first + i, forgets_seen ? seen[i] : 0);
		if (forgets_seen && changed[i] != (seen[i] > 0))
			bloomx_report_concurrent_change(handle->relid);
		if (uses_snapshot && !forgets_seen && !changed[i])
			check_old_key(handle, ahead, first + i);
	}
	if (forgets_seen && memchr(changed, true, count))
		check_not_removed(handle, hashes, count, changed);
}

/*
 * Counts a row of a unique filter's source, unless its key is taken.  Like an index, it
 * goes by the latest rows at every isolation level.
 */
bool
bloomx_insert_unique(const BloomxClaimant *claimant, uint64_t hash)
{
	BloomxHandle *handle = claimant->handle;
	BloomxLookahead ahead;
	bool is_new = true;

	/* The query's condition may just have found the key to be new. */
	if (handle->description.reserved.set == NULL &&
		bloomx_pending_ends_with_claim(bloomx_handle_pending(handle), hash))
	{
		bloomx_pending_add(handle->pending, hash, claimant->partition, 1,
						   claimant->command);
		bloomx_limit_pending(handle);
		return true;
	}
	bloomx_look_ahead(claimant, &ahead, &hash, 1);
	bloomx_claim_keys(claimant, &ahead, 0, 1, &is_new);
	return is_new;
}

/*
 * The same for a deleted row, whose key is held so that others wait to see whether it
 * becomes free.  It looks nothing up, so duplicates can be deleted while the filter is
 * stale.
 */
void
bloomx_delete_unique(const BloomxClaimant *claimant, uint64_t hash)
{
	BloomxHandle *handle = claimant->handle;
	BloomxAttempt attempt = {.relid = handle->relid,
							 .hash = hash,
							 .change_number = PG_UINT64_MAX,
							 .takes = true};

	begin_attempt(handle);
	while (!try_key(handle, &attempt, true, 0))
		CHECK_FOR_INTERRUPTS();
	bloomx_pending_add(handle->pending, hash, claimant->partition, -1, claimant->command);
	end_attempt(handle, &attempt);
}
