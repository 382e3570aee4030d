/*
 * rows.c
 *	  Reading and writing the rows of a filter table.
 *
 * Rows are reached through the heap and index directly, as catalogs are.  That
 * is several times faster than SPI for single rows, lets a writer see work in
 * progress, and runs no code that a user could attach to the table.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "core/hash.h"
#include "table/rows.h"
#include "value/value.h"

/* Enough for the segments and buckets that a statement of a thousand keys visits. */
#define ROW_HINTS 16384

void
bloomx_scan_buckets(BloomxTable *table, int32 segment, int32 first, int32 last)
{
	ScanKeyData keys[3];

	ScanKeyInit(&keys[0], COLUMN_SEGMENT + 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(segment));
	ScanKeyInit(&keys[1], COLUMN_BUCKET + 1, BTGreaterEqualStrategyNumber, F_INT4GE,
				Int32GetDatum(first));
	ScanKeyInit(&keys[2], COLUMN_BUCKET + 1, BTLessEqualStrategyNumber, F_INT4LE,
				Int32GetDatum(last));
	if (table->scan == NULL)
	{
		/* Callers loop in short-lived contexts, which the scan must outlast. */
		MemoryContext caller = MemoryContextSwitchTo(table->slot->tts_mcxt);

		table->scan = bloomx_index_beginscan(table->relation, linitial(table->indexes),
											 table->snapshot, lengthof(keys));
		index_rescan(table->scan, keys, lengthof(keys), NULL, 0);
		MemoryContextSwitchTo(caller);
	}
	else
		index_rescan(table->scan, keys, lengthof(keys), NULL, 0);
}

static uint64
mix_place(int32 segment, int32 bucket)
{
	return bloomx_mix((uint64) (uint32) segment << 32 | (uint32) bucket);
}

/* A checksum is the content's digest under this mask, so a row cannot be moved either. */
static uint64
position_mask(const BloomxRow *row)
{
	return bloomx_mix(mix_place(row->segment, row->bucket) + (uint64) row->entry);
}

static int
content_column(const BloomxRow *row)
{
	return row->segment == BLOOMX_METADATA || row->bucket == BLOOMX_SEGMENT_ROW
			   ? COLUMN_FILTER
			   : COLUMN_HASHES;
}

static void
read_slot(BloomxTable *table, BloomxRow *row)
{
	TupleTableSlot *slot = table->slot;

	slot_getallattrs(slot);
	*row = (BloomxRow){
		.segment = DatumGetInt32(slot->tts_values[COLUMN_SEGMENT]),
		.bucket = DatumGetInt32(slot->tts_values[COLUMN_BUCKET]),
		.tid = slot->tts_tid,
		.pending = table->dirty.xmin,
		.is_own = TransactionIdIsCurrentTransactionId(
			HeapTupleHeaderGetXmin(ExecFetchSlotHeapTuple(slot, false, NULL)->t_data)),
		.is_being_removed = TransactionIdIsValid(table->dirty.xmax),
	};
	if (slot->tts_isnull[COLUMN_ENTRY] || slot->tts_isnull[COLUMN_CHECKSUM] ||
		slot->tts_isnull[content_column(row)])
		bloomx_report_damage(table, "A row has a null where a value belongs.");
	row->entry = DatumGetInt64(slot->tts_values[COLUMN_ENTRY]);
	row->digest =
		(uint64) DatumGetInt64(slot->tts_values[COLUMN_CHECKSUM]) ^ position_mask(row);
	row->content = slot->tts_values[content_column(row)];
	if (table->snapshot == &table->dirty && IsolationUsesXactSnapshot() && !row->is_own)
		row->is_too_new = !table_tuple_satisfies_snapshot(table->relation, slot,
														  GetTransactionSnapshot());
}

/* Where this connection last met a row of the bucket, or of one with the same hint. */
static ItemPointer
hint_for(const BloomxTable *table, int32 segment, int32 bucket)
{
	static ItemPointerData hints[ROW_HINTS];

	return &hints[(mix_place(segment, bucket) + RelationGetRelid(table->relation)) %
				  ROW_HINTS];
}

bool
bloomx_next_row(BloomxTable *table, BloomxRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(table->slot->tts_mcxt);
	bool found = index_getnext_slot(table->scan, ForwardScanDirection, table->slot);

	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	if (!found)
		return false;
	read_slot(table, row);
	*hint_for(table, row->segment, row->bucket) = row->tid;
	return true;
}

/*
 * Tries for one committed or own row of a bucket without the index, whose cache
 * misses cost more than all else in a lookup.  A hint may point anywhere, so it
 * is treated as a ctid from a user would be.
 */
bool
bloomx_fetch_recent_row(BloomxTable *table, int32 segment, int32 bucket, BloomxRow *row)
{
	ItemPointerData tid = *hint_for(table, segment, bucket);

	if (!ItemPointerIsValid(&tid))
		return false;
	if (ItemPointerGetBlockNumber(&tid) >= table->blocks)
		table->blocks = RelationGetNumberOfBlocks(table->relation);
	if (ItemPointerGetBlockNumber(&tid) >= table->blocks ||
		!table_tuple_fetch_row_version(table->relation, &tid, table->snapshot,
									   table->slot))
		return false;
	read_slot(table, row);
	return row->segment == segment && row->bucket == bucket &&
		   !TransactionIdIsValid(row->pending);
}

static void
scan_for_single_row(BloomxTable *table, int32 segment)
{
	bloomx_scan_buckets(table, segment, BLOOMX_SEGMENT_ROW,
						segment == BLOOMX_METADATA ? PG_INT32_MAX : BLOOMX_SEGMENT_ROW);
}

static bool
exists_now(const BloomxTable *table, int32 segment)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	BloomxTable again;
	BloomxRow row;

	bloomx_table_open(&again, RelationGetRelid(table->relation), AccessShareLock, latest);
	scan_for_single_row(&again, segment);

	bool found = bloomx_next_row(&again, &row);

	bloomx_table_close(&again);
	UnregisterSnapshot(latest);
	return found;
}

/* The first version that is committed or our own. */
static bool
find_single_row(BloomxTable *table, int32 segment, BloomxRow *row, bool only_own)
{
	if (!only_own && segment != BLOOMX_METADATA &&
		bloomx_fetch_recent_row(table, segment, BLOOMX_SEGMENT_ROW, row))
		return true;
	scan_for_single_row(table, segment);
	while (bloomx_next_row(table, row))
		if (!TransactionIdIsValid(row->pending) && (row->is_own || !only_own))
			return true;
	return false;
}

/* Fetches a segment's row, or with BLOOMX_METADATA the metadata. */
void
bloomx_fetch_segment(BloomxTable *table, int32 segment, BloomxRow *row)
{
	bool is_writer = table->snapshot == &table->dirty;

	/* A writer's scan misses a row whose update commits under it.  It looks again. */
	while (!find_single_row(table, segment, row, false))
	{
		if (IsInParallelMode() || !exists_now(table, segment))
			bloomx_report_damage(table,
								 segment == BLOOMX_METADATA
									 ? "Its metadata row is missing, as after TRUNCATE, or a crash if it is unlogged."
									 : psprintf("Segment %d is missing.", segment));
		if (!is_writer)
			bloomx_report_concurrent_change(table);
	}

	/*
	 * A snapshot that is reused for a later command can show both the version
	 * that another transaction replaced and our replacement of theirs.
	 */
	if (!is_writer && !row->is_own && TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
		!(ExecFetchSlotHeapTuple(table->slot, false, NULL)->t_data->t_infomask &
		  HEAP_XMAX_INVALID) &&
		!find_single_row(table, segment, row, true))
		find_single_row(table, segment, row, false);
}

/* Sets table->layout from the metadata, and gives its row. */
void
bloomx_read_layout(BloomxTable *table, BloomxRow *row)
{
	uint8 header[BLOOMX_MAX_HEADER_BYTES];
	BloomxFilter blank;

	bloomx_fetch_segment(table, BLOOMX_METADATA, row);
	if (row->bucket != BLOOMX_LAYOUT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("filter table \"%s\" has layout version %d, and this release of bloomx reads version %d",
					   RelationGetRelationName(table->relation), row->bucket,
					   BLOOMX_LAYOUT_VERSION));
	bloomx_read_header(&blank, row->content, header);
	if (blank.digest != row->digest || blank.shape.n == 0 || blank.layer_count > 0 ||
		row->entry < 1 || row->entry > BLOOMX_MAX_SEGMENTS)
		bloomx_report_damage(table, "Its metadata does not match its checksum.");
	if (row->is_too_new)
		bloomx_report_concurrent_change(table);
	table->layout = (BloomxLayout){.segments = (uint32) row->entry,
								   .shape = blank.shape,
								   .key_type = blank.key_type};
}

/* Reads a log row into room for BLOOMX_MAX_ROW_HASHES. */
size_t
bloomx_row_hashes(const BloomxTable *table, const BloomxRow *row, uint64_t *hashes)
{
	bytea *content = DatumGetByteaPP(row->content);
	const uint8 *bytes = (const uint8 *) VARDATA_ANY(content);
	size_t size = VARSIZE_ANY_EXHDR(content);

	if (size > BLOOMX_MAX_ROW_HASHES * sizeof(uint64) ||
		bloomx_hash_bytes(bytes, size) != row->digest)
		bloomx_report_damage(table,
							 psprintf("A log row of segment %d does not match its checksum.",
									  row->segment));
	for (size_t i = 0; i < size / sizeof(uint64); i++)
		hashes[i] = bloomx_load64(bytes + i * sizeof(uint64));
	return size / sizeof(uint64);
}

void
bloomx_open_segment(BloomxReader **reader, Oid relid, const BloomxRow *row, size_t probes)
{
	*reader = bloomx_reader_open(row->content, &row->digest);
	if (bloomx_reader_header(*reader)->digest != row->digest)
		bloomx_report_damage_by_oid(relid,
									psprintf("Segment %d does not match its checksum.",
											 row->segment));
}

void
bloomx_set_row_hashes(BloomxRow *row, const uint64_t *hashes, size_t count)
{
	size_t size = count * sizeof(uint64);
	bytea *content = palloc(VARHDRSZ + size);

	SET_VARSIZE(content, VARHDRSZ + size);
	for (size_t i = 0; i < count; i++)
		bloomx_store64((uint8 *) VARDATA(content) + i * sizeof(uint64), hashes[i]);
	row->content = PointerGetDatum(content);
	row->digest = bloomx_hash_bytes(VARDATA(content), size);
}

void
bloomx_set_row_filter(BloomxRow *row, const BloomxFilter *filter)
{
	row->content = bloomx_filter_datum(filter);
	row->digest = filter->digest;
}

static HeapTuple
form_tuple(const BloomxTable *table, const BloomxRow *row)
{
	Datum values[COLUMNS] = {
		Int32GetDatum(row->segment),
		Int32GetDatum(row->bucket),
		Int64GetDatum(row->entry),
		Int64GetDatum((int64) (row->digest ^ position_mask(row))),
		row->content,
		row->content,
	};
	bool nulls[COLUMNS] = {[COLUMN_FILTER] = true, [COLUMN_HASHES] = true};

	nulls[content_column(row)] = false;
	return heap_form_tuple(RelationGetDescr(table->relation), values, nulls);
}

static void
index_tuple(const BloomxTable *table, HeapTuple tuple, bool is_update)
{
	Datum values[COLUMNS];
	bool nulls[COLUMNS];
	ListCell *cell;

	heap_deform_tuple(tuple, RelationGetDescr(table->relation), values, nulls);
	foreach (cell, table->indexes)
	{
		Relation index = lfirst(cell);

		if (index->rd_index->indisready)
			index_insert(index, values, nulls, &tuple->t_self, table->relation,
						 index->rd_index->indisunique ? UNIQUE_CHECK_YES
													  : UNIQUE_CHECK_NO,
						 is_update, BuildIndexInfo(index));
	}
}

void
bloomx_insert_row(BloomxTable *table, const BloomxRow *row)
{
	HeapTuple tuple = form_tuple(table, row);

	simple_heap_insert(table->relation, tuple);
	index_tuple(table, tuple, false);
	heap_freetuple(tuple);
}

/*
 * Replaces the version at row->tid, waiting if need be.  False if another
 * transaction replaced it first.
 */
bool
bloomx_update_row(BloomxTable *table, const BloomxRow *row)
{
	HeapTuple tuple = form_tuple(table, row);
	ItemPointerData tid = row->tid;
	TM_FailureData failure;
	bool updated = bloomx_heap_update(table->relation, &tid, tuple,
									  GetCurrentCommandId(true), &failure) == TM_Ok;

	if (updated && !HeapTupleIsHeapOnly(tuple))
		index_tuple(table, tuple, true);
	heap_freetuple(tuple);
	return updated;
}

bool
bloomx_try_delete_row(BloomxTable *table, const BloomxRow *row)
{
	ItemPointerData tid = row->tid;
	TM_FailureData failure;

	return heap_delete(table->relation, &tid, GetCurrentCommandId(true), InvalidSnapshot,
					   false, &failure, false) == TM_Ok;
}

/* As FOR NO KEY UPDATE SKIP LOCKED. */
bool
bloomx_try_lock_row(BloomxTable *table, const BloomxRow *row)
{
	HeapTupleData tuple = {.t_self = row->tid};
	TM_FailureData failure;
	Buffer buffer;
	TM_Result result =
		heap_lock_tuple(table->relation, &tuple, GetCurrentCommandId(true),
						LockTupleNoKeyExclusive, LockWaitSkip, false, &buffer, &failure);

	ReleaseBuffer(buffer);
	return result == TM_Ok;
}
