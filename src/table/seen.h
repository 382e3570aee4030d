/*
 * seen.h
 *	  Probing a filter table under a snapshot.
 */
#ifndef BLOOMX_TABLE_SEEN_H
#define BLOOMX_TABLE_SEEN_H

#include "table/rows.h"

/* An array's distinct keys in the order of their routes, with room for an answer each. */
typedef struct BloomxBatch
{
	uint64_t *routes;
	bool *answers;
	size_t count;
} BloomxBatch;

extern BloomxBatch bloomx_make_batch(const uint64_t *hashes, size_t count);
extern bool *bloomx_spread_answers(BloomxBatch *batch, const uint64_t *hashes,
								   size_t count, bool only_first);
extern uint64_t *bloomx_read_log(BloomxTable *table, int32 segment, size_t *count);
extern void bloomx_probe_batch(Oid relid, Snapshot snapshot, BloomxKeyType key_type,
							   BloomxBatch *batch);

#endif
