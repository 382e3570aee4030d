/*
 * merge.c
 *	  Keeping the log short.
 *
 * There is no background worker, so writers merge the log's runs and fold them into the
 * segments.  If another transaction is at it, the work is left for a later commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"

#include "upkeep/upkeep.h"

/* Every probe asks every run.  While dead rows cannot be reused, fewer merges are better. */
#define MAX_RUNS 8
#define MAX_RUNS_WHILE_HELD 20

/* Every scan of the log passes the dead rows that no manifest hides. */
#define MAX_ROWS_PASSED 64

/* A fold writes a row for each segment, which must be worth it. */
#define MIN_FOLD_HASHES 16384
#define FOLD_HASHES_PER_SEGMENT 128

/* One fold takes no more of the log than this, which bounds its memory. */
#define MAX_FOLD_HASHES ((size_t) 6 * 1024 * 1024)

/* A fold before the commit keeps others from folding, so only a huge transaction does it. */
#define EARLY_FOLD_HASHES ((size_t) 4 * 1024 * 1024)

/* The state of one round of upkeep. */
typedef struct Upkeep
{
	bool is_committing;
	bool has_no_older_readers; /* no snapshot from before now will see its rows */
	BloomxTable table;
	BloomxHead head;
} Upkeep;

/* Call after taking a lock, since its last holder may have committed just before. */
static void
read_latest_head(Upkeep *upkeep)
{
	bloomx_table_refresh(&upkeep->table);
	bloomx_read_head(&upkeep->head, &upkeep->table, BLOOMX_VISIBLE_RUNS);
}

static bool
merge_is_due(const Upkeep *upkeep)
{
	int runs = upkeep->head.log.runs.count;

	return runs > MAX_RUNS && (runs > MAX_RUNS_WHILE_HELD ||
							   !bloomx_space_is_held(&upkeep->table, &upkeep->head));
}

static bool
fold_is_due(const Upkeep *upkeep)
{
	const BloomxHead *head = &upkeep->head;
	size_t hashes = 0;

	for (int i = 0; i < head->log.runs.count; i++)
		hashes +=
			head->log.runs.items[i].is_free ? head->log.runs.items[i].hash_count : 0;
	if (!upkeep->is_committing &&
		(hashes < EARLY_FOLD_HASHES || bloomx_head_is_too_new(head)))
		return false;
	return head->has_metadata &&
		   hashes >= Max(MIN_FOLD_HASHES,
						 (size_t) FOLD_HASHES_PER_SEGMENT * head->layout.segments);
}

static int
largest_first(const void *first, const void *second)
{
	const BloomxRun *a = first, *b = second;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* The runs that can be deleted without waiting, largest first. */
static BloomxRuns
free_runs(const Upkeep *upkeep, bool only_own)
{
	const BloomxRuns *all = &upkeep->head.log.runs;
	BloomxRuns runs = {.items = palloc(all->count * sizeof(BloomxRun))};

	for (int i = 0; i < all->count; i++)
		if (all->items[i].is_free &&
			(!only_own || TransactionIdIsCurrentTransactionId(all->items[i].writer)))
			runs.items[runs.count++] = all->items[i];
	qsort(runs.items, runs.count, sizeof(BloomxRun), largest_first);
	return runs;
}

/*
 * Deletes runs, and returns their sum.  Zeroes go: a claim lasts only while its writer
 * does, and until then others still see the deleted run.
 */
static BloomxCounts
take_runs(const Upkeep *upkeep, const BloomxRun *runs, int count)
{
	BloomxCounts sum = bloomx_sum_runs(runs, count, &(BloomxCounts){0});

	bloomx_counts_prune(&sum, NULL);
	bloomx_delete_runs(&upkeep->table, runs, count);
	return sum;
}

/*
 * Lists the rows of the log that are left.  No lower entry can come later, since we hold
 * BLOOMX_LOCK_APPEND.  Whoever sees the manifest also sees all that has committed by now,
 * so the rows that we leave out are dead to them.
 */
static void
write_manifest(Upkeep *upkeep, int64 entry)
{
	BloomxRow row = {.segment = BLOOMX_HEAD, .bucket = BLOOMX_LOG_BUCKET, .entry = entry};
	BloomxHead now;

	bloomx_table_refresh(&upkeep->table);
	bloomx_read_head(&now, &upkeep->table, BLOOMX_LOG_ENTRIES);
	foreach_ptr (ItemPointerData, tid, now.log.manifests)
		bloomx_delete_row(&upkeep->table, *tid);
	bloomx_set_row_notes(&row, (const uint8 *) now.log.entries.data, now.log.entries.len);
	bloomx_insert_row(&upkeep->table, &row, GetCurrentCommandId(true));
}

/*
 * Appends the outcome of a merge, if any.  A manifest would hide rows from any snapshot
 * of our own that sees it and is older than the one that it goes by.
 */
static void
append_outcome(Upkeep *upkeep, const BloomxCounts *merged)
{
	bloomx_lock(upkeep->table.relid, BLOOMX_LOCK_APPEND, ExclusiveLock);

	int64 entry = bloomx_next_log_entry(&upkeep->table);

	if (merged->size > 0)
		bloomx_insert_counts(&upkeep->table, BLOOMX_HEAD, entry + BLOOMX_LOG_MERGE,
							 upkeep->head.layout.key_type, merged,
							 GetCurrentCommandId(true));
	if (upkeep->has_no_older_readers)
		write_manifest(upkeep, entry + BLOOMX_LOG_MANIFEST);
	bloomx_unlock(upkeep->table.relid, BLOOMX_LOCK_APPEND, ExclusiveLock);
}

/* Until its commit, a transaction must not keep others from merging their runs. */
static bool
try_merge(Upkeep *upkeep)
{
	BloomxRuns runs = merge_is_due(upkeep) ? free_runs(upkeep, !upkeep->is_committing)
										   : (BloomxRuns){0};
	BloomxCounts merged = {0};

	if (runs.count >= 2)
	{
		int first = bloomx_first_to_merge(runs.items, runs.count - 1,
										  runs.items[runs.count - 1].bytes);

		merged = take_runs(upkeep, runs.items + first, runs.count - first);
	}
	else if (!upkeep->head.has_metadata || upkeep->head.log.passed <= MAX_ROWS_PASSED)
		return false;
	append_outcome(upkeep, &merged);
	return true;
}

/* Holding BLOOMX_LOCK_MERGE, folds once if that is due, and then gives that lock up. */
static bool
try_fold(Upkeep *upkeep, bool *has_more)
{
	if (!fold_is_due(upkeep) ||
		!bloomx_try_lock(upkeep->table.relid, BLOOMX_LOCK_FOLD, ExclusiveLock))
		return false;
	read_latest_head(upkeep);
	if (!fold_is_due(upkeep) || !upkeep->head.is_free)
	{
		bloomx_unlock(upkeep->table.relid, BLOOMX_LOCK_FOLD, ExclusiveLock);
		return false;
	}

	BloomxRuns runs = free_runs(upkeep, false);
	int count = 0;

	for (size_t hashes = 0; count < runs.count && hashes < MAX_FOLD_HASHES; count++)
		hashes += runs.items[count].hash_count;
	*has_more = count < runs.count;

	BloomxCounts changes = take_runs(upkeep, runs.items, count);

	append_outcome(upkeep, &(BloomxCounts){0});
	bloomx_unlock(upkeep->table.relid, BLOOMX_LOCK_MERGE, ExclusiveLock);
	bloomx_fold(&upkeep->table, &upkeep->head, changes);
	return true;
}

static void
do_round(Upkeep *upkeep, BloomxHandle *handle)
{
	read_latest_head(upkeep);

	bool has_folded = try_fold(upkeep, &handle->needs_upkeep);
	bool has_merged = !has_folded && try_merge(upkeep);

	if (!has_folded && !(has_merged && upkeep->is_committing))
		bloomx_unlock(upkeep->table.relid, BLOOMX_LOCK_MERGE, ExclusiveLock);
	handle->counts[BLOOMX_COUNT_FOLDS] += has_folded;

	/* The next lookup, and the next round, must see the new rows in place of the old. */
	CommandCounterIncrement();
}

/* Merges or folds the log, if a write has asked for that to be considered. */
void
bloomx_do_upkeep(BloomxHandle *handle, bool is_between_statements)
{
	bool is_committing = bloomx_phase == BLOOMX_COMMITTING;

	/* A merge would drop the claims that we must still find in our own runs. */
	if (!is_committing && handle->pending &&
		bloomx_pending_has_written_claims(handle->pending))
		handle->needs_upkeep = false;

	/* A rollback to a savepoint may have released the lock of that write. */
	while (handle->needs_upkeep &&
		   ConditionalLockRelationOid(handle->relid, RowExclusiveLock) &&
		   bloomx_is_filter_table(handle->relid))
	{
		Upkeep upkeep = {.is_committing = is_committing,
						 .has_no_older_readers =
							 is_committing ||
							 (is_between_statements && !IsolationUsesXactSnapshot())};
		MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("upkeep"));

		handle->needs_upkeep = false;
		bloomx_table_open(&upkeep.table, handle->relid, RowExclusiveLock, NULL);
		if (bloomx_try_lock(handle->relid, BLOOMX_LOCK_MERGE, ExclusiveLock))
			do_round(&upkeep, handle);
		bloomx_table_close(&upkeep.table);
		MemoryContextDelete(MemoryContextSwitchTo(caller));
	}
	handle->needs_upkeep = false;
}
