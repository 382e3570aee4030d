/*
 * rows.h
 *	  Reading and writing the rows of a filter table.
 */
#ifndef BLOOMX_STORAGE_ROWS_H
#define BLOOMX_STORAGE_ROWS_H

#include "access/genam.h"

#include "shared_memory.h"
#include "storage/table.h"

/* Values of the column "segment" that are no segment. */
#define BLOOMX_HEAD (-1) /* the metadata and the log */
#define BLOOMX_STAMPS (-2)

/* Makes a scan find the rows of all real segments. */
#define BLOOMX_ANY_SEGMENT PG_INT32_MIN

/* Values of the column "bucket". */
#define BLOOMX_LOG_BUCKET PG_INT32_MAX
#define BLOOMX_MARKER_BUCKET (PG_INT32_MAX - 1)
#define BLOOMX_SEGMENT_BUCKET (-1)

/* The two lowest bits of an entry of the log. */
typedef enum BloomxLogKind
{
	BLOOMX_LOG_RUN,
	BLOOMX_LOG_MERGE,    /* a run that only repeats those that it replaces */
	BLOOMX_LOG_MANIFEST, /* a list of the only lower entries that can still matter */
	BLOOMX_LOG_KINDS = 4
} BloomxLogKind;

/* What a row that a scan has found means to the scan's snapshot. */
typedef enum BloomxRowState
{
	BLOOMX_ROW_FREE,  /* visible, and no other transaction holds or has removed it */
	BLOOMX_ROW_TAKEN, /* visible, but not free */
	BLOOMX_ROW_UNSEEN /* written by a transaction that the snapshot does not see */
} BloomxRowState;

typedef struct BloomxRow
{
	int32 segment;
	int32 bucket;
	int64 entry;

	/* Each is 0 if it is null.  In a scan, both last until the next row is fetched. */
	Datum filter;
	Datum hashes;
	uint64 digest; /* of both together; in a scan, what the checksum says that it is */

	/* The rest is set by scans only. */
	BloomxRowState state;
	TransactionId writer;
	TransactionId raw_writer; /* the same, but unchanged by freezing */
	ItemPointerData tid;
} BloomxRow;

/* The column "checksum" is the row's digest under this mask, so a row cannot be moved. */
static inline uint64
bloomx_checksum_mask(const BloomxRow *row)
{
	uint64 place =
		bloomx_mix((uint64) (uint32) row->segment << 32 | (uint32) row->bucket);

	return bloomx_mix(place + (uint64) row->entry);
}

static inline uint64
bloomx_checksum(const BloomxRow *row)
{
	return row->digest ^ bloomx_checksum_mask(row);
}

static inline bool
bloomx_is_metadata(const BloomxRow *row)
{
	return row->segment == BLOOMX_HEAD && row->bucket < BLOOMX_MARKER_BUCKET;
}

/* The rows that have one value in the column "segment", highest key first. */
typedef struct BloomxScan
{
	const BloomxTable *table;
	SnapshotData not_dead;
	int32 segment;
	TupleTableSlot *slot;
	IndexScanDesc in_index;
	List *in_heap; /* without an index, the places of all its rows */
	int next;      /* among those */
	int end;
	int64 floor; /* if not 0, the log is scanned down to this entry first */
	int passed;  /* versions that were neither visible nor unseen */
} BloomxScan;

typedef void (*BloomxRowVisitor)(const BloomxTable *table, BloomxRow *row, void *arg);

/* scan.c */
extern void bloomx_scan_begin(BloomxScan *scan, const BloomxTable *table, int32 segment);
extern bool bloomx_scan_next(BloomxScan *scan, BloomxRow *row);
extern bool bloomx_scan_next_visible(BloomxScan *scan, BloomxRow *row);
extern void bloomx_scan_from(BloomxScan *scan, int32 bucket, int64 entry);
extern void bloomx_scan_only(BloomxScan *scan, int32 bucket, int64 entry);
extern void bloomx_scan_end(BloomxScan *scan);
extern int64 bloomx_highest_entry(const BloomxTable *table, int32 bucket);
extern void bloomx_visit_all_rows(const BloomxTable *table, BloomxRowVisitor visitor,
								  void *arg);
extern void bloomx_take_columns(BloomxRow *row, const Datum *columns, const bool *nulls);
extern void bloomx_read_columns(TupleTableSlot *slot, BloomxRow *row);
extern const uint8 *bloomx_take_notes(Oid relid, BloomxRow *row, size_t *size);
extern bool bloomx_row_is_sound(const BloomxRow *row);
extern bool bloomx_is_unseen(TransactionId writer, Snapshot snapshot);

/* write.c */
extern void bloomx_set_row_filter(BloomxRow *row, const BloomxFilter *filter);
extern void bloomx_set_row_notes(BloomxRow *row, const uint8 *notes, size_t size);
extern void bloomx_insert_row(const BloomxTable *table, const BloomxRow *row,
							  CommandId command);
extern void bloomx_delete_row(const BloomxTable *table, ItemPointerData tid);

extern BloomxSharedPart bloomx_append_part;

/* append.c */
extern void bloomx_list_announced(Oid relid, StringInfo entries);
extern int64 bloomx_begin_append(const BloomxTable *table, size_t counts, bool asks_rows);
extern void bloomx_end_append(void);
extern bool bloomx_log_has_grown(Oid relid, bool resets);
extern int64 bloomx_recent_entry(Oid relid);

/* sweep.c */
extern void bloomx_sweep(const BloomxTable *table, int rows, size_t bytes);

typedef enum BloomxChange
{
	BLOOMX_NEW_RUN,     /* in the log */
	BLOOMX_RUN_DELETED, /* one of the log that was stored apart from its row */
	BLOOMX_BULK_CHANGE, /* after which every key must be looked up in the rows again */
	BLOOMX_CHANGES
} BloomxChange;

/* What this transaction has written to any filter table.  It starts as all zeroes. */
typedef struct BloomxOwnWrites
{
	uint64 count;
	CommandId seen_from; /* this command and all later ones see the same rows */
	SubTransactionId last_in;
} BloomxOwnWrites;

extern BloomxSharedPart bloomx_changes_part;
extern BloomxOwnWrites bloomx_own_writes;

/* changes.c */
extern uint64 bloomx_change_number(void);
extern uint32 bloomx_changes_to(Oid relid, BloomxChange kind);
extern void bloomx_count_change(Oid relid, BloomxChange kind);
extern void bloomx_count_own_write(CommandId seen_from);

#endif
