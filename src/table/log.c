/*
 * log.c
 *	  Writing a transaction's changes to the log.
 *
 * A transaction appends one run, however many keys it has, unless they outgrow its memory.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/locks.h"
#include "table/log.h"
#include "table/serializable.h"
#include "table/upkeep.h"

/* Pending changes are written at so many, unless their claims force that earlier. */
#define MAX_PENDING ((size_t) 1024 * 1024)

/* Reading the log to consider upkeep would double the cost of a small commit. */
#define SMALL_RUN_HASHES 64
#define SMALL_RUNS_BETWEEN_UPKEEP 4

/*
 * The entry for a new run, above every row that some transaction can see.  The caller
 * holds BLOOMX_LOCK_APPEND until it has inserted its rows.
 */
int64
bloomx_next_log_entry(const BloomxTable *table, Snapshot snapshot)
{
	int64 highest = bloomx_highest_entry(table, snapshot, BLOOMX_HEAD, BLOOMX_LOG_BUCKET);

	if (highest < 0 || highest > PG_INT64_MAX / 2)
		bloomx_report_damage(RelationGetRelid(table->relation),
							 "A row of its log has an impossible number.");
	return (highest / BLOOMX_LOG_KINDS + 1) * BLOOMX_LOG_KINDS;
}

/* Turns counts of hashes, which own their arrays, into the form that is stored. */
BloomxCounts
bloomx_sorted_routes(const BloomxLayout *layout, BloomxCounts hashes)
{
	for (size_t i = 0; i < hashes.size; i++)
		hashes.hashes[i] = bloomx_route_of(layout, hashes.hashes[i]);
	bloomx_counts_sort(&hashes);
	return hashes;
}

/* Leaves the batch sorted and summed. */
static void
append(BloomxHandle *handle, const BloomxTable *table, const BloomxLayout *layout,
	   BloomxBatch *batch)
{
	BloomxCounts *counts = &batch->counts;

	*counts = bloomx_sorted_routes(layout, *counts);
	if (bloomx_occasion() == BLOOMX_TO_COMMIT)
		bloomx_counts_prune(counts, NULL);
	if (counts->size == 0)
		return;
	bloomx_lock(handle->relid, BLOOMX_LOCK_APPEND, ExclusiveLock);

	Snapshot latest = bloomx_latest_snapshot(handle->relid, CurrentResourceOwner);
	int64 entry = bloomx_next_log_entry(table, latest);

	bloomx_insert_counts(table, BLOOMX_HEAD, entry, layout->key_type, counts,
						 batch->command);
	bloomx_unlock(handle->relid, BLOOMX_LOCK_APPEND, ExclusiveLock);
	UnregisterSnapshot(latest);
	bloomx_routes_to_hashes(layout, counts->hashes, counts->size);
	handle->needs_upkeep |= counts->size > SMALL_RUN_HASHES ||
							entry / BLOOMX_LOG_KINDS % SMALL_RUNS_BETWEEN_UPKEEP == 0;
}

static void
write_batches(BloomxHandle *handle, const BloomxTable *table, List *batches)
{
	BloomxHead head = {.has_metadata = true, .layout = handle->layout};
	ListCell *cell;

	/* Without metadata, we have truncated the table since the changes were made. */
	if (handle->is_outdated || handle->key_type == BLOOMX_KEY_NONE)
		bloomx_peek_head(&head, table);
	if (!head.has_metadata)
		return;
	GetCurrentCommandId(true);
	foreach (cell, batches)
		append(handle, table, &head.layout, lfirst(cell));
	bloomx_handle_written(handle);
	foreach (cell, batches)
		bloomx_check_readers(table, &((BloomxBatch *) lfirst(cell))->counts);
}

/*
 * Appends the pending changes of a subtransaction to the log, and leaves them pending.
 * It must be the current one, or the parent of one that is about to commit.
 */
void
bloomx_write_pending(BloomxHandle *handle, SubTransactionId first)
{
	BloomxTable table;

	if (bloomx_pending_count(handle->pending) == 0 || bloomx_is_dropped(handle->relid))
		return;

	MemoryContext caller =
		MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "bloomx log",
													ALLOCSET_DEFAULT_SIZES));
	List *batches = bloomx_pending_batches(handle->pending, bloomx_occasion(), first);

	if (batches != NIL)
	{
		bloomx_table_open(&table, handle->relid, RowExclusiveLock);
		write_batches(handle, &table, batches);
		bloomx_table_close(&table);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	if (bloomx_occasion() == BLOOMX_TO_MAKE_ROOM)
		bloomx_pending_keep_claims(handle->pending, first);
}

/* Moves the current subtransaction's pending changes to the log. */
void
bloomx_flush_pending(BloomxHandle *handle)
{
	bloomx_write_pending(handle, GetCurrentSubTransactionId());
	bloomx_pending_drop_written(handle->pending, GetCurrentSubTransactionId());
	handle->unwritable = bloomx_pending_count(handle->pending);
}

/*
 * Writes the pending changes if there are too many, or if the commit has already written
 * the others.  Those of enclosing subtransactions must stay, and do not count again.
 */
void
bloomx_limit_pending(BloomxHandle *handle)
{
	bool goes_on = bloomx_occasion() == BLOOMX_TO_MAKE_ROOM;

	if (likely(goes_on &&
			   bloomx_pending_count(handle->pending) <= handle->unwritable + MAX_PENDING))
		return;
	bloomx_flush_pending(handle);
	if (goes_on)
		bloomx_do_upkeep(handle, false);
}

/* Changes a count without a claim, as tracking does.  The table must be laid out. */
void
bloomx_add_count(BloomxHandle *handle, uint64_t hash, uint64 partition, int32 count)
{
	bloomx_pending_add(bloomx_handle_pending(handle), hash, partition, count);
	bloomx_limit_pending(handle);
}
