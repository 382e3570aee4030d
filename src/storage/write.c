/*
 * write.c
 *	  Inserting and deleting the rows of a filter table.  No row is ever updated.
 *
 * Tools such as pg_repack follow a table's changes by a trigger, so row triggers that
 * are written in C are fired.  No other code that a user can attach to the table
 * runs: a transaction writes most of its rows while it commits, on behalf of whoever
 * inserted into a tracked table.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "cache/cache.h"
#include "core/hash.h"
#include "storage/rows.h"

static bool
should_fire(const Trigger *trigger, int event_type)
{
	char in_this_role = SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA
							? TRIGGER_FIRES_ON_REPLICA
							: TRIGGER_FIRES_ON_ORIGIN;

	return TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, TRIGGER_TYPE_AFTER,
								event_type) &&
		   (trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
			trigger->tgenabled == in_this_role) &&
		   trigger->tgqual == NULL && bloomx_symbol_of(trigger->tgfoid) != NULL;
}

static void
fire(Relation relation, Trigger *trigger, int event_type, HeapTuple tuple)
{
	LOCAL_FCINFO(call, 0);
	TupleTableSlot *slot =
		MakeSingleTupleTableSlot(RelationGetDescr(relation), &TTSOpsHeapTuple);
	TriggerData data = {
		.type = T_TriggerData,
		.tg_event = TRIGGER_EVENT_ROW | TRIGGER_EVENT_AFTER |
					(event_type == TRIGGER_TYPE_INSERT ? TRIGGER_EVENT_INSERT
													   : TRIGGER_EVENT_DELETE),
		.tg_relation = relation,
		.tg_trigtuple = tuple,
		.tg_trigger = trigger,
		.tg_trigslot = ExecStoreHeapTuple(tuple, slot, false),
	};
	BloomxCaller caller = bloomx_become_owner(relation);
	FmgrInfo function;

	fmgr_info(trigger->tgfoid, &function);
	InitFunctionCallInfoData(*call, &function, 0, InvalidOid, (Node *) &data, NULL);
	PushActiveSnapshot(GetTransactionSnapshot());
	FunctionCallInvoke(call);
	PopActiveSnapshot();
	bloomx_become_caller(caller);
	ExecDropSingleTupleTableSlot(slot);
}

static void
fire_triggers(Relation relation, int event_type, HeapTuple tuple)
{
	const TriggerDesc *current = relation->trigdesc;

	if (current == NULL ||
		!(current->trig_insert_after_row || current->trig_delete_after_row))
		return;

	TriggerDesc *triggers = CopyTriggerDesc(relation->trigdesc);

	for (int i = 0; i < triggers->numtriggers; i++)
		if (should_fire(&triggers->triggers[i], event_type))
			fire(relation, &triggers->triggers[i], event_type, tuple);
	FreeTriggerDesc(triggers);
}

/* The filter must be sealed, and its bytes allocated by the core. */
void
bloomx_set_row_filter(BloomxRow *row, const BloomxFilter *filter)
{
	/* A counted list is no value of the type bloom. */
	*(bloomx_is_counted_list(filter) ? &row->hashes : &row->filter) =
		bloomx_filter_datum(filter);
	row->digest ^= filter->digest;
}

/* Puts a copy of some bytes in the column "hashes". */
void
bloomx_set_row_notes(BloomxRow *row, const uint8 *notes, size_t size)
{
	bytea *value = palloc(VARHDRSZ + size);

	Assert(row->hashes == 0);
	SET_VARSIZE(value, VARHDRSZ + size);
	memcpy(VARDATA(value), notes, size);
	row->hashes = PointerGetDatum(value);
	row->digest ^= bloomx_hash_bytes(notes, size);
}

/* Snapshots take the row for the work of that command, which can be an earlier one. */
void
bloomx_insert_row(const BloomxTable *table, const BloomxRow *row, CommandId command)
{
	Datum values[COLUMNS] = {
		Int32GetDatum(row->segment),
		Int32GetDatum(row->bucket),
		Int64GetDatum(row->entry),
		Int64GetDatum((int64) bloomx_checksum(row)),
		row->filter,
		row->hashes,
	};
	bool nulls[COLUMNS] =
		{[COLUMN_FILTER] = row->filter == 0, [COLUMN_HASHES] = row->hashes == 0};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(table->relation), values, nulls);

	Assert(row->filter != 0 || row->hashes != 0);
	bloomx_count_own_write(GetCurrentCommandId(true) + 1);
	heap_insert(table->relation, tuple, command, 0, NULL);

	/* Each is a B-tree, which needs no IndexInfo. */
	foreach_ptr (RelationData, index, table->indexes)
		if (index->rd_index->indisready)
			index_insert(index, values, nulls, &tuple->t_self, table->relation,
						 index->rd_index->indisunique ? UNIQUE_CHECK_YES
													  : UNIQUE_CHECK_NO,
						 false, NULL);
	fire_triggers(table->relation, TRIGGER_TYPE_INSERT, tuple);
	heap_freetuple(tuple);
}

/*
 * Deletes a row of an earlier command, waiting if need be.  It is a serialization failure
 * if another transaction deletes it first.
 */
void
bloomx_delete_row(const BloomxTable *table, ItemPointerData tid)
{
	HeapTupleData tuple = {.t_self = tid};
	TM_FailureData failure;
	Datum values[COLUMNS];
	bool nulls[COLUMNS];
	BloomxRow place;
	Buffer buffer;

	if (!heap_fetch(table->relation, SnapshotAny, &tuple, &buffer, false) ||
		bloomx_heap_delete(table->relation, &tid, GetCurrentCommandId(true), &failure) !=
			TM_Ok)
		bloomx_report_concurrent_change(table->relid);
	bloomx_count_own_write(GetCurrentCommandId(true) + 1);
	fire_triggers(table->relation, TRIGGER_TYPE_DELETE, &tuple);
	heap_deform_tuple(&tuple, RelationGetDescr(table->relation), values, nulls);
	bloomx_take_columns(&place, values, nulls);

	/* A run has one value, so the row's digest is that one's. */
	if (place.filter || place.hashes)
		bloomx_cache_forget(place.filter ? place.filter : place.hashes, place.digest);

	/*
	 * A view that holds no snapshot must not go on to read a value that VACUUM has
	 * removed.  It has its own copy of an inline one, and segments go with the metadata.
	 */
	if (bloomx_is_metadata(&place))
		bloomx_count_change(table->relid, BLOOMX_BULK_CHANGE);
	else if (place.segment == BLOOMX_HEAD && HeapTupleHasExternal(&tuple))
		bloomx_count_change(table->relid, BLOOMX_RUN_DELETED);
	ReleaseBuffer(buffer);
}
