/*
 * merge.c
 *	  Keeping the log short.
 *
 * There is no background worker, so writers merge the log's runs and fold them into the
 * segments.  If another transaction is at it, the work is left for a later commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lock.h"

#include "upkeep/upkeep.h"

/* Every probe asks every run.  While dead rows cannot be reused, fewer merges are better. */
#define MAX_RUNS 8
#define MAX_RUNS_WHILE_HELD 20

/* Every scan of the log passes the dead rows that no manifest hides. */
#define MAX_ROWS_PASSED 64

/* A fold writes a row for each segment, and every connection opens them all again. */
#define MIN_FOLD_HASHES 16384
#define FOLD_HASHES_PER_SEGMENT 512

/* So few runs of so few hashes cost a probe no more than they would in the segments. */
#define MAX_UNFOLDED_RUNS 2
#define MAX_UNFOLDED_HASHES 262144

/*
 * A fold reads each of its runs once for each pass, so it takes no more of the log than
 * this.
 */
#define MAX_FOLD_HASHES ((size_t) 128 * 1024 * 1024)

/*
 * A transaction cannot use the space of its own dead rows again.  So before its commit it
 * merges only runs that are too small to matter.  It folds only once its own lookups have
 * so many hashes or runs to ask, and then keeps others from folding.
 */
#define MAX_EARLY_MERGED_HASHES 8192
#define EARLY_FOLD_HASHES ((size_t) 32 * 1024 * 1024)
#define EARLY_FOLD_RUNS 512

/* The state of one round of upkeep. */
typedef struct Upkeep
{
	BloomxHandle *handle;
	bool is_ending;            /* the transaction commits or prepares */
	bool has_no_older_readers; /* no snapshot from before now will see its rows */
	BloomxTable table;
	int64 number; /* for the rows that it adds to the log */
	BloomxHead head;
} Upkeep;

/*
 * Call after taking a lock, since its last holder may have committed just before.  The
 * entries include those of lower rows that are still to come.
 */
static void
read_latest_head(Upkeep *upkeep)
{
	StringInfoData announced;

	initStringInfo(&announced);
	bloomx_list_announced(upkeep->table.relid, &announced);
	bloomx_table_refresh(&upkeep->table);
	bloomx_read_head(&upkeep->head, &upkeep->table, BLOOMX_ENTRIES_TOO);
	if (!upkeep->head.is_legacy)
		appendBinaryStringInfo(&upkeep->head.log.entries, announced.data, announced.len);
}

/* A key that has counts in many partitions weighs as much as that many keys. */
static bool
fold_is_due(const Upkeep *upkeep)
{
	const BloomxHead *head = &upkeep->head;
	size_t hashes = 0;

	for (const BloomxRun *run = head->log.runs.items;
		 run < head->log.runs.items + head->log.runs.count; run++)
		hashes += run->is_free
					  ? Max(run->hash_count, run->bytes / (2 * BLOOMX_BYTES_PER_HASH))
					  : 0;
	if (!upkeep->is_ending &&
		(!upkeep->handle->has_looked_up ||
		 (hashes < EARLY_FOLD_HASHES && head->log.runs.count < EARLY_FOLD_RUNS) ||
		 bloomx_head_is_too_new(head)))
		return false;
	if (head->log.runs.count <= MAX_UNFOLDED_RUNS && hashes <= MAX_UNFOLDED_HASHES)
		return false;
	return head->has_metadata && !head->is_legacy && head->is_free &&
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
free_runs(const Upkeep *upkeep, bool only_own_and_small)
{
	const BloomxRuns *all = &upkeep->head.log.runs;
	BloomxRuns runs = {.items = palloc(all->count * sizeof(BloomxRun))};

	for (const BloomxRun *run = all->items; run < all->items + all->count; run++)
		if (run->is_free &&
			(!only_own_and_small || (TransactionIdIsCurrentTransactionId(run->writer) &&
									 run->hash_count <= MAX_EARLY_MERGED_HASHES)))
			runs.items[runs.count++] = *run;
	qsort(runs.items, runs.count, sizeof(BloomxRun), largest_first);
	return runs;
}

/*
 * Lists the lower rows of the log, apart from the runs that we have deleted.  Whoever sees
 * the manifest also sees all that had committed when we read the head, so the rows that we
 * leave out are dead to them.
 */
static void
write_manifest(Upkeep *upkeep, const BloomxRuns *deleted, bool has_outcome)
{
	BloomxLog *log = &upkeep->head.log;
	BloomxRow row = {.segment = BLOOMX_HEAD,
					 .bucket = BLOOMX_LOG_BUCKET,
					 .entry = upkeep->number + BLOOMX_LOG_MANIFEST};
	size_t count = log->entries.len / sizeof(uint64), gone_count = deleted->count,
		   size = 0;
	uint64_t *entries = palloc((count + log->runs.count + 1) * sizeof(uint64));
	uint64_t *gone = palloc((gone_count + 1) * sizeof(uint64));

	memcpy(entries, log->entries.data, log->entries.len);
	for (int i = 0; i < log->runs.count; i++)
		entries[count++] = log->runs.items[i].entry;
	if (has_outcome)
		entries[count++] = upkeep->number + BLOOMX_LOG_MERGE;
	for (int i = 0; i < deleted->count; i++)
		gone[i] = deleted->items[i].entry;
	gone[gone_count++] = upkeep->number;

	uint64_t *left = palloc(count * sizeof(uint64));
	uint8 *notes = palloc(count * sizeof(uint64));

	count = bloomx_merge_difference(entries, bloomx_sort_unique(entries, count), gone,
									bloomx_sort_unique(gone, gone_count), left);
	for (size_t i = bloomx_lower_bound(left, count, row.entry); i-- > 0;
		 size += sizeof(uint64))
		bloomx_store64(notes + size, left[i]);
	foreach_ptr (ItemPointerData, tid, log->manifests)
		bloomx_delete_row(&upkeep->table, *tid);
	bloomx_set_row_notes(&row, notes, size);
	bloomx_insert_row(&upkeep->table, &row, GetCurrentCommandId(true));
}

/*
 * Replaces runs by their sum, if that is given.  A manifest would hide rows from any
 * snapshot of our own that sees it and is older than the one that it goes by.
 */
static void
replace_runs(Upkeep *upkeep, const BloomxRuns *runs, const BloomxCounts *sum)
{
	bloomx_delete_runs(&upkeep->table, runs->items, runs->count);
	if (sum->size > 0)
		bloomx_insert_counts(&upkeep->table, BLOOMX_HEAD,
							 upkeep->number + BLOOMX_LOG_MERGE,
							 upkeep->head.layout.key_type, sum,
							 GetCurrentCommandId(true));
	if (upkeep->has_no_older_readers)
		write_manifest(upkeep, runs, sum->size > 0);
}

/*
 * Until its commit, a transaction must not keep others from merging their runs.  Zeroes
 * go: a claim lasts only while its writer does, and until then others still see the
 * deleted run.
 */
static void
try_merge(Upkeep *upkeep)
{
	BloomxRuns runs = free_runs(upkeep, !upkeep->is_ending);
	bool is_due =
		runs.count > MAX_RUNS && (runs.count > MAX_RUNS_WHILE_HELD ||
								  !bloomx_space_is_held(&upkeep->table, &upkeep->head));

	if (!is_due &&
		(!upkeep->head.has_metadata || upkeep->head.log.passed <= MAX_ROWS_PASSED))
		return;

	/* Nobody else can hold a conflicting mode while we have ours. */
	if (upkeep->is_ending)
		bloomx_lock(upkeep->table.relid, BLOOMX_LOCK_MERGE, RowExclusiveLock);

	int first = is_due ? bloomx_first_to_merge(runs.items, runs.count - 1,
											   runs.items[runs.count - 1].bytes)
					   : runs.count;

	runs = (BloomxRuns){runs.count - first, runs.items + first};

	BloomxCounts merged = bloomx_sum_part(runs.items, runs.count, 0, 0);

	bloomx_counts_prune(&merged, NULL);
	replace_runs(upkeep, &runs, &merged);
}

/* If a fold is due and nobody is at it, deletes the runs for it and returns them. */
static BloomxRuns
take_runs_to_fold(Upkeep *upkeep)
{
	if (!fold_is_due(upkeep) ||
		!bloomx_try_lock(upkeep->table.relid, BLOOMX_LOCK_FOLD, ExclusiveLock))
		return (BloomxRuns){0};
	read_latest_head(upkeep);
	if (!fold_is_due(upkeep))
	{
		bloomx_unlock(upkeep->table.relid, BLOOMX_LOCK_FOLD, ExclusiveLock);
		return (BloomxRuns){0};
	}

	BloomxRuns all = free_runs(upkeep, false), taken = {.items = all.items};

	for (size_t hashes = 0; taken.count < all.count && hashes < MAX_FOLD_HASHES;)
		hashes += all.items[taken.count++].hash_count;
	upkeep->handle->needs_upkeep = taken.count < all.count;
	replace_runs(upkeep, &taken, &(BloomxCounts){0});
	return taken;
}

/* Others can merge newer runs as soon as ours are deleted, and so during a fold. */
static void
do_round(Upkeep *upkeep)
{
	Oid relid = upkeep->handle->relid;

	bloomx_table_open(&upkeep->table, relid, RowExclusiveLock, NULL);
	upkeep->number =
		bloomx_begin_append(&upkeep->table, 0,
							!bloomx_knows_log_end(&upkeep->handle->description));
	if (upkeep->is_ending)
		bloomx_log_has_grown(relid, true);
	read_latest_head(upkeep);
	upkeep->handle->description.has_copied_rows &= upkeep->head.is_copied;

	BloomxRuns taken = take_runs_to_fold(upkeep);

	if (taken.count == 0 && !upkeep->head.is_legacy)
		try_merge(upkeep);
	bloomx_end_append();
	bloomx_unlock(relid, BLOOMX_LOCK_MERGE, ShareUpdateExclusiveLock);
	if (taken.count > 0)
		bloomx_fold(&upkeep->table, &upkeep->head, &taken);
	upkeep->handle->counts[BLOOMX_COUNT_FOLDS] += taken.count > 0;
	bloomx_table_close(&upkeep->table);

	/* The next lookup, and the next round, must see the new rows in place of the old. */
	CommandCounterIncrement();
}

/* Merges or folds the log, if a write has asked for that to be considered. */
void
bloomx_do_upkeep(BloomxHandle *handle, bool is_between_statements)
{
	bool is_ending = bloomx_phase != BLOOMX_RUNNING;
	LOCKTAG tag;

	if (!handle->needs_upkeep)
		return;
	handle->new_runs = 0;

	/* A merge would drop the claims that we must still find in our own runs. */
	if (!is_ending && handle->pending &&
		bloomx_pending_has_written_claims(handle->pending))
		handle->needs_upkeep = false;

	/*
	 * A rollback to a savepoint that has released the writer's lock has undone our writes.
	 * Taking it again would make others wait for a transaction that has changed nothing.
	 */
	SET_LOCKTAG_RELATION(tag, MyDatabaseId, handle->relid);
	while (handle->needs_upkeep && bloomx_lock_is_held(&tag, RowExclusiveLock) &&
		   bloomx_is_filter_table(handle->relid) &&
		   bloomx_try_lock(handle->relid, BLOOMX_LOCK_MERGE, ShareUpdateExclusiveLock))
	{
		MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("upkeep"));

		handle->needs_upkeep = false;
		do_round(&(Upkeep){.handle = handle,
						   .is_ending = is_ending,
						   .has_no_older_readers =
							   is_ending ||
							   (is_between_statements && !IsolationUsesXactSnapshot())});
		MemoryContextDelete(MemoryContextSwitchTo(caller));
	}
	handle->needs_upkeep = false;
}
