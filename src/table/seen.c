/*
 * seen.c
 *	  bloom_seen: probing a filter table under a snapshot.
 *
 * A fold moves hashes from the log to their segment in one transaction, so any
 * snapshot finds each key in one or the other.  Readers take no row locks and
 * write nothing, and so work on a standby.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "core/host.h"
#include "core/sort.h"
#include "keys/keys.h"
#include "statement.h"
#include "table/seen.h"
#include "value/errors.h"

/* After this many lookups in a segment's log, reading all of it is cheaper. */
#define MAX_BUCKET_LOOKUPS 4

/* What a statement has read of one segment. */
typedef struct Segment
{
	uint32 number;
	char status; /* for simplehash */
	uint32 lookups;
	BloomxRow row;
	uint64_t *log; /* sorted; NULL until all of it is read */
	size_t log_count;
} Segment;

#define SH_PREFIX bloomx_segments
#define SH_ELEMENT_TYPE Segment
#define SH_KEY_TYPE uint32
#define SH_KEY number
#define SH_HASH_KEY(table, key) ((uint32) bloomx_mix(key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* Calls with equal viewpoints see the same rows, and have the same rights. */
typedef struct Viewpoint
{
	uint64 transactions_ended;
	Oid relid;
	Oid user;
	TransactionId xmin;
	TransactionId xmax;
	uint32 running; /* between those two, and only ever falling */
	CommandId command;
} Viewpoint;

/* Rows read from one viewpoint.  The table is open only while a call needs it. */
typedef struct Reading
{
	const BloomxKeyKind *kind;
	Viewpoint viewpoint;
	Snapshot snapshot;
	MemoryContext memory;
	bloomx_segments_hash *segments;
	size_t bytes;
	BloomxLayout layout;
	bool is_open;
	BloomxTable table;
} Reading;

static BloomxTable *
table_of(Reading *reading)
{
	if (!reading->is_open)
		bloomx_table_open(&reading->table, reading->viewpoint.relid, AccessShareLock,
						  reading->snapshot);
	reading->is_open = true;
	return &reading->table;
}

static void
close_table(Reading *reading)
{
	if (reading->is_open)
		bloomx_table_close(&reading->table);
	reading->is_open = false;
}

static void
forget_segments(Reading *reading)
{
	reading->segments = NULL;
	reading->bytes = 0;
	MemoryContextReset(reading->memory);
	reading->segments = bloomx_segments_create(reading->memory, 2, NULL);
}

static void
start_reading(Reading *reading, BloomxKeyType key_type)
{
	BloomxRow metadata;

	forget_segments(reading);
	bloomx_read_layout(table_of(reading), &metadata);
	reading->layout = reading->table.layout;
	bloomx_check_key_type(reading->layout.key_type, key_type);
}

/* The distinct hashes in a segment's log, sorted. */
uint64_t *
bloomx_read_log(BloomxTable *table, int32 segment, size_t *count)
{
	size_t capacity = BLOOMX_MAX_ROW_HASHES;
	uint64_t *hashes = palloc(capacity * sizeof(uint64));
	BloomxRow row;

	*count = 0;
	bloomx_scan_buckets(table, segment, 0, PG_INT32_MAX);
	while (bloomx_next_row(table, &row))
	{
		if (*count + BLOOMX_MAX_ROW_HASHES > capacity)
			hashes = repalloc(hashes, (capacity *= 2) * sizeof(uint64));
		*count += bloomx_row_hashes(table, &row, hashes + *count);
	}
	*count = bloomx_sort_unique(hashes, *count);
	return hashes;
}

static void
keep_log(Reading *reading, Segment *segment)
{
	uint64_t *hashes =
		bloomx_read_log(table_of(reading), (int32) segment->number, &segment->log_count);
	size_t bytes = segment->log_count * sizeof(uint64);

	segment->log = memcpy(MemoryContextAlloc(reading->memory, bytes), hashes, bytes);
	reading->bytes += bytes;
	pfree(hashes);
}

static bool
bucket_holds(Reading *reading, const Segment *segment, uint64 hash)
{
	BloomxTable *table = table_of(reading);
	uint32 buckets = bloomx_buckets_per_segment(&reading->layout);
	int32 bucket = (int32) (bloomx_scale(bloomx_swap_halves(hash),
										 reading->layout.segments * buckets) %
							buckets);
	uint64_t hashes[BLOOMX_MAX_ROW_HASHES];
	BloomxRow row;

	bloomx_scan_buckets(table, (int32) segment->number, bucket, bucket);
	while (bloomx_next_row(table, &row))
		for (size_t i = bloomx_row_hashes(table, &row, hashes); i > 0; i--)
			if (hashes[i - 1] == hash)
				return true;
	return false;
}

static bool
log_holds(Reading *reading, Segment *segment, uint64 hash)
{
	if (segment->log == NULL && ++segment->lookups <= MAX_BUCKET_LOOKUPS)
		return bucket_holds(reading, segment, hash);
	if (segment->log == NULL)
		keep_log(reading, segment);

	size_t place = bloomx_lower_bound(segment->log, segment->log_count, hash);

	return place < segment->log_count && segment->log[place] == hash;
}

static Segment *
segment_of(Reading *reading, uint64 hash)
{
	uint32 number = bloomx_scale(bloomx_swap_halves(hash), reading->layout.segments);
	Segment *segment = bloomx_segments_lookup(reading->segments, number);
	BloomxRow row;
	bool found;

	if (segment)
		return segment;
	if (reading->bytes / 1024 > (size_t) Max(work_mem, bloomx_cache_size / 4))
		forget_segments(reading);
	bloomx_fetch_segment(table_of(reading), (int32) number, &row);

	MemoryContext caller = MemoryContextSwitchTo(reading->memory);

	row.content = datumCopy(row.content, false, -1);
	MemoryContextSwitchTo(caller);
	segment = bloomx_segments_insert(reading->segments, number, &found);
	segment->row = row;
	segment->lookups = 0;
	segment->log = NULL;
	reading->bytes += sizeof(Segment) + datumGetSize(row.content, false, -1);
	return segment;
}

/* The hashes all belong to one segment. */
static void
probe_segment(Reading *reading, const uint64_t *hashes, size_t count, bool *found)
{
	Segment *segment = segment_of(reading, hashes[0]);
	BloomxReader *reader;

	bloomx_open_segment(&reader, reading->viewpoint.relid, &segment->row, count);
	bloomx_probe(reader, hashes, count, found);
	for (size_t i = 0; i < count; i++)
		found[i] = found[i] || log_holds(reading, segment, hashes[i]);
}

BloomxBatch
bloomx_make_batch(const uint64_t *hashes, size_t count)
{
	BloomxBatch batch = {.routes = memcpy(bloomx_host_alloc(count * sizeof(uint64)),
										  hashes, count * sizeof(uint64))};

	bloomx_swap_all(batch.routes, count);
	batch.count = bloomx_sort_unique(batch.routes, count);
	batch.answers = palloc(batch.count);
	return batch;
}

/*
 * The answer for each hash that the batch was made from; with only_first, false
 * for repeats.
 */
bool *
bloomx_spread_answers(BloomxBatch *batch, const uint64_t *hashes, size_t count,
					  bool only_first)
{
	bool *answers = palloc(count);

	for (size_t i = 0; i < count; i++)
	{
		bool *answer = &batch->answers[bloomx_lower_bound(batch->routes, batch->count,
														  bloomx_swap_halves(hashes[i]))];

		CHECK_FOR_INTERRUPTS();
		answers[i] = *answer;
		*answer &= !only_first;
	}
	return answers;
}

void
bloomx_probe_batch(Oid relid, Snapshot snapshot, BloomxKeyType key_type,
				   BloomxBatch *batch)
{
	Reading reading = {.viewpoint.relid = relid, .snapshot = snapshot};

	reading.memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx segments",
										   ALLOCSET_DEFAULT_SIZES);
	start_reading(&reading, key_type);
	for (size_t at = 0, size; at < batch->count; at += size)
	{
		size = bloomx_group_size(batch->routes + at, batch->count - at,
								 reading.layout.segments);
		bloomx_swap_all(batch->routes + at, size);
		probe_segment(&reading, batch->routes + at, size, batch->answers + at);
		bloomx_swap_all(batch->routes + at, size);
		forget_segments(&reading);
	}
	close_table(&reading);
	MemoryContextDelete(reading.memory);
}

/*
 * What was read is kept between calls.  In PL/pgSQL one call site outlives many
 * statements and errors, so nothing is assumed from the last call.
 */
static Reading *
resume_reading(FunctionCallInfo fcinfo)
{
	Reading *reading = fcinfo->flinfo->fn_extra;
	Snapshot snapshot = GetActiveSnapshot();
	Viewpoint viewpoint = {
		.transactions_ended = bloomx_statement(),
		.relid = PG_GETARG_OID(0),
		.user = GetUserId(),
		.xmin = snapshot->xmin,
		.xmax = snapshot->xmax,
		.running =
			snapshot->xcnt + (snapshot->takenDuringRecovery ? snapshot->subxcnt : 0),
		.command = snapshot->curcid,
	};

	if (reading == NULL)
	{
		reading = MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof(Reading));
		reading->kind = bloomx_resolve_key_argument(fcinfo, 1);
		reading->memory =
			AllocSetContextCreate(fcinfo->flinfo->fn_mcxt, "bloomx segments",
								  ALLOCSET_DEFAULT_SIZES);
		fcinfo->flinfo->fn_extra = reading;
	}
	reading->snapshot = snapshot;
	reading->is_open = false;
	if (memcmp(&viewpoint, &reading->viewpoint, sizeof(viewpoint)) != 0)
	{
		reading->viewpoint = viewpoint;
		bloomx_check_access(viewpoint.relid, ACL_SELECT);
		start_reading(reading, reading->kind->key_type);
	}
	return reading;
}

/* A domain's check can run where no snapshot is active, as after COMMIT in PL/pgSQL. */
static Datum
call_with_snapshot(PGFunction function, FunctionCallInfo fcinfo)
{
	PushActiveSnapshot(GetTransactionSnapshot());

	Datum result = function(fcinfo);

	PopActiveSnapshot();
	return result;
}

PG_FUNCTION_INFO_V1(bloomx_sql_seen);
Datum
bloomx_sql_seen(PG_FUNCTION_ARGS)
{
	if (!ActiveSnapshotSet())
		return call_with_snapshot(bloomx_sql_seen, fcinfo);
	bloomx_require_argument(fcinfo, 0, "filter");

	Reading *reading = resume_reading(fcinfo);
	bool found = false;

	if (!PG_ARGISNULL(1))
	{
		uint64_t hash = reading->kind->hash(PG_GETARG_DATUM(1));

		probe_segment(reading, &hash, 1, &found);
	}
	close_table(reading);
	PG_RETURN_BOOL(found);
}

PG_FUNCTION_INFO_V1(bloomx_sql_seen_each);
Datum
bloomx_sql_seen_each(PG_FUNCTION_ARGS)
{
	if (!ActiveSnapshotSet())
		return call_with_snapshot(bloomx_sql_seen_each, fcinfo);

	const BloomxKeyKind *kind = bloomx_key_argument(fcinfo, 1);

	bloomx_require_argument(fcinfo, 0, "filter");
	bloomx_check_access(PG_GETARG_OID(0), ACL_SELECT);
	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	BloomxKeyArray keys = bloomx_hash_array(kind, PG_GETARG_DATUM(1));
	BloomxBatch batch = bloomx_make_batch(keys.hashes, keys.count);

	bloomx_probe_batch(PG_GETARG_OID(0), GetActiveSnapshot(), kind->key_type, &batch);
	return bloomx_answer_array(&keys,
							   bloomx_spread_answers(&batch, keys.hashes, keys.count,
													 false),
							   false);
}
