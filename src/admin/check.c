/*
 * check.c
 *	  bloom_check.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "funcapi.h"
#include "utils/snapmgr.h"

#include "admin/maintain.h"
#include "table/progress.h"
#include "table/rights.h"
#include "table/verify.h"
#include "track/source.h"
#include "track/state.h"

static BloomxDifference
compare_with_source(const BloomxTracker *source, List *tables, const BloomxTable *filter,
					Snapshot snapshot, const BloomxHead *head)
{
	BloomxLayout layout =
		head->has_metadata ? head->layout : bloomx_tracked_layout(source, 0);
	List *stamps = bloomx_read_stamps(filter, snapshot, InvalidOid);
	BloomxLoad load;
	ListCell *cell;

	bloomx_load_begin(&load, source->filter, &layout);
	foreach (cell, tables)
	{
		const BloomxTracker *tracker =
			bloomx_tracker_for(lfirst_oid(cell), source->filter);
		const BloomxStamp *stamp =
			bloomx_find_stamp(stamps, source->filter, lfirst_oid(cell));

		if (tracker == NULL)
			continue;
		bloomx_require_key(tracker);
		if (tracker->mode == BLOOMX_COUNTS_ROWS)
			bloomx_load_count_as(&load,
								 bloomx_partition_number(tracker,
														 stamp ? stamp->number
															   : bloomx_random_number()));
		bloomx_scan_keys(tracker, snapshot, layout.seed, bloomx_load_keys, &load);
	}

	BloomxDifference difference =
		bloomx_compare(filter, snapshot, head, &load,
					   bloomx_live_numbers(source->filter, stamps, tables));

	bloomx_load_end(&load);
	return difference;
}

/*
 * Rows and their counts commit together, so one snapshot shows them equal whatever the
 * writers do.  It is taken after the locks, which keep the tables from being rewritten.
 * A filter whose source is gone has nothing to be compared with, and gives nulls.
 */
PG_FUNCTION_INFO_V1(bloomx_sql_check);
Datum
bloomx_sql_check(PG_FUNCTION_ARGS)
{
	BloomxDifference difference = {0};
	List *tables = NIL;
	TupleDesc columns;
	BloomxTable table;
	BloomxHead head;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	bloomx_require_argument(fcinfo, 0, "filter");

	Oid filter = PG_GETARG_OID(0);

	bloomx_check_access(filter, ACL_SELECT);

	const BloomxTracker *source = bloomx_owned_tracker(filter, AccessShareLock);

	if (source)
	{
		tables = find_all_inheritors(source->table, AccessShareLock, NULL);
		bloomx_check_not_writing(source->table);
	}
	bloomx_table_open(&table, filter, AccessShareLock);
	CommandCounterIncrement();

	Snapshot latest = bloomx_latest_snapshot(filter, CurrentResourceOwner);

	bloomx_progress_begin("check", filter);
	bloomx_verify_rows(&head, &table, latest);
	if (source)
		difference = compare_with_source(source, tables, &table, latest, &head);
	bloomx_progress_end();
	UnregisterSnapshot(latest);
	bloomx_table_close(&table);

	bool is_unknown = source == NULL && bloomx_read_mode(filter) != BLOOMX_STANDS_ALONE;
	Datum values[] = {Int64GetDatum(difference.missing), Int64GetDatum(difference.extra)};

	return HeapTupleGetDatum(
		heap_form_tuple(columns, values, (bool[]){is_unknown, is_unknown}));
}
