/*
 * rows.h
 *	  Reading and writing the rows of a filter table.
 */
#ifndef BLOOMX_TABLE_ROWS_H
#define BLOOMX_TABLE_ROWS_H

#include "access/genam.h"
#include "executor/tuptable.h"
#include "utils/resowner.h"

#include "core/filter.h"
#include "table/relation.h"

/* Values of the column "segment" that are no segment. */
#define BLOOMX_HEAD (-1) /* the metadata and the log */
#define BLOOMX_STAMPS (-2)

/* Makes a scan find the rows of all real segments. */
#define BLOOMX_ANY_SEGMENT PG_INT32_MIN

/* Values of the column "bucket". */
#define BLOOMX_LOG_BUCKET PG_INT32_MAX
#define BLOOMX_SEGMENT_BUCKET (-1)

/* What a row that a scan has found means to the scan's snapshot. */
typedef enum BloomxRowState
{
	BLOOMX_ROW_FREE,   /* visible, and no other transaction holds or has removed it */
	BLOOMX_ROW_TAKEN,  /* visible, but not free */
	BLOOMX_ROW_FOREIGN /* written by a transaction that the snapshot does not see */
} BloomxRowState;

typedef struct BloomxRow
{
	int32 segment;
	int32 bucket;
	int64 entry;

	/* Either may be missing.  In a scan, both last until the next row is fetched. */
	Datum filter;  /* a bloom value, or 0 */
	uint64 digest; /* what the value's digest must be, going by the checksum */
	const uint8 *bytes;
	size_t size;

	/* The rest is set by scans only. */
	BloomxRowState state;
	TransactionId writer;
	ItemPointerData tid;
} BloomxRow;

/* The rows that have one value in the column "segment", in the order of their keys. */
typedef struct BloomxScan
{
	const BloomxTable *table;
	Snapshot snapshot;
	SnapshotData not_dead;
	int32 segment;
	TupleTableSlot *slot;
	IndexScanDesc in_index;
	List *in_heap; /* without an index, the places of the rows that are still to come */
} BloomxScan;

extern void bloomx_scan_begin(BloomxScan *scan, const BloomxTable *table,
							  Snapshot snapshot, int32 segment);
extern bool bloomx_scan_next(BloomxScan *scan, BloomxRow *row);
extern void bloomx_scan_skip_to(BloomxScan *scan, int32 bucket, int64 entry);
extern void bloomx_scan_end(BloomxScan *scan);
extern Snapshot bloomx_latest_snapshot(Oid relid, ResourceOwner owner);
extern bool bloomx_is_foreign(TransactionId writer, Snapshot snapshot);
extern bool bloomx_row_is_visible(const BloomxTable *table, ItemPointerData tid,
								  Snapshot snapshot);

extern void bloomx_set_row_filter(BloomxRow *row, const BloomxFilter *filter);
extern void bloomx_insert_row(const BloomxTable *table, const BloomxRow *row);
extern void bloomx_insert_row_as_of(const BloomxTable *table, const BloomxRow *row,
									CommandId command);
extern void bloomx_delete_row(const BloomxTable *table, ItemPointerData tid);

#endif
