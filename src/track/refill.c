/*
 * refill.c
 *	  Reading a source's rows into its filter: all of them anew, or those that it missed.
 *
 * Neither keeps writers out.  A row that the scan's snapshot does not see has passed the
 * triggers, and its key reaches the log when its transaction commits.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/create.h"
#include "table/load.h"
#include "table/log.h"
#include "table/rights.h"
#include "track/key.h"
#include "track/refill.h"

/* A tracked filter starts with room for an eighth more keys, and for at least this many. */
#define HEADROOM 1.125
#define MIN_CAPACITY 100000

#define KEYS_AT_ONCE 1024

typedef void (*KeySink)(const uint64_t *hashes, size_t count, void *arg);

typedef enum Rows
{
	ALL_ROWS,
	ROWS_AFTER_RESTORE /* not those of the transaction that wrote the table's first */
} Rows;

static TransactionId
writer_of(TupleTableSlot *row)
{
	return DatumGetTransactionId(
		slot_getsysattr(row, MinTransactionIdAttributeNumber, &(bool){false}));
}

/*
 * Gives the keys of one table to the sink.  It takes every row that the snapshot sees,
 * whatever the row security, since a row left out would be a false "absent" for someone.
 */
static void
scan_table(const BloomxTracker *tracker, Snapshot snapshot, Rows rows, KeySink sink,
		   void *arg)
{
	Assert(bloomx_tracker_fires(tracker));
	if (get_rel_relkind(tracker->table) != RELKIND_RELATION)
		return;

	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx scan",
												 ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	Relation table = table_open(tracker->table, AccessShareLock);
	BloomxCaller caller = bloomx_become_owner(table);
	BloomxKeyReader *reader = bloomx_key_reader(tracker->key);
	TableScanDesc scan = bloomx_table_beginscan(table, snapshot);
	TupleTableSlot *row = table_slot_create(table, NULL);
	uint64 hashes[KEYS_AT_ONCE];
	size_t count = 0;
	TransactionId restore = InvalidTransactionId;

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		if (rows == ROWS_AFTER_RESTORE && !TransactionIdIsValid(restore))
			restore = writer_of(row);
		if (rows == ROWS_AFTER_RESTORE && writer_of(row) == restore)
			continue;
		count += bloomx_hash_row(reader, row, &hashes[count]);
		if (count == KEYS_AT_ONCE)
		{
			sink(hashes, count, arg);
			count = 0;
		}
	}
	sink(hashes, count, arg);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	FreeExprContext(reader->context, true);
	bloomx_become_caller(caller);
	table_close(table, NoLock);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
}

/* The server's function locks only the partitions, and expects the table to be locked. */
void
bloomx_lock_with_partitions(Oid table, LOCKMODE lock)
{
	LockRelationOid(table, lock);
	find_all_inheritors(table, lock, NULL);
}

/* Locks the tables that a filter tracks, if any.  That comes before the filter's own
 * locks. */
void
bloomx_lock_source(Oid filter)
{
	Oid source = bloomx_source_of(filter);

	if (OidIsValid(source))
		bloomx_lock_with_partitions(source, AccessShareLock);
}

/* The layout for a source that has so many keys. */
BloomxLayout
bloomx_tracked_layout(const BloomxTracker *tracker, uint64 keys)
{
	BloomxLayout layout =
		bloomx_plan_layout(Max((double) keys * HEADROOM, MIN_CAPACITY), tracker->p);

	layout.key_type = bloomx_kind_of(tracker->key)->key_type;
	return layout;
}

static void
load_keys(const uint64_t *hashes, size_t count, void *arg)
{
	for (size_t i = 0; i < count; i++)
		bloomx_load_hash(arg, hashes[i]);
}

/* Were the triggers as they are now for every row that the snapshot does not see? */
static bool
fired_since(const BloomxTracker *tracker, Snapshot snapshot)
{
	return tracker && bloomx_tracker_fires(tracker) &&
		   !bloomx_is_foreign(tracker->on_insert->xmin, snapshot) &&
		   !bloomx_is_foreign(tracker->on_update->xmin, snapshot);
}

static double
present_capacity(const BloomxTable *filter)
{
	BloomxHead head;

	bloomx_peek_head(&head, filter);
	if (!head.has_metadata)
		head.layout = bloomx_read_definition(filter->relation);
	return (double) head.layout.shape.n * head.layout.segments;
}

/*
 * Replaces the filter's keys by those of its source, and returns its new layout.  Until
 * the transaction commits, others probe the old keys, and nobody folds.
 */
BloomxLayout
bloomx_refill(const BloomxTracker *source, BloomxSizing sizing)
{
	BloomxHandle *handle = bloomx_handle(source->filter);
	BloomxLayout layout = bloomx_tracked_layout(source, 0);
	List *complete = NIL;
	BloomxTable filter;
	BloomxLoad load;
	ListCell *cell;

	/* A table that is rewritten after the snapshot is taken would look empty to it. */
	Assert(!source->is_inherited);
	bloomx_lock_source(source->filter);
	bloomx_handle_lock(handle, RowExclusiveLock);
	bloomx_table_open(&filter, source->filter, RowExclusiveLock);

	uint64 fewest_keys = sizing == BLOOMX_DO_NOT_SHRINK
							 ? (uint64) (present_capacity(&filter) / HEADROOM)
							 : 0;
	Snapshot snapshot = bloomx_delete_all_rows(handle, &filter, layout.key_type);

	PushActiveSnapshot(snapshot);
	bloomx_load_begin(&load, source->filter, &layout);
	foreach (cell, find_all_inheritors(source->table, AccessShareLock, NULL))
	{
		BloomxTracker *tracker = bloomx_tracker_for(lfirst_oid(cell), source->filter);

		if (bloomx_tracker_fires(tracker))
			scan_table(tracker, snapshot, ALL_ROWS, load_keys, &load);
		if (fired_since(tracker, snapshot))
			complete = lappend(complete, tracker);
	}
	PopActiveSnapshot();
	UnregisterSnapshot(snapshot);

	uint64 keys = bloomx_load_distinct(&load);

	layout = bloomx_tracked_layout(source, Max(keys, fewest_keys));
	foreach (cell, complete)
		bloomx_write_stamp(lfirst(cell));
	bloomx_write_blank(handle, &filter, &layout);
	bloomx_load_write(&load, handle, &filter);
	bloomx_load_end(&load);
	bloomx_table_close(&filter);
	return layout;
}

/* Lays out a filter that has no rows, if it has a source to fill it from. */
bool
bloomx_refill_if_tracked(Oid filter)
{
	const BloomxTracker *tracker = bloomx_source_tracker(filter);

	if (tracker == NULL || tracker->key == NULL)
		return false;
	bloomx_refill(tracker, BLOOMX_DO_NOT_SHRINK);
	return true;
}

typedef struct CatchUp
{
	BloomxHandle *handle;
	BloomxKeyType key_type;
	BloomxView view; /* of the keys that need no adding; all zeroes for none */
} CatchUp;

static void
add_missing_keys(const uint64_t *hashes, size_t count, void *arg)
{
	CatchUp *catch_up = arg;
	bool found[KEYS_AT_ONCE];

	bloomx_view_probe(&catch_up->view, hashes, count, found);
	for (size_t i = 0; i < count; i++)
		if (!found[i])
			bloomx_add_key(catch_up->handle, catch_up->key_type, hashes[i]);
}

/*
 * After a restore nearly every key is there already, so those are passed over.  That is
 * safe only if no rebuild drops them before we commit, and if our own probes see them.
 */
static void
read_table(const BloomxTracker *tracker, const BloomxTable *filter, Rows rows)
{
	CatchUp catch_up = {.handle = bloomx_handle(tracker->filter),
						.key_type = bloomx_kind_of(tracker->key)->key_type};
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx catch-up",
												 ALLOCSET_SMALL_SIZES);
	bool may_pass_over =
		!IsolationUsesXactSnapshot() &&
		bloomx_pending_only_adds(bloomx_handle_pending(catch_up.handle)) &&
		bloomx_try_lock(filter, BLOOMX_LOCK_FOLD, ShareLock);
	Snapshot latest = bloomx_latest_snapshot(tracker->filter, CurrentResourceOwner);

	catch_up.view.snapshot = latest;
	if (may_pass_over)
		bloomx_view_read(&catch_up.view, filter, BLOOMX_VISIBLE_RUNS, memory);
	PushActiveSnapshot(latest);
	scan_table(tracker, latest, rows, add_missing_keys, &catch_up);
	PopActiveSnapshot();
	UnregisterSnapshot(latest);
	MemoryContextDelete(memory);
}

static void
catch_up_table(Oid table, const BloomxTable *filter, const BloomxHead *head, List *stamps,
			   BloomxTrust trust)
{
	Oid filter_id = RelationGetRelid(filter->relation);
	const BloomxTracker *tracker = bloomx_tracker_for(table, filter_id);
	ListCell *cell;

	if (bloomx_tracker_fires(tracker) && bloomx_find_stamp(stamps, tracker, trust))
		return;

	/* Triggers that are disabled and enabled in one transaction keep their version. */
	foreach (cell, stamps)
		if (((BloomxStamp *) lfirst(cell))->table == table &&
			(bloomx_tracker_fires(tracker) ||
			 bloomx_stamp_is_native(lfirst(cell), filter_id)))
			bloomx_delete_stamp(filter_id, lfirst(cell));
	if (!bloomx_tracker_fires(tracker))
		return;
	LockRelationOid(table, AccessShareLock);

	/* Reading the rows that came with the filter would bring forgotten keys back. */
	if (get_rel_relkind(table) == RELKIND_RELATION && trust != BLOOMX_TRUST_ALL)
		read_table(tracker, filter,
				   head->has_forgotten && bloomx_was_dumped_with(stamps, tracker)
					   ? ROWS_AFTER_RESTORE
					   : ALL_ROWS);
	bloomx_write_stamp(tracker);
}

/*
 * Adds the keys of each table without a stamp, among a tracked table or partition and
 * its own partitions, and drops the stamps that no longer hold.
 */
void
bloomx_catch_up(Oid table, Oid filter, BloomxTrust trust)
{
	Oid source = bloomx_source_of(filter);
	BloomxTable opened;
	BloomxHead head;
	ListCell *cell;

	if (!OidIsValid(source))
		return;
	CommandCounterIncrement();
	bloomx_table_open(&opened, filter, AccessShareLock);

	Snapshot latest = bloomx_latest_snapshot(filter, CurrentResourceOwner);
	List *stamps = bloomx_read_stamps(&opened, latest);

	/* Without stamps, the first one would make every other table count as missed. */
	List *tables = find_all_inheritors(stamps != NIL ? table : source, NoLock, NULL);

	bloomx_read_head(&head, &opened, latest, BLOOMX_VISIBLE_RUNS);
	if (!head.has_metadata)
	{
		if (bloomx_tracker_fires(bloomx_tracker_for(table, filter)))
			bloomx_refill_if_tracked(filter);
	}
	else
	{
		foreach (cell, tables)
			catch_up_table(lfirst_oid(cell), &opened, &head, stamps, trust);

		bool is_complete =
			table == source && bloomx_tracker_fires(bloomx_tracker_for(source, filter));

		foreach (cell, stamps)
			if (is_complete &&
				!list_member_oid(tables, ((BloomxStamp *) lfirst(cell))->table))
				bloomx_delete_stamp(filter, lfirst(cell));
	}
	UnregisterSnapshot(latest);
	bloomx_table_close(&opened);
	CommandCounterIncrement();
}
