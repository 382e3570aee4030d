/*
 * log.c
 *	  Writing a transaction's changes to the log.
 *
 * A transaction appends one run, however many keys it has, unless they outgrow its memory
 * or its share of the claim table.  It has had a writer's lock since its first change, so
 * its commit, which no statement_timeout covers, waits for nothing.
 */
#include "postgres.h"

#include "access/xact.h"

#include "xact/claim.h"

/* Before its commit, a transaction considers upkeep after so many runs. */
#define RUNS_BETWEEN_EARLY_UPKEEP 32

/* Leaves the batch sorted and summed. */
static void
append(BloomxHandle *handle, const BloomxTable *table, const BloomxLayout *layout,
	   BloomxBatch *batch)
{
	BloomxCounts *counts = &batch->counts;

	*counts = bloomx_sorted_routes(layout, *counts);
	if (bloomx_phase == BLOOMX_COMMITTING)
		bloomx_counts_prune(counts, NULL);
	if (counts->size == 0)
		return;

	BloomxDescription *description = &handle->description;
	uint64 generation = description->generation;
	int64 entry =
		bloomx_begin_append(table, counts->size, !bloomx_knows_log_end(description));

	bloomx_insert_counts(table, BLOOMX_HEAD, entry, layout->key_type, counts,
						 batch->command);
	bloomx_end_append();
	bloomx_routes_to_hashes(layout, counts->hashes, counts->size);
	if (description->is_guarded && !description->has_copied_rows &&
		description->layout.key_type != BLOOMX_KEY_NONE)
		description->appended_in = generation + 1;
	handle->has_worked_early |= bloomx_phase == BLOOMX_RUNNING;
	handle->needs_upkeep |= ++handle->new_runs >= RUNS_BETWEEN_EARLY_UPKEEP;
}

static void
write_pending(BloomxHandle *handle)
{
	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("log"));
	List *batches = bloomx_pending_batches(handle->pending, bloomx_phase);
	BloomxHead head = {.has_metadata = true, .layout = handle->description.layout};
	bool knows_layout =
		handle->description.is_read && head.layout.key_type != BLOOMX_KEY_NONE;
	BloomxTable table = {0};

	/* We may have dropped or truncated the table since the changes were made. */
	if (batches != NIL && (knows_layout || bloomx_is_filter_table(handle->relid)))
	{
		bloomx_table_open(&table, handle->relid, RowExclusiveLock, NULL);
		if (!knows_layout)
			bloomx_read_head(&head, &table, BLOOMX_NO_LOG);
		foreach_ptr (BloomxBatch, batch, head.has_metadata ? batches : NIL)
			append(handle, &table, &head.layout, batch);

		/* The changes leave the pending ones, so the next lookup must see their run. */
		CommandCounterIncrement();
	}
	bloomx_pending_written(handle->pending);

	/* The runs have been counted by now, so a reader that we miss here will find them. */
	foreach_ptr (BloomxBatch, batch, table.relation ? batches : NIL)
		bloomx_check_readers(&table, &batch->counts);
	if (table.relation)
		bloomx_table_close(&table);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Moves the pending changes of all tables to their logs, and releases what keys it can. */
void
bloomx_write_all_pending(void)
{
	foreach_ptr (BloomxHandle, handle, bloomx_handles)
		if (handle->pending)
			write_pending(handle);
	bloomx_note_keys_written();
}

/*
 * Writes the pending changes if there are too many, or if the commit has written the
 * others.
 */
void
bloomx_limit_pending(BloomxHandle *handle)
{
	if (unlikely(bloomx_phase != BLOOMX_RUNNING ||
				 bloomx_pending_is_full(handle->pending)))
		write_pending(handle);
}
