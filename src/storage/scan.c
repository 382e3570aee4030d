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

#include "core/hash.h"
#include "storage/rows.h"

/* A scan has an upper bound for each column of the key, and a lower one for the entry. */
#define SCAN_KEYS (KEY_COLUMNS + 1)

/* Where a row is, in the order of keys and in the heap. */
typedef struct Place
{
	int32 bucket;
	int64 entry;
	ItemPointerData tid;
} Place;

/* Is it another transaction, and one whose work the snapshot does not see? */
bool
bloomx_is_unseen(TransactionId writer, Snapshot snapshot)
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
static bool
collect_place(Relation relation, TupleTableSlot *row, void *arg)
{
	BloomxScan *scan = arg;
	Place place = place_of(row);
	int32 segment = DatumGetInt32(row->tts_values[COLUMN_SEGMENT]);

	if (scan->segment == BLOOMX_ANY_SEGMENT ? segment >= 0 : segment == scan->segment)
		scan->in_heap =
			lappend(scan->in_heap, memcpy(palloc(sizeof(place)), &place, sizeof(place)));
	return false;
}

/* The table must keep its snapshot until bloomx_scan_end(). */
void
bloomx_scan_begin(BloomxScan *scan, const BloomxTable *table, int32 segment)
{
	Assert(IsMVCCSnapshot(table->snapshot));
	*scan = (BloomxScan){.table = table,
						 .segment = segment,
						 .slot = table_slot_create(table->relation, NULL)};
	InitNonVacuumableSnapshot(scan->not_dead, GlobalVisTestFor(table->relation));
	if (table->primary_key == NULL)
	{
		bloomx_any_row(table->relation, &scan->not_dead, collect_place, scan);
		list_sort(scan->in_heap, last_place_first);
		scan->end = list_length(scan->in_heap);
		return;
	}
	scan->in_index = bloomx_index_beginscan(table->relation, table->primary_key,
											&scan->not_dead, SCAN_KEYS);
	bloomx_scan_from(scan, PG_INT32_MAX, PG_INT64_MAX);
}

/* The number of places in a scan without an index that come before that key. */
static int
places_above(const BloomxScan *scan, const Place *key)
{
	int first = 0, end = list_length(scan->in_heap);

	while (first < end)
		if (comes_before(key, list_nth(scan->in_heap, (first + end) / 2)))
			first = (first + end) / 2 + 1;
		else
			end = (first + end) / 2;
	return first;
}

static void
seek(BloomxScan *scan, int32 bucket, int64 entry, bool is_exact)
{
	StrategyNumber strategy =
		is_exact ? BTEqualStrategyNumber : BTLessEqualStrategyNumber;
	ScanKeyData keys[SCAN_KEYS];

	if (scan->in_index == NULL)
	{
		scan->next = places_above(scan, &(Place){.bucket = bucket, .entry = entry});
		scan->end =
			is_exact ? places_above(scan, &(Place){.bucket = bucket, .entry = entry - 1})
					 : list_length(scan->in_heap);
		return;
	}
	if (scan->segment == BLOOMX_ANY_SEGMENT)
		ScanKeyInit(&keys[0], COLUMN_SEGMENT + 1, BTGreaterEqualStrategyNumber, F_INT4GE,
					Int32GetDatum(0));
	else
		ScanKeyInit(&keys[0], COLUMN_SEGMENT + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(scan->segment));

	/*
	 * The index tests all the items of a page that a scan's range covers, and most of
	 * those in the log are dead.  So a scan of the log starts with the recent entries
	 * alone.
	 */
	scan->floor = scan->segment == BLOOMX_HEAD && bucket == BLOOMX_LOG_BUCKET &&
						  entry == PG_INT64_MAX
					  ? bloomx_recent_entry(scan->table->relid)
					  : 0;

	bool is_one_bucket = is_exact || scan->floor > 0;

	ScanKeyInit(&keys[1], COLUMN_BUCKET + 1,
				is_one_bucket ? BTEqualStrategyNumber : BTLessEqualStrategyNumber,
				is_one_bucket ? F_INT4EQ : F_INT4LE, Int32GetDatum(bucket));
	ScanKeyInit(&keys[2], COLUMN_ENTRY + 1, strategy, is_exact ? F_INT8EQ : F_INT8LE,
				Int64GetDatum(entry));
	ScanKeyInit(&keys[3], COLUMN_ENTRY + 1, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum(scan->floor > 0 ? scan->floor : PG_INT64_MIN));
	index_rescan(scan->in_index, keys, SCAN_KEYS, NULL, 0);
}

/* Goes on at this key or the next below it.  Of lower buckets, it may give only some rows. */
void
bloomx_scan_from(BloomxScan *scan, int32 bucket, int64 entry)
{
	seek(scan, bucket, entry, false);
}

/* Goes on with just the rows of this key, whose entry must be above the lowest number. */
void
bloomx_scan_only(BloomxScan *scan, int32 bucket, int64 entry)
{
	seek(scan, bucket, entry, true);
}

static bool
fetch_next(BloomxScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	while (scan->in_index)
	{
		if (index_getnext_slot(scan->in_index, BackwardScanDirection, scan->slot))
			return true;
		if (scan->floor == 0)
			return false;
		bloomx_scan_from(scan, BLOOMX_LOG_BUCKET, scan->floor - 1);
	}
	while (scan->next < scan->end)
		if (table_tuple_fetch_row_version(scan->table->relation,
										  &((Place *) list_nth(scan->in_heap,
															   scan->next++))
											   ->tid,
										  &scan->not_dead, scan->slot))
			return true;
	return false;
}

/* The highest entry of a bucket of the head that any snapshot can still see, or else 0. */
int64
bloomx_highest_entry(const BloomxTable *table, int32 bucket)
{
	BloomxScan scan;

	bloomx_scan_begin(&scan, table, BLOOMX_HEAD);
	bloomx_scan_from(&scan, bucket, PG_INT64_MAX);

	Place place = fetch_next(&scan) ? place_of(scan.slot) : (Place){0};

	bloomx_scan_end(&scan);
	return place.bucket == bucket ? place.entry : 0;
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

	bool is_visible = HeapTupleSatisfiesVisibility(tuple, scan->table->snapshot, buffer);
	HeapTupleHeaderData header = *tuple->t_data;

	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	row->writer = HeapTupleHeaderGetXmin(&header);
	row->raw_writer = HeapTupleHeaderGetRawXmin(&header);
	if (is_visible)
	{
		row->state = is_taken(&header) ? BLOOMX_ROW_TAKEN : BLOOMX_ROW_FREE;
		return true;
	}
	row->state = BLOOMX_ROW_UNSEEN;
	return bloomx_is_unseen(row->writer, scan->table->snapshot);
}

/* A null in another column is taken for 0, and the row then fails its checksum. */
void
bloomx_take_columns(BloomxRow *row, const Datum *columns, const bool *nulls)
{
	Datum values[COLUMNS];

	for (int i = 0; i < COLUMNS; i++)
		values[i] = nulls[i] ? 0 : columns[i];
	row->segment = DatumGetInt32(values[COLUMN_SEGMENT]);
	row->bucket = DatumGetInt32(values[COLUMN_BUCKET]);
	row->entry = DatumGetInt64(values[COLUMN_ENTRY]);
	row->filter = values[COLUMN_FILTER];
	row->hashes = values[COLUMN_HASHES];
	row->digest = DatumGetInt64(values[COLUMN_CHECKSUM]) ^ bloomx_checksum_mask(row);
}

void
bloomx_read_columns(TupleTableSlot *slot, BloomxRow *row)
{
	slot_getallattrs(slot);
	bloomx_take_columns(row, slot->tts_values, slot->tts_isnull);
	row->tid = slot->tts_tid;
}

/*
 * Takes the column "hashes" out of a row that has notes there, and returns its bytes, or
 * NULL.  The row's digest is then that of its filter alone, which the caller must
 * compare.
 */
const uint8 *
bloomx_take_notes(Oid relid, BloomxRow *row, size_t *size)
{
	const bytea *notes = row->hashes ? DatumGetByteaPP(row->hashes) : NULL;

	*size = notes ? VARSIZE_ANY_EXHDR(notes) : 0;
	row->hashes = 0;
	row->digest ^= notes ? bloomx_hash_bytes(VARDATA_ANY(notes), *size) : 0;
	if (row->filter == 0 && (notes == NULL || row->digest != 0))
		bloomx_report_damage(relid,
							 psprintf("A row of segment %d does not match its checksum.",
									  row->segment));
	return notes ? (const uint8 *) VARDATA_ANY(notes) : NULL;
}

/* Does the value match its own digest?  If so, gives that. */
static bool
read_digest(const bytea *value, bool is_counted, uint64 *digest)
{
	BloomxFilter filter;

	if (bloomx_parse(&filter, (uint8 *) VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)) !=
			BLOOMX_OK ||
		bloomx_is_counted_list(&filter) != is_counted ||
		bloomx_check_digest(&filter) != BLOOMX_OK)
		return false;
	*digest = filter.digest;
	return true;
}

/* Reads the whole row into the current memory context, and checks its checksum. */
bool
bloomx_row_is_sound(const BloomxRow *row)
{
	const bytea *hashes = row->hashes ? DatumGetByteaPP(row->hashes) : NULL;
	uint64 digest = 0;

	if (row->filter ? !read_digest(DatumGetByteaPP(row->filter), false, &digest)
					: hashes == NULL)
		return false;
	if (row->filter == 0 && read_digest(hashes, true, &digest))
		return digest == row->digest;
	return row->digest == (digest ^ (hashes ? bloomx_hash_bytes(VARDATA_ANY(hashes),
																VARSIZE_ANY_EXHDR(hashes))
											: 0));
}

/* Gives the next row that is visible or unseen, or returns false at the end. */
bool
bloomx_scan_next(BloomxScan *scan, BloomxRow *row)
{
	for (; fetch_next(scan); scan->passed++)
		if (classify(scan, row))
		{
			bloomx_read_columns(scan->slot, row);
			return true;
		}
	return false;
}

bool
bloomx_scan_next_visible(BloomxScan *scan, BloomxRow *row)
{
	while (bloomx_scan_next(scan, row))
		if (row->state != BLOOMX_ROW_UNSEEN)
			return true;
	return false;
}

/*
 * Call before relying on a row's absence.  Under old_snapshot_threshold the rows that our
 * snapshot sees may have been removed, and the server checks that only in its own scans.
 */
void
bloomx_scan_end(BloomxScan *scan)
{
	bloomx_check_snapshot_age(scan->table->snapshot, scan->table->relation);
	ExecDropSingleTupleTableSlot(scan->slot);
	if (scan->in_index)
		index_endscan(scan->in_index);
}

/* Shows the visitor each visible row of the heap, in memory that is reset for each. */
void
bloomx_visit_all_rows(const BloomxTable *table, BloomxRowVisitor visitor, void *arg)
{
	TupleTableSlot *slot = table_slot_create(table->relation, NULL);
	TableScanDesc scan = bloomx_table_beginscan(table->relation, table->snapshot);
	MemoryContext memory = bloomx_new_memory("row");
	BloomxRow row;

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(memory);

		CHECK_FOR_INTERRUPTS();
		bloomx_read_columns(slot, &row);
		visitor(table, &row, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(memory);
	}
	MemoryContextDelete(memory);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
}
