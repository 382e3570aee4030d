/*
 * stats_view.c
 *	  The functions of the view bloom_stats.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "xact/handle.h"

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
		values[i] = Int64GetDatum(stats.counts[i]);
	values[BLOOMX_COUNTERS] = TimestampTzGetDatum(stats.since);
	nulls[BLOOMX_COUNTERS] = stats.since == 0;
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
