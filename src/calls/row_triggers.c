/*
 * row_triggers.c
 *	  Counting the rows that come and go in a tracked table.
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
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"

/* What bloom_track_key() has found out about its place. */
typedef struct Condition
{
	const BloomxKeyKind *kind;
	Oid table;
	Oid filter;

	uint64 generation; /* of the description, plus 1, for which the rest holds */
	bool counts_inserts;
	bool counts_deletes;
	bool is_unique; /* so that a new key is refused unless it can be counted and checked */
	uint64 partition;
	bool is_ready; /* for further rows of this statement, which keeps its locks */
} Condition;

void
bloomx_report_trigger_misuse(void)
{
	ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("function is only for the triggers that bloom_track() creates"));
}

static bool
feeds(Oid table, Oid filter)
{
	Relation relation = table_open(table, NoLock);
	bool found = list_member_oid(bloomx_filters_fed_by(relation), filter);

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
		bloomx_report_trigger_misuse();

	Node *new_key = lthird(arguments);
	Condition condition = {.kind = bloomx_kind_of(llast(arguments)),
						   .table = PG_GETARG_OID(1),
						   .filter = PG_GETARG_OID(0)};

	if (!(IsA(new_key, Const) && ((Const *) new_key)->constisnull) &&
		bloomx_kind_of(new_key) != condition.kind)
		bloomx_report_trigger_misuse();
	if (call->fn_extra == NULL)
		call->fn_extra = MemoryContextAlloc(call->fn_mcxt, sizeof(Condition));
	return memcpy(call->fn_extra, &condition, sizeof(condition));
}

/* Our lock on the table keeps its number as it is, so the stamp is read only once. */
static BloomxTrackedTable *
stamped_table(BloomxDescription *description, Oid relid)
{
	BloomxTrackedTable *table =
		bloomx_tracked_table(bloomx_described(description), relid);

	if (!table->has_stamp)
		table->stamp =
			bloomx_stamp_of(bloomx_latest_stamps(description->filter, relid), relid);
	table->has_stamp = true;
	return table;
}

/*
 * Kept keys need no number, but must not come from a restored copy of the source, whose
 * triggers name the same filter.  A table is no copy if one above it has a stamp, or if
 * no table has.
 */
static bool
is_no_copy(BloomxDescription *description, Oid table)
{
	foreach_oid (ancestor, get_partition_ancestors(table))
		if (stamped_table(description, ancestor)->stamp.exists)
			return true;
	foreach_ptr (BloomxStamp, stamp,
				 bloomx_latest_stamps(description->filter, InvalidOid))
		if (stamp->exists)
			return false;
	return true;
}

/*
 * A table without a number is not counted.  Its first row makes the filter stale, and the
 * repair that gives it one keeps its writers out.
 */
static pg_noinline void
decide_counting(Condition *condition, BloomxHandle *handle)
{
	BloomxDescription *description = &handle->description;

	bloomx_open_handle(handle, ACL_NO_RIGHTS, false);

	uint64 generation = description->generation;
	BloomxTracker tracker =
		bloomx_tracked_table(bloomx_described(description), condition->table)->tracker;
	bool keeps = tracker.mode == BLOOMX_KEEPS_DELETED;
	BloomxStamp stamp = {0};

	if (tracker.fires || keeps)
	{
		bloomx_prepare_filter(handle, condition->kind->key_type);
		stamp = stamped_table(description, condition->table)->stamp;
	}

	/* The stamp would match again if the key's function were changed back. */
	if (bloomx_stamp_state(stamp, &tracker) == BLOOMX_OUTDATED)
		bloomx_revoke_stamp(&tracker, stamp);

	condition->counts_inserts =
		stamp.exists || (keeps && is_no_copy(description, condition->table));
	condition->counts_deletes = stamp.exists && !keeps;
	condition->partition = bloomx_partition_number(&tracker, stamp.number);

	/* A subscriber copies its partitions at different times, so a key can seem to repeat. */
	condition->is_unique = description->is_unique && !IsLogicalWorker();
	condition->is_ready = false;
	condition->generation = generation + 1;
}

/*
 * A restore creates the triggers one by one, and may be loading rows meanwhile.  As with
 * an index that is still to be built, those are checked when the last one has come.
 */
static pg_noinline void
refuse_unless_restoring(const Condition *condition)
{
	if (bloomx_is_locked(condition->filter, BLOOMX_LOCK_RESTORE) &&
		bloomx_awaits_restore(condition->filter))
		return;
	bloomx_require_current(condition->filter);
	bloomx_report_stale(condition->filter, psprintf("It has not been told of \"%s\".",
													get_rel_name(condition->table)));
}

/*
 * The row is the work of its statement's command, even if a function has run later ones
 * meanwhile.  A snapshot must see its key exactly if it sees the row.
 */
static inline void
count_change(FunctionCallInfo fcinfo, const Condition *condition, BloomxHandle *handle,
			 bool has_new, bool has_old)
{
	BloomxClaimant row = {.handle = handle,
						  .action = BLOOMX_INSERT_ROW,
						  .partition = condition->partition,
						  .command = ActiveSnapshotSet() ? GetActiveSnapshot()->curcid
														 : GetCurrentCommandId(true)};
	uint64 seed = handle->description.layout.seed;

	if (has_old && condition->is_unique)
		bloomx_delete_unique(&row, condition->kind->hash(PG_GETARG_DATUM(3), seed));
	else if (has_old)
	{
		bloomx_pending_add(bloomx_handle_pending(handle),
						   condition->kind->hash(PG_GETARG_DATUM(3), seed), row.partition,
						   -1, row.command);
		bloomx_limit_pending(handle);
	}

	uint64 hash = has_new ? condition->kind->hash(PG_GETARG_DATUM(2), seed) : 0;

	if (has_new && PG_NARGS() == 3 &&
		bloomx_requires_claims(condition->filter, row.command) &&
		!bloomx_has_claimed(handle, hash))
		bloomx_report_unclaimed(condition->table, condition->filter);
	if (has_new && !bloomx_count_row(&row, hash, condition->is_unique))
		bloomx_report_duplicate(bloomx_tracker_for(condition->table, condition->filter),
								&PG_GETARG_DATUM(2), hash);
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
	if (unlikely(condition->generation != handle->description.generation + 1))
		decide_counting(condition, handle);

	uint64 seed = handle->description.layout.seed;

	if (has_new && has_old &&
		condition->kind->hash(PG_GETARG_DATUM(2), seed) ==
			condition->kind->hash(PG_GETARG_DATUM(3), seed))
		PG_RETURN_BOOL(false);
	has_old &= condition->counts_deletes;
	if (unlikely(!condition->counts_inserts))
	{
		if (has_new && condition->is_unique)
			refuse_unless_restoring(condition);
	}
	else if (has_new || has_old)
	{
		/* A unique key must also learn of each partition that has been dropped. */
		if (!condition->is_ready || unlikely(handle->needs_upkeep))
			bloomx_begin_changes(handle, condition->kind->key_type);
		condition->is_ready = !condition->is_unique;
		count_change(fcinfo, condition, handle, has_new, has_old);
	}
	PG_RETURN_BOOL(false);
}

/*
 * The triggers' conditions are never true.  Those of release 1.0 have none.  A restore
 * may pass rows through those, since it reads the source when it has replaced them.
 */
PG_FUNCTION_INFO_V1(bloomx_track_row);
Datum
bloomx_track_row(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo) ||
		((TriggerData *) fcinfo->context)->tg_trigger->tgconstrrelid == InvalidOid)
		bloomx_report_trigger_misuse();
	bloomx_own_function(((TriggerData *) fcinfo->context)->tg_trigger->tgconstrrelid,
						"track_key", (Oid[]){REGCLASSOID, OIDOID, ANYOID}, 3);
	return PointerGetDatum(NULL);
}
