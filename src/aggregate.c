/*
 * aggregate.c
 *	  bloom_agg.
 *
 * The result depends only on the set of keys and on n and p: not on the order
 * of rows, on work_mem, or on the plan.
 */
#include "postgres.h"

#include <math.h>

#include "lib/hyperloglog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "collector.h"
#include "compat.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/sizing.h"
#include "errors.h"
#include "keys.h"
#include "value.h"

/*
 * With n given, hashes give way to bits once they take more memory; or, where
 * the bits exceed work_mem, once they take this many times more disk.
 */
#define SPILL_FACTOR 8
#define FEWEST_HASHES_FOR_BITS 1024

#define SKETCH_WIDTH 12
#define SKETCH_BYTES (1 << SKETCH_WIDTH)

typedef struct Bits
{
	BloomxFilter filter;
	hyperLogLogState sketch; /* counts the keys even if they overfill the bits */
} Bits;

typedef struct State
{
	BloomxCollector collector;
	BloomxShape shape; /* n is 0 if the keys decide */
	BloomxKeyType key_type;
	Bits *bits; /* if set, the collector is only a buffer in front of it */
} State;

/* A worker's state, as the start of a bytea.  What follows depends on the form. */
typedef struct Partial
{
	BloomxShape shape;
	BloomxKeyType key_type;
	enum
	{
		PARTIAL_HASHES,     /* hashes */
		PARTIAL_PARTITIONS, /* BloomxPartitions, then hashes */
		PARTIAL_BITS        /* the sketch's registers, then a filter */
	} form;
} Partial;

#define MAX_PARTIAL_HASHES ((MaxAllocSize - BLCKSZ) / sizeof(uint64))

static MemoryContext
aggregate_memory(FunctionCallInfo fcinfo)
{
	MemoryContext memory;

	if (!AggCheckCallContext(fcinfo, &memory))
		elog(ERROR, "bloom_agg support function called in non-aggregate context");
	return memory;
}

static State *
new_state(FunctionCallInfo fcinfo, BloomxShape shape, BloomxKeyType key_type)
{
	MemoryContext memory = aggregate_memory(fcinfo);
	State *state = MemoryContextAlloc(memory, sizeof(State));

	*state = (State){.shape = shape, .key_type = key_type};
	bloomx_collector_init(&state->collector, memory, work_mem);
	return state;
}

static void
set_in_filter(const uint64_t *hashes, size_t count, void *arg)
{
	BloomxFilter *filter = arg;

	bloomx_layer_set(&filter->layers[0], bloomx_layer_bits(filter, 0), hashes, count);
}

static void
set_in_bits(const uint64_t *hashes, size_t count, void *arg)
{
	Bits *bits = arg;

	set_in_filter(hashes, count, &bits->filter);
	for (size_t i = 0; i < count; i++)
		addHyperLogLog(&bits->sketch, (uint32) hashes[i]);
}

static void
fill(const BloomxCollector *settled, size_t filter_bytes, BloomxVisitor set, void *target)
{
	int step = bloomx_partitions_per_part(filter_bytes);

	for (int first = 0; first < BLOOMX_PARTITIONS; first += step)
		bloomx_collector_visit(settled, first, first + step, set, target);
}

/* Moves all collected hashes into the bits.  The keys must be too many for the exact
 * form. */
static void
move_to_bits(State *state)
{
	BloomxCollector *collector = &state->collector;

	if (state->bits == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(collector->memory);

		state->bits = palloc(sizeof(Bits));
		bloomx_make_layered(&state->bits->filter, state->shape, state->key_type);
		initHyperLogLog(&state->bits->sketch, SKETCH_WIDTH);
		MemoryContextSwitchTo(caller);
	}
	if (collector->runs)
	{
		bloomx_collector_settle(collector);
		fill(collector, state->bits->filter.size, set_in_bits, state->bits);
	}
	else
		set_in_bits(collector->buffer, collector->count, state->bits);
	bloomx_collector_clear(collector);
}

/* Do the hashes take more than `factor` times the room of the bits? */
static bool
hashes_outweigh_bits(const State *state, int factor)
{
	uint64 hashes = bloomx_collector_size(&state->collector);

	return state->shape.n > 0 && hashes >= FEWEST_HASHES_FOR_BITS &&
		   hashes * sizeof(uint64) > factor * bloomx_estimate_bytes(state->shape);
}

static void
make_room(State *state)
{
	BloomxCollector *collector = &state->collector;

	if (state->bits && collector->capacity >= FEWEST_HASHES_FOR_BITS)
	{
		move_to_bits(state);
		return;
	}
	if (hashes_outweigh_bits(state, 1))
	{
		int factor =
			bloomx_estimate_bytes(state->shape) <= collector->budget ? 1 : SPILL_FACTOR;

		/* Repeats in a lone buffer may be all that makes the hashes look many. */
		if (collector->runs == NULL)
			bloomx_collector_settle(collector);
		if (hashes_outweigh_bits(state, factor))
			move_to_bits(state);
	}
	if (collector->count >= collector->capacity / 2)
		bloomx_collector_make_room(collector);
}

static inline void
add_hash(State *state, uint64 hash)
{
	BloomxCollector *collector = &state->collector;

	if (unlikely(collector->count == collector->capacity))
		make_room(state);
	bloomx_collector_add(collector, hash);
}

static void
check_same_shape(BloomxShape first, BloomxShape other)
{
	if (first.n != other.n || first.p != other.p)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("n and p of bloom_agg must be the same in every row of a group"),
				errdetail("One row has n = %llu and p = %s, another n = %llu and p = %s.",
						  (unsigned long long) first.n, bloomx_format_p(first.p),
						  (unsigned long long) other.n, bloomx_format_p(other.p)));
}

static BloomxShape
shape_arguments(FunctionCallInfo fcinfo)
{
	if (PG_NARGS() == 2)
		return (BloomxShape){.p = BLOOMX_DEFAULT_P};
	bloomx_require_argument(fcinfo, 3, "p");
	if (!PG_ARGISNULL(2))
		return bloomx_value_shape(PG_GETARG_FLOAT8(2), PG_GETARG_FLOAT8(3));
	bloomx_check_p(PG_GETARG_FLOAT8(3));
	return (BloomxShape){.p = PG_GETARG_FLOAT8(3)};
}

static inline bool
repeats_shape(FunctionCallInfo fcinfo, BloomxShape shape)
{
	if (PG_ARGISNULL(3) || PG_GETARG_FLOAT8(3) != shape.p)
		return false;
	return PG_ARGISNULL(2) ? shape.n == 0
						   : shape.n > 0 && ceil(PG_GETARG_FLOAT8(2)) == (double) shape.n;
}

/* Arguments: state, key, and perhaps n and p. */
PG_FUNCTION_INFO_V1(bloomx_agg_step);
Datum
bloomx_agg_step(PG_FUNCTION_ARGS)
{
	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);
	State *state = (State *) PG_GETARG_POINTER(0);

	if (unlikely(PG_ARGISNULL(0)))
		state = new_state(fcinfo, shape_arguments(fcinfo), kind->key_type);
	else if (PG_NARGS() > 2 && unlikely(!repeats_shape(fcinfo, state->shape)))
		check_same_shape(state->shape, shape_arguments(fcinfo));
	if (!PG_ARGISNULL(1))
		add_hash(state, kind->hash(PG_GETARG_DATUM(1)));
	PG_RETURN_POINTER(state);
}

static void
report_overfill(BloomxShape shape, double keys)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("about %.0f distinct keys do not fit in a bloom filter for n = %llu and p = %s",
				   keys, (unsigned long long) shape.n, bloomx_format_p(shape.p)),
			errhint("Raise n, or give NULL for n to size the filter from the keys."));
}

/* Makes an unsealed filter, and says whether it keeps p. */
static bool
build_layer(BloomxFilter *filter, const State *state, BloomxShape shape)
{
	bloomx_check_shape_fits(shape);
	bloomx_make_layered(filter, shape, state->key_type);
	fill(&state->collector, filter->size, set_in_filter, filter);
	return bloomx_check_rate(filter) == BLOOMX_OK;
}

static void
build_from_hashes(BloomxFilter *filter, State *state)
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

	/* Sizing leaves a margin, so only very bad luck needs a second try. */
	while (!build_layer(filter, state, shape))
	{
		if (state->shape.n > 0)
			report_overfill(shape, (double) bloomx_collector_distinct(collector));
		bloomx_host_free_value(filter->bytes);
		shape.n += shape.n / 32 + 1;
	}
	bloomx_seal(filter);
}

/*
 * Takes the transition function's arguments as NULLs, for their types.  The
 * state keeps its meaning: a window adds to it and calls this again.
 */
PG_FUNCTION_INFO_V1(bloomx_agg_final);
Datum
bloomx_agg_final(PG_FUNCTION_ARGS)
{
	State *state = (State *) PG_GETARG_POINTER(0);
	BloomxFilter filter;

	aggregate_memory(fcinfo);
	if (PG_ARGISNULL(0))
		return bloomx_empty_datum((BloomxShape){.p = PG_NARGS() == 2 ? BLOOMX_DEFAULT_P
																	 : 0},
								  bloomx_key_argument(fcinfo, 1)->key_type);
	if (state->bits == NULL)
	{
		build_from_hashes(&filter, state);
		return bloomx_filter_datum(&filter);
	}

	move_to_bits(state);
	if (bloomx_check_rate(&state->bits->filter) != BLOOMX_OK)
	{
		/* The bits give the better count, until they are nearly all set. */
		BloomxSummary summary = bloomx_summarize(&state->bits->filter);

		report_overfill(state->shape, summary.rate < 0.9
										  ? summary.keys
										  : estimateHyperLogLog(&state->bits->sketch));
	}
	bloomx_copy(&filter, &state->bits->filter, NULL, 0);
	bloomx_seal(&filter);
	return bloomx_filter_datum(&filter);
}

/* Starts a partial state with room for `size` more bytes, and returns where they go. */
static char *
start_partial(bytea **result, const State *state, int form, size_t size)
{
	Partial partial = {.shape = state->shape, .key_type = state->key_type, .form = form};
	uint8 *bytes = bloomx_host_alloc_value(sizeof(partial) + size);

	*result = (bytea *) (bytes - VARHDRSZ);
	return (char *) memcpy(bytes, &partial, sizeof(partial)) + sizeof(partial);
}

static void
append_hashes(const uint64_t *hashes, size_t count, void *arg)
{
	char **end = arg;

	memcpy(*end, hashes, count * sizeof(uint64));
	*end += count * sizeof(uint64);
}

/* Merges the runs into one.  Repeats are dropped only if it would be too large. */
static bytea *
serialize_runs(const State *state)
{
	const BloomxCollector *collector = &state->collector;
	size_t room = Min(collector->run_hashes, MAX_PARTIAL_HASHES);
	BloomxPartitions partitions = {{0}};
	bytea *result;
	char *start = start_partial(&result, state, PARTIAL_PARTITIONS,
								sizeof(partitions) + room * sizeof(uint64));
	char *hashes = start + sizeof(partitions);
	char *end = hashes;

	for (int i = 0; i < BLOOMX_PARTITIONS; i++)
	{
		if (collector->run_hashes == room)
			bloomx_collector_visit(collector, i, i + 1, append_hashes, &end);
		else
		{
			size_t count;
			uint64_t *distinct = bloomx_collector_gather(collector, i, i + 1, &count);

			if (partitions.starts[i] + count > room)
				ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg(
							"too many distinct keys for a parallel bloom_agg without n"),
						errdetail("One process can hand over at most %zu keys.", room),
						errhint(
							"Use bloom_agg(key, n, p), or set max_parallel_workers_per_gather to 0."));
			append_hashes(distinct, count, &end);
			pfree(distinct);
		}
		partitions.starts[i + 1] = (end - hashes) / sizeof(uint64);
	}
	memcpy(start, &partitions, sizeof(partitions));
	SET_VARSIZE(result, end - (char *) result);
	return result;
}

PG_FUNCTION_INFO_V1(bloomx_agg_serialize);
Datum
bloomx_agg_serialize(PG_FUNCTION_ARGS)
{
	State *state = (State *) PG_GETARG_POINTER(0);
	BloomxCollector *collector = &state->collector;
	bytea *result;
	char *end;

	aggregate_memory(fcinfo);
	bloomx_collector_settle(collector);
	if (state->bits || hashes_outweigh_bits(state, 1))
	{
		move_to_bits(state);
		bloomx_seal(&state->bits->filter);
		end = start_partial(&result, state, PARTIAL_BITS,
							SKETCH_BYTES + state->bits->filter.size);
		memcpy(end, state->bits->sketch.hashesArr, SKETCH_BYTES);
		memcpy(end + SKETCH_BYTES, state->bits->filter.bytes, state->bits->filter.size);
	}
	else if (collector->runs)
		result = serialize_runs(state);
	else
	{
		end = start_partial(&result, state, PARTIAL_HASHES,
							collector->count * sizeof(uint64));
		bloomx_collector_visit(collector, 0, BLOOMX_PARTITIONS, append_hashes, &end);
	}
	PG_RETURN_BYTEA_P(result);
}

/*
 * The result goes straight to bloomx_agg_combine(), which reads the bytes where
 * they are.  Building a State here would copy up to a gigabyte for nothing.
 */
PG_FUNCTION_INFO_V1(bloomx_agg_deserialize);
Datum
bloomx_agg_deserialize(PG_FUNCTION_ARGS)
{
	aggregate_memory(fcinfo);
	PG_RETURN_POINTER(PG_GETARG_BYTEA_PP(0));
}

static void
combine_bits(State *state, uint8 *content, size_t size)
{
	BloomxFilter other;

	move_to_bits(state);
	if (bloomx_parse(&other, content + SKETCH_BYTES, size - SKETCH_BYTES) != BLOOMX_OK ||
		bloomx_union_into(&state->bits->filter, &other) != BLOOMX_OK)
		elog(ERROR, "invalid partial state of bloom_agg");
	for (int i = 0; i < SKETCH_BYTES; i++)
		state->bits->sketch.hashesArr[i] =
			Max(state->bits->sketch.hashesArr[i], content[i]);
}

PG_FUNCTION_INFO_V1(bloomx_agg_combine);
Datum
bloomx_agg_combine(PG_FUNCTION_ARGS)
{
	State *state = PG_ARGISNULL(0) ? NULL : (State *) PG_GETARG_POINTER(0);

	aggregate_memory(fcinfo);
	if (PG_ARGISNULL(1))
	{
		fcinfo->isnull = state == NULL;
		PG_RETURN_POINTER(state);
	}

	bytea *serialized = (bytea *) PG_GETARG_POINTER(1);
	uint8 *content = (uint8 *) VARDATA_ANY(serialized) + sizeof(Partial);
	size_t size = VARSIZE_ANY_EXHDR(serialized) - sizeof(Partial);
	BloomxPartitions partitions;
	Partial partial;

	memcpy(&partial, VARDATA_ANY(serialized), sizeof(partial));
	if (state == NULL)
		state = new_state(fcinfo, partial.shape, partial.key_type);
	check_same_shape(state->shape, partial.shape);
	switch (partial.form)
	{
		case PARTIAL_HASHES:
			for (size_t at = 0; at < size; at += sizeof(uint64))
			{
				uint64 hash;

				memcpy(&hash, content + at, sizeof(hash));
				add_hash(state, hash);
			}
			break;
		case PARTIAL_PARTITIONS:
			memcpy(&partitions, content, sizeof(partitions));
			bloomx_collector_add_run(&state->collector, content + sizeof(partitions),
									 &partitions);
			break;
		case PARTIAL_BITS:
			combine_bits(state, content, size);
			break;
	}
	PG_RETURN_POINTER(state);
}
