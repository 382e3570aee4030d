/*
 * monitor.h
 *	  The counters of the view bloom_stats, and what bloom_progress shows.
 */
#ifndef BLOOMX_MONITOR_MONITOR_H
#define BLOOMX_MONITOR_MONITOR_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "shared_memory.h"

/* In the order of the view's columns, where the time of the first count follows IN_PLACE. */
typedef enum BloomxCounter
{
	BLOOMX_COUNT_PROBES,
	BLOOMX_COUNT_FOUND,
	BLOOMX_COUNT_REMEMBERED,
	BLOOMX_COUNT_SKIPPED,
	BLOOMX_COUNT_VIOLATIONS,
	BLOOMX_COUNT_WAITS,
	BLOOMX_COUNT_FOLDS,
	BLOOMX_COUNT_FROM_COPY,
	BLOOMX_COUNT_IN_PLACE,
	BLOOMX_COUNT_PRUNED,
	BLOOMX_COUNT_FALLBACKS,
	BLOOMX_COUNTERS
} BloomxCounter;

typedef struct BloomxStats
{
	int64 counts[BLOOMX_COUNTERS];
	TimestampTz since; /* 0 if nothing has been counted */
} BloomxStats;

/* stats.c */
extern BloomxSharedPart bloomx_stats_part;

extern void bloomx_stats_add(Oid relid, int64 *counts);
extern BloomxStats bloomx_stats_read(Oid relid, bool resets);
extern List *bloomx_tables_with_stats(void);

/* progress.c */
extern BloomxSharedPart bloomx_progress_part;

extern void bloomx_progress_begin(const char *command, Oid relid);
extern void bloomx_progress_update(int64 keys, int percent);
extern void bloomx_progress_end(void);
extern void bloomx_progress_roll_back(SubTransactionId aborted);

#endif
