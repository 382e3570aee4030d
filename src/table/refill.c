/*
 * refill.c
 *	  Replacing all the keys of a filter table, and giving it its first rows.
 *
 * Until the transaction commits, others probe the old keys, and nobody folds.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/fold.h"
#include "table/locks.h"
#include "table/refill.h"
#include "table/serializable.h"
#include "table/verify.h"
#include "table/walk.h"
#include "value/value.h"

static bool
sees_all_rows_of(Relation relation, Snapshot snapshot, Snapshot other)
{
	TupleTableSlot *row = table_slot_create(relation, NULL);
	TableScanDesc scan = bloomx_table_beginscan(relation, other);
	bool sees_all = true;

	while (sees_all && table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		sees_all = table_tuple_satisfies_snapshot(relation, row, snapshot);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	return sees_all;
}

/*
 * Says that the filter is being filled from a table as the latest snapshot sees it.  If
 * the transaction's own snapshot sees other rows, its later probes would not match those.
 */
void
bloomx_note_rows_read(BloomxHandle *handle, Relation relation, Snapshot snapshot)
{
	if (!IsolationUsesXactSnapshot() ||
		handle->outran_snapshot_in != InvalidSubTransactionId)
		return;

	Snapshot own = RegisterSnapshot(GetTransactionSnapshot());

	own->curcid = snapshot->curcid;
	if (!sees_all_rows_of(relation, own, snapshot) ||
		!sees_all_rows_of(relation, snapshot, own))
		handle->outran_snapshot_in = GetCurrentSubTransactionId();
	UnregisterSnapshot(own);
}

typedef enum Deletion
{
	DAMAGED_ROWS,
	ALL_BUT_STAMPS
} Deletion;

/* Rows are taken from the heap and their content is not trusted.  Returns how many. */
static int64
delete_rows(const BloomxTable *table, Snapshot snapshot, Deletion deletion)
{
	TupleTableSlot *slot = table_slot_create(table->relation, NULL);
	TableScanDesc scan = bloomx_table_beginscan(table->relation, snapshot);
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bloomx row", ALLOCSET_DEFAULT_SIZES);
	int64 deleted = 0;
	BloomxRow row;

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(memory);

		CHECK_FOR_INTERRUPTS();
		bloomx_read_columns(slot, &row);

		bool is_stamp =
			row.segment == BLOOMX_STAMPS ||
			(row.segment == BLOOMX_HEAD && row.bucket == BLOOMX_MARKER_BUCKET);

		if (deletion == DAMAGED_ROWS ? !is_stamp && !bloomx_row_is_sound(&row)
									 : !is_stamp || !bloomx_row_is_sound(&row))
		{
			bloomx_delete_row(table, row.tid);
			deleted++;
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(memory);
	}
	MemoryContextDelete(memory);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	return deleted;
}

static void
take_snapshot(BloomxRefill *refill)
{
	UnregisterSnapshot(refill->snapshot);
	CommandCounterIncrement();
	refill->snapshot =
		bloomx_latest_snapshot(refill->handle->relid, CurrentResourceOwner);
}

static bool
has_sound_metadata(const BloomxRefill *refill)
{
	bool is_sound = false;
	BloomxScan scan;
	BloomxRow row;

	bloomx_scan_begin(&scan, &refill->table, refill->snapshot, BLOOMX_HEAD);
	bloomx_scan_from(&scan, BLOOMX_MARKER_BUCKET - 1, PG_INT64_MAX);
	while (bloomx_scan_next(&scan, &row))
		if (row.state != BLOOMX_ROW_FOREIGN)
		{
			is_sound = bloomx_row_is_sound(&row);
			break;
		}
	bloomx_scan_end(&scan);
	return is_sound;
}

/* Collects the keys that are not in Bloom bits.  False if a row of a segment is missing. */
static bool
collect_old_keys(BloomxRefill *refill, const BloomxLiveSet *live)
{
	uint64 checksums = 0;
	bool has_bases = true;
	BloomxWalk walk;

	bloomx_walk_begin(&walk, &refill->table, refill->snapshot, &refill->old);
	while (bloomx_walk_next(&walk))
	{
		BloomxCounts keys = bloomx_walk_counts(&walk);

		bloomx_counts_keep_present(&keys, live);
		bloomx_routes_to_hashes(&refill->old.layout, keys.hashes, keys.size);
		bloomx_load_hashes(&refill->load, keys.hashes, keys.size);
		for (int i = 0; i < walk.segment.runs.count; i++)
			checksums += walk.segment.runs.items[i].checksum;
		has_bases &= walk.has_base;
	}
	return has_bases &&
		   (refill->old.is_legacy || checksums == refill->old.segment_checksums);
}

static void
report_loss(const BloomxRefill *refill, BloomxOldKeys old_keys)
{
	if (old_keys == BLOOMX_KEEP_KEYS)
		bloomx_report_damage(refill->handle->relid,
							 "Its segments lack a row, or have one that does not belong.");
	ereport(WARNING, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("filter table \"%s\" was damaged",
				   RelationGetRelationName(refill->table.relation)),
			errdetail(
				"It may have lost keys whose rows have been deleted, and regained forgotten ones."));
}

/*
 * Deletes every row that has committed, apart from the stamps, and starts a load.  Other
 * transactions go on adding to the log, and what they commit after the snapshot stays.
 * Those changes are hashed with the table's seed, which is therefore kept.
 *
 * The caller holds BLOOMX_LOCK_REPAIR exclusively, so nobody is forgetting a key by the
 * count that it has now.  Kept keys are those of the live partitions, and count once.
 */
void
bloomx_refill_begin(BloomxRefill *refill, Oid relid, const BloomxLayout *layout,
					BloomxOldKeys old_keys, const BloomxLiveSet *live)
{
	BloomxHandle *handle = bloomx_handle(relid);
	BloomxLayout chosen = *layout;
	bool is_damaged = false;

	*refill = (BloomxRefill){.handle = handle};
	bloomx_handle_lock(handle, RowExclusiveLock);
	bloomx_table_open(&refill->table, relid, RowExclusiveLock);
	bloomx_lock(relid, BLOOMX_LOCK_FOLD, ExclusiveLock);
	bloomx_lock(relid, BLOOMX_LOCK_MERGE, ExclusiveLock);
	take_snapshot(refill);
	if (old_keys == BLOOMX_KEEP_SOUND_KEYS &&
		delete_rows(&refill->table, refill->snapshot, DAMAGED_ROWS) > 0)
	{
		is_damaged = true;
		take_snapshot(refill);
	}
	if (old_keys == BLOOMX_KEEP_KEYS || has_sound_metadata(refill))
		bloomx_read_head(&refill->old, &refill->table, refill->snapshot, BLOOMX_NO_LOG);

	/* A transaction that an older release has prepared adds a run in its own layout. */
	if (refill->old.is_legacy)
	{
		LockRelationOid(relid, ExclusiveLock);
		take_snapshot(refill);
	}

	/* A crash empties an unlogged filter, but keeps the rows of a prepared transaction. */
	if (!refill->old.has_metadata)
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
		WaitForLockers(tag, ShareLock, false);
		take_snapshot(refill);
	}

	bool has_keys = refill->old.layout.key_type != BLOOMX_KEY_NONE;
	bool keeps = old_keys != BLOOMX_DISCARD_KEYS && has_keys;

	if (keeps || old_keys == BLOOMX_KEEP_KEYS)
		bloomx_read_head(&refill->old, &refill->table, refill->snapshot,
						 BLOOMX_VISIBLE_RUNS);
	refill->keeps_layout = keeps && !bloomx_has_whole_hashes(&refill->old.layout);
	chosen = keeps ? refill->old.layout : chosen;
	chosen.seed = has_keys ? refill->old.layout.seed : bloomx_random_number();
	bloomx_note_rows_read(handle, refill->table.relation, refill->snapshot);

	int64 deleted = delete_rows(&refill->table, refill->snapshot, ALL_BUT_STAMPS);

	bloomx_unlock(relid, BLOOMX_LOCK_MERGE, ExclusiveLock);
	/* The seed is lost with the metadata, so writers that still use it must end first. */
	if (deleted > 0 && !refill->old.has_metadata)
	{
		is_damaged = true;
		LockRelationOid(relid, AccessExclusiveLock);
		take_snapshot(refill);
		delete_rows(&refill->table, refill->snapshot, ALL_BUT_STAMPS);
	}
	bloomx_load_begin(&refill->load, relid, &chosen);
	if (keeps && !collect_old_keys(refill, live))
		is_damaged = true;
	if (is_damaged && old_keys != BLOOMX_DISCARD_KEYS)
		report_loss(refill, old_keys);
	bloomx_pending_void(bloomx_handle_pending(handle));
}

static void
write_bits(BloomxRefill *refill, BloomxHead *head, int32 number, BloomxCounts *routes)
{
	BloomxFilter base, result;
	BloomxReader *reader;
	BloomxSegment old;

	if (refill->keeps_layout &&
		bloomx_try_read_segment(&old, &refill->table, refill->snapshot, &refill->old,
								number))
		reader = old.runs.items[0].reader;
	else
	{
		bloomx_make_empty(&base, head->layout.shape, head->layout.key_type);
		reader = bloomx_reader_open(bloomx_filter_datum(&base), NULL);
	}
	if (!bloomx_add_to_bits(&result, &head->layout, reader, routes))
	{
		bloomx_reader_whole(reader, &base);
		bloomx_copy(&result, &base);
	}
	bloomx_replace_segment(&refill->table, head, &(BloomxSegment){.number = number},
						   &result);
}

/* Writes the collected keys.  New Bloom bits have the size of `layout`, if it is given. */
void
bloomx_refill_end(BloomxRefill *refill, const BloomxLayout *layout)
{
	BloomxLoad *load = &refill->load;
	BloomxHead head = {.layout =
						   layout && !refill->keeps_layout ? *layout : load->layout};
	bool is_whole = bloomx_has_whole_hashes(&head.layout);

	Assert(head.layout.key_type != BLOOMX_KEY_NONE);
	Assert(is_whole == bloomx_has_whole_hashes(&load->layout));
	head.layout.seed = load->layout.seed;
	bloomx_collector_settle(&load->routes);
	if (is_whole)
		head.layout.segments =
			Min(bloomx_load_distinct(load) / BLOOMX_KEYS_PER_SEGMENT + 1,
				BLOOMX_MAX_SEGMENTS);

	MemoryContext caller = MemoryContextSwitchTo(load->scratch_memory);

	for (uint32 place = 0; place < head.layout.segments; place++)
	{
		int32 number = bloomx_segment_in_order(&head.layout, place);
		BloomxCounts share = bloomx_load_take(load, &head.layout, number);

		CHECK_FOR_INTERRUPTS();
		if (is_whole)
			bloomx_replace_runs(&refill->table, &head, &(BloomxSegment){.number = number},
								0, &share);
		else
			write_bits(refill, &head, number, &share);
		MemoryContextReset(load->scratch_memory);
	}
	MemoryContextSwitchTo(caller);
	bloomx_load_end(load);
	UnregisterSnapshot(refill->snapshot);
	bloomx_write_metadata(&refill->table, &head);

	/*
	 * This makes every connection, and a rollback ours, forget the old key type and seed.
	 */
	CacheInvalidateRelcache(refill->table.relation);
	bloomx_handle_written(refill->handle);
	bloomx_check_readers(&refill->table, NULL);
	bloomx_table_close(&refill->table);
	refill->handle->needs_upkeep = true;
}

static BloomxHead
latest_head(Oid relid)
{
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, relid, AccessShareLock);
	bloomx_peek_head(&head, &table);
	if (!head.has_metadata)
		head.layout = bloomx_read_definition(table.relation);
	bloomx_table_close(&table);
	return head;
}

/* Rewrites a table with just its live keys, in the current layout. */
void
bloomx_compact(Oid relid, const BloomxLiveSet *live)
{
	BloomxRefill refill;

	bloomx_lock(relid, BLOOMX_LOCK_REPAIR, ExclusiveLock);

	BloomxHead head = latest_head(relid);

	if (head.layout.key_type == BLOOMX_KEY_NONE)
		return;
	bloomx_refill_begin(&refill, relid, &head.layout, BLOOMX_KEEP_KEYS, live);
	bloomx_refill_end(&refill, NULL);
}

static bool
is_ready(const BloomxHead *head)
{
	return head->layout.key_type != BLOOMX_KEY_NONE && !head->is_legacy;
}

/*
 * Makes sure that the table has rows in the current layout, and tells the handle of that.
 * The first keys decide the key type and the seed, so other writers wait for the
 * transaction that brings them.  Returns true if that is this call.
 */
bool
bloomx_lay_out(BloomxHandle *handle, BloomxKeyType key_type)
{
	bool is_first = false;
	BloomxRefill refill;

	bloomx_handle_lock(handle, AccessShareLock);
	if (handle->key_type != BLOOMX_KEY_NONE)
		return false;

	BloomxHead head = latest_head(handle->relid);

	if (!is_ready(&head))
	{
		bloomx_lock(handle->relid, BLOOMX_LOCK_REPAIR, ExclusiveLock);
		head = latest_head(handle->relid);
		if (is_ready(&head))
			bloomx_unlock(handle->relid, BLOOMX_LOCK_REPAIR, ExclusiveLock);
		else
		{
			is_first = head.layout.key_type == BLOOMX_KEY_NONE;
			head.layout.key_type = key_type;
			bloomx_refill_begin(&refill, handle->relid, &head.layout, BLOOMX_KEEP_KEYS,
								NULL);
			bloomx_refill_end(&refill, NULL);
			head = latest_head(handle->relid);
		}
		bloomx_handle_lock(handle, AccessShareLock);
	}
	handle->key_type = head.layout.key_type;
	handle->layout = head.layout;
	return is_first;
}
