/*
 * log.c
 *	  Writing a transaction's changes to the log, and keeping the log short.
 *
 * A transaction appends one run, however many keys it has.  There is no background
 * worker, so writers also merge the runs and fold them into the segments.  That upkeep
 * never waits: if another transaction is at it, it is left for the next commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/claim.h"
#include "table/create.h"
#include "table/fold.h"
#include "table/log.h"
#include "table/serializable.h"
#include "table/shared.h"

/* Every probe asks every run.  While dead rows cannot be reused, fewer merges matter
 * more. */
#define MAX_RUNS 8
#define MAX_RUNS_WHILE_HELD 20

/* A fold writes a row for each segment, which must be worth it. */
#define MIN_FOLD_HASHES 16384
#define FOLD_HASHES_PER_SEGMENT 128

/* A fold before the commit keeps others from folding, so only a huge transaction does
 * one. */
#define EARLY_FOLD_HASHES ((size_t) 4 * 1024 * 1024)

/* The state of one write or one round of upkeep. */
typedef struct Work
{
	MemoryContext caller;
	BloomxTable table;
	Snapshot snapshot;
	BloomxHead head;
} Work;

/* False if this transaction has dropped the table. */
static bool
begin_work(Work *work, BloomxHandle *handle)
{
	if (get_rel_relkind(handle->relid) == '\0')
		return false;
	work->caller =
		MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "bloomx log",
													ALLOCSET_DEFAULT_SIZES));
	work->snapshot = NULL;
	bloomx_table_open(&work->table, handle->relid, RowExclusiveLock);
	return true;
}

static void
read_latest_head(Work *work)
{
	UnregisterSnapshot(work->snapshot);
	work->snapshot = bloomx_latest_snapshot(RelationGetRelid(work->table.relation),
											CurrentResourceOwner);
	bloomx_read_head(&work->head, &work->table, work->snapshot, BLOOMX_VISIBLE_RUNS);
}

static void
end_work(Work *work)
{
	bloomx_table_close(&work->table);
	UnregisterSnapshot(work->snapshot);
	MemoryContextDelete(MemoryContextSwitchTo(work->caller));
}

static bool
merge_is_due(const Work *work, int more_runs)
{
	int runs = work->head.log.count + more_runs;

	return runs > MAX_RUNS && (runs > MAX_RUNS_WHILE_HELD ||
							   !bloomx_space_is_held(&work->table, &work->head));
}

static bool
fold_is_due(const Work *work, size_t more_hashes)
{
	const BloomxHead *head = &work->head;
	size_t hashes = more_hashes;

	for (int i = 0; i < head->log.count; i++)
		hashes += head->log.runs[i].hash_count;
	if (!bloomx_is_committing() &&
		(hashes < EARLY_FOLD_HASHES || bloomx_head_is_too_new(head)))
		return false;
	return head->has_metadata &&
		   (head->layout.version < BLOOMX_LAYOUT_VERSION ||
			hashes >= Max(MIN_FOLD_HASHES,
						  (size_t) FOLD_HASHES_PER_SEGMENT * head->layout.segments));
}

/* Returns whether upkeep is due afterwards. */
static bool
append_batches(Work *work, List *batches)
{
	const BloomxLayout *layout = &work->head.layout;
	size_t hashes = 0;
	ListCell *cell;

	foreach (cell, batches)
	{
		const BloomxBatch *batch = lfirst(cell);
		BloomxChanges changes = bloomx_changes_in(layout, batch);

		hashes += bloomx_change_count(&changes);
		if (bloomx_change_count(&changes) > 0)
			bloomx_append_changes(&work->table, &work->head.log, layout->key_type,
								  &changes, batch->command);
	}
	return merge_is_due(work, list_length(batches)) || fold_is_due(work, hashes);
}

static void
append(Work *work, BloomxHandle *handle, List *batches)
{
	/* Without metadata, the table has been emptied since the changes were made. */
	GetCurrentCommandId(true);
	bloomx_lock(&work->table, BLOOMX_LOCK_APPEND, ExclusiveLock);
	read_latest_head(work);
	if (work->head.has_metadata)
		handle->needs_upkeep = append_batches(work, batches);
	bloomx_unlock(&work->table, BLOOMX_LOCK_APPEND, ExclusiveLock);
	bloomx_handle_written(handle);
}

/*
 * A key without a claim must not be overridden by a removal that never saw it.  While
 * nobody is removing keys, there is none.  Otherwise the first copy makes later removals
 * wait for us, and the second follows those that had begun.
 */
static void
append_unclaimed(Work *work, BloomxHandle *handle, List *batches)
{
	bool is_alone = bloomx_try_lock(&work->table, BLOOMX_LOCK_FORGET, ShareLock);
	ListCell *cell;

	append(work, handle, batches);
	if (is_alone)
		bloomx_unlock(&work->table, BLOOMX_LOCK_FORGET, ShareLock);
	if (is_alone || !work->head.has_metadata)
		return;
	foreach (cell, batches)
		bloomx_await_removals(handle, ((BloomxBatch *) lfirst(cell))->added,
							  ((BloomxBatch *) lfirst(cell))->added_count);
	append(work, handle, batches);
}

/* Appends the current subtransaction's pending changes to the log. */
void
bloomx_write_pending(BloomxHandle *handle)
{
	ListCell *cell;
	Work work;

	if (bloomx_pending_count(handle->pending) == 0 || !begin_work(&work, handle))
		return;

	List *batches = bloomx_pending_batches(handle->pending, bloomx_is_committing());

	if (handle->has_unclaimed)
		append_unclaimed(&work, handle, batches);
	else
		append(&work, handle, batches);
	foreach (cell, batches)
		bloomx_check_readers(&work.table, lfirst(cell));
	bloomx_pending_drop_written(handle->pending);

	/* At a commit the claims end all at once, a moment later. */
	foreach (cell, batches)
	{
		const BloomxBatch *batch = lfirst(cell);

		if (bloomx_is_committing())
			break;
		bloomx_release_claims(handle->relid, batch->added, batch->added_count);
		bloomx_release_claims(handle->relid, batch->removed, batch->removed_count);
	}
	end_work(&work);
}

/* Until its commit, a transaction must not keep others from merging their runs. */
static bool
may_merge(const BloomxRun *run)
{
	return run->is_free &&
		   (bloomx_is_committing() || TransactionIdIsCurrentTransactionId(run->writer));
}

/* Merges the newest runs of the longest stretch that has no gap. */
static void
merge_runs(const Work *work)
{
	const BloomxChain *log = &work->head.log;
	int start = 0, end = 0;

	for (int first = 0, next = 0; next < log->count; next++)
	{
		if (!may_merge(&log->runs[next]))
			first = next + 1;
		else if (log->runs[next].follows_gap)
			first = next;
		if (next + 1 - first >= end - start)
		{
			start = first;
			end = next + 1;
		}
	}
	if (end - start < 2)
		return;
	start += bloomx_first_to_merge(log->runs + start, end - start - 1,
								   log->runs[end - 1].bytes);

	BloomxChanges changes =
		bloomx_changes_of(log->runs + start, end - start, &(BloomxChanges){0});

	bloomx_replace_runs(&work->table, log, start, end, work->head.layout.key_type,
						&changes);
}

/* Holding BLOOMX_LOCK_MERGE, folds once if that is due and nobody else is at it. */
static bool
try_fold(Work *work)
{
	if (!fold_is_due(work, 0) ||
		!bloomx_try_lock(&work->table, BLOOMX_LOCK_FOLD, ExclusiveLock))
		return false;

	/* The lock's last holder may have committed since the head was read. */
	read_latest_head(work);
	if (!fold_is_due(work, 0) || !work->head.is_free)
	{
		bloomx_unlock(&work->table, BLOOMX_LOCK_FOLD, ExclusiveLock);
		return false;
	}

	BloomxChanges changes = bloomx_take_log(&work->table, &work->head);

	bloomx_unlock(&work->table, BLOOMX_LOCK_MERGE, ExclusiveLock);
	bloomx_fold(&work->table, &work->head, &changes);
	return true;
}

/* Merges or folds the log, if the last write found that due. */
void
bloomx_do_upkeep(BloomxHandle *handle)
{
	Work work;

	while (handle->needs_upkeep && begin_work(&work, handle))
	{
		handle->needs_upkeep = false;
		if (bloomx_try_lock(&work.table, BLOOMX_LOCK_MERGE, ExclusiveLock))
		{
			read_latest_head(&work);
			if (try_fold(&work))
				handle->needs_upkeep = bloomx_log_exceeds_one_fold(&work.head);
			else
			{
				if (merge_is_due(&work, 0))
					merge_runs(&work);
				if (!bloomx_is_committing())
					bloomx_unlock(&work.table, BLOOMX_LOCK_MERGE, ExclusiveLock);
			}
			bloomx_handle_written(handle);
		}
		end_work(&work);
	}
}

/*
 * Writes the pending changes if there are more than `limit`.  Those of enclosing
 * subtransactions cannot be written yet, and do not count a second time.
 */
void
bloomx_limit_pending(BloomxHandle *handle, size_t limit)
{
	if (handle->pending == NULL ||
		likely(bloomx_pending_count(handle->pending) <= limit && !bloomx_is_committing()))
		return;
	if (limit > 0 && !bloomx_is_committing() &&
		bloomx_pending_count(handle->pending) <= handle->unwritable + limit)
		return;
	bloomx_write_pending(handle);
	handle->unwritable = bloomx_pending_count(handle->pending);
	if (bloomx_is_committing())
		return;
	bloomx_do_upkeep(handle);

	/* What is not yet worth doing in the middle of a transaction may be at its end. */
	handle->needs_upkeep = true;
}

/* Adds a key without a claim, as tracking does.  It checks no rights, and tells nothing. */
void
bloomx_add_key(BloomxHandle *handle, BloomxKeyType key_type, uint64_t hash)
{
	if (unlikely(!handle->is_locked || handle->is_outdated))
		bloomx_handle_lock(handle, AccessShareLock);
	if (unlikely(handle->key_type == BLOOMX_KEY_NONE))
		bloomx_lay_out(handle, key_type);
	bloomx_require_key_type(handle, key_type);
	bloomx_pending_add(bloomx_handle_pending(handle), hash, BLOOMX_ADDED);
	handle->has_unclaimed = true;
	bloomx_limit_pending(handle, BLOOMX_MAX_PENDING);
}
