/*
 * catch_up.c
 *	  Reading just those of a source's tables that the filter may be wrong about.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"
#include "ddl/ddl.h"

typedef struct Counting
{
	BloomxKeyType key_type;
	BloomxClaimant row;
	bool is_unique;
	bool has_duplicate;
	uint64 duplicate;
} Counting;

static void
count_keys(const uint64_t *hashes, size_t count, void *arg)
{
	Counting *counting = arg;

	for (size_t i = 0; i < count && !counting->has_duplicate; i++)
	{
		bloomx_begin_changes(counting->row.handle, counting->key_type);
		counting->row.command = GetCurrentCommandId(true);
		counting->has_duplicate =
			!bloomx_count_row(&counting->row, hashes[i], counting->is_unique);
		counting->duplicate = hashes[i];
	}
}

/*
 * DROP TABLE leaves a stamp behind, which the next change to the partitions clears away.
 * Two transactions that both did so would wait for each other's deletions.
 */
static void
delete_leftover_stamps(BloomxTable *filter)
{
	if (!bloomx_try_lock(filter->relid, BLOOMX_LOCK_MARKERS, ExclusiveLock))
		return;
	bloomx_table_refresh(filter);
	foreach_ptr (BloomxStamp, stamp, bloomx_read_stamps(filter, InvalidOid))
		if (!bloomx_table_exists(stamp->table))
			bloomx_delete_stamps(filter, stamp->table);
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

	foreach_ptr (BloomxTracker, tracker, trackers)
		LockRelationOid(tracker->table, ShareLock);
	bloomx_prepare_filter(handle, key_type);

	/* A repair that is under way would count these rows too, or replace our stamps. */
	bloomx_lock(filter, BLOOMX_LOCK_REPAIR, ShareLock);
	bloomx_table_open(&table, filter, RowExclusiveLock, NULL);
	bloomx_table_refresh(&table);
	foreach_ptr (BloomxTracker, tracker, trackers)
	{
		Assert(tracker->is_inherited);
		bloomx_write_stamp(&table, tracker,
						   numbers[foreach_current_index(tracker)] =
							   bloomx_random_number(),
						   BLOOMX_CURRENT);
	}
	delete_leftover_stamps(&table);
	bloomx_publish_stamps(&table);
	bloomx_prepare_filter(handle, key_type);
	foreach_ptr (BloomxTracker, tracker, trackers)
	{
		uint64 seed = handle->description.layout.seed;
		Counting counting =
			{.key_type = key_type,
			 .row = {.handle = handle,
					 .action = BLOOMX_INSERT_ROW,
					 .partition =
						 bloomx_partition_number(tracker,
												 numbers[foreach_current_index(tracker)])},
			 .is_unique = handle->description.is_unique};

		bloomx_read_table(tracker, table.snapshot, seed, count_keys, &counting);
		if (counting.has_duplicate)
			bloomx_report_duplicate_in(list_make1(tracker), table.snapshot, seed,
									   counting.duplicate);
	}
	bloomx_check_readers(&table, NULL);
	bloomx_table_close(&table);
}

static bool
is_changed_by_us(const BloomxTracker *tracker)
{
	for (int event = 0; event < BLOOMX_EVENTS; event++)
		if (tracker->triggers[event] &&
			TransactionIdIsCurrentTransactionId(tracker->triggers[event]->version))
			return true;
	return false;
}

/*
 * The trackers, among a table and its partitions, whose rows can and must be read.  It
 * adds the tables whose triggers do not all fire to `incomplete`.
 *
 * A trigger that we have disabled revokes its stamp.  It keeps its version if we stamped
 * it too.  And a probe that takes no lock on the table could see our commit, with rows
 * that got past the trigger, before our invalidation reaches it.
 */
static List *
find_behind(const BloomxTracker *source, Oid table, List *stamps, List **incomplete)
{
	List *behind = NIL;

	foreach_oid (member, bloomx_tables_of(table))
	{
		BloomxTracker *tracker = bloomx_tracker_for(member, source->filter);
		BloomxStamp stamp = bloomx_stamp_of(stamps, member);

		if (tracker == NULL || !tracker->is_complete)
			*incomplete = lappend_oid(*incomplete, member);
		if (tracker && !tracker->is_complete && is_changed_by_us(tracker))
			bloomx_revoke_stamp(tracker, stamp);
		if (tracker && tracker->is_complete &&
			bloomx_stamp_state(stamp, tracker) != BLOOMX_CURRENT &&
			(tracker->is_inherited || tracker->table == source->table))
			behind = lappend(behind, tracker);
	}
	return behind;
}

/*
 * The same for all the source's tables.  They are not locked, so one that seems to lack
 * its triggers may just have been dropped or detached.
 */
static List *
find_all_behind(const BloomxTracker *source, bool *all_fire)
{
	/*
	 * A program enables the partitions' triggers one by one.  A table that is picked at
	 * random from those that lack them goes on doing so for half of the commands to come.
	 */
	static Oid lacking;

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		AcceptInvalidationMessages();

		const BloomxTracker *known = bloomx_tracker_for(lacking, source->filter);

		*all_fire = !(known && !known->is_complete &&
					  list_member_oid(get_partition_ancestors(lacking), source->table));
		if (!*all_fire)
			return NIL;

		List *tables = bloomx_tables_of(source->table), *incomplete = NIL;
		List *behind =
			find_behind(source, source->table,
						bloomx_latest_stamps(source->filter, InvalidOid), &incomplete);

		*all_fire = incomplete == NIL;
		if (!*all_fire)
			lacking =
				list_nth_oid(incomplete, (int) (bloomx_mix(list_length(incomplete)) %
												list_length(incomplete)));
		if (*all_fire || equal(tables, bloomx_tables_of(source->table)))
			return behind;
	}
}

static bool
are_new(List *trackers, List *stamps)
{
	foreach_ptr (BloomxTracker, tracker, trackers)
		if (bloomx_stamp_of(stamps, tracker->table).exists)
			return false;
	return true;
}

static bool
are_empty(List *trackers)
{
	Snapshot latest = bloomx_latest_snapshot();
	bool all_are = true;

	foreach_ptr (BloomxTracker, tracker, trackers)
		all_are &= !bloomx_has_rows(tracker->table, latest);
	UnregisterSnapshot(latest);
	return all_are;
}

/*
 * Reads whichever of a table and its partitions the filter may be wrong about.  The rows
 * of one that has just been attached are refused if a unique filter is stale.
 */
void
bloomx_catch_up(Oid table, Oid filter, bool is_attached)
{
	/* The command that calls us may not have made its own changes visible yet. */
	CommandCounterIncrement();

	const BloomxTracker *source = bloomx_source_tracker(filter);

	if (source == NULL || source->lists_columns)
		return;

	/* Without stamps, the first one would make every other table count as missed. */
	if (!bloomx_has_stamps(filter))
		table = source->table;
	bloomx_install_truncate_triggers(table, filter);

	List *stamps = bloomx_latest_stamps(filter, get_rel_relkind(table) == RELKIND_RELATION
													? table
													: InvalidOid);
	List *incomplete = NIL, *behind = find_behind(source, table, stamps, &incomplete);
	bool all_fire = incomplete == NIL;

	/*
	 * Keys can be checked only against all the others, so the last table takes the rest
	 * along.
	 */
	if (bloomx_is_unique(filter) &&
		!(all_fire && are_new(behind, stamps) && (is_attached || are_empty(behind))))
	{
		bloomx_lock(filter, BLOOMX_LOCK_TRIGGERS, ExclusiveLock);
		behind = all_fire ? find_all_behind(source, &all_fire) : NIL;
		behind = all_fire ? behind : NIL;
	}
	foreach_ptr (BloomxTracker, tracker, behind)
		bloomx_check_not_writing(tracker->table);
	if (behind != NIL && ((BloomxTracker *) linitial(behind))->table == source->table)
		bloomx_read_source(linitial(behind), BLOOMX_REPAIR);
	else if (behind != NIL)
		bloomx_read_partitions(filter, behind);
}

/* The counts of a detached table are dead already.  Without its stamps, folds drop them. */
void
bloomx_release_partition(Oid table, Oid filter)
{
	BloomxTable opened;

	bloomx_lock(filter, BLOOMX_LOCK_REPAIR, ShareLock);
	bloomx_table_open(&opened, filter, RowExclusiveLock, NULL);
	foreach_oid (member, bloomx_tables_of(table))
		bloomx_delete_stamps(&opened, member);
	bloomx_publish_stamps(&opened);
	bloomx_table_close(&opened);
}
