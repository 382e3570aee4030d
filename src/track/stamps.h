/*
 * stamps.h
 *	  The filter's record of which tables it has the keys of, and under what numbers.
 */
#ifndef BLOOMX_TRACK_STAMPS_H
#define BLOOMX_TRACK_STAMPS_H

#include "table/rows.h"
#include "track/tracker.h"

typedef struct BloomxStamp
{
	Oid table;
	uint64 number; /* under which the table's rows are counted, if it is a partition */
	uint64
		triggers; /* a hash of which versions of them it had, or a value from stamps.c */
	uint64 cluster;
	Oid filter;
	bool is_free;
	bool is_needed; /* for the caller to set */
	ItemPointerData tid;
} BloomxStamp;

typedef enum BloomxStanding
{
	BLOOMX_UNSTAMPED, /* it has no number */
	BLOOMX_UNREAD,    /* its changes are counted, but not the rows that it had before */
	BLOOMX_OUTDATED,  /* changes may have been missed, or been counted under other keys */
	BLOOMX_CURRENT
} BloomxStanding;

extern List *bloomx_read_stamps(const BloomxTable *filter, Snapshot snapshot,
								Oid only_table);
extern List *bloomx_latest_stamps(Oid filter, Oid only_table);
extern List *bloomx_stamps_of(List *stamps, Oid table);
extern const BloomxStamp *bloomx_find_stamp(List *stamps, Oid filter, Oid table);
extern BloomxStanding bloomx_standing(List *stamps, const BloomxTracker *tracker);
extern bool bloomx_stamp_matches(const BloomxStamp *stamp, const BloomxTracker *tracker);
extern bool bloomx_is_in_doubt(List *stamps, Oid filter, Oid table);
extern BloomxLiveSet *bloomx_numbers_of(Oid filter, List *stamps, List *tables);
extern uint64 bloomx_partition_number(const BloomxTracker *tracker, uint64 stamp_number);

extern void bloomx_write_stamp(const BloomxTracker *tracker, uint64 number,
							   BloomxStanding standing);
extern bool bloomx_delete_stamps(Oid filter, List *stamps);
extern void bloomx_stamps_changed(Oid filter);

#endif
