/*
 * info.c
 *	  The figures of the view bloom_tables.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "core/sizing.h"
#include "table/seen.h"
#include "table/tracking.h"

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
	OUT_COLUMNS
};

typedef struct Info
{
	Datum values[OUT_COLUMNS];
	bool nulls[OUT_COLUMNS];
} Info;

static void
set(Info *info, int column, Datum value)
{
	info->values[column] = value;
	info->nulls[column] = false;
}

/* With the keys that wait in the segment's log. */
static BloomxSummary
summarize_segment(BloomxTable *table, int32 segment)
{
	size_t count;
	uint64_t *log = bloomx_read_log(table, segment, &count);
	BloomxReader *reader;
	BloomxFilter filter;
	BloomxRow row;

	bloomx_fetch_segment(table, segment, &row);
	bloomx_open_segment(&reader, RelationGetRelid(table->relation), &row, 0);
	bloomx_reader_whole(reader, &filter);

	BloomxSummary summary = bloomx_summarize(&filter);

	summary.keys += (double) bloomx_keep_unreported(&filter, log, count);
	return summary;
}

static void
describe_content(Info *info, Oid relid)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx segment",
												 ALLOCSET_DEFAULT_SIZES);
	BloomxSummary total = {0};
	BloomxTable table;
	BloomxRow metadata;

	bloomx_check_access(relid, ACL_SELECT);
	bloomx_table_open(&table, relid, AccessShareLock, GetActiveSnapshot());
	bloomx_read_layout(&table, &metadata);

	MemoryContext caller = MemoryContextSwitchTo(memory);

	for (uint32 segment = 0; segment < table.layout.segments; segment++)
	{
		BloomxSummary summary = summarize_segment(&table, (int32) segment);

		total.keys += summary.keys;
		total.rate += summary.rate / table.layout.segments;
		total.capacity += summary.capacity;
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(caller);
	bloomx_table_close(&table);

	set(info, OUT_KEYS, Int64GetDatum(llround(total.keys)));
	set(info, OUT_CAPACITY, Int64GetDatum((int64) total.capacity));
	set(info, OUT_P, Float8GetDatum(table.layout.shape.p));
	set(info, OUT_CURRENT_P,
		Float8GetDatum(total.rate + total.keys / BLOOMX_HASH_VALUES));
	set(info, OUT_BYTES,
		DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(relid)));
	if (table.layout.key_type != BLOOMX_KEY_NONE)
		set(info, OUT_KEY_TYPE,
			CStringGetTextDatum(bloomx_key_type_name(table.layout.key_type)));
}

/* One table that cannot be read should not hide the others, so its error is a warning. */
static void
try_describe_content(Info *info, Oid relid)
{
	MemoryContext memory = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(memory);
	PG_TRY();
	{
		describe_content(info, relid);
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
describe_source(Info *info, Oid filter, Oid row_function)
{
	List *sources = bloomx_sources(filter, row_function);
	Relation source =
		sources != NIL ? try_table_open(linitial_oid(sources), AccessShareLock) : NULL;

	if (source == NULL)
		return;

	const Trigger *tracker = bloomx_tracker_for(source, filter, row_function);

	if (tracker)
	{
		set(info, OUT_SOURCE, ObjectIdGetDatum(RelationGetRelid(source)));
		set(info, OUT_KEY_COLUMNS,
			CStringGetTextDatum(
				bloomx_quote_columns(bloomx_tracked_columns(source, tracker))));
	}
	table_close(source, AccessShareLock);
}

PG_FUNCTION_INFO_V1(bloomx_sql_table_info);
Datum
bloomx_sql_table_info(PG_FUNCTION_ARGS)
{
	TupleDesc columns;
	Info info = {0};

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	memset(info.nulls, true, sizeof(info.nulls));
	try_describe_content(&info, PG_GETARG_OID(0));
	describe_source(&info, PG_GETARG_OID(0),
					bloomx_trigger_function(fcinfo, BLOOMX_ROW_FUNCTION));
	return HeapTupleGetDatum(heap_form_tuple(columns, info.values, info.nulls));
}
