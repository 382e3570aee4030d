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
#include "table/legacy.h"
#include "table/locks.h"
#include "value/value.h"

/* The notes of the metadata row. */
enum
{
	AT_SEED = 0,
	AT_SEGMENT_CHECKSUMS = 8,
	AT_SEGMENTS = 16,
	AT_WRITER = 20,
	METADATA_BYTES = 24
};

/* Does the row have another writer than the one that it names? */
static bool
is_copied(const BloomxRow *row, const uint8 *notes, size_t size)
{
	return size != METADATA_BYTES || bloomx_load32(notes + AT_WRITER) != row->raw_writer;
}

static void
take_metadata(BloomxHead *head, Oid relid, BloomxRow *row)
{
	uint8 buffer[BLOOMX_MAX_HEADER_BYTES];
	BloomxFilter blank;
	size_t size;

	if (row->bucket < 1 || row->bucket > BLOOMX_LAYOUT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("filter table \"%s\" has layout version %d, and this release of bloomx reads up to version %d",
					   get_rel_name(relid), row->bucket, BLOOMX_LAYOUT_VERSION));

	const uint8 *notes = bloomx_take_notes(relid, row, &size);

	if (row->bucket < BLOOMX_LAYOUT_VERSION)
		bloomx_take_legacy_metadata(head, row, notes, size);
	else if (size == METADATA_BYTES)
	{
		head->layout.segments = bloomx_load32(notes + AT_SEGMENTS);
		head->layout.seed = bloomx_load64(notes + AT_SEED);
		head->segment_checksums = bloomx_load64(notes + AT_SEGMENT_CHECKSUMS);
		head->is_copied = is_copied(row, notes, size);
	}
	if (row->filter != 0)
		bloomx_read_header(&blank, row->filter, buffer);
	if (row->filter == 0 || blank.digest != row->digest || bloomx_is_shapeless(&blank) ||
		head->layout.segments < 1 || head->layout.segments > BLOOMX_MAX_SEGMENTS)
		bloomx_report_damage(relid, "Its metadata does not match its checksum.");
	head->has_metadata = true;
	head->layout.shape = blank.shape;
	head->layout.key_type = blank.key_type;
	head->tid = row->tid;
	head->writer = row->writer;
	head->is_free = row->state == BLOOMX_ROW_FREE;
}

/* Each version of the metadata has a higher entry, so the scan ends at the visible one. */
static void
read_markers_and_metadata(BloomxHead *head, BloomxScan *scan)
{
	Oid relid = RelationGetRelid(scan->table->relation);
	BloomxRow row;
	size_t size;

	bloomx_scan_from(scan, BLOOMX_MARKER_BUCKET, PG_INT64_MAX);
	while (!head->has_metadata && bloomx_scan_next(scan, &row))
		if (row.state == BLOOMX_ROW_FOREIGN)
		{
			head->foreign_writers = lappend_oid(head->foreign_writers, row.writer);
			if (row.bucket != BLOOMX_MARKER_BUCKET)
			{
				const uint8 *notes = bloomx_take_notes(relid, &row, &size);

				head->has_foreign_copy |= is_copied(&row, notes, size);
			}
		}
		else if (row.bucket == BLOOMX_MARKER_BUCKET)
			head->stamps_version += (uint64) row.entry;
		else
			take_metadata(head, relid, &row);
}

/* A foreign run that is a merge only repeats others, and is not opened. */
static void
take_log_row(BloomxLog *log, Oid relid, const BloomxRow *row, BloomxHeadScope scope)
{
	BloomxLogKind kind = (uint64) row->entry % BLOOMX_LOG_KINDS;
	uint8 entry[sizeof(uint64)];

	if (scope == BLOOMX_LOG_ENTRIES)
	{
		bloomx_store64(entry, row->entry);
		if (kind == BLOOMX_LOG_MANIFEST && row->state == BLOOMX_ROW_FREE)
			log->manifests = lappend(log->manifests, memcpy(palloc(sizeof(row->tid)),
															&row->tid, sizeof(row->tid)));
		else
			appendBinaryStringInfo(&log->entries, (const char *) entry, sizeof(entry));
	}
	else if (row->state != BLOOMX_ROW_FOREIGN && kind != BLOOMX_LOG_MANIFEST)
		bloomx_add_run(&log->runs, relid, row, false);
	else if (scope == BLOOMX_FOREIGN_RUNS_TOO && kind == BLOOMX_LOG_RUN)
		log->foreign = lappend(log->foreign, bloomx_foreign_run(relid, row));
}

static void
read_listed_rows(BloomxLog *log, BloomxScan *scan, BloomxRow *manifest,
				 BloomxHeadScope scope)
{
	Oid relid = RelationGetRelid(scan->table->relation);
	size_t size;
	const uint8 *notes = bloomx_take_notes(relid, manifest, &size);
	BloomxRow row;

	if (manifest->filter != 0 || size % sizeof(uint64) != 0)
		bloomx_report_damage(relid, "A row has the wrong content for its place.");

	uint8 *entries = memcpy(palloc(size), notes, size);

	for (size_t at = 0; at < size; at += sizeof(uint64))
	{
		bloomx_scan_only(scan, BLOOMX_LOG_BUCKET, (int64) bloomx_load64(entries + at));
		if (bloomx_scan_next(scan, &row))
			take_log_row(log, relid, &row, scope);
	}
}

/* The first visible manifest ends the scan, so dead rows below it cost nothing. */
static void
read_log(BloomxLog *log, BloomxScan *scan, BloomxHeadScope scope)
{
	BloomxRow row;

	if (scope == BLOOMX_LOG_ENTRIES)
		initStringInfo(&log->entries);
	scan->passed = 0;
	bloomx_scan_from(scan, BLOOMX_LOG_BUCKET, PG_INT64_MAX);
	while (bloomx_scan_next(scan, &row) && row.bucket == BLOOMX_LOG_BUCKET)
	{
		log->passed = scan->passed;
		take_log_row(log, RelationGetRelid(scan->table->relation), &row, scope);
		if (row.state != BLOOMX_ROW_FOREIGN &&
			(uint64) row.entry % BLOOMX_LOG_KINDS == BLOOMX_LOG_MANIFEST)
		{
			read_listed_rows(log, scan, &row, scope);
			return;
		}
	}
	log->passed = scan->passed;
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

	*head = (BloomxHead){0};
	bloomx_scan_begin(&scan, table, snapshot, BLOOMX_HEAD);
	read_markers_and_metadata(head, &scan);
	if (scope != BLOOMX_NO_LOG && head->is_legacy)
		bloomx_read_legacy_log(head, &scan);
	else if (scope != BLOOMX_NO_LOG)
		read_log(&head->log, &scan, scope);
	bloomx_scan_end(&scan);
	if (head->has_metadata)
		return;
	if (head->log.runs.count > 0 && head->foreign_writers != NIL)
		bloomx_report_concurrent_change(relid);
	if (has_visible_row(table, snapshot, BLOOMX_ANY_SEGMENT) || head->log.runs.count > 0)
		bloomx_report_damage(relid, "Its metadata row is missing.");
}

/* Reads the metadata as it is now. */
void
bloomx_peek_head(BloomxHead *head, const BloomxTable *table)
{
	Snapshot latest =
		bloomx_latest_snapshot(RelationGetRelid(table->relation), CurrentResourceOwner);

	bloomx_read_head(head, table, latest, BLOOMX_NO_LOG);
	UnregisterSnapshot(latest);
}

/* Replaces the head's metadata row, if it has one.  Needs BLOOMX_LOCK_FOLD. */
void
bloomx_write_metadata(const BloomxTable *table, const BloomxHead *head)
{
	Snapshot latest =
		bloomx_latest_snapshot(RelationGetRelid(table->relation), CurrentResourceOwner);
	uint64 highest =
		(uint64) bloomx_highest_entry(table, latest, BLOOMX_HEAD, BLOOMX_LAYOUT_VERSION);
	BloomxRow row = {.segment = BLOOMX_HEAD,
					 .bucket = BLOOMX_LAYOUT_VERSION,
					 .entry = (int64) (highest + 1)};
	uint8 notes[METADATA_BYTES];
	BloomxFilter blank;

	if (head->has_metadata)
		bloomx_delete_row(table, head->tid);
	bloomx_store64(notes + AT_SEED, head->layout.seed);
	bloomx_store64(notes + AT_SEGMENT_CHECKSUMS, head->segment_checksums);
	bloomx_store32(notes + AT_SEGMENTS, head->layout.segments);
	bloomx_store32(notes + AT_WRITER, GetCurrentTransactionId());
	bloomx_make_empty(&blank, head->layout.shape, head->layout.key_type);
	bloomx_set_row_filter(&row, &blank);
	bloomx_set_row_notes(&row, notes, sizeof(notes));
	bloomx_insert_row(table, &row);
	UnregisterSnapshot(latest);
}

/* Deletes the markers, unless another transaction is at it.  It never waits. */
void
bloomx_delete_markers(const BloomxTable *table)
{
	Oid relid = RelationGetRelid(table->relation);
	BloomxScan scan;
	BloomxRow row;

	if (!bloomx_try_lock(relid, BLOOMX_LOCK_MARKERS, ExclusiveLock))
		return;
	CommandCounterIncrement();

	Snapshot latest = bloomx_latest_snapshot(relid, CurrentResourceOwner);

	bloomx_scan_begin(&scan, table, latest, BLOOMX_HEAD);
	bloomx_scan_from(&scan, BLOOMX_MARKER_BUCKET, PG_INT64_MAX);
	while (bloomx_scan_next(&scan, &row) && row.bucket == BLOOMX_MARKER_BUCKET)
		if (row.state == BLOOMX_ROW_FREE)
			bloomx_delete_row(table, row.tid);
	bloomx_scan_end(&scan);
	UnregisterSnapshot(latest);
}

/* Changes the head's stamps_version for every snapshot that sees the current command. */
void
bloomx_write_marker(const BloomxTable *table)
{
	BloomxRow row = {.segment = BLOOMX_HEAD,
					 .bucket = BLOOMX_MARKER_BUCKET,
					 .entry = (int64) bloomx_random_number()};

	bloomx_delete_markers(table);
	bloomx_set_row_notes(&row, (const uint8 *) "", 0);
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
	for (int i = 0; i < head->log.runs.count; i++)
		if (bloomx_is_foreign(head->log.runs.items[i].writer, GetTransactionSnapshot()))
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
