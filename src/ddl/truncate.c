/*
 * truncate.c
 *	  The statement triggers, by which a filter follows TRUNCATE.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "utils/snapmgr.h"

#include "calls/calls.h"
#include "ddl/ddl.h"

/* Until the filter has followed, a user's trigger would get wrong answers from it. */
static void
begin_truncation(const BloomxTracker *tracker)
{
	BloomxHandle *handle = bloomx_handle(tracker->filter);

	if (bloomx_always_fires(tracker->triggers[BLOOMX_ON_TRUNCATE]) &&
		handle->truncations++ == 0)
		handle->truncating_in = GetCurrentSubTransactionId();
	handle->snapshot_view.is_valid = handle->latest_view.is_valid = false;
}

/*
 * Reads the tables, since a trigger of another table in the TRUNCATE may have added rows.
 * The source's trigger reads them all.  Otherwise the last partition's reads those that
 * have been truncated, and probes are refused until then.
 */
static void
follow_truncation(BloomxTracker *tracker)
{
	BloomxHandle *handle = bloomx_handle(tracker->filter);
	List *trackers = NIL;

	if (!tracker->is_inherited)
	{
		handle->truncations = 0;
		handle->truncated = NIL;
		if (tracker->key)
			bloomx_read_source(tracker, BLOOMX_RESTART);
		return;
	}

	bool is_counted = handle->truncations > 0;
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (is_counted || !bloomx_always_fires(tracker->triggers[BLOOMX_BEFORE_TRUNCATE]) ||
		!bloomx_always_fires(tracker->triggers[BLOOMX_ON_TRUNCATE]))
		handle->truncated = lappend_oid(handle->truncated, tracker->table);
	MemoryContextSwitchTo(caller);
	if ((handle->truncations -= is_counted) > 0)
		return;
	foreach_oid (table, handle->truncated)
		if ((tracker = bloomx_tracker_for(table, handle->relid)) != NULL &&
			tracker->is_complete)
			trackers = lappend(trackers, tracker);
	handle->truncated = NIL;
	if (trackers != NIL)
		bloomx_read_partitions(handle->relid, trackers);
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

	if (!CALLED_AS_TRIGGER(fcinfo))
		bloomx_report_trigger_misuse();
	if (!TRIGGER_FIRED_BY_TRUNCATE(data->tg_event))
		return PointerGetDatum(NULL);
	if (!data->tg_trigger->tgisinternal)
		bloomx_trigger_data(fcinfo, TRIGGER_TYPE_STATEMENT, TRIGGER_TYPE_AFTER);

	/* Logical replication truncates with no snapshot set. */
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach_ptr (BloomxTracker, tracker,
				 bloomx_trackers_on(RelationGetRelid(data->tg_relation)))
	{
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
