/*
 * aggregate_parallel.c
 *	  Handing the state of bloom_agg from a worker to the leader.
 *
 * The executor copies a serialized state several times on the way.  So a large
 * state stays in the worker's temporary file where that is possible, and only a
 * description of it travels.
 *
 * Citus also sends states from one server to another, and lets any user pass bytes
 * of their own as a state.  Such a remote state is only ever hashes or a filter, and
 * all of it is checked.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "utils/memutils.h"

#include "build/aggregate.h"
#include "core/host.h"
#include "value/value.h"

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
	uint32 magic;
	uint16 key_type; /* a BloomxKeyType */
	uint16 form;     /* a PartialForm */
	BloomxShape shape;
} Partial;

/* Tells a server with another byte order.  Change it when a remote state's layout changes. */
#define PARTIAL_MAGIC 0xB100A601

#define MAX_PARTIAL_HASHES ((MaxAllocSize - BLCKSZ) / sizeof(uint64))

/* Starts a partial state with room for `size` more bytes, and returns where they go. */
static char *
start_partial(bytea **result, const BloomxAggState *state, PartialForm form, size_t size)
{
	Partial partial = {.magic = PARTIAL_MAGIC,
					   .key_type = state->key_type,
					   .form = form,
					   .shape = state->shape};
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

/*
 * Merges the runs into one.  Dropping repeats takes a sort, so it is done only if the
 * result would be too large, or will cross a network.
 */
static bytea *
serialize_runs(const BloomxAggState *state, bool is_local)
{
	const BloomxCollector *collector = &state->collector;
	size_t room = Min(collector->run_hashes, MAX_PARTIAL_HASHES);
	BloomxPartitions partitions = {{0}};
	size_t index_size = is_local ? sizeof(partitions) : 0;
	bytea *result;
	char *start =
		start_partial(&result, state, is_local ? PARTIAL_PARTITIONS : PARTIAL_HASHES,
					  index_size + room * sizeof(uint64));
	char *hashes = start + index_size;
	char *end = hashes;

	for (int i = 0; i < BLOOMX_PARTITIONS; i++)
	{
		if (is_local && collector->run_hashes == room)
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
						is_local
							? errhint(
								  "Use bloom_agg(key, n, p), or set max_parallel_workers_per_gather to 0.")
							: errhint("Use bloom_agg(key, n, p), or more shards."));
			append_hashes(distinct, count, &end);
			pfree(distinct);
		}
		partitions.starts[i + 1] = (end - hashes) / sizeof(uint64);
	}
	memcpy(start, &partitions, index_size);
	SET_VARSIZE(result, end - (char *) result);
	return result;
}

/* Runs when the worker's plan shuts down without error, after its last row has been sent. */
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
	bool is_local = bloomx_is_local_split(fcinfo);
	bytea *result;

	bloomx_collector_settle(collector);
	if (is_local && state->bits == NULL && collector->runs &&
		bloomx_spool_handle(spool) != DSM_HANDLE_INVALID)
		PG_RETURN_BYTEA_P(serialize_file(fcinfo, state, spool));
	if (state->bits || bloomx_agg_hashes_outweigh_bits(state, 1))
		PG_RETURN_BYTEA_P(serialize_bits(state));
	if (collector->runs)
		PG_RETURN_BYTEA_P(serialize_runs(state, is_local));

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
require_valid(bool is_valid)
{
	if (!is_valid)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("invalid partial state of bloom_agg"),
				errhint(
					"All servers must have the same version of bloomx and the same byte order."));
}

/* Reads the start of a state, and checks all but the filter that may follow it. */
static Partial
read_partial(const bytea *serialized, bool is_local)
{
	size_t size = VARSIZE_ANY_EXHDR(serialized);
	Partial partial;

	require_valid(size >= sizeof(partial));
	memcpy(&partial, VARDATA_ANY(serialized), sizeof(partial));
	if (is_local)
		return partial;

	require_valid(partial.magic == PARTIAL_MAGIC && partial.key_type != BLOOMX_KEY_NONE &&
				  partial.key_type < BLOOMX_KEY_TYPES);
	bloomx_check_p(partial.shape.p);
	if (partial.shape.n > 0)
		require_valid(bloomx_value_shape((double) partial.shape.n, partial.shape.p).n ==
					  partial.shape.n);
	if (partial.form == PARTIAL_BITS)
		require_valid(partial.shape.n > 0 && partial.shape.p > 0);
	else
		require_valid(partial.form == PARTIAL_HASHES &&
					  (size - sizeof(partial)) % sizeof(uint64) == 0);
	return partial;
}

static void
combine_bits(BloomxAggState *state, uint8 *content, size_t size)
{
	BloomxFilter other;

	bloomx_agg_move_to_bits(state);
	require_valid(bloomx_parse(&other, content, size) == BLOOMX_OK &&
				  !bloomx_is_counted_list(&other) && other.size == state->bits->size &&
				  other.key_type == state->key_type && other.shape.n == state->shape.n &&
				  other.shape.p == state->shape.p &&
				  bloomx_union_into(state->bits, &other) == BLOOMX_OK);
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
	Partial partial = read_partial(serialized, bloomx_is_local_split(fcinfo));
	uint8 *content = (uint8 *) VARDATA_ANY(serialized) + sizeof(Partial);
	size_t size = VARSIZE_ANY_EXHDR(serialized) - sizeof(Partial);
	BloomxPartitions partitions;
	dsm_handle handle;

	if (state == NULL)
		state = bloomx_agg_new_state(fcinfo, partial.shape, partial.key_type);
	bloomx_agg_check_same_shape(state->shape, partial.shape);
	require_valid(state->key_type == partial.key_type);
	switch ((PartialForm) partial.form)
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
