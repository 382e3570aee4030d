/*
 * refill.c
 *	  Replacing all the keys of a filter table, and giving it its first rows.
 *
 * Until the transaction commits, others probe the old keys, and nobody folds.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "upkeep/upkeep.h"
#include "xact/view.h"

static bool
is_hidden_from(Relation relation, TupleTableSlot *row, void *snapshot)
{
	return !table_tuple_satisfies_snapshot(relation, row, snapshot);
}

/*
 * Says that the filter is being filled from a table as the latest snapshot sees it.  If
 * the transaction's own snapshot sees other rows, its later probes would not match those.
 */
void
bloomx_note_rows_read(Oid filter, Oid table, Snapshot snapshot)
{
	BloomxHandle *handle = bloomx_handle(filter);

	if (!IsolationUsesXactSnapshot() ||
		handle->read_newer_rows_in != InvalidSubTransactionId)
		return;

	Relation relation = table_open(table, AccessShareLock);

	PushCopiedSnapshot(GetTransactionSnapshot());
	GetActiveSnapshot()->curcid = snapshot->curcid;
	if (bloomx_any_row(relation, snapshot, is_hidden_from, GetActiveSnapshot()) ||
		bloomx_any_row(relation, GetActiveSnapshot(), is_hidden_from, snapshot))
		handle->read_newer_rows_in = GetCurrentSubTransactionId();
	PopActiveSnapshot();
	table_close(relation, NoLock);
}

typedef struct Deletion
{
	bool keeps_sound_rows;
	bool has_deleted;
} Deletion;

/* A row's content is not trusted.  Stamps and markers are their owner's to replace. */
static void
delete_row(const BloomxTable *table, BloomxRow *row, void *arg)
{
	Deletion *deletion = arg;
	bool is_stamp = row->segment == BLOOMX_STAMPS ||
					(row->segment == BLOOMX_HEAD && row->bucket == BLOOMX_MARKER_BUCKET);

	if (deletion->keeps_sound_rows ? is_stamp || bloomx_row_is_sound(row)
								   : is_stamp && bloomx_row_is_sound(row))
		return;
	bloomx_delete_row(table, row->tid);
	deletion->has_deleted = true;
}

static bool
delete_rows(const BloomxTable *table, bool keeps_sound_rows)
{
	Deletion deletion = {keeps_sound_rows, false};

	bloomx_visit_all_rows(table, delete_row, &deletion);
	return deletion.has_deleted;
}

/* Collects the keys that are not in Bloom bits.  False if a row of a segment is missing. */
static bool
collect_old_keys(BloomxRefill *refill, const BloomxLiveSet *live)
{
	uint64 checksums = 0;
	bool has_bases = true;

	for (BloomxWalk walk = bloomx_walk_begin(&refill->table, &refill->old, true);
		 bloomx_walk_next(&walk);)
	{
		BloomxCounts keys = bloomx_walk_counts(&walk);

		bloomx_counts_keep_present(&keys, live);
		bloomx_routes_to_hashes(&refill->old.layout, keys.hashes, keys.size);
		bloomx_load_hashes(keys.hashes, keys.size, &refill->load);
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
		bloomx_report_damage(refill->table.relid,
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
	BloomxTable *table = &refill->table;
	BloomxLayout chosen = *layout;
	bool is_damaged = false;

	*refill = (BloomxRefill){0};
	bloomx_open_handle(handle, ACL_NO_RIGHTS, false);
	bloomx_table_open(table, relid, RowExclusiveLock, NULL);

	/* A merge that commits after our snapshot would bring back counts that we replace. */
	bloomx_lock(relid, BLOOMX_LOCK_FOLD, ExclusiveLock);
	bloomx_lock(relid, BLOOMX_LOCK_MERGE, ExclusiveLock);
	bloomx_table_refresh(table);
	if (old_keys == BLOOMX_KEEP_SOUND_KEYS && delete_rows(table, true))
	{
		is_damaged = true;
		bloomx_table_refresh(table);
	}
	if (old_keys == BLOOMX_KEEP_KEYS || bloomx_has_metadata(table, true))
		bloomx_read_head(&refill->old, table, BLOOMX_NO_LOG);

	/* A transaction that an older release has prepared adds a run in its own layout. */
	if (refill->old.is_legacy)
	{
		LockRelationOid(relid, ExclusiveLock);
		bloomx_table_refresh(table);
	}

	/* A crash empties an unlogged filter, but keeps the rows of a prepared transaction. */
	if (!refill->old.has_metadata)
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
		WaitForLockers(tag, ShareLock, false);
		bloomx_table_refresh(table);
	}

	bool has_keys = refill->old.layout.key_type != BLOOMX_KEY_NONE;
	bool keeps = old_keys != BLOOMX_DISCARD_KEYS && has_keys;

	if (keeps || old_keys == BLOOMX_KEEP_KEYS)
		bloomx_read_head(&refill->old, table, BLOOMX_VISIBLE_RUNS);
	refill->keeps_layout = keeps && !bloomx_has_whole_hashes(&refill->old.layout);
	chosen = keeps ? refill->old.layout : chosen;
	chosen.seed = has_keys ? refill->old.layout.seed : bloomx_random_number();
	bloomx_note_rows_read(relid, relid, table->snapshot);

	bool had_rows = delete_rows(table, false);

	bloomx_unlock(relid, BLOOMX_LOCK_MERGE, ExclusiveLock);
	/* The seed is lost with the metadata, so writers that still use it must end first. */
	if (had_rows && !refill->old.has_metadata)
	{
		is_damaged = true;
		LockRelationOid(relid, AccessExclusiveLock);
		bloomx_table_refresh(table);
		delete_rows(table, false);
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
		bloomx_try_read_segment(&old, &refill->table, &refill->old, number))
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
		head.layout.segments = bloomx_segments_for(bloomx_load_distinct(load));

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
	bloomx_write_metadata(&refill->table, &head);
	if (refill->has_new_stamps)
		bloomx_write_marker(&refill->table);

	/*
	 * This makes every connection, and after a rollback ours, forget the key type and
	 * seed.
	 */
	CacheInvalidateRelcache(refill->table.relation);
	bloomx_table_refresh(&refill->table);
	bloomx_check_readers(&refill->table, NULL);
	bloomx_table_close(&refill->table);

	/* Others may have filled the log meanwhile, and could not fold it. */
	bloomx_handle(refill->table.relid)->has_worked_early = true;
}

/* Rewrites a table with just its live keys, in the current layout. */
void
bloomx_compact(Oid relid, const BloomxLiveSet *live)
{
	BloomxRefill refill;

	bloomx_lock(relid, BLOOMX_LOCK_REPAIR, ExclusiveLock);

	BloomxLayout layout = bloomx_latest_head(relid).layout;

	if (layout.key_type == BLOOMX_KEY_NONE)
		return;
	bloomx_refill_begin(&refill, relid, &layout, BLOOMX_KEEP_KEYS, live);
	bloomx_refill_end(&refill, NULL);
}

/*
 * Makes sure that the table has rows in the current layout.  The first keys decide the
 * key type and the seed, so other writers wait for the transaction that brings them.
 * Returns true if that is this call.
 */
bool
bloomx_lay_out(Oid relid, BloomxKeyType key_type)
{
	BloomxRefill refill;

	bloomx_lock(relid, BLOOMX_LOCK_REPAIR, ExclusiveLock);

	BloomxHead head = bloomx_latest_head(relid);
	bool is_first = head.layout.key_type == BLOOMX_KEY_NONE;

	if (!is_first && !head.is_legacy)
	{
		bloomx_unlock(relid, BLOOMX_LOCK_REPAIR, ExclusiveLock);
		return false;
	}
	if (!head.has_metadata)
		head.layout = bloomx_read_definition(relid);
	head.layout.key_type = key_type;
	bloomx_refill_begin(&refill, relid, &head.layout, BLOOMX_KEEP_KEYS, NULL);
	bloomx_refill_end(&refill, NULL);
	return is_first;
}
