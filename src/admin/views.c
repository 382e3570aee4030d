/*
 * views.c
 *	  The figures of the views bloom_tables and bloom_stats.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "core/sizing.h"
#include "upkeep/upkeep.h"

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

	/* bloom_table_state() has the first two, and then these. */
	OUT_STATE = OUT_KEYS,
	OUT_KEEP_DELETED,
	OUT_IS_UNIQUE,
	OUT_BYTES_WITH_STATE
};

/* The column of bloom_stats that is no counter. */
#define STATS_SINCE BLOOMX_COUNT_PRUNED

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

static Datum
size_of(Oid relid)
{
	return DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(relid));
}

static const BloomxLiveSet *
live_partitions(const BloomxTable *filter)
{
	Oid source = bloomx_source_of(filter->relid);

	if (!OidIsValid(source))
		return NULL;
	return bloomx_live_partitions(filter->relid, bloomx_read_stamps(filter, InvalidOid),
								  bloomx_queried_tables_of(source, filter->snapshot))
		.set;
}

static void
describe_content(Info *info, Oid relid)
{
	BloomxSummary total = {0};
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, relid, AccessShareLock, GetActiveSnapshot());
	bloomx_read_head(&head, &table, BLOOMX_VISIBLE_RUNS);
	if (head.has_metadata)
		total = bloomx_summarize_table(&table, &head, live_partitions(&table));
	else
	{
		head.layout = bloomx_read_definition(relid);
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
	set(info, OUT_BYTES, size_of(relid));
	if (head.layout.key_type != BLOOMX_KEY_NONE)
		set(info, OUT_KEY_TYPE,
			CStringGetTextDatum(bloomx_key_type_name(head.layout.key_type)));
}

/* A stale filter is being built while somebody holds the lock of a repair. */
static void
describe_state(Info *info, Oid relid)
{
	BloomxMode mode = bloomx_describe(relid)->mode;

	set(info, OUT_BYTES_WITH_STATE, size_of(relid));
	if (mode == BLOOMX_STANDS_ALONE)
		return;
	set(info, OUT_KEEP_DELETED, BoolGetDatum(mode == BLOOMX_KEEPS_DELETED));
	set(info, OUT_IS_UNIQUE, BoolGetDatum(bloomx_is_unique(relid)));

	const char *state = bloomx_why_stale(bloomx_describe(relid)) == NULL ? "current"
						: bloomx_is_locked(relid, BLOOMX_LOCK_REPAIR)    ? "building"
																		 : "stale";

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

/* Like pg_relation_size(), it gives null for a table that has just been dropped. */
static Datum
describe_table(FunctionCallInfo fcinfo, Describe describe)
{
	Info info = {0};

	if (!bloomx_table_exists(PG_GETARG_OID(0)))
		PG_RETURN_NULL();
	memset(info.nulls, true, sizeof(info.nulls));

	/* A monitor gets the state, and nothing that is made of the keys. */
	bool only_monitors =
		bloomx_is_monitor() &&
		pg_class_aclcheck(PG_GETARG_OID(0), GetUserId(), ACL_SELECT) != ACLCHECK_OK;

	if (!only_monitors)
		bloomx_check_access(PG_GETARG_OID(0), ACL_SELECT);
	describe_source(&info, PG_GETARG_OID(0));
	LockRelationOid(PG_GETARG_OID(0), AccessShareLock);
	if (!bloomx_table_exists(PG_GETARG_OID(0)))
		PG_RETURN_NULL();
	if (!only_monitors || describe == describe_state)
		try_describe(describe, &info, PG_GETARG_OID(0));
	return bloomx_row_result(fcinfo, info.values, info.nulls);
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

/* A transaction sees its own counts at once. */
PG_FUNCTION_INFO_V1(bloomx_sql_table_stats);
Datum
bloomx_sql_table_stats(PG_FUNCTION_ARGS)
{
	Oid filter = PG_GETARG_OID(0);
	Datum values[BLOOMX_COUNTERS + 1];
	bool nulls[BLOOMX_COUNTERS + 1] = {false};

	if (!bloomx_table_exists(filter))
		PG_RETURN_NULL();
	if (!bloomx_is_monitor())
		bloomx_check_access(filter, ACL_SELECT);
	bloomx_report_counts();

	BloomxStats stats = bloomx_stats_read(filter, false);

	for (int i = 0; i < BLOOMX_COUNTERS; i++)
		values[i + (i >= STATS_SINCE)] = Int64GetDatum(stats.counts[i]);
	values[STATS_SINCE] = TimestampTzGetDatum(stats.since);
	nulls[STATS_SINCE] = stats.since == 0;
	return bloomx_row_result(fcinfo, values, nulls);
}

PG_FUNCTION_INFO_V1(bloomx_sql_stats_reset);
Datum
bloomx_sql_stats_reset(PG_FUNCTION_ARGS)
{
	bloomx_report_counts();
	if (!PG_ARGISNULL(0))
	{
		bloomx_check_owner(PG_GETARG_OID(0));
		bloomx_stats_read(PG_GETARG_OID(0), true);
		PG_RETURN_VOID();
	}
	foreach_oid (filter, bloomx_tables_with_stats())
		if (!bloomx_table_exists(filter) ||
			object_ownercheck(RelationRelationId, filter, GetUserId()))
			bloomx_stats_read(filter, true);
	PG_RETURN_VOID();
}
