/*
 * repair.c
 *	  Reading a source's rows into its filter: all of them, or those of some partitions.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "admin/install.h"
#include "admin/repair.h"
#include "calls/claim.h"
#include "table/locks.h"
#include "table/log.h"
#include "table/progress.h"
#include "table/refill.h"
#include "table/serializable.h"
#include "table/walk.h"
#include "track/duplicate.h"
#include "track/feed.h"
#include "track/key.h"
#include "track/source.h"
#include "track/state.h"
#include "track/trackable.h"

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

/* The trackers whose triggers fire, among a table and its partitions. */
static List *
firing_trackers(Oid table, Oid filter)
{
	List *trackers = NIL;
	ListCell *cell;

	foreach (cell, bloomx_tables_of(table))
	{
		BloomxTracker *tracker = bloomx_tracker_for(lfirst_oid(cell), filter);

		if (bloomx_tracker_is_complete(tracker))
			trackers = lappend(trackers, tracker);
	}
	return trackers;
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
	ListCell *cell;

	if (!try_lock(locks, source->table, AccessShareLock))
		return false;

	List *stamps = bloomx_latest_stamps(source->filter, InvalidOid);
	bool is_unique = bloomx_is_unique(source->filter);

	foreach (cell, bloomx_tables_of(source->table))
	{
		Oid table = lfirst_oid(cell);
		const BloomxTracker *tracker = bloomx_tracker_for(table, source->filter);
		BloomxStanding standing =
			tracker ? bloomx_standing(stamps, tracker) : BLOOMX_UNSTAMPED;
		bool allows_writers =
			!is_unique && (standing == BLOOMX_CURRENT || standing == BLOOMX_UNREAD ||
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

static void
read_table(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
		   BloomxKeySink sink, void *arg)
{
	if (get_rel_relkind(tracker->table) != RELKIND_RELATION)
		return;

	Relation table = table_open(tracker->table, AccessShareLock);

	bloomx_check_persistence(tracker);
	bloomx_note_rows_read(bloomx_handle(tracker->filter), table, snapshot);
	table_close(table, NoLock);
	bloomx_scan_keys(tracker, snapshot, seed, sink, arg);
}

/* How many keys the filter's Bloom bits are meant for, or 0. */
static uint64
planned_keys(const BloomxRefill *refill)
{
	BloomxLayout layout = refill->old.has_metadata
							  ? refill->old.layout
							  : bloomx_read_definition(refill->table.relation);

	return (uint64) ((double) layout.shape.n * layout.segments / HEADROOM);
}

/*
 * Gives a table that has just been read its stamp, and returns whether that changed.  A
 * stamp that still holds is left, so that older snapshots can go on probing.
 */
static bool
renew_stamp(const BloomxTracker *tracker, List *stamps, uint64 number)
{
	const BloomxStamp *old = bloomx_find_stamp(stamps, tracker->filter, tracker->table);
	List *own = bloomx_stamps_of(stamps, tracker->table);
	ListCell *cell;

	if (bloomx_standing(stamps, tracker) == BLOOMX_CURRENT && old->number == number)
	{
		foreach (cell, own)
			((BloomxStamp *) lfirst(cell))->is_needed = lfirst(cell) == old;
		return false;
	}
	bloomx_delete_stamps(tracker->filter, own);
	bloomx_write_stamp(tracker, number, BLOOMX_CURRENT);
	return true;
}

static bool
delete_other_stamps(Oid filter, List *stamps)
{
	List *others = NIL;
	ListCell *cell;

	foreach (cell, stamps)
		if (!((BloomxStamp *) lfirst(cell))->is_needed)
			others = lappend(others, lfirst(cell));
	return bloomx_delete_stamps(filter, others);
}

/* Raises an error if a key has two rows.  The caller keeps the source's writers out. */
void
bloomx_require_distinct_keys(const BloomxTracker *source)
{
	BloomxTable table;
	BloomxHead head;
	uint64 hash;

	CommandCounterIncrement();
	bloomx_table_open(&table, source->filter, AccessShareLock);

	Snapshot latest = bloomx_latest_snapshot(source->filter, CurrentResourceOwner);
	const BloomxLiveSet *live =
		bloomx_live_numbers(source->filter,
							bloomx_read_stamps(&table, latest, InvalidOid),
							bloomx_tables_of(source->table));

	bloomx_read_head(&head, &table, latest, BLOOMX_VISIBLE_RUNS);
	if (head.has_metadata && bloomx_find_repeat(&table, latest, &head, live, &hash))
		bloomx_report_duplicate_in(firing_trackers(source->table, source->filter), latest,
								   head.layout.seed, hash);
	UnregisterSnapshot(latest);
	bloomx_table_close(&table);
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
bloomx_read_source(const BloomxTracker *source, BloomxRepair kind)
{
	BloomxLayout layout = bloomx_tracked_layout(source, 0);
	BloomxHandle *handle = bloomx_handle(source->filter);
	bool has_changed = false;
	BloomxRefill refill;
	ListCell *cell;

	Assert(!source->is_inherited);
	CommandCounterIncrement();
	bloomx_progress_begin(kind == BLOOMX_REPAIR ? "repair" : "build", source->filter);
	lock_for_repair(source);

	List *trackers = firing_trackers(source->table, source->filter);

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

	List *stamps = bloomx_read_stamps(&refill.table, refill.snapshot, InvalidOid);

	foreach (cell, trackers)
	{
		const BloomxTracker *tracker = lfirst(cell);
		const BloomxStamp *old =
			bloomx_find_stamp(stamps, tracker->filter, tracker->table);
		uint64 number =
			old && kind != BLOOMX_RESTART ? old->number : bloomx_random_number();

		if (tracker->mode == BLOOMX_COUNTS_ROWS)
			bloomx_load_count_as(&refill.load, bloomx_partition_number(tracker, number));
		read_table(tracker, refill.snapshot, refill.load.layout.seed, bloomx_load_keys,
				   &refill.load);
		has_changed |= renew_stamp(tracker, stamps, number);
	}
	has_changed |= delete_other_stamps(source->filter, stamps);
	if (!bloomx_has_whole_hashes(&layout))
		layout = bloomx_tracked_layout(source, Max(bloomx_load_distinct(&refill.load),
												   kind == BLOOMX_REBUILD
													   ? 0
													   : planned_keys(&refill)));
	bloomx_refill_end(&refill, &layout);
	if (has_changed)
		bloomx_stamps_changed(source->filter);
	if (bloomx_is_unique(source->filter))
		bloomx_require_distinct_keys(source);
	bloomx_progress_end();
}

typedef struct Counting
{
	BloomxHandle *handle;
	uint64 partition;
	bool is_unique;
	bool has_duplicate;
	uint64 duplicate;
} Counting;

static void
count_keys(const uint64_t *hashes, size_t count, void *arg)
{
	Counting *counting = arg;

	for (size_t i = 0; i < count && !counting->has_duplicate; i++)
		if (!counting->is_unique)
			bloomx_add_count(counting->handle, hashes[i], counting->partition, 1);
		else if (!bloomx_insert_unique(counting->handle, hashes[i], counting->partition))
		{
			counting->has_duplicate = true;
			counting->duplicate = hashes[i];
		}
}

static void
count_partition(BloomxHandle *handle, BloomxTracker *tracker, uint64 number)
{
	Snapshot latest = bloomx_latest_snapshot(handle->relid, CurrentResourceOwner);
	Counting counting = {.handle = handle,
						 .partition = bloomx_partition_number(tracker, number),
						 .is_unique = bloomx_is_unique(handle->relid)};

	read_table(tracker, latest, handle->layout.seed, count_keys, &counting);
	if (counting.has_duplicate)
		bloomx_report_duplicate_in(list_make1(tracker), latest, handle->layout.seed,
								   counting.duplicate);
	UnregisterSnapshot(latest);
}

/* DROP TABLE leaves a stamp behind, which the next change to the partitions clears away. */
static void
delete_leftover_stamps(Oid filter)
{
	List *leftovers = NIL;
	ListCell *cell;

	if (!bloomx_try_lock(filter, BLOOMX_LOCK_MARKERS, ExclusiveLock))
		return;
	CommandCounterIncrement();
	foreach (cell, bloomx_latest_stamps(filter, InvalidOid))
		if (!bloomx_table_exists(((BloomxStamp *) lfirst(cell))->table))
			leftovers = lappend(leftovers, lfirst(cell));
	bloomx_delete_stamps(filter, leftovers);
}

/*
 * Counts the rows of some partitions anew, as if they had just been inserted.  Each gets
 * a new number, which ends whatever was counted under its old one.  Their writers are
 * kept out, and those of other partitions go on.  The stamps come first, since a unique
 * filter must be current to check a key.
 */
void
bloomx_read_partitions(Oid filter, List *trackers)
{
	BloomxHandle *handle = bloomx_handle(filter);
	BloomxKeyType key_type =
		bloomx_kind_of(((BloomxTracker *) linitial(trackers))->key)->key_type;
	uint64 *numbers = palloc(list_length(trackers) * sizeof(uint64));
	BloomxTable table;
	ListCell *cell;

	foreach (cell, trackers)
		LockRelationOid(((BloomxTracker *) lfirst(cell))->table, ShareLock);
	bloomx_prepare_filter(handle, key_type);
	bloomx_lock(filter, BLOOMX_LOCK_REPAIR, ShareLock);
	CommandCounterIncrement();
	foreach (cell, trackers)
	{
		const BloomxTracker *tracker = lfirst(cell);
		uint64 *number = &numbers[foreach_current_index(cell)];

		Assert(tracker->is_inherited);
		*number = bloomx_random_number();
		bloomx_delete_stamps(filter, bloomx_latest_stamps(filter, tracker->table));
		bloomx_write_stamp(tracker, *number, BLOOMX_CURRENT);
	}
	delete_leftover_stamps(filter);
	bloomx_stamps_changed(filter);
	bloomx_prepare_filter(handle, key_type);
	foreach (cell, trackers)
		count_partition(handle, lfirst(cell), numbers[foreach_current_index(cell)]);
	bloomx_table_open(&table, filter, RowExclusiveLock);
	bloomx_check_readers(&table, NULL);
	bloomx_table_close(&table);
}

/* Triggers that are disabled in the transaction that stamped them keep their version. */
static void
doubt_if_disabled(const BloomxTracker *tracker, List *stamps)
{
	if (bloomx_tracker_is_complete(tracker) ||
		bloomx_is_in_doubt(stamps, tracker->filter, tracker->table) ||
		!bloomx_stamp_matches(bloomx_find_stamp(stamps, tracker->filter, tracker->table),
							  tracker))
		return;
	bloomx_write_stamp(tracker, bloomx_random_number(), BLOOMX_OUTDATED);
	bloomx_stamps_changed(tracker->filter);
}

/* The trackers, among some of a source's tables, whose rows can and must be read. */
static List *
find_behind(const BloomxTracker *source, List *tables, List *stamps, bool *all_fire)
{
	List *behind = NIL;
	ListCell *cell;

	*all_fire = true;
	foreach (cell, tables)
	{
		BloomxTracker *tracker = bloomx_tracker_for(lfirst_oid(cell), source->filter);

		*all_fire &= bloomx_tracker_is_complete(tracker);
		if (tracker == NULL)
			continue;
		doubt_if_disabled(tracker, stamps);
		if (bloomx_tracker_is_complete(tracker) &&
			bloomx_standing(stamps, tracker) != BLOOMX_CURRENT &&
			(tracker->is_inherited || tracker->table == source->table))
			behind = lappend(behind, tracker);
	}
	return behind;
}

/*
 * The same for all its tables.  They are not locked, so one that seems to lack its
 * triggers may just have been dropped or detached.
 */
static List *
find_all_behind(const BloomxTracker *source, bool *all_fire)
{
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		AcceptInvalidationMessages();

		List *tables = bloomx_tables_of(source->table);
		List *behind =
			find_behind(source, tables, bloomx_latest_stamps(source->filter, InvalidOid),
						all_fire);

		if (*all_fire || equal(tables, bloomx_tables_of(source->table)))
			return behind;
	}
}

static bool
are_new_and_empty(List *trackers, List *stamps, Oid filter)
{
	Snapshot latest = bloomx_latest_snapshot(filter, CurrentResourceOwner);
	bool all_are = true;
	ListCell *cell;

	foreach (cell, trackers)
		all_are &= bloomx_standing(stamps, lfirst(cell)) == BLOOMX_UNSTAMPED &&
				   !bloomx_has_rows(((BloomxTracker *) lfirst(cell))->table, latest);
	UnregisterSnapshot(latest);
	return all_are;
}

/* Reads whichever of a table and its partitions the filter may be wrong about. */
void
bloomx_catch_up(Oid table, Oid filter)
{
	const BloomxTracker *source = bloomx_source_tracker(filter);
	bool all_fire;

	if (source == NULL)
		return;
	CommandCounterIncrement();

	List *stamps = bloomx_latest_stamps(filter, InvalidOid);

	/* Without stamps, the first one would make every other table count as missed. */
	if (stamps == NIL)
		table = source->table;
	bloomx_install_truncate_triggers(table, filter);

	List *behind = find_behind(source, bloomx_tables_of(table), stamps, &all_fire);

	/*
	 * Keys can be checked only against all the others, so the last table takes the rest
	 * along.
	 */
	if (bloomx_is_unique(filter) &&
		!(all_fire && are_new_and_empty(behind, stamps, filter)))
	{
		bloomx_lock(filter, BLOOMX_LOCK_TRIGGERS, ExclusiveLock);
		behind = find_all_behind(source, &all_fire);
		if (!all_fire)
			return;
	}
	if (behind != NIL && ((BloomxTracker *) linitial(behind))->table == source->table)
		bloomx_read_source(linitial(behind), BLOOMX_REPAIR);
	else if (behind != NIL)
		bloomx_read_partitions(filter, behind);
}

/*
 * Stamps all of a source's tables without reading them, and keeps their numbers.  The
 * caller keeps their writers out, and knows that this is their standing.
 */
void
bloomx_stamp_all(const BloomxTracker *source, BloomxStanding standing)
{
	ListCell *cell;

	bloomx_prepare_filter(bloomx_handle(source->filter),
						  bloomx_kind_of(source->key)->key_type);

	List *stamps = bloomx_latest_stamps(source->filter, InvalidOid);

	bloomx_delete_stamps(source->filter, stamps);
	foreach (cell, firing_trackers(source->table, source->filter))
	{
		const BloomxTracker *tracker = lfirst(cell);
		const BloomxStamp *old =
			bloomx_find_stamp(stamps, tracker->filter, tracker->table);

		bloomx_write_stamp(tracker, old ? old->number : bloomx_random_number(), standing);
	}
	bloomx_stamps_changed(source->filter);
}

/* The counts of a detached table are dead already.  Without its stamps, folds drop them. */
void
bloomx_release_partition(Oid table, Oid filter)
{
	ListCell *cell;

	bloomx_lock(filter, BLOOMX_LOCK_REPAIR, ShareLock);
	foreach (cell, bloomx_tables_of(table))
		bloomx_delete_stamps(filter, bloomx_latest_stamps(filter, lfirst_oid(cell)));
	bloomx_stamps_changed(filter);
}
