/*
 * aggregate.h
 *	  The state of bloom_agg.
 */
#ifndef BLOOMX_AGGREGATE_H
#define BLOOMX_AGGREGATE_H

#include "fmgr.h"
#include "lib/hyperloglog.h"

#include "build/collector.h"
#include "core/filter.h"

#define BLOOMX_SKETCH_WIDTH 12
#define BLOOMX_SKETCH_BYTES (1 << BLOOMX_SKETCH_WIDTH)

typedef struct BloomxBits
{
	BloomxFilter filter;
	hyperLogLogState sketch; /* counts the keys even if they overfill the bits */
} BloomxBits;

typedef struct BloomxAggState
{
	BloomxCollector collector;
	BloomxShape shape; /* n is 0 if the keys decide */
	BloomxKeyType key_type;
	BloomxBits *bits; /* if set, the collector is only a buffer in front of it */
} BloomxAggState;

extern MemoryContext bloomx_agg_memory(FunctionCallInfo fcinfo);
extern BloomxAggState *bloomx_agg_new_state(FunctionCallInfo fcinfo, BloomxShape shape,
											BloomxKeyType key_type);
extern void bloomx_agg_check_same_shape(BloomxShape first, BloomxShape other);
extern void bloomx_agg_make_room(BloomxAggState *state);
extern bool bloomx_agg_hashes_outweigh_bits(const BloomxAggState *state, int factor);
extern void bloomx_agg_move_to_bits(BloomxAggState *state);

static inline void
bloomx_agg_add_hash(BloomxAggState *state, uint64 hash)
{
	if (unlikely(state->collector.count == state->collector.capacity))
		bloomx_agg_make_room(state);
	bloomx_collector_add(&state->collector, hash);
}

#endif
