/*
 * locate.c
 *	  Asking the filter which tables have the keys of a query.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "prune/prune.h"
#include "xact/view.h"

/* Several lists give every combination of their values. */
#define MAX_KEYS 10000

/* The values that one field can have. */
typedef struct Choices
{
	Oid type;
	int count;
	Datum *values;
	bool *nulls;
} Choices;

static Choices
evaluate(Node *expression, ExprContext *context)
{
	Oid element = get_base_element_type(exprType(expression));
	Choices choices = {exprType(expression), 1, palloc(sizeof(Datum)),
					   palloc(sizeof(bool))};
	int16 length;
	bool by_value;
	char alignment;

	if (IsA(expression, Const))
	{
		*choices.values = ((Const *) expression)->constvalue;
		*choices.nulls = ((Const *) expression)->constisnull;
	}
	else
		*choices.values =
			ExecEvalExpr(ExecInitExprWithParams(IsA(expression, Param)
													? (Expr *) expression
													: expression_planner(
														  (Expr *) expression),
												context->ecxt_param_list_info),
						 context, choices.nulls);
	if (!OidIsValid(element))
		return choices;
	choices.type = element;
	get_typlenbyvalalign(element, &length, &by_value, &alignment);
	if (!*choices.nulls)
		deconstruct_array(DatumGetArrayTypeP(*choices.values), element, length, by_value,
						  alignment, &choices.values, &choices.nulls, &choices.count);
	return choices;
}

/* The keys that are not null, as Datums of a kind.  False if there are too many. */
static bool
list_keys(const BloomxKeyedQuery *keyed, ParamListInfo parameters, List **keys,
		  const BloomxKeyKind **kind)
{
	int fields = list_length(keyed->values);
	ExprContext context = {.type = T_ExprContext,
						   .ecxt_per_query_memory = CurrentMemoryContext,
						   .ecxt_per_tuple_memory = CurrentMemoryContext,
						   .ecxt_param_list_info = parameters};
	Choices *choices = palloc(fields * sizeof(Choices));
	BloomxFieldWriter *writers = palloc(fields * sizeof(BloomxFieldWriter));
	Datum *values = palloc(fields * sizeof(Datum));
	bool *nulls = palloc(fields);
	int64 count = 1;

	for (int i = 0; i < fields && count <= MAX_KEYS; i++)
	{
		choices[i] = evaluate(list_nth(keyed->values, i), &context);
		writers[i] =
			keyed->is_composite ? bloomx_field_writer(choices[i].type, InvalidOid) : NULL;
		count *= choices[i].count;
	}
	if (count > MAX_KEYS)
		return false;
	*kind = bloomx_key_kind(keyed->is_composite ? TEXTOID : choices->type, InvalidOid);
	for (int number = 0; number < count; number++)
	{
		for (int i = 0, rest = number; i < fields; rest /= choices[i++].count)
		{
			values[i] = choices[i].values[rest % choices[i].count];
			nulls[i] = choices[i].nulls[rest % choices[i].count];
		}
		if (memchr(nulls, true, fields) == NULL)
			*keys =
				lappend(*keys,
						DatumGetPointer(
							keyed->is_composite
								? PointerGetDatum(bloomx_composite_key(writers, values,
																	   nulls, fields))
								: *values));
	}
	return true;
}

/*
 * If the filter cannot answer for the active snapshot, it may answer for a later one.  That
 * is returned in `later`, registered with the owner.  A statement that must keep its
 * snapshot gets no answer then.
 */
static BloomxLocation
ask_filter(const BloomxKeyedQuery *keyed, const BloomxExecution *execution,
		   ResourceOwner owner, Snapshot *later)
{
	BloomxHandle *handle = bloomx_handle(keyed->filter);
	BloomxLocation location = {0};
	const BloomxKeyKind *kind;
	List *keys = NIL;

	if (!list_keys(keyed, execution->parameters, &keys, &kind))
		return location;

	BloomxView *view = bloomx_begin_probes(handle, ACL_NO_RIGHTS);

	/* A takeover since the query was read may have given the filter other keys. */
	if (handle->description.key_identity != keyed->key_identity)
		return location;
	if (view->is_latest && execution->is_for_client && IsolationUsesXactSnapshot())
		return location;
	if (view->is_latest)
	{
		Snapshot moved = bloomx_move_snapshot_view(handle, GetActiveSnapshot()->curcid);

		*later = RegisterSnapshotOnOwner(moved, owner);
		UnregisterSnapshot(moved);
	}
	location.generation = view->generation;
	bloomx_check_knows_tables(handle, view, kind->key_type);
	foreach_ptr (char, key, keys)
	{
		CHECK_FOR_INTERRUPTS();
		location.tables =
			list_concat(location.tables,
						bloomx_tables_with_hash(handle, view,
												kind->hash(PointerGetDatum(key),
														   bloomx_seed_of(handle, view))));
	}
	list_sort(location.tables, list_oid_cmp);
	list_deduplicate_oid(location.tables);

	/* A view that had to be read again may have moved to a snapshot that is gone. */
	location.is_known =
		!view->is_latest && !bloomx_may_see_later_rows(&handle->description);
	return location;
}

/* These come from outside, and the query as written would get them too. */
static bool
must_be_raised(int code)
{
	return ERRCODE_TO_CATEGORY(code) == ERRCODE_OPERATOR_INTERVENTION ||
		   code == ERRCODE_LOCK_NOT_AVAILABLE || code == ERRCODE_T_R_DEADLOCK_DETECTED;
}

/*
 * Locks a table with its indexes and its TOAST table, unless that means a wait, as for
 * REINDEX.
 */
static bool
try_to_lock(Oid relid)
{
	Relation table = ConditionalLockRelationOid(relid, AccessShareLock)
						 ? try_relation_open(relid, NoLock)
						 : NULL;

	if (table == NULL)
		return false;

	Oid toast = table->rd_rel->reltoastrelid;
	bool is_locked = !OidIsValid(toast) || try_to_lock(toast);

	foreach_oid (index, RelationGetIndexList(table))
		is_locked = is_locked && ConditionalLockRelationOid(index, AccessShareLock);
	relation_close(table, NoLock);
	return is_locked;
}

/* Whatever keeps the filter from answering, the query can still run as it was written. */
static BloomxLocation
try_to_ask(const BloomxKeyedQuery *keyed, const BloomxExecution *execution,
		   Snapshot *later)
{
	MemoryContext memory = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile BloomxLocation location = {0};

	if (!try_to_lock(keyed->filter))
		return location;
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(memory);
	PG_TRY();
	{
		location = ask_filter(keyed, execution, owner, later);

		/* Its commit would end a command that has written, as an argument of EXECUTE can. */
		if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
			RollbackAndReleaseCurrentSubTransaction();
		else
			ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(memory);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(memory);
		CurrentResourceOwner = owner;
		if (must_be_raised(error->sqlerrcode))
			ReThrowError(error);
		ereport(DEBUG1,
				errmsg_internal("bloomx runs the query as written: %s", error->message));
	}
	PG_END_TRY();
	MemoryContextSwitchTo(memory);
	CurrentResourceOwner = owner;
	return location;
}

/* Takes a registered snapshot, and unregisters it. */
void
bloomx_replace_active_snapshot(Snapshot snapshot)
{
	PopActiveSnapshot();
	PushCopiedSnapshot(snapshot);
	UnregisterSnapshot(snapshot);
}

/* The answer holds for the active snapshot, which may be a later one than before. */
BloomxLocation
bloomx_locate_keys(const BloomxKeyedQuery *keyed, const BloomxExecution *execution)
{
	Snapshot later = NULL;
	BloomxLocation location =
		execution->is_for_client
			? try_to_ask(keyed, execution, &later)
			: ask_filter(keyed, execution, CurrentResourceOwner, &later);

	if (later)
		bloomx_replace_active_snapshot(later);
	return location;
}
