/*
 * info.c
 *	  The figures of the view bloom_tables.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/xact.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "core/sizing.h"
#include "table/create.h"
#include "track/key.h"
#include "track/state.h"
#include "track/tracker.h"

enum
{
	OUT_SOURCE,
	OUT_KEY_COLUMNS,
	OUT_KEYS,
	OUT_CAPACITY,
	OUT_P,
	OUT_CURRENT_P,
	OUT_BYTES,
	OUT_KEY_TYPE,
	OUT_COLUMNS,

	/* bloom_table_state() has the first two, and then this one. */
	OUT_STATE = OUT_KEYS
};

typedef struct Info
{
	Datum values[OUT_COLUMNS];
	bool nulls[OUT_COLUMNS];
} Info;

typedef void (*Describe)(Info *info, Oid relid);

static void
set(Info *info, int column, Datum value)
{
	info->values[column] = value;
	info->nulls[column] = false;
}

/* What the log, and our own changes that the snapshot sees, do to the segments. */
static BloomxChanges
unfolded_changes(const BloomxHandle *handle, const BloomxHead *head, Snapshot snapshot)
{
	BloomxChanges own = {0};

	if (handle->pending)
		own = bloomx_changes_in(&head->layout,
								bloomx_pending_before(handle->pending, snapshot->curcid));
	return bloomx_changes_of(head->log.runs, head->log.count, &own);
}

static BloomxSummary
summarize_segment(const BloomxLayout *layout, const BloomxChain *chain,
				  const BloomxChanges *newer)
{
	BloomxChanges changes = bloomx_changes_of(chain->runs + 1, chain->count - 1, newer);
	BloomxFilter base;
	BloomxReader *reader = chain->runs[0].reader;

	if (bloomx_has_whole_hashes(layout) && bloomx_change_count(&changes) == 0)
		return bloomx_summarize(bloomx_reader_header(reader));
	bloomx_reader_whole(reader, &base);
	bloomx_routes_to_hashes(layout, changes.added, changes.added_count);

	BloomxSummary summary = bloomx_summarize(&base);

	summary.keys +=
		(double) bloomx_keep_unreported(&base, changes.added, changes.added_count) -
		(double) bloomx_keep_reported(&base, changes.removed, changes.removed_count);
	return summary;
}

static BloomxSummary
summarize_table(const BloomxTable *table, const BloomxHead *head, BloomxChanges changes)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx segment",
												 ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	const BloomxLayout *layout = &head->layout;
	BloomxSummary total = {0};

	for (uint32 i = 0; i < layout->segments; i++)
	{
		int32 segment = bloomx_segment_in_order(layout, i);
		BloomxChanges share = bloomx_take_share(&changes, layout, segment);
		BloomxChain chain;

		bloomx_read_segment(&chain, table, GetActiveSnapshot(), layout, segment);

		BloomxSummary summary = summarize_segment(layout, &chain, &share);

		total.keys += summary.keys;
		total.rate += summary.rate / layout->segments;
		total.capacity += summary.capacity;
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(caller);
	return total;
}

static void
describe_content(Info *info, Oid relid)
{
	BloomxSummary total = {0};
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, relid, AccessShareLock);
	bloomx_read_head(&head, &table, GetActiveSnapshot(), BLOOMX_VISIBLE_RUNS);
	if (head.has_metadata)
		total = summarize_table(&table, &head,
								unfolded_changes(bloomx_handle(relid), &head,
												 GetActiveSnapshot()));
	else
	{
		head.layout = bloomx_read_definition(table.relation);
		total.capacity = head.layout.shape.n * head.layout.segments;
	}
	bloomx_table_close(&table);

	set(info, OUT_KEYS, Int64GetDatum(llround(total.keys)));
	if (!bloomx_has_whole_hashes(&head.layout))
		set(info, OUT_CAPACITY, Int64GetDatum((int64) total.capacity));
	set(info, OUT_P, Float8GetDatum(head.layout.shape.p));
	set(info, OUT_CURRENT_P,
		Float8GetDatum((bloomx_has_whole_hashes(&head.layout) ? 0 : total.rate) +
					   total.keys / BLOOMX_HASH_VALUES));
	set(info, OUT_BYTES,
		DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(relid)));
	if (head.layout.key_type != BLOOMX_KEY_NONE)
		set(info, OUT_KEY_TYPE,
			CStringGetTextDatum(bloomx_key_type_name(head.layout.key_type)));
}

/* A stale filter is being built while somebody holds the lock of a rebuild. */
static void
describe_state(Info *info, Oid relid)
{
	const char *state = "current";
	BloomxTable table;

	if (info->nulls[OUT_SOURCE])
		return;
	bloomx_table_open(&table, relid, AccessShareLock);
	if (bloomx_why_stale(&table))
	{
		bool is_idle = bloomx_try_lock(&table, BLOOMX_LOCK_FOLD, ShareLock);

		if (is_idle)
			bloomx_unlock(&table, BLOOMX_LOCK_FOLD, ShareLock);
		state = is_idle ? "stale" : "building";
	}
	bloomx_table_close(&table);
	set(info, OUT_STATE, CStringGetTextDatum(state));
}

/* One table that cannot be read should not hide the others, so its error is a warning. */
static void
try_describe(Describe describe, Info *info, Oid relid)
{
	MemoryContext memory = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(memory);
	PG_TRY();
	{
		describe(info, relid);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(memory);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		if (error->sqlerrcode == ERRCODE_DATA_CORRUPTED ||
			error->sqlerrcode == ERRCODE_WRONG_OBJECT_TYPE ||
			error->sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED ||
			error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE)
			error->elevel = WARNING;
		ThrowErrorData(error);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(memory);
	CurrentResourceOwner = owner;
}

static void
describe_source(Info *info, Oid filter)
{
	Oid source = bloomx_source_of(filter);

	if (!OidIsValid(source))
		return;
	LockRelationOid(source, AccessShareLock);

	const BloomxTracker *tracker = bloomx_tracker_for(source, filter);

	if (tracker)
		set(info, OUT_SOURCE, ObjectIdGetDatum(source));
	if (tracker && tracker->key)
		set(info, OUT_KEY_COLUMNS,
			CStringGetTextDatum(bloomx_describe_key(source, tracker->key)));
	UnlockRelationOid(source, AccessShareLock);
}

static Datum
describe_table(FunctionCallInfo fcinfo, Describe describe)
{
	TupleDesc columns;
	Info info = {0};

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	memset(info.nulls, true, sizeof(info.nulls));
	bloomx_check_access(PG_GETARG_OID(0), ACL_SELECT);
	describe_source(&info, PG_GETARG_OID(0));
	try_describe(describe, &info, PG_GETARG_OID(0));
	return HeapTupleGetDatum(heap_form_tuple(columns, info.values, info.nulls));
}

PG_FUNCTION_INFO_V1(bloomx_sql_table_info);
Datum
bloomx_sql_table_info(PG_FUNCTION_ARGS)
{
	return describe_table(fcinfo, describe_content);
}

/* Reads the catalog and the stamps, and no key. */
PG_FUNCTION_INFO_V1(bloomx_sql_table_state);
Datum
bloomx_sql_table_state(PG_FUNCTION_ARGS)
{
	return describe_table(fcinfo, describe_state);
}
