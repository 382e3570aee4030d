/*
 * markers.c
 *	  The rows of the head that change whenever the stamps do.
 *
 * Transactions add markers independently, and delete the earlier ones if they can.  An old
 * snapshot keeps those in the table.  So each marker gets the highest entry, and says
 * whether it has replaced all the others.  A scan can end at such a one.
 */
#include "postgres.h"

#include "access/xact.h"

#include "storage/head.h"

/* The notes of a marker.  Those of release 1.2 are empty, and have a random entry. */
enum
{
	AT_RANDOM = 0,
	AT_IS_ALONE = 8,
	MARKER_BYTES = 9
};

/* Passing so few dead markers costs less than a new descent. */
#define MAX_MARKERS_PASSED 16

/*
 * Whoever sees another transaction's marker also sees the deletions that it went by.  That
 * is not so for our own, which a snapshot of ours can see without them.
 */
static bool
hides_lower_markers(const BloomxRow *row)
{
	const bytea *notes = row->hashes ? DatumGetByteaPP(row->hashes) : NULL;

	return row->state != BLOOMX_ROW_UNSEEN && row->entry > MAX_MARKERS_PASSED && notes &&
		   VARSIZE_ANY_EXHDR(notes) == MARKER_BYTES && VARDATA_ANY(notes)[AT_IS_ALONE] &&
		   !TransactionIdIsCurrentTransactionId(row->writer);
}

/*
 * As bloomx_scan_next(), but skips the markers that the last row hides.  At first that is
 * all zeroes.
 */
bool
bloomx_scan_past_markers(BloomxScan *scan, BloomxRow *row)
{
	if (row->bucket == BLOOMX_MARKER_BUCKET && hides_lower_markers(row))
		bloomx_scan_from(scan, BLOOMX_MARKER_BUCKET - 1, PG_INT64_MAX);
	return bloomx_scan_next(scan, row);
}

/* The number of markers that are visible or unseen.  It may delete the free ones first. */
static int
count_markers(BloomxTable *table, bool deletes)
{
	BloomxScan scan;
	BloomxRow row = {0};
	int count = 0;

	bloomx_table_refresh(table);
	bloomx_scan_begin(&scan, table, BLOOMX_HEAD);
	bloomx_scan_from(&scan, BLOOMX_MARKER_BUCKET, PG_INT64_MAX);
	while (bloomx_scan_past_markers(&scan, &row) && row.bucket == BLOOMX_MARKER_BUCKET)
		if (deletes && row.state == BLOOMX_ROW_FREE)
			bloomx_delete_row(table, row.tid);
		else
			count++;
	bloomx_scan_end(&scan);
	return count;
}

/*
 * Deletes the markers, unless another transaction is at it.  The snapshot is taken after
 * the lock, or it could show a marker that the lock's last holder has deleted.
 */
void
bloomx_delete_markers(BloomxTable *table)
{
	if (bloomx_try_lock(table->relid, BLOOMX_LOCK_MARKERS, ExclusiveLock))
		count_markers(table, true);
}

/*
 * Changes the head's stamps_version for every snapshot that sees the current command.  The
 * lock keeps a lower marker from being inserted after we have counted the others.
 */
void
bloomx_write_marker(BloomxTable *table)
{
	BloomxRow row = {.segment = BLOOMX_HEAD, .bucket = BLOOMX_MARKER_BUCKET};
	uint8 notes[MARKER_BYTES];

	bloomx_lock(table->relid, BLOOMX_LOCK_NEW_MARKER, ExclusiveLock);

	int64 highest = bloomx_highest_entry(table, BLOOMX_MARKER_BUCKET);

	if (highest == PG_INT64_MAX)
		bloomx_report_damage(table->relid, "A marker has an impossible number.");
	row.entry = highest + 1;
	bloomx_store64(notes + AT_RANDOM, bloomx_random_number());
	notes[AT_IS_ALONE] =
		count_markers(table, bloomx_try_lock(table->relid, BLOOMX_LOCK_MARKERS,
											 ExclusiveLock)) == 0;
	bloomx_set_row_notes(&row, notes, sizeof(notes));
	bloomx_insert_row(table, &row, GetCurrentCommandId(true));
	bloomx_unlock(table->relid, BLOOMX_LOCK_NEW_MARKER, ExclusiveLock);
	bloomx_count_change(table->relid, BLOOMX_BULK_CHANGE);
}
