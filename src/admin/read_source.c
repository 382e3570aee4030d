/*
 * read_source.c
 *	  Filling a filter from all the rows of its source.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "admin/admin.h"
#include "calls/calls.h"
#include "upkeep/upkeep.h"

/* A tracked filter starts with room for an eighth more keys, and for at least this many. */
#define HEADROOM 1.125
#define MIN_CAPACITY 100000

/* The layout for a source that has so many keys. */
BloomxLayout
bloomx_tracked_layout(const BloomxTracker *tracker, uint64 keys)
{
	BloomxLayout layout =
		bloomx_plan_layout(Max((double) keys * HEADROOM, MIN_CAPACITY), tracker->p);

	layout.key_type = bloomx_kind_of(tracker->key)->key_type;
	return layout;
}

/* Locks that were taken without waiting, and the first that could not be. */
typedef struct TableLocks
{
	List *tables;
	List *modes;
	Oid refused_table;
	LOCKMODE refused_mode;
} TableLocks;

static bool
try_lock(TableLocks *locks, Oid table, LOCKMODE mode)
{
	if (!ConditionalLockRelationOid(table, mode))
	{
		locks->refused_table = table;
		locks->refused_mode = mode;
		return false;
	}
	locks->tables = lappend_oid(locks->tables, table);
	locks->modes = lappend_int(locks->modes, mode);
	return true;
}

/*
 * Writers go on only where they are sure to count as the repair does.  Those of a table
 * without a number count nothing, and those of an outdated one may use other keys.  A
 * unique filter's would be checked against counts that are not to be trusted.
 */
static bool
try_lock_tables(TableLocks *locks, const BloomxTracker *source)
{
	if (!try_lock(locks, source->table, AccessShareLock))
		return false;

	List *stamps = bloomx_latest_stamps(source->filter, InvalidOid);
	bool is_unique = bloomx_is_unique(source->filter);

	foreach_oid (table, bloomx_tables_of(source->table))
	{
		const BloomxTracker *tracker = bloomx_tracker_for(table, source->filter);
		BloomxStampState state =
			tracker ? bloomx_stamp_state(bloomx_stamp_of(stamps, table), tracker)
					: BLOOMX_UNSTAMPED;
		bool allows_writers =
			!is_unique && (state == BLOOMX_CURRENT || state == BLOOMX_UNREAD ||
						   get_rel_relkind(table) != RELKIND_RELATION);

		if (!try_lock(locks, table, allows_writers ? AccessShareLock : ShareLock))
			return false;
	}
	return true;
}

/*
 * Takes the repair lock, and then the tables' locks.  Commands such as TRUNCATE take them
 * in the other order, so a table is waited for only after the repair lock is given up.
 */
static void
lock_for_repair(const BloomxTracker *source)
{
	for (;;)
	{
		TableLocks locks = {0};

		bloomx_lock(source->filter, BLOOMX_LOCK_REPAIR, ExclusiveLock);

		/* The lock's last holder may have attached a partition, or changed the triggers. */
		AcceptInvalidationMessages();
		if (try_lock_tables(&locks, source))
			return;
		for (int i = 0; i < list_length(locks.tables); i++)
			UnlockRelationOid(list_nth_oid(locks.tables, i),
							  list_nth_int(locks.modes, i));
		bloomx_unlock(source->filter, BLOOMX_LOCK_REPAIR, ExclusiveLock);
		LockRelationOid(locks.refused_table, locks.refused_mode);
	}
}

/* Gives the sink the keys of one table, which is locked, for its filter to count. */
void
bloomx_read_table(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
				  BloomxKeySink sink, void *arg)
{
	if (!tracker->holds_rows)
		return;
	bloomx_check_persistence(tracker);
	bloomx_note_rows_read(tracker->filter, tracker->table, snapshot);
	bloomx_scan_keys(tracker, snapshot, seed, sink, arg);
}

/* How many keys the filter's Bloom bits are meant for, or 0. */
static uint64
planned_keys(const BloomxRefill *refill)
{
	BloomxLayout layout = refill->old.has_metadata
							  ? refill->old.layout
							  : bloomx_read_definition(refill->table.relid);

	return (uint64) ((double) layout.shape.n * layout.segments / HEADROOM);
}

/*
 * Raises an error if a key has two rows that a query finds.  The caller keeps the
 * source's writers out.
 */
void
bloomx_require_distinct_keys(const BloomxTracker *source)
{
	BloomxTable table;
	BloomxHead head;
	uint64 hash;

	bloomx_table_open(&table, source->filter, AccessShareLock, NULL);
	bloomx_table_refresh(&table);

	BloomxLiveness live =
		bloomx_live_partitions(source->filter, bloomx_read_stamps(&table, InvalidOid),
							   bloomx_queried_tables_of(source->table, table.snapshot));

	bloomx_read_head(&head, &table, BLOOMX_VISIBLE_RUNS);
	if (head.has_metadata && bloomx_find_repeat(&table, &head, live.set, &hash))
		bloomx_report_duplicate_in(bloomx_complete_trackers(source->table,
															source->filter),
								   table.snapshot, head.layout.seed, hash);
	bloomx_table_close(&table);
}

/*
 * Counts each table's rows, and gives it its stamp.  One that still holds is left, so
 * that older snapshots can go on probing.  Returns whether any has changed.
 */
static bool
read_tables(BloomxRefill *refill, List *trackers, bool keeps_numbers)
{
	List *stamps = bloomx_read_stamps(&refill->table, InvalidOid);
	Oid *read = palloc(list_length(trackers) * sizeof(Oid));
	bool has_changed = false;

	foreach_ptr (const BloomxTracker, tracker, trackers)
	{
		BloomxStamp old =
			keeps_numbers ? bloomx_stamp_of(stamps, tracker->table) : (BloomxStamp){0};
		uint64 number = bloomx_number_to_keep(old);

		if (tracker->mode == BLOOMX_COUNTS_ROWS)
			bloomx_collector_count_as(&refill->load.routes,
									  bloomx_partition_number(tracker, number));
		bloomx_read_table(tracker, refill->table.snapshot, refill->load.layout.seed,
						  bloomx_load_hashes, &refill->load);
		read[foreach_current_index(tracker)] = tracker->table;
		if (bloomx_stamp_state(old, tracker) == BLOOMX_CURRENT)
			continue;
		bloomx_write_stamp(&refill->table, tracker, number, BLOOMX_CURRENT);
		has_changed = true;
	}
	qsort(read, list_length(trackers), sizeof(Oid), oid_cmp);
	foreach_ptr (const BloomxStamp, stamp, stamps)
	{
		if (bsearch(&stamp->table, read, list_length(trackers), sizeof(Oid), oid_cmp))
			continue;
		bloomx_delete_stamps(&refill->table, stamp->table);
		has_changed = true;
	}
	return has_changed;
}

/*
 * Replaces the filter's counts by those of its source under one new snapshot.  A change
 * that this snapshot does not see reaches the log when its transaction commits, under
 * the table's number, which is therefore kept.
 *
 * The triggers are read before the snapshot is taken.  Any row that got past earlier
 * versions of them has committed by then, and a later version outdates the new stamp.
 */
void
bloomx_read_source(const BloomxTracker *source, BloomxFilling kind)
{
	BloomxLayout layout = bloomx_tracked_layout(source, 0);
	BloomxHandle *handle = bloomx_handle(source->filter);
	BloomxRefill refill;

	Assert(!source->is_inherited);

	/* The caller may just have made or enabled the triggers. */
	CommandCounterIncrement();
	bloomx_progress_begin(kind == BLOOMX_REPAIR ? "repair" : "build", source->filter);
	lock_for_repair(source);
	bloomx_check_only_source(source);

	List *trackers = bloomx_complete_trackers(source->table, source->filter);

	/* Nothing else may have changed the mode while we waited. */
	if (bloomx_source_of(source->filter) != source->table ||
		(trackers != NIL && ((BloomxTracker *) linitial(trackers))->mode != source->mode))
		bloomx_report_concurrent_change(source->filter);
	bloomx_refill_begin(&refill, source->filter, &layout,
						kind == BLOOMX_REPAIR && source->mode == BLOOMX_KEEPS_DELETED
							? BLOOMX_KEEP_SOUND_KEYS
							: BLOOMX_DISCARD_KEYS,
						NULL);
	if (kind == BLOOMX_RESTART && handle->emptied_in == InvalidSubTransactionId)
		handle->emptied_in = GetCurrentSubTransactionId();
	refill.has_new_stamps = read_tables(&refill, trackers, kind != BLOOMX_RESTART);
	if (!bloomx_has_whole_hashes(&layout))
		layout = bloomx_tracked_layout(source, Max(bloomx_load_distinct(&refill.load),
												   kind == BLOOMX_REBUILD
													   ? 0
													   : planned_keys(&refill)));
	bloomx_refill_end(&refill, &layout);
	if (bloomx_is_unique(source->filter))
		bloomx_require_distinct_keys(source);
	bloomx_progress_end();
}

/*
 * Stamps all of a source's tables without reading them, and keeps their numbers.  The
 * caller keeps their writers out, and knows that this is their state.
 */
void
bloomx_stamp_all(const BloomxTracker *source, BloomxStampState state)
{
	BloomxTable filter;

	bloomx_prepare_filter(bloomx_handle(source->filter),
						  bloomx_kind_of(source->key)->key_type);
	bloomx_table_open(&filter, source->filter, RowExclusiveLock, NULL);

	List *stamps = bloomx_read_stamps(&filter, InvalidOid);

	bloomx_delete_stamps(&filter, InvalidOid);
	foreach_ptr (BloomxTracker, tracker,
				 bloomx_complete_trackers(source->table, source->filter))
		bloomx_write_stamp(&filter, tracker,
						   bloomx_number_to_keep(bloomx_stamp_of(stamps, tracker->table)),
						   state);
	bloomx_publish_stamps(&filter);
	bloomx_table_close(&filter);
}
