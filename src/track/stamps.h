/*
 * stamps.h
 *	  The filter's record of which tables it has the keys of, and under what numbers.
 */
#ifndef BLOOMX_TRACK_STAMPS_H
#define BLOOMX_TRACK_STAMPS_H

#include "storage/contents.h"
#include "track/tracker.h"

/* What the filter's rows say of one table. */
typedef struct BloomxStamp
{
	Oid table;
	bool exists;     /* and the rest is valid */
	bool is_revoked; /* so that it does not match again if a change is undone */
	bool is_local;   /* it was written in this cluster, so its version means something */
	uint64 number;   /* under which the table's rows are counted, if it is a partition */
	uint64 version;  /* of the tracker */
	ItemPointerData tid;
} BloomxStamp;

typedef enum BloomxStampState
{
	BLOOMX_UNSTAMPED, /* it has no number */
	BLOOMX_UNREAD,    /* its changes are counted, but not the rows that it had before */
	BLOOMX_OUTDATED,  /* changes may have been missed, or been counted under other keys */
	BLOOMX_CURRENT
} BloomxStampState;

extern List *bloomx_read_stamps(const BloomxTable *filter, Oid only_table);
extern List *bloomx_latest_stamps(Oid filter, Oid only_table);
extern BloomxStamp bloomx_stamp_of(List *stamps, Oid table);
extern BloomxStampState bloomx_stamp_state(BloomxStamp stamp,
										   const BloomxTracker *tracker);
extern BloomxLiveness bloomx_numbers_of(List *stamps, List *tables);
extern BloomxLiveness bloomx_live_partitions(Oid filter, List *stamps, List *tables);
extern uint64 bloomx_number_to_keep(BloomxStamp stamp);
extern uint64 bloomx_partition_number(const BloomxTracker *tracker, uint64 stamp_number);

extern void bloomx_delete_stamps(const BloomxTable *filter, Oid only_table);
extern void bloomx_write_stamp(const BloomxTable *filter, const BloomxTracker *tracker,
							   uint64 number, BloomxStampState state);
extern void bloomx_publish_stamps(BloomxTable *filter);
extern void bloomx_revoke_stamp(const BloomxTracker *tracker, BloomxStamp stamp);
extern bool bloomx_awaits_restore(Oid filter);

#endif
