/*
 * triggers.c
 *	  The functions that a tracker's triggers call.
 *
 * Only row triggers see every row: direct inserts into a partition and logical
 * replication fire no statement trigger of the tracked table.  Like a foreign key's
 * triggers, these need no rights on the filter from the user who fires them.  Creating
 * one needs TRIGGER on it.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "admin/repair.h"
#include "admin/triggers.h"
#include "calls/claim.h"
#include "symbols.h"
#include "table/log.h"
#include "track/duplicate.h"
#include "track/feed.h"
#include "track/key.h"
#include "track/state.h"

/* What bloom_track_key() has found out about its place. */
typedef struct Condition
{
	const BloomxKeyKind *kind;
	Oid table;
	Oid filter;
	BloomxFeed feed;
	uint64 generation; /* of that; 0 before it is known */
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
 * column of its "inner" or "outer" row, so no query can supply that table's OID.
 */
static pg_noinline Condition *
check_condition(FunctionCallInfo fcinfo)
{
	FmgrInfo *call = fcinfo->flinfo;
	List *arguments = call->fn_expr && IsA(call->fn_expr, FuncExpr)
						  ? ((FuncExpr *) call->fn_expr)->args
						  : NIL;
	const Var *table = arguments != NIL ? lsecond(arguments) : NULL;

	if (table == NULL || !IsA(table, Var) ||
		(table->varno != OUTER_VAR && table->varno != INNER_VAR) ||
		table->varattno != TableOidAttributeNumber || PG_ARGISNULL(0) ||
		!feeds(PG_GETARG_OID(1), PG_GETARG_OID(0)))
		report_misuse();

	Node *new_key = lthird(arguments);
	Condition condition = {.kind = bloomx_kind_of(llast(arguments)),
						   .table = PG_GETARG_OID(1),
						   .filter = PG_GETARG_OID(0)};

	if (!(IsA(new_key, Const) && ((Const *) new_key)->constisnull) &&
		bloomx_kind_of(new_key) != condition.kind)
		report_misuse();
	if (call->fn_extra == NULL)
		call->fn_extra = MemoryContextAlloc(call->fn_mcxt, sizeof(Condition));
	return memcpy(call->fn_extra, &condition, sizeof(condition));
}

static pg_noinline void
refuse_uncounted_row(const Condition *condition)
{
	bloomx_require_current(condition->filter);
	bloomx_report_stale(condition->filter, psprintf("It has not been told of \"%s\".",
													get_rel_name(condition->table)));
}

static inline void
count_insert(BloomxHandle *handle, const Condition *condition, uint64 hash, Datum key)
{
	if (!condition->feed.is_unique)
		bloomx_add_count(handle, hash, condition->feed.partition, 1);
	else if (!bloomx_insert_unique(handle, hash, condition->feed.partition))
		bloomx_report_duplicate(bloomx_tracker_for(condition->table, condition->filter),
								key);
}

static inline void
count_delete(BloomxHandle *handle, const Condition *condition, uint64 hash)
{
	if (condition->feed.is_unique)
		bloomx_delete_unique(handle, hash, condition->feed.partition);
	else if (condition->feed.counts_deletes)
		bloomx_add_count(handle, hash, condition->feed.partition, -1);
}

/*
 * Arguments: the filter, the row's table, its new key, and unless it is inserted its old
 * key.  A row that moves between partitions is deleted from one and inserted into the
 * other.  It may then be shown once more as an update, but without a table.
 */
PG_FUNCTION_INFO_V1(bloomx_track_key);
Datum
bloomx_track_key(PG_FUNCTION_ARGS)
{
	Condition *condition = fcinfo->flinfo->fn_extra;
	bool has_new = !PG_ARGISNULL(2), has_old = PG_NARGS() > 3 && !PG_ARGISNULL(3);

	if (PG_ARGISNULL(1) || !OidIsValid(PG_GETARG_OID(1)))
		PG_RETURN_BOOL(false);
	if (unlikely(condition == NULL || condition->table != PG_GETARG_OID(1) ||
				 condition->filter != PG_GETARG_OID(0)))
		condition = check_condition(fcinfo);

	BloomxHandle *handle = bloomx_handle(condition->filter);

	/* Even a null key needs this, since it may be null only under a changed function. */
	if (unlikely(condition->generation != bloomx_feed_generation || !handle->is_locked))
	{
		condition->feed =
			bloomx_find_feed(handle, condition->table, condition->kind->key_type);
		condition->generation = bloomx_feed_generation;
	}

	uint64 seed = handle->layout.seed;
	uint64 new_hash = has_new ? condition->kind->hash(PG_GETARG_DATUM(2), seed) : 0;
	uint64 old_hash = has_old ? condition->kind->hash(PG_GETARG_DATUM(3), seed) : 0;

	if (has_new && has_old && new_hash == old_hash)
		PG_RETURN_BOOL(false);
	if (unlikely(!condition->feed.counts_inserts))
	{
		if (has_new && condition->feed.is_unique)
			refuse_uncounted_row(condition);
		PG_RETURN_BOOL(false);
	}
	bloomx_require_key_type(handle, condition->kind->key_type);
	if (has_old)
		count_delete(handle, condition, old_hash);
	if (has_new)
		count_insert(handle, condition, new_hash, PG_GETARG_DATUM(2));
	PG_RETURN_BOOL(false);
}

/* Checks that the function is called by a trigger of that level and timing. */
TriggerData *
bloomx_trigger_data(FunctionCallInfo fcinfo, int level, int timing)
{
	TriggerData *data = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		(data->tg_trigger->tgtype &
		 (TRIGGER_TYPE_LEVEL_MASK | TRIGGER_TYPE_TIMING_MASK)) != (level | timing))
		report_misuse();
	return data;
}

/*
 * Until the filter has followed, a trigger of the user's would get wrong answers from it.
 */
static void
begin_truncation(const BloomxTracker *tracker)
{
	BloomxHandle *handle = bloomx_handle(tracker->filter);

	if (bloomx_always_fires(tracker->triggers[BLOOMX_ON_TRUNCATE]) &&
		handle->truncations++ == 0)
		handle->truncating_in = GetCurrentSubTransactionId();
}

/* Reads the table, since a trigger of another table in the TRUNCATE may have added rows. */
static void
follow_truncation(BloomxTracker *tracker)
{
	BloomxHandle *handle = bloomx_handle(tracker->filter);

	handle->truncations = tracker->is_inherited ? Max(handle->truncations - 1, 0) : 0;
	if (tracker->key && !tracker->is_inherited)
		bloomx_read_source(tracker, BLOOMX_RESTART);
	else if (bloomx_tracker_is_complete(tracker))
		bloomx_read_partitions(tracker->filter, list_make1(tracker));
}

static bool
is_firing(const BloomxTrigger *trigger, const TriggerData *data)
{
	return trigger && trigger->oid == data->tg_trigger->tgoid;
}

/*
 * An internal trigger is for one filter.  The kind that a dump has serves those trackers
 * that have no internal one yet, as after pg_upgrade.
 */
PG_FUNCTION_INFO_V1(bloomx_track_statement);
Datum
bloomx_track_statement(PG_FUNCTION_ARGS)
{
	const TriggerData *data = (TriggerData *) fcinfo->context;
	ListCell *cell;

	if (!CALLED_AS_TRIGGER(fcinfo))
		report_misuse();
	if (!TRIGGER_FIRED_BY_TRUNCATE(data->tg_event))
		return PointerGetDatum(NULL);
	if (!data->tg_trigger->tgisinternal)
		bloomx_trigger_data(fcinfo, TRIGGER_TYPE_STATEMENT, TRIGGER_TYPE_AFTER);

	/* Logical replication truncates with no snapshot set. */
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach (cell, bloomx_trackers_on(RelationGetRelid(data->tg_relation)))
	{
		BloomxTracker *tracker = lfirst(cell);
		const BloomxTrigger *own = tracker->triggers[BLOOMX_ON_TRUNCATE];

		if (is_firing(tracker->triggers[BLOOMX_BEFORE_TRUNCATE], data))
			begin_truncation(tracker);
		else if (bloomx_always_fires(own)
					 ? is_firing(own, data)
					 : !data->tg_trigger->tgisinternal && !tracker->is_inherited)
			follow_truncation(tracker);
	}
	PopActiveSnapshot();
	return PointerGetDatum(NULL);
}
