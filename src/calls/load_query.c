/*
 * load_query.c
 *	  bloom_load.
 *
 * A load writes the segments directly, where no claim can see its keys before it commits.
 * So it locks other writers out.  Readers go on under their snapshots.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "calls/calls.h"
#include "upkeep/upkeep.h"

/* Takes a query's rows as they are produced, so that none is stored. */
typedef struct Receiver
{
	DestReceiver base;
	BloomxLoad load;
	BloomxHandle *handle;
	MemoryContext memory; /* which outlasts the query */
	ResourceOwner owner;
	const BloomxKeyKind *kind;
} Receiver;

static void
start_receiving(DestReceiver *self, int operation, TupleDesc columns)
{
	Receiver *receiver = (Receiver *) self;

	if (columns->natts != 1)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("query of bloom_load() returns %d columns, not one",
					   columns->natts),
				errhint("Make one key of several columns with bloom_key()."));
	receiver->kind = bloomx_key_kind(TupleDescAttr(columns, 0)->atttypid,
									 TupleDescAttr(columns, 0)->attcollation);
	/* Keys are hashed as they come, so the table needs its seed now. */
	MemoryContext caller = MemoryContextSwitchTo(receiver->memory);

	bloomx_prepare_filter(receiver->handle, receiver->kind->key_type);
	bloomx_check_key_type(receiver->handle->description.layout.key_type,
						  receiver->kind->key_type);
	bloomx_load_begin(&receiver->load, receiver->handle->relid,
					  &receiver->handle->description.layout);
	receiver->load.owner = receiver->owner;
	MemoryContextSwitchTo(caller);
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *self)
{
	Receiver *receiver = (Receiver *) self;
	bool is_null;
	Datum key = slot_getattr(slot, 1, &is_null);

	if (!is_null)
	{
		MemoryContext caller = MemoryContextSwitchTo(receiver->load.scratch_memory);
		uint64_t hash = receiver->kind->hash(key, receiver->load.layout.seed);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(receiver->load.scratch_memory);
		bloomx_load_hashes(&hash, 1, &receiver->load);
	}
	return true;
}

static void
stop_receiving(DestReceiver *self)
{
}

static void
run_query(const char *query, Receiver *receiver)
{
	SPI_connect();

	SPIPlanPtr plan = SPI_prepare_cursor(query, 0, NULL, CURSOR_OPT_PARALLEL_OK);

	if (plan == NULL || !SPI_is_cursor_plan(plan) ||
		SPI_execute_plan_extended(plan, &(SPIExecuteOptions){.dest = &receiver->base}) <
			0 ||
		receiver->kind == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("query of bloom_load() must be one statement that returns rows"),
				errhint("Give a query such as 'SELECT key FROM t'."));
	SPI_finish();
}

static Oid
filter_argument(FunctionCallInfo fcinfo)
{
	bloomx_require_argument(fcinfo, 0, "filter");
	if (get_fn_expr_argtype(fcinfo->flinfo, 0) != TEXTOID)
		return PG_GETARG_OID(0);
	return DatumGetObjectId(
		DirectFunctionCall1(regclassin,
							CStringGetDatum(TextDatumGetCString(PG_GETARG_DATUM(0)))));
}

static void
check_takes_keys(Oid relid)
{
	if (bloomx_describe(relid)->mode == BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" has exactly the keys of its source, and cannot be loaded",
					   get_rel_name(relid)),
				errhint(
					"To keep other keys in it too, call bloom_rebuild() with keep_deleted => true."));
}

/* Returns the number of keys read, repeats included. */
PG_FUNCTION_INFO_V1(bloomx_sql_load);
Datum
bloomx_sql_load(PG_FUNCTION_ARGS)
{
	Oid relid = filter_argument(fcinfo);
	Receiver receiver = {.base = {receive_row, start_receiving, stop_receiving,
								  stop_receiving, DestTuplestore},
						 .handle = bloomx_handle(relid),
						 .memory = CurrentMemoryContext,
						 .owner = CurrentResourceOwner};
	BloomxTable table;

	bloomx_require_argument(fcinfo, 1, "query");
	/* UPDATE is the right that LOCK TABLE asks for a lock this strong. */
	bloomx_check_access(relid, ACL_INSERT | ACL_UPDATE);
	PreventCommandIfReadOnly("bloom_load()");
	bloomx_open_handle(receiver.handle, ACL_NO_RIGHTS, true);
	check_takes_keys(relid);
	bloomx_progress_begin("load", relid);
	run_query(TextDatumGetCString(PG_GETARG_DATUM(1)), &receiver);
	if (receiver.load.keys > 0)
	{
		bloomx_table_open(&table, relid, ExclusiveLock, NULL);
		check_takes_keys(relid);
		bloomx_lock(relid, BLOOMX_LOCK_FOLD, ExclusiveLock);
		bloomx_load_write(&receiver.load, &table);
		bloomx_table_close(&table);
	}
	bloomx_load_end(&receiver.load);
	bloomx_progress_end();
	PG_RETURN_INT64((int64) receiver.load.keys);
}
