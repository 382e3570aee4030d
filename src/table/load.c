/*
 * load.c
 *	  Filling a filter table in bulk.
 *
 * A load writes the segments directly, where no claim can see its keys before it
 * commits.  So bloom_load locks other writers out.  Readers go on under their snapshots.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "keys/keys.h"
#include "table/create.h"
#include "table/fold.h"
#include "table/load.h"
#include "table/serializable.h"

#define KEYS_BETWEEN_CLOCK_READS 65536

static int progress_interval = 10000;

void
bloomx_load_init(void)
{
	DefineCustomIntVariable("bloomx.progress_interval",
							"Sets the time between progress notices while a filter table is loaded.",
							"-1 turns them off.", &progress_interval, progress_interval,
							-1, INT_MAX, PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
}

static bool
report_is_due(BloomxLoad *load)
{
	TimestampTz now = GetCurrentTimestamp();

	if (progress_interval < 0 ||
		!TimestampDifferenceExceeds(load->reported_at, now, progress_interval))
		return false;
	load->reported_at = now;
	return true;
}

/* Starts collecting keys, in maintenance_work_mem and past that in a temporary file. */
void
bloomx_load_begin(BloomxLoad *load, Oid relid, const BloomxLayout *layout)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx load",
												 ALLOCSET_DEFAULT_SIZES);

	*load = (BloomxLoad){.name = get_rel_name(relid),
						 .layout = *layout,
						 .owner = CurrentResourceOwner,
						 .reported_at = GetCurrentTimestamp()};
	load->row_memory =
		AllocSetContextCreate(memory, "bloomx load row", ALLOCSET_DEFAULT_SIZES);
	bloomx_collector_init(&load->routes, memory, maintenance_work_mem);
}

/* Collects one key, and now and then reports progress. */
void
bloomx_load_hash(BloomxLoad *load, uint64 hash)
{
	ResourceOwner caller = CurrentResourceOwner;

	MemoryContextReset(load->row_memory);

	/* The keys may come from a portal that ends before the load does. */
	CurrentResourceOwner = load->owner;
	bloomx_collector_add(&load->routes, bloomx_route_of(&load->layout, hash));
	CurrentResourceOwner = caller;
	if (++load->keys % KEYS_BETWEEN_CLOCK_READS == 0 && report_is_due(load))
		ereport(NOTICE,
				errmsg("filter table \"%s\": read %llu keys", load->name,
					   (unsigned long long) load->keys),
				errhidecontext(true));
}

/* The number of different keys so far, or for many a close estimate that is not too low. */
uint64
bloomx_load_distinct(BloomxLoad *load)
{
	bloomx_collector_settle(&load->routes);
	return bloomx_collector_distinct(&load->routes);
}

/* A pending removal of ours would override the segment that is about to get the key. */
static void
undo_removals(BloomxHandle *handle, const BloomxLayout *layout,
			  const BloomxChanges *changes)
{
	for (size_t i = 0; handle->pending && !bloomx_pending_only_adds(handle->pending) &&
					   i < changes->added_count;
		 i++)
	{
		uint64 hash = bloomx_hash_of(layout, changes->added[i]);

		if (bloomx_pending_find(handle->pending, hash, InvalidCommandId) ==
			BLOOMX_REMOVED)
			bloomx_pending_add(handle->pending, hash, BLOOMX_ADDED);
	}
}

/*
 * Adds the collected keys to the segments, under whatever the log says.  The table must
 * be laid out, and the caller must hold BLOOMX_LOCK_FOLD.
 */
void
bloomx_load_write(BloomxLoad *load, BloomxHandle *handle, const BloomxTable *table)
{
	BloomxHead head;

	if (load->keys == 0)
		return;
	bloomx_peek_head(&head, table);
	if (!head.has_metadata ||
		bloomx_has_whole_hashes(&head.layout) != bloomx_has_whole_hashes(&load->layout))
		bloomx_report_concurrent_change(handle->relid);
	bloomx_collector_settle(&load->routes);
	if (bloomx_has_whole_hashes(&head.layout))
		bloomx_split_segments(table, &head.layout, bloomx_load_distinct(load));

	int step = Max(BLOOMX_PARTITIONS / (int) pg_prevpower2_32(head.layout.segments), 1);

	for (int first = 0; first < BLOOMX_PARTITIONS; first += step)
	{
		BloomxChanges changes = {0};

		changes.added = bloomx_collector_gather(&load->routes, first,
												Min(first + step, BLOOMX_PARTITIONS),
												&changes.added_count);
		if (first % (BLOOMX_PARTITIONS / 8) == 0 && first > 0 && report_is_due(load))
			ereport(NOTICE,
					errmsg("filter table \"%s\": wrote %d%% of the segments", load->name,
						   100 * first / BLOOMX_PARTITIONS),
					errhidecontext(true));
		undo_removals(handle, &head.layout, &changes);
		bloomx_change_segments(table, &head.layout, changes, BLOOMX_REWRITE_ALWAYS);
		pfree(changes.added);
	}
	bloomx_write_metadata(table, &head, &head.layout);
	bloomx_handle_written(handle);
	bloomx_check_readers(table, NULL);
}

/* Frees the collected keys. */
void
bloomx_load_end(BloomxLoad *load)
{
	MemoryContextDelete(load->routes.memory);
}

/* Takes a query's rows as they are produced, so that none is stored. */
typedef struct Receiver
{
	DestReceiver base;
	BloomxLoad load;
	BloomxKeyType expected;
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
	bloomx_check_key_type(receiver->expected, receiver->kind->key_type);
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *self)
{
	Receiver *receiver = (Receiver *) self;
	bool is_null;
	Datum key = slot_getattr(slot, 1, &is_null);

	if (!is_null)
	{
		MemoryContext caller = MemoryContextSwitchTo(receiver->load.row_memory);
		uint64 hash = receiver->kind->hash(key);

		MemoryContextSwitchTo(caller);
		bloomx_load_hash(&receiver->load, hash);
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

/* Folds until the log has no removal that would override a loaded key, and no old layout.
 */
static void
settle_log(BloomxHandle *handle, const BloomxTable *table)
{
	for (bool is_settled = false; !is_settled;)
	{
		Snapshot latest = bloomx_latest_snapshot(handle->relid, CurrentResourceOwner);
		BloomxHead head;

		bloomx_read_head(&head, table, latest, BLOOMX_VISIBLE_RUNS);
		is_settled =
			head.layout.version == BLOOMX_LAYOUT_VERSION && !head.log.has_removals;
		if (!head.has_metadata || bloomx_head_is_too_new(&head))
			bloomx_report_concurrent_change(handle->relid);
		if (!is_settled)
		{
			BloomxChanges changes = bloomx_take_log(table, &head);

			bloomx_fold(table, &head, &changes);
			bloomx_handle_written(handle);
		}
		UnregisterSnapshot(latest);
	}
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

/* Returns the number of keys read, repeats included. */
PG_FUNCTION_INFO_V1(bloomx_sql_load);
Datum
bloomx_sql_load(PG_FUNCTION_ARGS)
{
	Receiver receiver = {.base = {receive_row, start_receiving, stop_receiving,
								  stop_receiving, DestTuplestore}};
	Oid relid = filter_argument(fcinfo);
	BloomxHandle *handle = bloomx_handle(relid);
	BloomxTable table;
	BloomxHead head;

	bloomx_require_argument(fcinfo, 1, "query");
	/* UPDATE is the right that LOCK TABLE asks for a lock this strong. */
	bloomx_check_access(relid, ACL_INSERT | ACL_UPDATE);
	PreventCommandIfReadOnly("bloom_load()");

	/* Find a wrong table or key type now, not after the query. */
	bloomx_handle_lock(handle, AccessShareLock);
	bloomx_table_open(&table, relid, AccessShareLock);
	bloomx_peek_head(&head, &table);
	if (!head.has_metadata)
		head.layout = bloomx_read_definition(table.relation);
	receiver.expected = head.layout.key_type;
	bloomx_table_close(&table);

	bloomx_load_begin(&receiver.load, relid, &head.layout);
	run_query(TextDatumGetCString(PG_GETARG_DATUM(1)), &receiver);
	if (receiver.load.keys > 0)
	{
		bloomx_table_open(&table, relid, ExclusiveLock);
		bloomx_lay_out(handle, receiver.kind->key_type);
		bloomx_require_key_type(handle, receiver.kind->key_type);
		bloomx_lock(&table, BLOOMX_LOCK_FOLD, ExclusiveLock);
		settle_log(handle, &table);
		bloomx_load_write(&receiver.load, handle, &table);
		bloomx_table_close(&table);
	}
	bloomx_load_end(&receiver.load);
	PG_RETURN_INT64((int64) receiver.load.keys);
}
