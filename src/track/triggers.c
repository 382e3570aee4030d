/*
 * triggers.c
 *	  The functions that a tracker's triggers call.
 *
 * Only row triggers see every row: direct inserts into a partition and logical
 * replication fire no statement trigger of the tracked table.  Like a foreign key's
 * triggers, these need no rights on the filter from the user who fires them.  Creating
 * one needs TRIGGER on the filter.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "plan/calls.h"
#include "table/log.h"
#include "track/key.h"
#include "track/refill.h"
#include "track/state.h"

/* What bloom_track_key() has checked about its place. */
typedef struct Condition
{
	const BloomxKeyKind *kind;
	Oid table;
	Oid filter;
} Condition;

static void report_misuse(void) __attribute__((noreturn));

static void
report_misuse(void)
{
	ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("function is only for the triggers that bloom_track() creates"));
}

static bool
feeds(Oid table, Oid filter)
{
	Relation relation = table_open(table, NoLock);
	bool found = false;

	for (int i = 0; !found && relation->trigdesc && i < relation->trigdesc->numtriggers;
		 i++)
		found = relation->trigdesc->triggers[i].tgconstrrelid == filter &&
				bloomx_function_is(relation->trigdesc->triggers[i].tgfoid,
								   "bloomx_track_row");
	table_close(relation, NoLock);
	return found;
}

/*
 * Anyone can call the function, so it makes sure that it is in a trigger of a table that
 * feeds the filter.  Only in a trigger's condition does the executor refer to a system
 * column of its "outer" row, so no query can supply that table's OID.
 */
static pg_noinline const Condition *
check_condition(FunctionCallInfo fcinfo)
{
	FmgrInfo *call = fcinfo->flinfo;
	List *arguments = call->fn_expr && IsA(call->fn_expr, FuncExpr)
						  ? ((FuncExpr *) call->fn_expr)->args
						  : NIL;
	const Var *table = arguments != NIL ? lsecond(arguments) : NULL;

	if (table == NULL || !IsA(table, Var) || table->varno != OUTER_VAR ||
		table->varattno != TableOidAttributeNumber || PG_ARGISNULL(0) ||
		!feeds(PG_GETARG_OID(1), PG_GETARG_OID(0)))
		report_misuse();

	Condition condition = {bloomx_kind_of(lthird(arguments)), PG_GETARG_OID(1),
						   PG_GETARG_OID(0)};

	if (PG_NARGS() > 3 && bloomx_kind_of(lfourth(arguments)) != condition.kind)
		report_misuse();
	if (call->fn_extra == NULL)
		call->fn_extra = MemoryContextAlloc(call->fn_mcxt, sizeof(Condition));
	return memcpy(call->fn_extra, &condition, sizeof(condition));
}

/* Arguments: the filter, the row's table, its key, and for an update its key before. */
PG_FUNCTION_INFO_V1(bloomx_track_key);
Datum
bloomx_track_key(PG_FUNCTION_ARGS)
{
	const Condition *condition = fcinfo->flinfo->fn_extra;

	/* A row that moves between partitions is shown once more, converted and without a
	 * table. */
	if (PG_ARGISNULL(2) || PG_ARGISNULL(1) || !OidIsValid(PG_GETARG_OID(1)))
		PG_RETURN_BOOL(false);
	if (unlikely(condition == NULL || condition->table != PG_GETARG_OID(1) ||
				 condition->filter != PG_GETARG_OID(0)))
		condition = check_condition(fcinfo);

	uint64 hash = condition->kind->hash(PG_GETARG_DATUM(2));

	if (PG_NARGS() == 3 || PG_ARGISNULL(3) ||
		hash != condition->kind->hash(PG_GETARG_DATUM(3)))
		bloomx_add_key(bloomx_handle(condition->filter), condition->kind->key_type, hash);
	PG_RETURN_BOOL(false);
}

/* Checks that the function is called by a trigger of that level and timing. */
static TriggerData *
trigger_data(FunctionCallInfo fcinfo, int level, int timing)
{
	TriggerData *data = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		(data->tg_trigger->tgtype &
		 (TRIGGER_TYPE_LEVEL_MASK | TRIGGER_TYPE_TIMING_MASK)) != (level | timing))
		report_misuse();
	return data;
}

static BloomxKeyReader *
resolve_key(FunctionCallInfo fcinfo, const TriggerData *data)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	const BloomxTracker *tracker = bloomx_tracker_for(RelationGetRelid(data->tg_relation),
													  data->tg_trigger->tgconstrrelid);

	if (tracker == NULL || tracker->key == NULL || !tracker->lists_columns)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("trigger \"%s\" lacks the others that bloom_track() creates",
					   data->tg_trigger->tgname),
				errhint("Drop its filter table, and call bloom_track() again."));

	BloomxKeyReader *reader = bloomx_key_reader(tracker->key);

	MemoryContextSwitchTo(caller);
	return reader;
}

/* Fires only in the triggers of release 1.0, whose condition does not take the key. */
PG_FUNCTION_INFO_V1(bloomx_track_row);
Datum
bloomx_track_row(PG_FUNCTION_ARGS)
{
	TriggerData *data = trigger_data(fcinfo, TRIGGER_TYPE_ROW, TRIGGER_TYPE_AFTER);
	bool is_update = TRIGGER_FIRED_BY_UPDATE(data->tg_event);
	uint64 hash;

	/* The trigger that lists the columns leaves updates to the other. */
	if (is_update && data->tg_trigger->tgnattr > 0)
		return PointerGetDatum(NULL);
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = resolve_key(fcinfo, data);

	const BloomxKeyReader *reader = fcinfo->flinfo->fn_extra;

	if (bloomx_hash_row(reader, is_update ? data->tg_newslot : data->tg_trigslot, &hash))
		bloomx_add_key(bloomx_handle(data->tg_trigger->tgconstrrelid),
					   reader->kind->key_type, hash);
	return PointerGetDatum(NULL);
}

/*
 * Refills, and does not just empty, since an earlier trigger of the TRUNCATE may have
 * inserted rows.  A filter of the table's parent has other partitions' keys too, and
 * stays.
 */
PG_FUNCTION_INFO_V1(bloomx_track_statement);
Datum
bloomx_track_statement(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	if (CALLED_AS_TRIGGER(fcinfo) &&
		!TRIGGER_FIRED_BY_TRUNCATE(((TriggerData *) fcinfo->context)->tg_event))
		return PointerGetDatum(NULL);

	TriggerData *data = trigger_data(fcinfo, TRIGGER_TYPE_STATEMENT, TRIGGER_TYPE_AFTER);

	/* Logical replication truncates with no snapshot set. */
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach (cell, bloomx_trackers_on(RelationGetRelid(data->tg_relation)))
	{
		const BloomxTracker *tracker = lfirst(cell);

		if (!tracker->is_inherited && tracker->key)
			bloomx_refill(tracker, BLOOMX_DO_NOT_SHRINK);
	}
	PopActiveSnapshot();
	return PointerGetDatum(NULL);
}

/*
 * A tracked filter gets its keys from its source.  Rows from a dump or a subscription
 * belong to another filter, and mixed with its own they would make sense to neither.
 */
PG_FUNCTION_INFO_V1(bloomx_track_guard);
Datum
bloomx_track_guard(PG_FUNCTION_ARGS)
{
	TriggerData *data = trigger_data(fcinfo, TRIGGER_TYPE_ROW, TRIGGER_TYPE_BEFORE);
	bool is_null;

	if (!bloomx_is_tracked(RelationGetRelid(data->tg_relation)))
		return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(data->tg_event)
								   ? data->tg_newtuple
								   : data->tg_trigtuple);

	/* The metadata row stands for them all, so that this is said once. */
	if (!IsLogicalWorker() && bloomx_is_filter_table(data->tg_relation) &&
		DatumGetInt32(slot_getattr(data->tg_trigslot, COLUMN_SEGMENT + 1, &is_null)) ==
			BLOOMX_HEAD &&
		DatumGetInt32(slot_getattr(data->tg_trigslot, COLUMN_BUCKET + 1, &is_null)) !=
			BLOOMX_LOG_BUCKET)
		ereport(NOTICE,
				errmsg("leaving the rows of tracked filter table \"%s\" as they are",
					   RelationGetRelationName(data->tg_relation)),
				errdetail("It takes the keys of the rows that enter its source."));
	return PointerGetDatum(NULL);
}
