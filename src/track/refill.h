/*
 * refill.h
 *	  Reading a source's rows into its filter.
 */
#ifndef BLOOMX_TRACK_REFILL_H
#define BLOOMX_TRACK_REFILL_H

#include "table/layout.h"
#include "track/stamps.h"

typedef enum BloomxSizing
{
	BLOOMX_FIT_SOURCE,
	BLOOMX_DO_NOT_SHRINK
} BloomxSizing;

extern BloomxLayout bloomx_tracked_layout(const BloomxTracker *tracker, uint64 keys);
extern BloomxLayout bloomx_refill(const BloomxTracker *tracker, BloomxSizing sizing);
extern void bloomx_lock_with_partitions(Oid table, LOCKMODE lock);
extern void bloomx_lock_source(Oid filter);
extern bool bloomx_refill_if_tracked(Oid filter);
extern void bloomx_catch_up(Oid table, Oid filter, BloomxTrust trust);

#endif
