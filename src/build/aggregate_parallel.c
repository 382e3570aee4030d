/*
 * aggregate_parallel.c
 *	  Handing the state of bloom_agg from a worker to the leader.
 *
 * The executor copies a serialized state several times on the way.  So a large
 * state stays in the worker's temporary file where that is possible, and only a
 * description of it travels.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "utils/memutils.h"

#include "build/aggregate.h"
#include "compat.h"
#include "core/host.h"

/* What follows the start of a partial state. */
typedef enum PartialForm
{
	PARTIAL_HASHES,     /* hashes */
	PARTIAL_PARTITIONS, /* BloomxPartitions, then hashes */
	PARTIAL_FILE,       /* a dsm_handle, then the collector's description of its runs */
	PARTIAL_BITS        /* a filter */
} PartialForm;

/* The start of a worker's state, which travels as a bytea. */
typedef struct Partial
{
	BloomxShape shape;
	BloomxKeyType key_type;
	PartialForm form;
} Partial;

#define MAX_PARTIAL_HASHES ((MaxAllocSize - BLCKSZ) / sizeof(uint64))

/* Starts a partial state with room for `size` more bytes, and returns where they go. */
static char *
start_partial(bytea **result, const BloomxAggState *state, PartialForm form, size_t size)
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
serialize_runs(const BloomxAggState *state)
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
							"too many distinct keys in one group for a parallel bloom_agg without n"),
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

/*
 * Runs when the worker's plan shuts down without error, after its last row has
 * been sent.
 */
static void
await_leader(Datum spool)
{
	bloomx_spool_await_borrower((BloomxSpool *) DatumGetPointer(spool));
}

static bytea *
serialize_file(FunctionCallInfo fcinfo, BloomxAggState *state, BloomxSpool *spool)
{
	dsm_handle handle = bloomx_spool_handle(spool);
	StringInfoData content;
	bytea *result;

	initStringInfo(&content);
	appendBinaryStringInfo(&content, (const char *) &handle, sizeof(handle));
	bloomx_collector_lend(&state->collector, &content);
	memcpy(start_partial(&result, state, PARTIAL_FILE, content.len), content.data,
		   content.len);
	if (IsParallelWorker())
		AggRegisterCallback(fcinfo, await_leader, PointerGetDatum(spool));
	return result;
}

static bytea *
serialize_bits(BloomxAggState *state)
{
	bytea *result;

	bloomx_agg_move_to_bits(state);
	bloomx_seal(state->bits);
	memcpy(start_partial(&result, state, PARTIAL_BITS, state->bits->size),
		   state->bits->bytes, state->bits->size);
	return result;
}

PG_FUNCTION_INFO_V1(bloomx_agg_serialize);
Datum
bloomx_agg_serialize(PG_FUNCTION_ARGS)
{
	BloomxSpool *spool = bloomx_spool_of(bloomx_agg_memory(fcinfo));
	BloomxAggState *state = (BloomxAggState *) PG_GETARG_POINTER(0);
	BloomxCollector *collector = &state->collector;
	bytea *result;

	bloomx_collector_settle(collector);
	if (state->bits == NULL && collector->runs &&
		bloomx_spool_handle(spool) != DSM_HANDLE_INVALID)
		PG_RETURN_BYTEA_P(serialize_file(fcinfo, state, spool));
	if (state->bits || bloomx_agg_hashes_outweigh_bits(state, 1))
		PG_RETURN_BYTEA_P(serialize_bits(state));
	if (collector->runs)
		PG_RETURN_BYTEA_P(serialize_runs(state));

	char *end =
		start_partial(&result, state, PARTIAL_HASHES, collector->count * sizeof(uint64));

	bloomx_collector_visit(collector, 0, BLOOMX_PARTITIONS, append_hashes, &end);
	PG_RETURN_BYTEA_P(result);
}

/*
 * The result goes straight to bloomx_agg_combine(), which reads the bytes where
 * they are.  Building a state here would copy up to a gigabyte for nothing.
 */
PG_FUNCTION_INFO_V1(bloomx_agg_deserialize);
Datum
bloomx_agg_deserialize(PG_FUNCTION_ARGS)
{
	bloomx_agg_memory(fcinfo);
	PG_RETURN_POINTER(PG_GETARG_BYTEA_PP(0));
}

static void
combine_bits(BloomxAggState *state, uint8 *content, size_t size)
{
	BloomxFilter other;

	bloomx_agg_move_to_bits(state);
	if (bloomx_parse(&other, content, size) != BLOOMX_OK ||
		bloomx_union_into(state->bits, &other) != BLOOMX_OK)
		elog(ERROR, "invalid partial state of bloom_agg");
}

PG_FUNCTION_INFO_V1(bloomx_agg_combine);
Datum
bloomx_agg_combine(PG_FUNCTION_ARGS)
{
	BloomxAggState *state =
		PG_ARGISNULL(0) ? NULL : (BloomxAggState *) PG_GETARG_POINTER(0);

	bloomx_agg_memory(fcinfo);
	if (PG_ARGISNULL(1))
	{
		fcinfo->isnull = state == NULL;
		PG_RETURN_POINTER(state);
	}

	bytea *serialized = (bytea *) PG_GETARG_POINTER(1);
	uint8 *content = (uint8 *) VARDATA_ANY(serialized) + sizeof(Partial);
	size_t size = VARSIZE_ANY_EXHDR(serialized) - sizeof(Partial);
	BloomxPartitions partitions;
	dsm_handle handle;
	Partial partial;

	memcpy(&partial, VARDATA_ANY(serialized), sizeof(partial));
	if (state == NULL)
		state = bloomx_agg_new_state(fcinfo, partial.shape, partial.key_type);
	bloomx_agg_check_same_shape(state->shape, partial.shape);
	switch (partial.form)
	{
		case PARTIAL_HASHES:
			for (size_t at = 0; at < size; at += sizeof(uint64))
			{
				uint64 hash;

				memcpy(&hash, content + at, sizeof(hash));
				bloomx_agg_add_hash(state, hash);
			}
			break;
		case PARTIAL_PARTITIONS:
			memcpy(&partitions, content, sizeof(partitions));
			bloomx_collector_add_run(&state->collector, content + sizeof(partitions),
									 &partitions);
			break;
		case PARTIAL_FILE:
			memcpy(&handle, content, sizeof(handle));
			bloomx_collector_borrow(&state->collector, handle, content + sizeof(handle),
									size - sizeof(handle));
			break;
		case PARTIAL_BITS:
			combine_bits(state, content, size);
			break;
	}
	PG_RETURN_POINTER(state);
}
