/*
 * lookup.c
 *	  bloom_partitions: which of a source's tables have a key.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/lsyscache.h"
#include "utils/tuplestore.h"

#include "calls/calls.h"
#include "value/errors.h"
#include "xact/probe.h"

/*
 * For a call whose last two arguments are a filter and a key, the tables in which the
 * filter's snapshot view sees that key, in the order of their OIDs.  It locks none of
 * them.
 */
List *
bloomx_tables_with_key(FunctionCallInfo fcinfo, BloomxView *view)
{
	int key_argno = PG_NARGS() - 1;
	BloomxCallSite *site = bloomx_call_site(fcinfo);
	BloomxHandle *handle = bloomx_handle(PG_GETARG_OID(key_argno - 1));

	if (handle->description.mode != BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" does not know where its keys are",
					   get_rel_name(handle->relid)),
				errhint(
					"Use a filter from bloom_unique(), or from bloom_track() without keep_deleted."));
	bloomx_check_key_type(view->contents.head.layout.key_type, site->kind->key_type);
	if (PG_ARGISNULL(key_argno))
		return NIL;
	return bloomx_tables_with_hash(handle, view,
								   bloomx_hash_key_for(site, handle->relid,
													   bloomx_seed_of(handle, view),
													   PG_GETARG_DATUM(key_argno)));
}

PG_FUNCTION_INFO_V1(bloomx_sql_partitions);
Datum
bloomx_sql_partitions(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	bloomx_require_argument(fcinfo, 0, "filter");
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach (cell,
			 bloomx_tables_with_key(fcinfo,
									bloomx_begin_probes(bloomx_handle(PG_GETARG_OID(0)),
														ACL_SELECT)))
		tuplestore_putvalues(result->setResult, result->setDesc,
							 &(Datum){ObjectIdGetDatum(lfirst_oid(cell))},
							 &(bool){false});
	return (Datum) 0;
}
