/*
 * aggregate.c
 *	  bloom_agg.
 *
 * The result depends only on the set of keys and on n and p: not on the order
 * of rows, on work_mem, or on the plan.
 *
 * Citus calls these functions from aggregates of its own.  It gives them no
 * expression, a new FmgrInfo for every row, and an Aggref that is not bloom_agg's.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "utils/lsyscache.h"

#include "build/aggregate.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/sizing.h"
#include "keys/keys.h"
#include "value/value.h"

/*
 * With n given, hashes give way to bits once they take more memory; or, where
 * the bits exceed work_mem, once they take this many times more disk.
 */
#define SPILL_FACTOR 8
#define FEWEST_HASHES_FOR_BITS 1024

/* From this false-positive rate on, too few bits are clear to estimate the keys from. */
#define SATURATED_RATE 0.9

/* If a filter that was sized from its keys misses p, n is raised by one part in so many. */
#define RETRY_GROWTH_DIVISOR 32

#define OVERFILL_HINT "Raise n, or give NULL for n to size the filter from the keys."

/* The arguments of the step and final functions.  bloom_agg(key) has only two. */
enum
{
	ARG_STATE,
	ARG_KEY,
	ARG_N,
	ARG_P
};

/* The memory context of the aggregate's state.  An error outside an aggregate. */
MemoryContext
bloomx_agg_memory(FunctionCallInfo fcinfo)
{
	MemoryContext memory;

	if (!AggCheckCallContext(fcinfo, &memory))
		elog(ERROR, "bloom_agg support function called in non-aggregate context");
	return memory;
}

/*
 * A worker that lends its file waits until the leader has opened it.  Only
 * without GROUP BY is the leader sure to do so before it waits for the worker.
 * The aggregates of Citus are never split in this way, so it is lent no file.
 */
static bool
may_lend_file(FunctionCallInfo fcinfo)
{
	const AggState *node = (const AggState *) fcinfo->context;

	return IsInParallelMode() && IsA(node, AggState) && node->aggstrategy == AGG_PLAIN &&
		   node->aggsplit == AGGSPLIT_INITIAL_SERIAL;
}

/* Makes a state with no keys in that context. */
BloomxAggState *
bloomx_agg_new_state(FunctionCallInfo fcinfo, BloomxShape shape, BloomxKeyType key_type)
{
	MemoryContext memory = bloomx_agg_memory(fcinfo);
	BloomxAggState *state = MemoryContextAlloc(memory, sizeof(BloomxAggState));

	*state = (BloomxAggState){.shape = shape, .key_type = key_type};
	bloomx_collector_init(&state->collector, memory, work_mem);
	if (may_lend_file(fcinfo))
		bloomx_spool_of(memory)->may_be_lent = true;
	return state;
}

static void
set_in_filter(const uint64_t *hashes, size_t count, void *arg)
{
	BloomxFilter *filter = arg;

	bloomx_layer_set(&filter->layers[0], bloomx_layer_bits(filter, 0), hashes, count);
}

/* Sets the bits of all hashes, in parts of the filter that fit in the CPU's cache. */
static void
fill(const BloomxCollector *settled, BloomxFilter *filter)
{
	int step = bloomx_partitions_per_part(filter->size);

	for (int first = 0; first < BLOOMX_PARTITIONS; first += step)
		bloomx_collector_visit(settled, first, first + step, set_in_filter, filter);
}

/*
 * Moves all collected hashes into the bits, which it makes if need be.  The state
 * must have an n, and more keys than an exact filter holds.
 */
void
bloomx_agg_move_to_bits(BloomxAggState *state)
{
	BloomxCollector *collector = &state->collector;

	if (state->bits == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(collector->memory);

		state->bits = palloc(sizeof(BloomxFilter));
		bloomx_make_layered(state->bits, state->shape, state->key_type);
		MemoryContextSwitchTo(caller);
	}
	if (collector->runs)
	{
		bloomx_collector_settle(collector);
		fill(collector, state->bits);
	}
	else
		set_in_filter(collector->buffer, collector->count, state->bits);
	bloomx_collector_clear(collector);
}

/* Do the hashes take more than `factor` times the room of the bits? */
bool
bloomx_agg_hashes_outweigh_bits(const BloomxAggState *state, int factor)
{
	uint64 hashes = bloomx_collector_size(&state->collector);

	return state->shape.n > 0 && state->shape.p > 0 && hashes >= FEWEST_HASHES_FOR_BITS &&
		   hashes * sizeof(uint64) > factor * bloomx_estimate_bytes(state->shape);
}

/* Makes room in the collector's full buffer, by a new run or by moving to bits. */
void
bloomx_agg_make_room(BloomxAggState *state)
{
	BloomxCollector *collector = &state->collector;

	if (state->bits && collector->capacity >= FEWEST_HASHES_FOR_BITS)
	{
		bloomx_agg_move_to_bits(state);
		return;
	}
	if (bloomx_agg_hashes_outweigh_bits(state, 1))
	{
		int factor =
			bloomx_estimate_bytes(state->shape) <= collector->budget ? 1 : SPILL_FACTOR;

		/* Repeats in a lone buffer may be all that makes the hashes look many. */
		if (collector->runs == NULL)
			bloomx_collector_settle(collector);
		if (bloomx_agg_hashes_outweigh_bits(state, factor))
			bloomx_agg_move_to_bits(state);
	}
	if (collector->count >= collector->capacity / 2)
		bloomx_collector_make_room(collector);
}

/* Raises an error if two rows or workers of a group disagree on n or p. */
void
bloomx_agg_check_same_shape(BloomxShape first, BloomxShape other)
{
	if (first.n != other.n || first.p != other.p)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("n and p of bloom_agg must be the same in every row of a group"),
				errdetail("One row has n = %llu and p = %s, another n = %llu and p = %s.",
						  (unsigned long long) first.n, bloomx_format_p(first.p),
						  (unsigned long long) other.n, bloomx_format_p(other.p)));
}

/* This holds for the step function only. */
static inline bool
has_shape_arguments(FunctionCallInfo fcinfo)
{
	return PG_NARGS() > ARG_P;
}

static BloomxShape
shape_arguments(FunctionCallInfo fcinfo)
{
	if (!has_shape_arguments(fcinfo))
		return (BloomxShape){.p = BLOOMX_DEFAULT_P};
	bloomx_require_argument(fcinfo, ARG_P, "p");
	bloomx_check_p(PG_GETARG_FLOAT8(ARG_P));
	if (PG_ARGISNULL(ARG_N))
		return (BloomxShape){.p = PG_GETARG_FLOAT8(ARG_P)};
	return bloomx_value_shape(PG_GETARG_FLOAT8(ARG_N), PG_GETARG_FLOAT8(ARG_P));
}

static inline bool
repeats_shape(FunctionCallInfo fcinfo, BloomxShape shape)
{
	if (PG_ARGISNULL(ARG_P) || PG_GETARG_FLOAT8(ARG_P) != shape.p)
		return false;
	return PG_ARGISNULL(ARG_N)
			   ? shape.n == 0
			   : shape.n > 0 && ceil(PG_GETARG_FLOAT8(ARG_N)) == (double) shape.n;
}

PG_FUNCTION_INFO_V1(bloomx_agg_step);
Datum
bloomx_agg_step(PG_FUNCTION_ARGS)
{
	BloomxAggState *state = (BloomxAggState *) PG_GETARG_POINTER(ARG_STATE);

	if (unlikely(PG_ARGISNULL(ARG_STATE)))
	{
		const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, ARG_KEY);

		state = bloomx_agg_new_state(fcinfo, shape_arguments(fcinfo), kind->key_type);
		state->hash = kind->hash;
	}
	else if (has_shape_arguments(fcinfo) &&
			 unlikely(!repeats_shape(fcinfo, state->shape)))
		bloomx_agg_check_same_shape(state->shape, shape_arguments(fcinfo));
	if (!PG_ARGISNULL(ARG_KEY))
		bloomx_agg_add_hash(state,
							state->hash(PG_GETARG_DATUM(ARG_KEY), BLOOMX_VALUE_SEED));
	PG_RETURN_POINTER(state);
}

static void
report_overfill(BloomxShape shape, double keys)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("about %.0f distinct keys do not fit in a bloom filter for n = %llu and p = %s",
				   keys, (unsigned long long) shape.n, bloomx_format_p(shape.p)),
			errhint(OVERFILL_HINT));
}

/* The hashes are gone by now, so only the bits can tell how many keys there were. */
static void
report_overfilled_bits(const BloomxFilter *bits)
{
	BloomxSummary summary = bloomx_summarize(bits);

	if (summary.rate < SATURATED_RATE)
		report_overfill(bits->shape, summary.keys);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("far too many distinct keys for a bloom filter for n = %llu and p = %s",
				   (unsigned long long) bits->shape.n, bloomx_format_p(bits->shape.p)),
			errhint(OVERFILL_HINT));
}

/* Makes an unsealed filter, and says whether it keeps p. */
static bool
build_layer(BloomxFilter *filter, const BloomxAggState *state, BloomxShape shape)
{
	bloomx_check_shape_fits(shape);
	bloomx_make_layered(filter, shape, state->key_type);
	fill(&state->collector, filter);
	return bloomx_check_rate(filter) == BLOOMX_OK;
}

static void
build_from_hashes(BloomxFilter *filter, BloomxAggState *state)
{
	BloomxCollector *collector = &state->collector;
	BloomxShape shape = state->shape;

	bloomx_collector_settle(collector);
	if (shape.n == 0)
		shape.n = bloomx_collector_distinct(collector);
	if (bloomx_collector_size(collector) <= BLOOMX_MAX_EXACT)
	{
		bloomx_make_exact(filter, shape, state->key_type, collector->buffer,
						  (int) collector->count);
		return;
	}

	/* Sizing leaves a margin of five standard deviations, so a second try is very rare. */
	while (!build_layer(filter, state, shape))
	{
		if (state->shape.n > 0)
			report_overfill(shape, (double) bloomx_collector_distinct(collector));
		bloomx_host_free_value(filter->bytes);
		shape.n += shape.n / RETRY_GROWTH_DIVISOR + 1;
	}
	bloomx_seal(filter);
}

/*
 * Is p written as the constant 0?  With no rows, only the call itself can tell.
 * Where Citus has split the aggregate, the call has no p, and the answer is no.
 */
static bool
asks_for_whole_hashes(FunctionCallInfo fcinfo)
{
	const Aggref *call = AggGetAggref(fcinfo);

	if (call == NULL || list_length(call->args) < ARG_P)
		return false;

	const Const *p = (Const *) list_nth_node(TargetEntry, call->args, ARG_P - 1)->expr;

	return IsA(p, Const) && p->consttype == FLOAT8OID && !p->constisnull &&
		   DatumGetFloat8(p->constvalue) == 0;
}

static Datum
empty_result(FunctionCallInfo fcinfo)
{
	BloomxKeyType key_type = bloomx_key_argument(fcinfo, ARG_KEY)->key_type;
	BloomxFilter filter;

	/* Citus passes as many arguments as its own final function has. */
	if (get_func_nargs(fcinfo->flinfo->fn_oid) <= ARG_P)
		return bloomx_shapeless_datum(BLOOMX_DEFAULT_P, key_type);
	if (!asks_for_whole_hashes(fcinfo))
		return bloomx_shapeless_datum(0, key_type);
	bloomx_make_hash_list(&filter, key_type, NULL, 0);
	return bloomx_filter_datum(&filter);
}

/*
 * Takes the transition function's arguments as NULLs, for their types.  The
 * state keeps its meaning: a window adds to it and calls this again.
 */
PG_FUNCTION_INFO_V1(bloomx_agg_final);
Datum
bloomx_agg_final(PG_FUNCTION_ARGS)
{
	BloomxAggState *state = (BloomxAggState *) PG_GETARG_POINTER(ARG_STATE);
	BloomxFilter filter;

	bloomx_agg_memory(fcinfo);
	if (PG_ARGISNULL(ARG_STATE))
		return empty_result(fcinfo);
	if (state->shape.p == 0)
	{
		bloomx_build_list(&filter, &state->collector, state->key_type);
		return bloomx_filter_datum(&filter);
	}
	if (state->bits == NULL)
	{
		build_from_hashes(&filter, state);
		return bloomx_filter_datum(&filter);
	}

	bloomx_agg_move_to_bits(state);
	if (bloomx_check_rate(state->bits) != BLOOMX_OK)
		report_overfilled_bits(state->bits);
	bloomx_copy(&filter, state->bits);
	bloomx_seal(&filter);
	return bloomx_filter_datum(&filter);
}
