/*
 * cross_check.c
 *	  On a server with assertions, working out each answer again from the catalog and the
 * rows.
 *
 * A second handle starts with no description, view or segment.  It is made anew whenever
 * the statement, the snapshot, the catalog or the table's rows may have changed.
 */
#include "postgres.h"

#ifdef USE_ASSERT_CHECKING

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/lock.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "xact/view.h"

typedef struct BloomxCrossCheck
{
	BloomxHandle fresh;
	bool is_stale;
	uint64 inputs[7];
} CrossCheck;

/*
 * A commit is visible before its invalidations are sent, and keeps its locks until they
 * are.  In between, the catalog rightly differs from what we have kept.
 */
static bool
is_invalidation_due(const BloomxHandle *handle, const BloomxView *view)
{
	const LockData *locks = GetLockStatusData();

	for (int i = 0; i < locks->nelements; i++)
		if (locks->locks[i].locktag.locktag_type == LOCKTAG_TRANSACTION &&
			TransactionIdDidCommit(locks->locks[i].locktag.locktag_field1))
			return true;
	AcceptInvalidationMessages();
	return RecoveryInProgress() || view->generation != handle->description.generation;
}

/* The latest view may be behind for a key that has changed since the caller asked. */
static bool
has_changed(const BloomxHandle *handle, const BloomxView *view, uint64 hash)
{
	BloomxAttempt attempt = {.relid = handle->relid,
							 .hash = hash,
							 .change_number = view->change_number};

	return view->is_latest &&
		   (bloomx_try_key(&attempt) == BLOOMX_KEY_CHANGED ||
			(!view->is_settled && view->contents.head.unseen_writers != NIL) ||
			view->changes[BLOOMX_BULK_CHANGE] !=
				bloomx_changes_to(handle->relid, BLOOMX_BULK_CHANGE));
}

static BloomxView *
fresh_view(BloomxHandle *handle, const BloomxView *view)
{
	bool is_for_claims = view == &handle->latest_view;
	Snapshot snapshot = is_for_claims ? GetActiveSnapshot() : view->snapshot;
	CommandId command = is_for_claims ? GetCurrentCommandId(false) : snapshot->curcid;
	CrossCheck *check = handle->cross_check;
	uint64 inputs[lengthof(check->inputs)] = {bloomx_client_statement(),
											  bloomx_invalidations,
											  bloomx_own_writes.count,
											  Min(command, bloomx_own_writes.seen_from),
											  view->contents.readings * 2 + is_for_claims,
											  is_for_claims
												  ? bloomx_changes_to(handle->relid,
																	  BLOOMX_NEW_RUN)
												  : snapshot->xmax,
											  is_for_claims ? 0 : snapshot->xcnt};

	if (check && memcmp(check->inputs, inputs, sizeof(inputs)) == 0)
		return is_for_claims ? &check->fresh.latest_view : &check->fresh.snapshot_view;
	handle->cross_check = NULL;
	if (check)
		MemoryContextDelete(check->fresh.description.memory);

	MemoryContext memory =
		AllocSetContextCreate(TopTransactionContext, "bloomx cross-check",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);

	check = palloc0(sizeof(CrossCheck));
	check->fresh = (BloomxHandle){.relid = handle->relid,
								  .description = {.filter = handle->relid,
												  .memory = memory,
												  .source = handle->description.source},
								  .emptied_in = handle->emptied_in};
	check->is_stale = bloomx_why_stale(&check->fresh.description) != NULL &&
					  check->fresh.description.why_restoring == NULL;

	BloomxView *fresh =
		is_for_claims ? &check->fresh.latest_view : &check->fresh.snapshot_view;

	if (!check->is_stale)
		bloomx_read_view(&check->fresh, fresh, snapshot);
	memcpy(check->inputs, inputs, sizeof(inputs));
	handle->cross_check = check;
	MemoryContextSwitchTo(caller);
	return fresh;
}

/* Call for prepared keys, whose answers from the view are about to be given. */
void
bloomx_cross_check(BloomxHandle *handle, BloomxView *view, const uint64_t *hashes,
				   size_t count)
{
	BloomxView *fresh = fresh_view(handle, view);
	CrossCheck *check = handle->cross_check;
	const BloomxDescription *kept = &handle->description,
							*new = &check->fresh.description;
	int64 *sums = palloc0(2 * count * sizeof(int64));

	/*
	 * A later row in a table without a stamp leaves the answers for an earlier snapshot
	 * right.
	 */
	bool was_empty = kept->is_guarded && !view->knows_writes;

	Assert(((!check->is_stale || was_empty) && kept->mode == new->mode &&
			kept->source == new->source && kept->is_unique == new->is_unique &&
			kept->is_guarded == new->is_guarded &&
			kept->key_version ==
				new->key_version &&equal(kept->field_types, new->field_types)) ||
		   is_invalidation_due(handle, view));
	fresh->snapshot = view->snapshot;

	/* A probe that has had to move to a later snapshot cannot have that one again. */
	if (!check->is_stale &&
		(view == &handle->latest_view || !(view->is_latest || fresh->is_latest)))
	{
		bloomx_prepare_keys(&check->fresh, fresh, hashes, count);
		bloomx_add_stored_counts(&view->contents, hashes, count, BLOOMX_EXACT_SUM, sums);
		bloomx_add_stored_counts(&fresh->contents, hashes, count, BLOOMX_EXACT_SUM,
								 sums + count);
	}

	/* Bloom bits drop their counts when they are folded. */
	bool has_counts = bloomx_has_whole_hashes(&view->contents.head.layout) &&
					  !view->contents.head.is_legacy && kept->mode == BLOOMX_COUNTS_ROWS;

	for (size_t i = 0; i < count; i++)
		Assert((has_counts ? sums[i] == sums[count + i]
						   : (sums[i] > 0) == (sums[count + i] > 0)) ||
			   has_changed(handle, view, hashes[i]) || is_invalidation_due(handle, view));
	pfree(sums);
}

#endif
