/*
 * check.c
 *	  bloom_check.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"

#include "admin/admin.h"
#include "upkeep/upkeep.h"

static BloomxDifference
compare_with_source(const BloomxTracker *source, List *tables, const BloomxTable *filter,
					const BloomxHead *head)
{
	BloomxLayout layout =
		head->has_metadata ? head->layout : bloomx_tracked_layout(source, 0);
	List *stamps = bloomx_read_stamps(filter, InvalidOid);
	BloomxLoad load;

	bloomx_load_begin(&load, source->filter, &layout);
	foreach_oid (member, tables)
	{
		const BloomxTracker *tracker = bloomx_tracker_for(member, source->filter);
		uint64 number = bloomx_number_to_keep(bloomx_stamp_of(stamps, member));

		if (tracker == NULL)
			continue;
		bloomx_require_key(tracker);
		if (tracker->mode == BLOOMX_COUNTS_ROWS)
			bloomx_collector_count_as(&load.routes,
									  bloomx_partition_number(tracker, number));
		bloomx_scan_keys(tracker, filter->snapshot, layout.seed, bloomx_load_hashes,
						 &load);
	}

	BloomxDifference difference =
		bloomx_compare(filter, head, &load,
					   bloomx_live_partitions(source->filter, stamps, tables).set);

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
	BloomxTable table;
	BloomxHead head;

	bloomx_require_argument(fcinfo, 0, "filter");

	Oid filter = PG_GETARG_OID(0);

	bloomx_check_access(filter, ACL_SELECT);

	const BloomxTracker *source = bloomx_owned_tracker(filter, AccessShareLock);

	if (source)
	{
		tables = find_all_inheritors(source->table, AccessShareLock, NULL);
		bloomx_check_not_writing(source->table);
	}
	bloomx_table_open(&table, filter, AccessShareLock, NULL);
	bloomx_table_refresh(&table);
	bloomx_progress_begin("check", filter);
	bloomx_verify_rows(&head, &table);
	if (source)
		difference = compare_with_source(source, tables, &table, &head);
	bloomx_progress_end();
	bloomx_table_close(&table);

	bool is_unknown = source == NULL && bloomx_read_mode(filter) != BLOOMX_STANDS_ALONE;
	Datum values[] = {Int64GetDatum(difference.missing), Int64GetDatum(difference.extra)};

	return bloomx_row_result(fcinfo, values, (bool[]){is_unknown, is_unknown});
}
