/*
 * run.h
 *	  Runs: the rows that hold counts of routes, in the log and in the segments.
 */
#ifndef BLOOMX_TABLE_RUN_H
#define BLOOMX_TABLE_RUN_H

#include "table/layout.h"
#include "table/rows.h"
#include "value/reader.h"

typedef struct BloomxRun
{
	BloomxReader *reader;
	BloomxTally tally; /* of every route, if it is uniform */
	bool is_uniform;
	bool is_bits; /* a base of Bloom bits, which is probed with hashes and not routes */
	bool has_negative;
	bool has_zero;
	bool is_free; /* it can be deleted without waiting */
	size_t bytes;
	size_t hash_count; /* 0 in Bloom bits */

	int64 entry;
	uint64 checksum;
	TransactionId writer;
	ItemPointerData tid;
} BloomxRun;

/* All zeroes is an empty array. */
typedef struct BloomxRuns
{
	int count;
	BloomxRun *items;
} BloomxRuns;

extern BloomxRun *bloomx_add_run(BloomxRuns *runs, Oid relid, const BloomxRow *row,
								 bool may_be_bits);
extern int64 bloomx_count_in_run(const BloomxRun *run, BloomxRoute route,
								 const BloomxLiveSet *live);
extern BloomxCounts bloomx_sum_runs(const BloomxRun *runs, int count,
									const BloomxCounts *more);
extern int bloomx_first_to_merge(const BloomxRun *runs, int count, size_t newer_bytes);
extern uint64 bloomx_insert_run(const BloomxTable *table, int32 segment, int64 entry,
								const BloomxFilter *content, CommandId command);
extern uint64 bloomx_insert_counts(const BloomxTable *table, int32 segment, int64 entry,
								   BloomxKeyType key_type, const BloomxCounts *counts,
								   CommandId command);
extern void bloomx_delete_runs(const BloomxTable *table, const BloomxRun *runs,
							   int count);

#endif
