/*
 * rows.h
 *	  Reading and writing the rows of a filter table.
 */
#ifndef BLOOMX_TABLE_ROWS_H
#define BLOOMX_TABLE_ROWS_H

#include "table/relation.h"
#include "value/reader.h"

/* Special values of the first two columns. */
#define BLOOMX_METADATA (-1)
#define BLOOMX_SEGMENT_ROW (-1)

/* Keeps a log row well under the size at which it would be TOASTed. */
#define BLOOMX_MAX_ROW_HASHES 128

/* `content` is valid until the table's next row is fetched. */
typedef struct BloomxRow
{
	int32 segment;
	int32 bucket;
	int64 entry;
	uint64 digest; /* what the content's should be, going by the checksum */
	Datum content; /* a bloom value, or in the log a bytea */
	ItemPointerData tid;

	/* The rest is for writers, who see other transactions' work in progress. */
	TransactionId pending; /* the one that is still inserting the row, if any */
	bool is_own;
	bool is_too_new;       /* committed after a snapshot that we keep until we commit */
	bool is_being_removed; /* by another transaction, which may yet roll back */
} BloomxRow;

extern void bloomx_scan_buckets(BloomxTable *table, int32 segment, int32 first,
								int32 last);
extern bool bloomx_next_row(BloomxTable *table, BloomxRow *row);
extern bool bloomx_fetch_recent_row(BloomxTable *table, int32 segment, int32 bucket,
									BloomxRow *row);
extern void bloomx_fetch_segment(BloomxTable *table, int32 segment, BloomxRow *row);
extern void bloomx_read_layout(BloomxTable *table, BloomxRow *row);
extern size_t bloomx_row_hashes(const BloomxTable *table, const BloomxRow *row,
								uint64_t *hashes);
extern void bloomx_open_segment(BloomxReader **reader, Oid relid, const BloomxRow *row,
								size_t probes);

extern void bloomx_set_row_hashes(BloomxRow *row, const uint64_t *hashes, size_t count);
extern void bloomx_set_row_filter(BloomxRow *row, const BloomxFilter *filter);
extern void bloomx_insert_row(BloomxTable *table, const BloomxRow *row);
extern bool bloomx_update_row(BloomxTable *table, const BloomxRow *row);
extern bool bloomx_try_delete_row(BloomxTable *table, const BloomxRow *row);
extern bool bloomx_try_lock_row(BloomxTable *table, const BloomxRow *row);

/* Can a writer change this row without waiting, and without breaking its snapshot? */
static inline bool
bloomx_row_is_free(const BloomxRow *row)
{
	return !TransactionIdIsValid(row->pending) && !row->is_too_new &&
		   !row->is_being_removed;
}

#endif
