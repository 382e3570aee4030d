/*
 * triggers.c
 *	  The row and statement triggers on a tracked table.
 *
 * Only a row trigger sees every row: direct inserts into a partition and
 * logical replication fire no statement trigger of the tracked table.  So the
 * row trigger is complete on its own.  Where the statement triggers do fire,
 * they let it collect keys and have them written together at the end.
 *
 * Like a foreign key's triggers, these need no rights on the filter from the
 * user who fires them.  Creating one needs TRIGGER on the filter.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/tracking.h"
#include "table/write.h"

#define FIRST_BATCH_KEYS 16
#define MAX_BATCH_KEYS (4 * 1024 * 1024)

/* Keys not yet written to one filter. */
typedef struct Batch
{
	Oid filter;
	BloomxKeyType key_type;
	uint64_t *routes;
	size_t count;
	size_t capacity;
} Batch;

/*
 * A statement between its BEFORE and AFTER triggers.  Statements that it runs
 * in turn have later command ids and so their own entry: if they wrote its keys
 * and were then rolled back, those would be lost.
 */
typedef struct Statement
{
	dlist_node node;
	CommandId command;
	MemoryContext memory;
	MemoryContextCallback on_delete;
	List *batches;
} Statement;

/* Innermost first. */
static dlist_head statements = DLIST_STATIC_INIT(statements);

static Statement *
current_statement(void)
{
	Statement *innermost = dlist_is_empty(&statements)
							   ? NULL
							   : dlist_head_element(Statement, node, &statements);

	return innermost && innermost->command == GetActiveSnapshot()->curcid ? innermost
																		  : NULL;
}

static void
unlink_statement(void *arg)
{
	dlist_delete(&((Statement *) arg)->node);
}

/* The entry's memory goes with its (sub)transaction if that is rolled back. */
static void
begin_statement(void)
{
	MemoryContext memory =
		AllocSetContextCreate(CurTransactionContext, "bloomx tracked keys",
							  ALLOCSET_SMALL_SIZES);
	Statement *statement = MemoryContextAlloc(memory, sizeof(Statement));

	*statement = (Statement){.command = GetActiveSnapshot()->curcid,
							 .memory = memory,
							 .on_delete = {.func = unlink_statement, .arg = statement}};
	MemoryContextRegisterResetCallback(memory, &statement->on_delete);
	dlist_push_head(&statements, &statement->node);
}

static void
write_batch(Batch *batch)
{
	bloomx_log_routes(batch->filter, batch->key_type, batch->routes,
					  bloomx_sort_unique(batch->routes, batch->count), NULL);
	batch->count = 0;
}

static void
end_statement(Statement *statement)
{
	ListCell *cell;

	foreach (cell, statement->batches)
		write_batch(lfirst(cell));
	MemoryContextDelete(statement->memory);
}

static Batch *
batch_for(Statement *statement, Oid filter, BloomxKeyType key_type)
{
	ListCell *cell;

	foreach (cell, statement->batches)
		if (((Batch *) lfirst(cell))->filter == filter &&
			((Batch *) lfirst(cell))->key_type == key_type)
			return lfirst(cell);

	MemoryContext caller = MemoryContextSwitchTo(statement->memory);
	Batch *batch = palloc(sizeof(Batch));

	*batch = (Batch){filter, key_type, palloc(FIRST_BATCH_KEYS * sizeof(uint64)), 0,
					 FIRST_BATCH_KEYS};
	statement->batches = lappend(statement->batches, batch);
	MemoryContextSwitchTo(caller);
	return batch;
}

static void
log_key(Oid filter, BloomxKeyType key_type, uint64_t route)
{
	Statement *statement = current_statement();

	if (statement == NULL)
	{
		bloomx_log_routes(filter, key_type, &route, 1, NULL);
		return;
	}

	Batch *batch = batch_for(statement, filter, key_type);

	if (batch->count == (size_t) MAX_BATCH_KEYS)
		write_batch(batch);
	if (batch->count == batch->capacity)
		batch->routes = repalloc(batch->routes, (batch->capacity *= 2) * sizeof(uint64));
	batch->routes[batch->count++] = route;
}

/* The last line of defence: keys that were collected must not be lost in a commit. */
static void
at_transaction_event(XactEvent event, void *arg)
{
	dlist_iter iterator;

	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		return;
	dlist_foreach (iterator, &statements)
		if (dlist_container(Statement, node, iterator.cur)->batches != NIL)
			elog(ERROR, "tracked keys were not written to their filter table");
}

void
bloomx_triggers_init(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
}

static TriggerData *
trigger_data(FunctionCallInfo fcinfo, bool for_each_row)
{
	TriggerData *data = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		(TRIGGER_FIRED_FOR_ROW(data->tg_event) != 0) != for_each_row ||
		(for_each_row && (!TRIGGER_FIRED_AFTER(data->tg_event) ||
						  TRIGGER_FIRED_BY_DELETE(data->tg_event))))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function is only for the triggers that bloom_track() creates"));
	return data;
}

static BloomxKeyColumns *
resolve_key(FunctionCallInfo fcinfo, const TriggerData *data)
{
	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	const Trigger *tracker =
		bloomx_tracker_for(data->tg_relation, data->tg_trigger->tgconstrrelid,
						   fcinfo->flinfo->fn_oid);

	if (tracker == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("trigger \"%s\" lacks the others that bloom_track() creates",
					   data->tg_trigger->tgname),
				errhint("Drop its filter table, and call bloom_track() again."));

	BloomxKeyColumns *key =
		bloomx_key_columns(data->tg_relation,
						   bloomx_tracked_columns(data->tg_relation, tracker));

	MemoryContextSwitchTo(caller);
	return key;
}

PG_FUNCTION_INFO_V1(bloomx_track_row);
Datum
bloomx_track_row(PG_FUNCTION_ARGS)
{
	TriggerData *data = trigger_data(fcinfo, true);
	bool is_update = TRIGGER_FIRED_BY_UPDATE(data->tg_event);
	uint64 hash;

	/* The tracker lists the columns, and leaves updates to the other trigger. */
	if (is_update && data->tg_trigger->tgnattr > 0)
		return PointerGetDatum(NULL);
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = resolve_key(fcinfo, data);

	const BloomxKeyColumns *key = fcinfo->flinfo->fn_extra;

	if (bloomx_hash_row(key, is_update ? data->tg_newslot : data->tg_trigslot, &hash))
		log_key(data->tg_trigger->tgconstrrelid, key->kind->key_type,
				bloomx_swap_halves(hash));
	return PointerGetDatum(NULL);
}

/* Will our AFTER trigger follow this BEFORE trigger?  A user can disable either. */
static bool
end_will_fire(const TriggerData *data)
{
	const TriggerDesc *triggers = data->tg_relation->trigdesc;

	for (int i = 0; i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgfoid == data->tg_trigger->tgfoid &&
			trigger->tgenabled == data->tg_trigger->tgenabled &&
			trigger->tgqual == NULL &&
			TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_STATEMENT,
								 TRIGGER_TYPE_AFTER, TRIGGER_TYPE_INSERT))
			return true;
	}
	return false;
}

/* A filter of the table's parent has other partitions' keys too, and stays. */
static void
empty_filters(FunctionCallInfo fcinfo, Relation source)
{
	ListCell *cell;

	foreach (cell,
			 bloomx_trackers_on(source,
								bloomx_trigger_function(fcinfo, BLOOMX_ROW_FUNCTION)))
	{
		const Trigger *tracker = lfirst(cell);
		BloomxLayout smallest = bloomx_tracked_layout(source, tracker, 0);

		if (tracker->tgisclone)
			continue;
		bloomx_reset_table(tracker->tgconstrrelid, &smallest, true);

		/* An earlier trigger of this TRUNCATE may have inserted rows. */
		bloomx_catch_up(source, tracker);
	}
}

PG_FUNCTION_INFO_V1(bloomx_track_statement);
Datum
bloomx_track_statement(PG_FUNCTION_ARGS)
{
	TriggerData *data = trigger_data(fcinfo, false);
	bool is_after = TRIGGER_FIRED_AFTER(data->tg_event);

	if (TRIGGER_FIRED_BY_TRUNCATE(data->tg_event) && is_after)
	{
		/* Logical replication truncates with no snapshot set. */
		PushActiveSnapshot(GetTransactionSnapshot());
		empty_filters(fcinfo, data->tg_relation);
		PopActiveSnapshot();
	}
	else if (TRIGGER_FIRED_BY_INSERT(data->tg_event))
	{
		Statement *statement = current_statement();

		if (is_after && statement)
			end_statement(statement);
		else if (!is_after && !statement && end_will_fire(data))
			begin_statement();
	}
	return PointerGetDatum(NULL);
}
