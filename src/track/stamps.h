/*
 * stamps.h
 *	  The filter's record of which tables it has all the keys of.
 */
#ifndef BLOOMX_TRACK_STAMPS_H
#define BLOOMX_TRACK_STAMPS_H

#include "table/rows.h"
#include "track/tracker.h"

typedef struct BloomxStamp
{
	Oid table;
	uint64 triggers; /* a hash of which versions of them the table had */
	uint64 cluster;
	Oid filter;
	uint64 name; /* a hash of the table's */
	TransactionId writer;
	bool is_free;
	ItemPointerData tid;
} BloomxStamp;

/* Which stamps vouch for a table. */
typedef enum BloomxTrust
{
	BLOOMX_TRUST_UPGRADED, /* also those that pg_upgrade has brought from another cluster */
	BLOOMX_TRUST_EXACT,
	BLOOMX_TRUST_ALL /* none is needed: the caller knows that the filter has every key */
} BloomxTrust;

extern List *bloomx_read_stamps(const BloomxTable *filter, Snapshot snapshot);
extern const BloomxStamp *bloomx_find_stamp(List *stamps, const BloomxTracker *tracker,
											BloomxTrust trust);
extern bool bloomx_stamp_is_native(const BloomxStamp *stamp, Oid filter);
extern bool bloomx_was_dumped_with(List *stamps, const BloomxTracker *tracker);
extern void bloomx_write_stamp(const BloomxTracker *tracker);
extern void bloomx_delete_stamp(Oid filter, BloomxStamp *stamp);

#endif
