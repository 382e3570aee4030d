/*
 * load.c
 *	  Emptying a filter table, and filling it in bulk.
 *
 * Both write segments directly, where no claim can see their keys before they
 * commit.  So both lock other writers out.  Readers go on under their snapshots.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "keys/keys.h"
#include "table/load.h"
#include "table/write.h"
#include "value/errors.h"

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

void
bloomx_load_begin(BloomxLoad *load, const char *name)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx load",
												 ALLOCSET_DEFAULT_SIZES);

	*load = (BloomxLoad){.name = name,
						 .owner = CurrentResourceOwner,
						 .reported_at = GetCurrentTimestamp()};
	load->row_memory =
		AllocSetContextCreate(memory, "bloomx load row", ALLOCSET_DEFAULT_SIZES);
	bloomx_collector_init(&load->routes, memory, maintenance_work_mem);
}

void
bloomx_load_hash(BloomxLoad *load, uint64 hash)
{
	ResourceOwner caller = CurrentResourceOwner;

	MemoryContextReset(load->row_memory);

	/* The keys may come from a portal that ends before the load does. */
	CurrentResourceOwner = load->owner;
	bloomx_collector_add(&load->routes, bloomx_swap_halves(hash));
	CurrentResourceOwner = caller;
	if (++load->keys % KEYS_BETWEEN_CLOCK_READS == 0 && report_is_due(load))
		ereport(NOTICE,
				errmsg("filter table \"%s\": read %llu keys", load->name,
					   (unsigned long long) load->keys),
				errhidecontext(true));
}

static void
fill_segments(BloomxLoad *load, BloomxTable *table, uint64_t *routes, size_t count)
{
	MemoryContext caller = MemoryContextSwitchTo(load->row_memory);

	for (size_t at = 0, size; at < count; at += size)
	{
		int32 segment = (int32) bloomx_scale(routes[at], table->layout.segments);

		size = bloomx_group_size(routes + at, count - at, table->layout.segments);
		bloomx_swap_all(routes + at, size);
		if (!bloomx_fold(table, segment, routes + at, size))
			bloomx_report_concurrent_change(table);
		MemoryContextReset(load->row_memory);
	}
	MemoryContextSwitchTo(caller);
}

/* Adds the collected keys to the table, and frees them. */
void
bloomx_load_finish(BloomxLoad *load, Oid relid, BloomxKeyType key_type)
{
	BloomxTable table;

	if (load->keys > 0)
	{
		bloomx_collector_settle(&load->routes);
		bloomx_open_for_keys(&table, relid, ExclusiveLock, key_type);

		int step = Max(BLOOMX_PARTITIONS / (int) table.layout.segments, 1);

		for (int first = 0; first < BLOOMX_PARTITIONS; first += step)
		{
			size_t count;
			uint64_t *routes =
				bloomx_collector_gather(&load->routes, first,
										Min(first + step, BLOOMX_PARTITIONS), &count);

			if (first % (BLOOMX_PARTITIONS / 8) == 0 && first > 0 && report_is_due(load))
				ereport(NOTICE,
						errmsg("filter table \"%s\": wrote %d%% of the segments",
							   load->name, 100 * first / BLOOMX_PARTITIONS),
						errhidecontext(true));
			fill_segments(load, &table, routes, count);
			pfree(routes);
		}
		bloomx_table_close(&table);
	}
	MemoryContextDelete(load->routes.memory);
}

/* Looks at no row's content, so this also clears away damage. */
static void
delete_all_rows(BloomxTable *table)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(table->relation, latest, 0, NULL);
	TupleTableSlot *slot = table_slot_create(table->relation, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		if (IsolationUsesXactSnapshot() &&
			!table_tuple_satisfies_snapshot(table->relation, slot,
											GetTransactionSnapshot()))
			bloomx_report_concurrent_change(table);
		simple_heap_delete(table->relation, &slot->tts_tid);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(latest);
}

/*
 * Makes the table an empty one with the given layout.  With keep_size it keeps
 * the layout that it has, unless it has been truncated itself.
 */
void
bloomx_reset_table(Oid relid, const BloomxLayout *layout, bool keep_size)
{
	BloomxTable table;
	BloomxFilter blank;
	BloomxRow row;

	bloomx_table_open(&table, relid, ExclusiveLock, NULL);
	if (keep_size && RelationGetNumberOfBlocks(table.relation) > 0)
	{
		bloomx_read_layout(&table, &row);
		layout = &table.layout;
	}
	CommandCounterIncrement();
	delete_all_rows(&table);

	row = (BloomxRow){.segment = BLOOMX_METADATA,
					  .bucket = BLOOMX_LAYOUT_VERSION,
					  .entry = layout->segments};
	bloomx_make_exact(&blank, layout->shape, layout->key_type, NULL, 0);
	bloomx_set_row_filter(&row, &blank);
	bloomx_insert_row(&table, &row);
	row.bucket = BLOOMX_SEGMENT_ROW;
	row.entry = 0;
	for (row.segment = 0; row.segment < (int32) layout->segments; row.segment++)
	{
		CHECK_FOR_INTERRUPTS();
		bloomx_insert_row(&table, &row);
	}
	bloomx_table_close(&table);
	CommandCounterIncrement();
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

/* Returns the number of keys read, repeats included. */
PG_FUNCTION_INFO_V1(bloomx_sql_load);
Datum
bloomx_sql_load(PG_FUNCTION_ARGS)
{
	Receiver receiver = {.base = {receive_row, start_receiving, stop_receiving,
								  stop_receiving, DestTuplestore}};
	Oid relid = PG_GETARG_OID(0);
	BloomxTable table;
	BloomxRow metadata;

	bloomx_require_argument(fcinfo, 0, "filter");
	bloomx_require_argument(fcinfo, 1, "query");
	/* UPDATE is the right that LOCK TABLE asks for a lock this strong. */
	bloomx_check_access(relid, ACL_INSERT | ACL_UPDATE);
	PreventCommandIfReadOnly("bloom_load()");

	/* Find a wrong table or key type now, not after the query. */
	bloomx_table_open(&table, relid, AccessShareLock, NULL);
	bloomx_read_layout(&table, &metadata);
	receiver.expected = table.layout.key_type;
	bloomx_table_close(&table);

	bloomx_load_begin(&receiver.load, get_rel_name(relid));
	run_query(TextDatumGetCString(PG_GETARG_DATUM(1)), &receiver);
	bloomx_load_finish(&receiver.load, relid, receiver.kind->key_type);
	PG_RETURN_INT64((int64) receiver.load.keys);
}
