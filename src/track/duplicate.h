/*
 * duplicate.h
 *	  The error for a second row with a unique key.
 */
#ifndef BLOOMX_TRACK_DUPLICATE_H
#define BLOOMX_TRACK_DUPLICATE_H

#include "track/tracker.h"

extern void bloomx_report_duplicate(const BloomxTracker *tracker, Datum key)
	__attribute__((noreturn));
extern void bloomx_report_duplicate_in(List *trackers, Snapshot snapshot, uint64 seed,
									   uint64 hash) __attribute__((noreturn));

#endif
