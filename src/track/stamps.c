/*
 * stamps.c
 *	  The filter's record of which tables it has the keys of, and under what numbers.
 *
 * A stamp says that a table's rows were read into the filter while it had certain
 * versions of the triggers.  Whatever lets rows past those triggers changes that:
 * disabling them changes their catalog rows, and an attached partition gets new ones.  So
 * a stamp stops matching even if no code of bloomx ran at the time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "core/sort.h"
#include "table/verify.h"
#include "track/stamps.h"

enum
{
	AT_TRIGGERS = 0,
	AT_CLUSTER = 8,
	AT_FILTER = 16,
	STAMP_BYTES = 24 /* any further bytes are ignored */
};

/* In place of a hash.  A doubt is a second stamp, and outdates the table's own. */
#define DOUBT 1

static uint64
add_trigger(uint64 hash, const BloomxTrigger *trigger)
{
	return bloomx_mix(hash +
					  (trigger ? (uint64) trigger->oid << 32 | trigger->version : 0));
}

static uint64
hash_of_triggers(const BloomxTracker *tracker)
{
	int events =
		tracker->mode == BLOOMX_COUNTS_ROWS ? BLOOMX_BEFORE_TRUNCATE : BLOOMX_ON_DELETE;
	uint64 hash = 0;

	for (int event = 0; event < events; event++)
		hash = add_trigger(hash, tracker->triggers[event]);
	return hash + tracker->key_version;
}

/*
 * The visible stamps of one table, or of all if that is invalid, in falling order of
 * their tables' OIDs as signed numbers.  A damaged one is passed over, so that its table
 * is found to be stale, and can be repaired.
 */
List *
bloomx_read_stamps(const BloomxTable *filter, Snapshot snapshot, Oid only_table)
{
	List *stamps = NIL;
	BloomxScan scan;
	BloomxRow row;
	size_t size;

	bloomx_scan_begin(&scan, filter, snapshot, BLOOMX_STAMPS);
	if (OidIsValid(only_table))
		bloomx_scan_from(&scan, (int32) only_table, PG_INT64_MAX);
	while (bloomx_scan_next(&scan, &row) &&
		   (!OidIsValid(only_table) || (Oid) row.bucket == only_table))
	{
		if (row.state == BLOOMX_ROW_FOREIGN || !bloomx_row_is_sound(&row))
			continue;

		const uint8 *bytes =
			bloomx_take_notes(RelationGetRelid(filter->relation), &row, &size);
		BloomxStamp *stamp = palloc(sizeof(BloomxStamp));

		*stamp = (BloomxStamp){.table = (Oid) row.bucket,
							   .number = (uint64) row.entry,
							   .is_free = row.state == BLOOMX_ROW_FREE,
							   .tid = row.tid};
		if (size >= STAMP_BYTES)
		{
			stamp->triggers = bloomx_load64(bytes + AT_TRIGGERS);
			stamp->cluster = bloomx_load64(bytes + AT_CLUSTER);
			stamp->filter = (Oid) bloomx_load64(bytes + AT_FILTER);
		}
		stamps = lappend(stamps, stamp);
	}
	bloomx_scan_end(&scan);
	return stamps;
}

/* The same, of all that has committed and all our own earlier commands. */
List *
bloomx_latest_stamps(Oid filter, Oid only_table)
{
	BloomxTable table;

	bloomx_table_open(&table, filter, AccessShareLock);

	Snapshot latest = bloomx_latest_snapshot(filter, CurrentResourceOwner);
	List *stamps = bloomx_read_stamps(&table, latest, only_table);

	UnregisterSnapshot(latest);
	bloomx_table_close(&table);
	return stamps;
}

/* Those among the stamps that name the table. */
List *
bloomx_stamps_of(List *stamps, Oid table)
{
	int first = 0, end = list_length(stamps);
	List *found = NIL;

	while (first < end)
		if ((int32) ((BloomxStamp *) list_nth(stamps, (first + end) / 2))->table >
			(int32) table)
			first = (first + end) / 2 + 1;
		else
			end = (first + end) / 2;
	for (; first < list_length(stamps) &&
		   ((BloomxStamp *) list_nth(stamps, first))->table == table;
		 first++)
		found = lappend(found, list_nth(stamps, first));
	return found;
}

/*
 * The one stamp that gives the table its number, or NULL.  A restore brings stamps of
 * another filter's OID, which mean nothing.  pg_upgrade keeps the OIDs and the numbers.
 */
const BloomxStamp *
bloomx_find_stamp(List *stamps, Oid filter, Oid table)
{
	const BloomxStamp *found = NULL;
	ListCell *cell;

	foreach (cell, bloomx_stamps_of(stamps, table))
	{
		const BloomxStamp *stamp = lfirst(cell);

		if (stamp->filter != filter || stamp->triggers == DOUBT)
			continue;
		if (found)
			return NULL;
		found = stamp;
	}
	return found;
}

bool
bloomx_is_in_doubt(List *stamps, Oid filter, Oid table)
{
	ListCell *cell;

	foreach (cell, bloomx_stamps_of(stamps, table))
		if (((BloomxStamp *) lfirst(cell))->filter == filter &&
			((BloomxStamp *) lfirst(cell))->triggers == DOUBT)
			return true;
	return false;
}

/* Was the stamp written in this cluster, for these very triggers and this key? */
bool
bloomx_stamp_matches(const BloomxStamp *stamp, const BloomxTracker *tracker)
{
	return stamp && stamp->cluster == GetSystemIdentifier() &&
		   stamp->triggers == hash_of_triggers(tracker);
}

BloomxStanding
bloomx_standing(List *stamps, const BloomxTracker *tracker)
{
	const BloomxStamp *stamp = bloomx_find_stamp(stamps, tracker->filter, tracker->table);

	if (stamp == NULL)
		return BLOOMX_UNSTAMPED;
	if (bloomx_is_in_doubt(stamps, tracker->filter, tracker->table))
		return BLOOMX_OUTDATED;
	if (!bloomx_tracker_is_complete(tracker) || stamp->cluster != GetSystemIdentifier())
		return BLOOMX_OUTDATED;

	/* A table that is still to be read has the complement of the hash. */
	if (stamp->triggers == ~hash_of_triggers(tracker))
		return BLOOMX_UNREAD;
	return bloomx_stamp_matches(stamp, tracker) ? BLOOMX_CURRENT : BLOOMX_OUTDATED;
}

/* The numbers that the stamps give to some tables. */
BloomxLiveSet *
bloomx_numbers_of(Oid filter, List *stamps, List *tables)
{
	BloomxLiveSet *set =
		palloc(sizeof(BloomxLiveSet) + list_length(tables) * sizeof(uint64));
	uint64_t *numbers = (uint64_t *) (set + 1);
	size_t count = 0;
	ListCell *cell;

	foreach (cell, tables)
	{
		const BloomxStamp *stamp = bloomx_find_stamp(stamps, filter, lfirst_oid(cell));

		if (stamp)
			numbers[count++] = stamp->number;
	}
	*set = (BloomxLiveSet){bloomx_sort_unique(numbers, count), numbers};
	return set;
}

/* Only keys that can leave all at once, without the source's other keys, need a number. */
uint64
bloomx_partition_number(const BloomxTracker *tracker, uint64 stamp_number)
{
	return tracker->mode == BLOOMX_COUNTS_ROWS && tracker->is_inherited
			   ? stamp_number
			   : BLOOMX_NO_PARTITION;
}

/* BLOOMX_OUTDATED adds a doubt.  Call bloomx_stamps_changed() after the last change. */
void
bloomx_write_stamp(const BloomxTracker *tracker, uint64 number, BloomxStanding standing)
{
	BloomxRow row = {.segment = BLOOMX_STAMPS,
					 .bucket = (int32) tracker->table,
					 .entry = (int64) number};
	uint8 bytes[STAMP_BYTES];
	BloomxTable filter;

	Assert(standing != BLOOMX_UNSTAMPED);
	bloomx_store64(bytes + AT_TRIGGERS,
				   standing == BLOOMX_CURRENT  ? hash_of_triggers(tracker)
				   : standing == BLOOMX_UNREAD ? ~hash_of_triggers(tracker)
											   : DOUBT);
	bloomx_store64(bytes + AT_CLUSTER, GetSystemIdentifier());
	bloomx_store64(bytes + AT_FILTER, tracker->filter);
	bloomx_set_row_notes(&row, bytes, sizeof(bytes));
	bloomx_table_open(&filter, tracker->filter, RowExclusiveLock);
	bloomx_insert_row(&filter, &row);
	bloomx_table_close(&filter);
}

/* Says whether there were any.  One that another transaction is deleting is left to it. */
bool
bloomx_delete_stamps(Oid filter, List *stamps)
{
	BloomxTable table;
	ListCell *cell;

	if (stamps == NIL)
		return false;
	bloomx_table_open(&table, filter, RowExclusiveLock);
	foreach (cell, stamps)
	{
		BloomxStamp *stamp = lfirst(cell);

		if (stamp->is_free)
			bloomx_delete_row(&table, stamp->tid);
		stamp->is_free = false;
	}
	bloomx_table_close(&table);
	return true;
}

/*
 * Makes everybody read the stamps anew.  Writers of the tables concerned learn of it by
 * the invalidation, before they get their locks.  Probes take no such locks, and go by
 * the marker that their snapshot sees.
 */
void
bloomx_stamps_changed(Oid filter)
{
	BloomxTable table;

	bloomx_table_open(&table, filter, RowExclusiveLock);
	bloomx_write_marker(&table);
	CacheInvalidateRelcache(table.relation);
	bloomx_table_close(&table);
	bloomx_handle_written(bloomx_handle(filter));
}
