/*
 * head.c
 *	  The rows that every use of a filter table starts with: its metadata and its log.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/head.h"
#include "value/value.h"

/* The metadata's notes are this flag, above the ID of the transaction that wrote them. */
#define HAS_FORGOTTEN (UINT64_C(1) << 32)

static void
take_metadata(BloomxHead *head, Oid relid, const BloomxRow *row)
{
	uint8 buffer[BLOOMX_MAX_HEADER_BYTES];
	BloomxFilter blank;

	if (row->bucket < 1 || row->bucket > BLOOMX_LAYOUT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("filter table \"%s\" has layout version %d, and this release of bloomx reads up to version %d",
					   get_rel_name(relid), row->bucket, BLOOMX_LAYOUT_VERSION));
	if (row->filter != 0)
		bloomx_read_header(&blank, row->filter, buffer);
	if (row->filter == 0 || blank.digest != row->digest || bloomx_is_shapeless(&blank) ||
		row->entry < 1 || row->entry > BLOOMX_MAX_SEGMENTS)
		bloomx_report_damage(relid, "Its metadata does not match its checksum.");
	if (head->has_metadata && TransactionIdIsCurrentTransactionId(head->writer))
		return;
	if (head->has_metadata && !TransactionIdIsCurrentTransactionId(row->writer))
		bloomx_report_damage(relid, "It has the rows of two filters.");
	head->has_metadata = true;
	head->layout = (BloomxLayout){.version = row->bucket,
								  .segments = (uint32) row->entry,
								  .shape = blank.shape,
								  .key_type = blank.key_type};
	head->tid = row->tid;
	head->writer = row->writer;
	head->is_free = row->state == BLOOMX_ROW_FREE;
	uint64 notes = row->size == sizeof(uint64) ? bloomx_load64(row->bytes) : 0;

	head->is_copied = (TransactionId) notes != row->writer;
	head->has_forgotten = (notes & HAS_FORGOTTEN) != 0;
}

static bool
has_visible_row(const BloomxTable *table, Snapshot snapshot, int32 segment)
{
	bool found = false;
	BloomxScan scan;
	BloomxRow row;

	bloomx_scan_begin(&scan, table, snapshot, segment);
	while (!found && bloomx_scan_next(&scan, &row))
		found = row.state != BLOOMX_ROW_FOREIGN;
	bloomx_scan_end(&scan);
	return found;
}

/* Reads into the current memory context. */
void
bloomx_read_head(BloomxHead *head, const BloomxTable *table, Snapshot snapshot,
				 BloomxHeadScope scope)
{
	Oid relid = RelationGetRelid(table->relation);
	BloomxScan scan;
	BloomxRow row;

	*head = (BloomxHead){.log.segment = BLOOMX_HEAD};
	bloomx_scan_begin(&scan, table, snapshot, BLOOMX_HEAD);
	while (bloomx_scan_next(&scan, &row))
	{
		if (row.bucket == BLOOMX_LOG_BUCKET)
			bloomx_chain_take_row(&head->log, &scan, &row,
								  scope == BLOOMX_FOREIGN_RUNS_TOO);
		else if (row.state == BLOOMX_ROW_FOREIGN)
			head->foreign_writers = lappend_oid(head->foreign_writers, row.writer);
		else
			take_metadata(head, relid, &row);
	}
	bloomx_scan_end(&scan);
	head->has_forgotten |= head->log.has_removals;
	if (head->has_metadata)
		return;
	if (head->log.count > 0 && head->foreign_writers != NIL)
		bloomx_report_concurrent_change(relid);
	if (head->log.count > 0 || has_visible_row(table, snapshot, BLOOMX_ANY_SEGMENT))
		bloomx_report_damage(relid, "Its metadata row is missing.");
}

/* Replaces the metadata of `old`, if it has any.  Needs BLOOMX_LOCK_FOLD. */
void
bloomx_write_metadata(const BloomxTable *table, const BloomxHead *old,
					  const BloomxLayout *layout)
{
	uint8 notes[sizeof(uint64)];
	BloomxRow row = {.segment = BLOOMX_HEAD,
					 .bucket = layout->version,
					 .entry = layout->segments,
					 .bytes = notes,
					 .size = sizeof(notes)};
	BloomxFilter blank;

	if (old->has_metadata)
		bloomx_delete_row(table, old->tid);
	bloomx_store64(notes,
				   GetCurrentTransactionId() | (old->has_forgotten ? HAS_FORGOTTEN : 0));
	bloomx_make_empty(&blank, layout->shape, layout->key_type);
	bloomx_set_row_filter(&row, &blank);
	bloomx_insert_row(table, &row);
}

/*
 * Does this head, read under the latest snapshot, have rows that the transaction's
 * own snapshot will never see?  It must then not build on them while it may still probe.
 */
bool
bloomx_head_is_too_new(const BloomxHead *head)
{
	if (!IsolationUsesXactSnapshot())
		return false;
	for (int i = 0; i < head->log.count; i++)
		if (bloomx_is_foreign(head->log.runs[i].writer, GetTransactionSnapshot()))
			return true;
	return head->has_metadata &&
		   bloomx_is_foreign(head->writer, GetTransactionSnapshot());
}

/*
 * Is an old snapshot, or our own long transaction, keeping even the rows that the last
 * fold replaced?  Whatever is rewritten then adds to the table's size.
 */
bool
bloomx_space_is_held(const BloomxTable *table, const BloomxHead *head)
{
	return TransactionIdIsNormal(head->writer) &&
		   !bloomx_xid_is_removable(table->relation, head->writer);
}
