/*
 * scan.c
 *	  Reading the rows of a filter table.
 *
 * Rows are reached through the heap and index directly, as catalogs are.  That is
 * several times faster than SPI, and shows other transactions' work in progress.  A
 * scan asks for every version that is not yet dead to all, and sorts them out itself.
 * It therefore takes no predicate locks; see serializable.c.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/multixact.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/procarray.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/checksum.h"
#include "table/rows.h"

/* Where a row is, in the order of keys and in the heap. */
typedef struct Place
{
	int32 bucket;
	int64 entry;
	ItemPointerData tid;
} Place;

/*
 * Registers a snapshot of all that has committed by now, whatever the isolation
 * level.  Unlike GetLatestSnapshot(), this is allowed in a parallel query.
 */
Snapshot
bloomx_latest_snapshot(Oid relid, ResourceOwner owner)
{
	return RegisterSnapshotOnOwner(GetCatalogSnapshot(relid), owner);
}

/* Is it another transaction, and one whose work the snapshot does not see? */
bool
bloomx_is_foreign(TransactionId writer, Snapshot snapshot)
{
	return !TransactionIdIsCurrentTransactionId(writer) &&
		   XidInMVCCSnapshot(writer, snapshot);
}

static Place
place_of(TupleTableSlot *slot)
{
	slot_getsomeattrs(slot, KEY_COLUMNS);
	return (Place){DatumGetInt32(slot->tts_values[COLUMN_BUCKET]),
				   DatumGetInt64(slot->tts_values[COLUMN_ENTRY]), slot->tts_tid};
}

static bool
comes_before(const Place *a, const Place *b)
{
	return a->bucket != b->bucket ? a->bucket < b->bucket : a->entry < b->entry;
}

static int
last_place_first(const ListCell *a, const ListCell *b)
{
	return comes_before(lfirst(a), lfirst(b)) - comes_before(lfirst(b), lfirst(a));
}

/* A restore builds the index last, and may probe before that, in a CHECK constraint. */
static void
search_heap(BloomxScan *scan)
{
	TableScanDesc heap = bloomx_table_beginscan(scan->table->relation, &scan->not_dead);

	while (table_scan_getnextslot(heap, ForwardScanDirection, scan->slot))
	{
		Place place = place_of(scan->slot);
		int32 segment = DatumGetInt32(scan->slot->tts_values[COLUMN_SEGMENT]);

		if (scan->segment == BLOOMX_ANY_SEGMENT ? segment >= 0 : segment == scan->segment)
			scan->in_heap = lappend(scan->in_heap,
									memcpy(palloc(sizeof(place)), &place, sizeof(place)));
	}
	table_endscan(heap);
	list_sort(scan->in_heap, last_place_first);
}

/* The snapshot must be active or registered until bloomx_scan_end(). */
void
bloomx_scan_begin(BloomxScan *scan, const BloomxTable *table, Snapshot snapshot,
				  int32 segment)
{
	Assert(IsMVCCSnapshot(snapshot));
	*scan = (BloomxScan){.table = table,
						 .snapshot = snapshot,
						 .segment = segment,
						 .slot = table_slot_create(table->relation, NULL)};
	InitNonVacuumableSnapshot(scan->not_dead, GlobalVisTestFor(table->relation));
	if (table->primary_key == NULL)
	{
		search_heap(scan);
		return;
	}
	scan->in_index = bloomx_index_beginscan(table->relation, table->primary_key,
											&scan->not_dead, KEY_COLUMNS);
	bloomx_scan_skip_to(scan, PG_INT32_MIN, PG_INT64_MIN);
}

/* Goes on at this key, without visiting the rows before it. */
void
bloomx_scan_skip_to(BloomxScan *scan, int32 bucket, int64 entry)
{
	ScanKeyData keys[KEY_COLUMNS];

	if (scan->in_index == NULL)
	{
		while (scan->in_heap != NIL &&
			   comes_before(llast(scan->in_heap),
							&(Place){.bucket = bucket, .entry = entry}))
			scan->in_heap = list_delete_last(scan->in_heap);
		return;
	}
	if (scan->segment == BLOOMX_ANY_SEGMENT)
		ScanKeyInit(&keys[0], COLUMN_SEGMENT + 1, BTGreaterEqualStrategyNumber, F_INT4GE,
					Int32GetDatum(0));
	else
		ScanKeyInit(&keys[0], COLUMN_SEGMENT + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(scan->segment));
	ScanKeyInit(&keys[1], COLUMN_BUCKET + 1, BTGreaterEqualStrategyNumber, F_INT4GE,
				Int32GetDatum(bucket));
	ScanKeyInit(&keys[2], COLUMN_ENTRY + 1, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum(entry));
	index_rescan(scan->in_index, keys, KEY_COLUMNS, NULL, 0);
}

static bool
fetch_next(BloomxScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	if (scan->in_index)
		return index_getnext_slot(scan->in_index, ForwardScanDirection, scan->slot);
	while (scan->in_heap != NIL)
	{
		Place *place = llast(scan->in_heap);

		scan->in_heap = list_delete_last(scan->in_heap);
		if (table_tuple_fetch_row_version(scan->table->relation, &place->tid,
										  &scan->not_dead, scan->slot))
			return true;
	}
	return false;
}

/* Would deleting this visible row have to wait, or fail? */
static bool
is_taken(HeapTupleHeader header)
{
	TransactionId holder = HeapTupleHeaderGetRawXmax(header);
	bool only_locked = HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask);

	if (header->t_infomask & HEAP_XMAX_INVALID)
		return false;
	if (header->t_infomask & HEAP_XMAX_IS_MULTI)
		return !only_locked || MultiXactIdIsRunning(holder, true);
	if (TransactionIdIsCurrentTransactionId(holder))
		return !only_locked;
	return TransactionIdIsInProgress(holder) ||
		   (!only_locked && TransactionIdDidCommit(holder));
}

/* False for a row that has been deleted, or that a later command of ours has written. */
static bool
classify(const BloomxScan *scan, BloomxRow *row)
{
	Buffer buffer = ((BufferHeapTupleTableSlot *) scan->slot)->buffer;
	HeapTuple tuple = ExecFetchSlotHeapTuple(scan->slot, false, NULL);

	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	bool is_visible = HeapTupleSatisfiesVisibility(tuple, scan->snapshot, buffer);
	HeapTupleHeaderData header = *tuple->t_data;

	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	row->tid = scan->slot->tts_tid;
	row->writer = HeapTupleHeaderGetXmin(&header);
	if (is_visible)
	{
		row->state = is_taken(&header) ? BLOOMX_ROW_TAKEN : BLOOMX_ROW_FREE;
		return true;
	}
	row->state = BLOOMX_ROW_FOREIGN;
	return bloomx_is_foreign(row->writer, scan->snapshot);
}

static void
read_columns(const BloomxScan *scan, BloomxRow *row)
{
	const Datum *values = scan->slot->tts_values;
	const bool *nulls = scan->slot->tts_isnull;

	slot_getallattrs(scan->slot);
	if (memchr(nulls, true, COLUMN_FILTER) ||
		(nulls[COLUMN_FILTER] && nulls[COLUMN_HASHES]))
		bloomx_report_damage(RelationGetRelid(scan->table->relation),
							 "A row has a null where a value belongs.");

	bytea *bytes = nulls[COLUMN_HASHES] ? NULL : DatumGetByteaPP(values[COLUMN_HASHES]);

	row->segment = DatumGetInt32(values[COLUMN_SEGMENT]);
	row->bucket = DatumGetInt32(values[COLUMN_BUCKET]);
	row->entry = DatumGetInt64(values[COLUMN_ENTRY]);
	row->filter = nulls[COLUMN_FILTER] ? 0 : values[COLUMN_FILTER];
	row->bytes = bytes ? (const uint8 *) VARDATA_ANY(bytes) : NULL;
	row->size = bytes ? VARSIZE_ANY_EXHDR(bytes) : 0;
	row->digest = DatumGetInt64(values[COLUMN_CHECKSUM]) ^ bloomx_checksum_mask(row);
	if (row->filter == 0 && row->digest != 0)
		bloomx_report_damage(RelationGetRelid(scan->table->relation),
							 psprintf("A row of segment %d does not match its checksum.",
									  row->segment));
}

/* Gives the next row that is visible or foreign, or returns false at the end. */
bool
bloomx_scan_next(BloomxScan *scan, BloomxRow *row)
{
	while (fetch_next(scan))
		if (classify(scan, row))
		{
			read_columns(scan, row);
			return true;
		}
	return false;
}

void
bloomx_scan_end(BloomxScan *scan)
{
	ExecDropSingleTupleTableSlot(scan->slot);
	if (scan->in_index)
		index_endscan(scan->in_index);
}

/* The row must be one that a scan has found under a snapshot that is still held. */
bool
bloomx_row_is_visible(const BloomxTable *table, ItemPointerData tid, Snapshot snapshot)
{
	HeapTupleData tuple = {.t_self = tid};
	Buffer buffer;

	if (!heap_fetch(table->relation, SnapshotAny, &tuple, &buffer, false))
		return false;
	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	bool is_visible = HeapTupleSatisfiesVisibility(&tuple, snapshot, buffer);

	UnlockReleaseBuffer(buffer);
	return is_visible;
}
