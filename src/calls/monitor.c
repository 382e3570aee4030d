/*
 * monitor.c
 *	  The functions of the views bloom_stats and bloom_progress.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "compat.h"
#include "table/handle.h"
#include "table/progress.h"
#include "table/rights.h"

/* A transaction sees its own counts at once. */
PG_FUNCTION_INFO_V1(bloomx_sql_table_stats);
Datum
bloomx_sql_table_stats(PG_FUNCTION_ARGS)
{
	Oid filter = PG_GETARG_OID(0);
	Datum values[BLOOMX_COUNTERS + 1];
	bool nulls[BLOOMX_COUNTERS + 1] = {false};
	TupleDesc columns;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	if (!bloomx_table_exists(filter))
		PG_RETURN_NULL();
	if (!bloomx_is_monitor())
		bloomx_check_access(filter, ACL_SELECT);
	bloomx_report_counts();

	BloomxStats stats = bloomx_stats_read(filter);

	for (int i = 0; i < BLOOMX_COUNTERS; i++)
		values[i] = Int64GetDatum(stats.counts[i]);
	values[BLOOMX_COUNTERS] = TimestampTzGetDatum(stats.since);
	nulls[BLOOMX_COUNTERS] = stats.since == 0;
	return HeapTupleGetDatum(heap_form_tuple(columns, values, nulls));
}

PG_FUNCTION_INFO_V1(bloomx_sql_stats_reset);
Datum
bloomx_sql_stats_reset(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	bloomx_report_counts();
	if (!PG_ARGISNULL(0))
	{
		bloomx_check_owner(PG_GETARG_OID(0));
		bloomx_stats_reset(PG_GETARG_OID(0));
		PG_RETURN_VOID();
	}
	foreach (cell, bloomx_tables_with_stats())
		if (!bloomx_table_exists(lfirst_oid(cell)) ||
			object_ownercheck(RelationRelationId, lfirst_oid(cell), GetUserId()))
			bloomx_stats_reset(lfirst_oid(cell));
	PG_RETURN_VOID();
}

/* As in pg_stat_activity, a role sees the work of the roles whose rights it has. */
PG_FUNCTION_INFO_V1(bloomx_sql_progress);
Datum
bloomx_sql_progress(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, bloomx_all_progress())
	{
		const BloomxProgress *progress = lfirst(cell);
		Datum values[] = {Int32GetDatum(progress->pid),
						  CStringGetTextDatum(progress->filter),
						  CStringGetTextDatum(progress->command),
						  Int64GetDatum(progress->keys),
						  Int32GetDatum(progress->percent)};

		if (bloomx_is_monitor() || has_privs_of_role(GetUserId(), progress->role))
			tuplestore_putvalues(result->setResult, result->setDesc, values,
								 (bool[]){false, false, false, false,
										  progress->percent < 0});
	}
	return (Datum) 0;
}
