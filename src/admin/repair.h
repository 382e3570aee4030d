/*
 * repair.h
 *	  Reading a source's rows into its filter: all of them, or those of some partitions.
 */
#ifndef BLOOMX_ADMIN_REPAIR_H
#define BLOOMX_ADMIN_REPAIR_H

#include "track/stamps.h"

typedef enum BloomxRepair
{
	BLOOMX_REBUILD, /* the filter gets just the source's keys, and is sized for them */
	BLOOMX_REPAIR,  /* the same, but with keep_deleted it also keeps those that it has */
	BLOOMX_RESTART  /* after TRUNCATE: a rebuild that keeps the size, and no stamp */
} BloomxRepair;

extern BloomxLayout bloomx_tracked_layout(const BloomxTracker *tracker, uint64 keys);
extern void bloomx_read_source(const BloomxTracker *source, BloomxRepair kind);
extern void bloomx_require_distinct_keys(const BloomxTracker *source);
extern void bloomx_read_partitions(Oid filter, List *trackers);
extern void bloomx_catch_up(Oid table, Oid filter);
extern void bloomx_stamp_all(const BloomxTracker *source, BloomxStanding standing);
extern void bloomx_release_partition(Oid table, Oid filter);

#endif
