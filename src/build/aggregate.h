/*
 * aggregate.h
 *	  The state of bloom_agg.
 */
#ifndef BLOOMX_AGGREGATE_H
#define BLOOMX_AGGREGATE_H

#include "fmgr.h"

#include "build/collector.h"

typedef struct BloomxAggState
{
	BloomxCollector collector;
	BloomxShape shape; /* n is 0 if the keys decide */
	BloomxKeyType key_type;
	uint64 (*hash)(Datum key,
				   uint64 seed); /* NULL in a state that only combines others */
	BloomxFilter *bits; /* if set, the collector is only a buffer in front of it */
} BloomxAggState;

extern MemoryContext bloomx_agg_memory(FunctionCallInfo fcinfo);
extern BloomxAggState *bloomx_agg_new_state(FunctionCallInfo fcinfo, BloomxShape shape,
											BloomxKeyType key_type);
extern void bloomx_agg_check_same_shape(BloomxShape first, BloomxShape other);
extern void bloomx_agg_make_room(BloomxAggState *state);
extern bool bloomx_agg_hashes_outweigh_bits(const BloomxAggState *state, int factor);
extern void bloomx_agg_move_to_bits(BloomxAggState *state);

/* Adds the hash of one key. */
static inline void
bloomx_agg_add_hash(BloomxAggState *state, uint64 hash)
{
	if (unlikely(state->collector.count == state->collector.capacity))
		bloomx_agg_make_room(state);
	bloomx_collector_add(&state->collector, hash);
}

#endif
