/*
 * lookup.c
 *	  bloom_partitions: which of a source's tables have a key.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "calls/call_site.h"
#include "calls/lookup.h"
#include "calls/probe.h"
#include "core/sort.h"
#include "track/state.h"
#include "value/errors.h"

/* A count for each live partition, or one for a source that has none. */
typedef struct Sums
{
	const BloomxLiveSet *live;
	int64 *counts;
} Sums;

static void
add_tally(BloomxTally tally, void *arg)
{
	Sums *sums = arg;

	if (sums->live == NULL)
	{
		*sums->counts += tally.count;
		return;
	}

	size_t place =
		bloomx_lower_bound(sums->live->sorted, sums->live->size, tally.partition);

	if (place < sums->live->size && sums->live->sorted[place] == tally.partition)
		sums->counts[place] += tally.count;
}

static List *
tables_with_hash(BloomxHandle *handle, BloomxView *view, uint64 hash)
{
	size_t size = view->live.set ? view->live.set->size : 1;
	Sums sums = {view->live.set, palloc0(size * sizeof(int64))};
	BloomxPending *pending = bloomx_pending_for(handle, view);
	List *tables = NIL;

	bloomx_view_visit(view, hash, add_tally, &sums);
	if (pending)
		bloomx_pending_visit(pending, hash, view->asked->curcid, &view->live, add_tally,
							 &sums);
	for (size_t i = 0; i < size; i++)
		if (sums.counts[i] > 0)
			tables =
				lappend_oid(tables, sums.live ? view->live.tables[i]
											  : bloomx_tracked_source(handle->relid));
	pfree(sums.counts);
	list_sort(tables, list_oid_cmp);
	return tables;
}

/*
 * For a call whose last two arguments are a filter and a key, the tables in which the
 * active snapshot sees that key, in the order of their OIDs.  It locks none but the
 * source.  If the view has had to move to a later snapshot, that one counts.
 */
List *
bloomx_tables_with_key(FunctionCallInfo fcinfo, BloomxPurpose purpose)
{
	int key_argno = PG_NARGS() - 1;
	BloomxCallSite *site = bloomx_call_site(fcinfo);

	bloomx_require_argument(fcinfo, key_argno - 1, "filter");

	BloomxHandle *handle = bloomx_handle(PG_GETARG_OID(key_argno - 1));
	BloomxView *view = bloomx_view_for(handle, purpose, GetActiveSnapshot());

	if (view->mode != BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" does not know where its keys are",
					   get_rel_name(handle->relid)),
				errhint(
					"Use a filter from bloom_unique(), or from bloom_track() without keep_deleted."));
	bloomx_check_key_type(view->head.layout.key_type, site->kind->key_type);
	if (PG_ARGISNULL(key_argno))
		return NIL;

	uint64_t hash = bloomx_hash_key_for(site, handle->relid, bloomx_seed_of(handle, view),
										PG_GETARG_DATUM(key_argno));
	List *tables = tables_with_hash(handle, view, hash);

	handle->counts[BLOOMX_COUNT_PROBES]++;
	handle->counts[BLOOMX_COUNT_FOUND] += tables != NIL;

	/* The answer says that the key is in these tables, and also that it is in no other. */
	bloomx_note_answers(handle, view, (uint64_t[]){hash, hash}, tables != NIL ? 2 : 1,
						(bool[]){false, true});
	return tables;
}

PG_FUNCTION_INFO_V1(bloomx_sql_partitions);
Datum
bloomx_sql_partitions(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach (cell, bloomx_tables_with_key(fcinfo, BLOOMX_FOR_PROBES))
		tuplestore_putvalues(result->setResult, result->setDesc,
							 &(Datum){ObjectIdGetDatum(lfirst_oid(cell))},
							 &(bool){false});
	return (Datum) 0;
}
