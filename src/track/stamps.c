/*
 * stamps.c
 *	  The filter's record of which tables it has all the keys of.
 *
 * A stamp says that a table's rows were read into the filter while it had certain
 * versions of the row triggers.  Whatever lets rows past those triggers leaves a trace:
 * disabling them changes their catalog rows, and an attached partition gets new ones.
 * So a stamp stops matching even if no code of bloomx ran at the time.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "common/pg_prng.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "core/hash.h"
#include "track/stamps.h"

enum
{
	AT_TRIGGERS = 0,
	AT_CLUSTER = 8,
	AT_FILTER = 16,
	AT_NAME = 24,
	STAMP_BYTES = 32
};

static uint64
hash_of_triggers(const BloomxTracker *tracker)
{
	const BloomxTrigger *a = tracker->on_insert, *b = tracker->on_update;

	return bloomx_mix(bloomx_mix((uint64) a->oid << 32 | a->version) +
					  ((uint64) b->oid << 32 | b->version)) +
		   tracker->meaning;
}

static uint64
hash_of_name(Oid table)
{
	const char *name = get_rel_name(table);

	return name ? bloomx_hash_bytes(name, strlen(name)) : 0;
}

/* The visible stamps, in the order of their tables' OIDs as signed numbers. */
List *
bloomx_read_stamps(const BloomxTable *filter, Snapshot snapshot)
{
	List *stamps = NIL;
	BloomxScan scan;
	BloomxRow row;

	bloomx_scan_begin(&scan, filter, snapshot, BLOOMX_STAMPS);
	while (bloomx_scan_next(&scan, &row))
	{
		if (row.state == BLOOMX_ROW_FOREIGN || row.size != STAMP_BYTES)
			continue;

		BloomxStamp *stamp = palloc(sizeof(BloomxStamp));

		*stamp = (BloomxStamp){.table = (Oid) row.bucket,
							   .triggers = bloomx_load64(row.bytes + AT_TRIGGERS),
							   .cluster = bloomx_load64(row.bytes + AT_CLUSTER),
							   .filter = (Oid) bloomx_load64(row.bytes + AT_FILTER),
							   .name = bloomx_load64(row.bytes + AT_NAME),
							   .writer = row.writer,
							   .is_free = row.state == BLOOMX_ROW_FREE,
							   .tid = row.tid};
		stamps = lappend(stamps, stamp);
	}
	bloomx_scan_end(&scan);
	return stamps;
}

/*
 * The stamp that vouches for a table whose triggers fire, or NULL.  pg_upgrade keeps the
 * tables' rows and OIDs, but makes the triggers anew.
 */
const BloomxStamp *
bloomx_find_stamp(List *stamps, const BloomxTracker *tracker, BloomxTrust trust)
{
	ListCell *cell;

	Assert(bloomx_tracker_fires(tracker));
	foreach (cell, stamps)
	{
		const BloomxStamp *stamp = lfirst(cell);

		if (stamp->table != tracker->table || stamp->filter != tracker->filter)
			continue;
		if (stamp->cluster == GetSystemIdentifier()
				? stamp->triggers == hash_of_triggers(tracker)
				: trust == BLOOMX_TRUST_UPGRADED)
			return stamp;
	}
	return NULL;
}

/* Was the stamp written for this very filter table, and not brought by a restore? */
bool
bloomx_stamp_is_native(const BloomxStamp *stamp, Oid filter)
{
	return stamp->cluster == GetSystemIdentifier() && stamp->filter == filter;
}

/* Does the filter come from a dump in which it had the keys of a table of this name? */
bool
bloomx_was_dumped_with(List *stamps, const BloomxTracker *tracker)
{
	uint64 name = hash_of_name(tracker->table);
	ListCell *cell;

	foreach (cell, stamps)
		if (((BloomxStamp *) lfirst(cell))->name == name &&
			!bloomx_stamp_is_native(lfirst(cell), tracker->filter))
			return true;
	return false;
}

/* Every connection must judge the tracker's state anew. */
static void
finish_change(BloomxTable *filter)
{
	CacheInvalidateRelcache(filter->relation);
	bloomx_table_close(filter);
}

/* Call in the transaction that has added the keys of the tracker's table. */
void
bloomx_write_stamp(const BloomxTracker *tracker)
{
	uint8 bytes[STAMP_BYTES];
	BloomxTable filter;

	bloomx_store64(bytes + AT_TRIGGERS, hash_of_triggers(tracker));
	bloomx_store64(bytes + AT_CLUSTER, GetSystemIdentifier());
	bloomx_store64(bytes + AT_FILTER, tracker->filter);
	bloomx_store64(bytes + AT_NAME, hash_of_name(tracker->table));
	bloomx_table_open(&filter, tracker->filter, RowExclusiveLock);
	bloomx_insert_row(&filter, &(BloomxRow){.segment = BLOOMX_STAMPS,
											.bucket = (int32) tracker->table,
											.entry = pg_prng_int64(&pg_global_prng_state),
											.bytes = bytes,
											.size = sizeof(bytes)});
	finish_change(&filter);
}

/* A stamp that another transaction is deleting is left to that one. */
void
bloomx_delete_stamp(Oid filter, BloomxStamp *stamp)
{
	BloomxTable table;

	if (!stamp->is_free)
		return;
	stamp->is_free = false;
	bloomx_table_open(&table, filter, RowExclusiveLock);
	bloomx_delete_row(&table, stamp->tid);
	finish_change(&table);
}
