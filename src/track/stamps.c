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
#include "utils/lsyscache.h"

#include "core/sort.h"
#include "track/tracker.h"

enum
{
	AT_VERSION = 0,
	AT_CLUSTER = 8,
	AT_FILTER = 16,
	STAMP_BYTES = 24 /* any further bytes are ignored */
};

/* In place of a version.  It is a second row, so that writers need not wait to delete one. */
#define REVOCATION 1

static void
begin_scan(BloomxScan *scan, const BloomxTable *filter, Oid only_table)
{
	bloomx_scan_begin(scan, filter, BLOOMX_STAMPS);
	if (OidIsValid(only_table))
		bloomx_scan_from(scan, (int32) only_table, PG_INT64_MAX);
}

static bool
next_row(BloomxScan *scan, BloomxRow *row, Oid only_table)
{
	return bloomx_scan_next_visible(scan, row) &&
		   (!OidIsValid(only_table) || (Oid) row->bucket == only_table);
}

/*
 * A restore brings rows of another filter's OID, which mean nothing.  Neither does a
 * damaged one, so that its table is found to be stale, and can be repaired.
 */
static void
take_row(BloomxStamp *stamp, Oid filter, BloomxRow *row)
{
	size_t size = 0;
	const uint8 *bytes =
		bloomx_row_is_sound(row) ? bloomx_take_notes(filter, row, &size) : NULL;

	if (size < STAMP_BYTES || (Oid) bloomx_load64(bytes + AT_FILTER) != filter)
		return;
	if (bloomx_load64(bytes + AT_VERSION) == REVOCATION)
	{
		stamp->is_revoked = true;
		return;
	}

	/* Of two numbers, neither can be trusted. */
	stamp->exists = !ItemPointerIsValid(&stamp->tid);
	stamp->is_local = bloomx_load64(bytes + AT_CLUSTER) == GetSystemIdentifier();
	stamp->number = (uint64) row->entry;
	stamp->version = bloomx_load64(bytes + AT_VERSION);
	stamp->tid = row->tid;
}

/*
 * A BloomxStamp for one table, or for all if that is invalid, as far as the filter has
 * rows for them.  They are in falling order of the OIDs as signed numbers.
 */
List *
bloomx_read_stamps(const BloomxTable *filter, Oid only_table)
{
	List *stamps = NIL;
	BloomxScan scan;
	BloomxRow row;

	for (begin_scan(&scan, filter, only_table); next_row(&scan, &row, only_table);)
	{
		if (stamps == NIL || ((BloomxStamp *) llast(stamps))->table != (Oid) row.bucket)
			stamps = lappend(stamps, palloc0(sizeof(BloomxStamp)));
		((BloomxStamp *) llast(stamps))->table = (Oid) row.bucket;
		take_row(llast(stamps), filter->relid, &row);
	}
	bloomx_scan_end(&scan);
	return stamps;
}

/* The same, of all that has committed and all our own earlier commands. */
List *
bloomx_latest_stamps(Oid filter, Oid only_table)
{
	BloomxTable table;

	bloomx_table_open(&table, filter, AccessShareLock, NULL);

	List *stamps = bloomx_read_stamps(&table, only_table);

	bloomx_table_close(&table);
	return stamps;
}

/* Has the filter any stamp at all? */
bool
bloomx_has_stamps(Oid filter)
{
	BloomxTable table;
	BloomxScan scan;
	BloomxRow row;

	bloomx_table_open(&table, filter, AccessShareLock, NULL);
	begin_scan(&scan, &table, InvalidOid);

	bool has_stamps = next_row(&scan, &row, InvalidOid);

	bloomx_scan_end(&scan);
	bloomx_table_close(&table);
	return has_stamps;
}

BloomxStamp
bloomx_stamp_of(List *stamps, Oid table)
{
	for (int first = 0, end = list_length(stamps); first < end;)
	{
		const BloomxStamp *middle = list_nth(stamps, (first + end) / 2);

		if (middle->table == table)
			return *middle;
		if ((int32) middle->table > (int32) table)
			first = (first + end) / 2 + 1;
		else
			end = (first + end) / 2;
	}
	return (BloomxStamp){.table = table};
}

/* A table that is still to be read has the complement of the version. */
BloomxStampState
bloomx_stamp_state(BloomxStamp stamp, const BloomxTracker *tracker)
{
	if (!stamp.exists)
		return BLOOMX_UNSTAMPED;
	if (stamp.is_revoked || !stamp.is_local || !tracker->is_complete)
		return BLOOMX_OUTDATED;
	return stamp.version == tracker->version    ? BLOOMX_CURRENT
		   : stamp.version == ~tracker->version ? BLOOMX_UNREAD
												: BLOOMX_OUTDATED;
}

/* The numbers that the stamps give to some tables. */
BloomxLiveness
bloomx_numbers_of(List *stamps, List *tables)
{
	BloomxLiveSet *set = palloc(sizeof(BloomxLiveSet));
	uint64_t *numbers = palloc(2 * sizeof(uint64) * list_length(tables)),
			 *unsorted = numbers + list_length(tables);
	Oid *numbered = palloc(2 * sizeof(Oid) * list_length(tables)),
		*stamped = numbered + list_length(tables);
	size_t count = 0;
	uint64 sum = 0;

	foreach_oid (table, tables)
	{
		BloomxStamp stamp = bloomx_stamp_of(stamps, table);

		stamped[count] = table;
		if (stamp.exists)
			sum += unsorted[count++] = stamp.number;
	}
	*set = (BloomxLiveSet){bloomx_sort_unique(memcpy(numbers, unsorted,
													 count * sizeof(uint64)),
											  count),
						   numbers};
	for (size_t i = 0; i < count; i++)
		numbered[bloomx_lower_bound(numbers, set->size, unsorted[i])] = stamped[i];
	return (BloomxLiveness){set, sum | 1, numbered};
}

/* The same for a source and its partitions, unless all the filter's counts are live. */
BloomxLiveness
bloomx_live_partitions(Oid filter, List *stamps, List *tables)
{
	return bloomx_read_mode(filter) == BLOOMX_COUNTS_ROWS &&
				   get_rel_relkind(linitial_oid(tables)) == RELKIND_PARTITIONED_TABLE
			   ? bloomx_numbers_of(stamps, tables)
			   : (BloomxLiveness){0};
}

/* The stamp's number, or a new one that no count has. */
uint64
bloomx_number_to_keep(BloomxStamp stamp)
{
	return stamp.exists ? stamp.number : bloomx_random_number();
}

/* Only keys that can leave all at once, without the source's other keys, need a number. */
uint64
bloomx_partition_number(const BloomxTracker *tracker, uint64 stamp_number)
{
	return tracker->mode == BLOOMX_COUNTS_ROWS && tracker->is_inherited
			   ? stamp_number
			   : BLOOMX_NO_PARTITION;
}

/* Of one table, or of all.  A row that another transaction is deleting is left to it. */
void
bloomx_delete_stamps(const BloomxTable *filter, Oid only_table)
{
	BloomxScan scan;
	BloomxRow row;

	for (begin_scan(&scan, filter, only_table); next_row(&scan, &row, only_table);)
		if (row.state == BLOOMX_ROW_FREE)
			bloomx_delete_row(filter, row.tid);
	bloomx_scan_end(&scan);
}

static void
insert_row(const BloomxTable *filter, Oid table, uint64 number, uint64 version)
{
	BloomxRow row = {.segment = BLOOMX_STAMPS,
					 .bucket = (int32) table,
					 .entry = (int64) number};
	uint8 bytes[STAMP_BYTES];

	bloomx_store64(bytes + AT_VERSION, version);
	bloomx_store64(bytes + AT_CLUSTER, GetSystemIdentifier());
	bloomx_store64(bytes + AT_FILTER, filter->relid);
	bloomx_set_row_notes(&row, bytes, sizeof(bytes));
	bloomx_insert_row(filter, &row, GetCurrentCommandId(true));
}

/* Replaces the table's stamp.  Call bloomx_publish_stamps() after the last change. */
void
bloomx_write_stamp(const BloomxTable *filter, const BloomxTracker *tracker, uint64 number,
				   BloomxStampState state)
{
	Assert(state == BLOOMX_CURRENT || state == BLOOMX_UNREAD);
	bloomx_delete_stamps(filter, tracker->table);
	insert_row(filter, tracker->table, number,
			   state == BLOOMX_CURRENT ? tracker->version : ~tracker->version);
}

/*
 * Makes everybody read the stamps anew.  Writers of the tables concerned learn of it by
 * the invalidation, before they get their locks.  Probes take no such locks, and could
 * see our commit before the invalidation is sent.  So they go by the marker.
 */
void
bloomx_publish_stamps(BloomxTable *filter)
{
	bloomx_write_marker(filter);
	CacheInvalidateRelcache(filter->relation);

	/* This sends the invalidation to ourselves. */
	bloomx_table_refresh(filter);
}

/* Call in any transaction that lets a row past the tracker, with the latest stamp. */
void
bloomx_revoke_stamp(const BloomxTracker *tracker, BloomxStamp stamp)
{
	BloomxTable filter;

	if (!stamp.exists || stamp.is_revoked)
		return;
	bloomx_table_open(&filter, tracker->filter, RowExclusiveLock, NULL);
	insert_row(&filter, tracker->table, bloomx_random_number(), REVOCATION);
	bloomx_publish_stamps(&filter);
	bloomx_table_close(&filter);
}

/* Does a row trigger still have to come to a source that this cluster has never read? */
bool
bloomx_awaits_restore(Oid filter)
{
	const BloomxTracker *source = bloomx_source_tracker(filter);

	return source &&
		   !(source->triggers[BLOOMX_ON_INSERT] && source->triggers[BLOOMX_ON_UPDATE] &&
			 source->triggers[BLOOMX_ON_DELETE]) &&
		   !bloomx_stamp_of(bloomx_latest_stamps(filter, source->table), source->table)
				.is_local;
}
