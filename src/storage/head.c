/*
 * head.c
 *	  The rows that every use of a filter table starts with: its metadata and its log.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/lsyscache.h"

#include "contexts.h"
#include "storage/head.h"

/* More would take a snapshot's reader too much memory, and too long at each reading. */
#define MAX_SOME_UNSEEN_RUNS 1024

/* The notes of the metadata row. */
enum
{
	AT_SEED = 0,
	AT_SEGMENT_CHECKSUMS = 8,
	AT_SEGMENTS = 16,
	AT_WRITER = 20,
	METADATA_BYTES = 24
};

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

	head->checksum = bloomx_checksum(row);

	const uint8 *notes = bloomx_take_notes(relid, row, &size);

	if (row->bucket < BLOOMX_LAYOUT_VERSION)
		bloomx_take_legacy_metadata(head, row, notes, size);
	else if (size == METADATA_BYTES)
	{
		head->layout.segments = bloomx_load32(notes + AT_SEGMENTS);
		head->layout.seed = bloomx_load64(notes + AT_SEED);
		head->segment_checksums = bloomx_load64(notes + AT_SEGMENT_CHECKSUMS);
		head->is_copied = bloomx_load32(notes + AT_WRITER) != row->raw_writer;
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
	BloomxRow row = {0};

	bloomx_scan_from(scan, BLOOMX_MARKER_BUCKET, PG_INT64_MAX);
	while (!head->has_metadata && bloomx_scan_past_markers(scan, &row))
		if (row.state == BLOOMX_ROW_UNSEEN)
			head->unseen_writers = lappend_oid(head->unseen_writers, row.writer);
		else if (row.bucket == BLOOMX_MARKER_BUCKET)
			head->stamps_version += bloomx_checksum(&row);
		else
			take_metadata(head, scan->table->relid, &row);
}

/* An unseen run that is a merge only repeats others, and is not opened. */
static void
take_log_row(BloomxHead *head, Oid relid, const BloomxRow *row, BloomxHeadScope scope)
{
	BloomxLog *log = &head->log;
	BloomxLogKind kind = (uint64) row->entry % BLOOMX_LOG_KINDS;

	log->is_losing_run |=
		row->state == BLOOMX_ROW_TAKEN && (row->filter || row->hashes) &&
		VARATT_IS_EXTERNAL(DatumGetPointer(row->filter ? row->filter : row->hashes));
	if (row->state != BLOOMX_ROW_UNSEEN && kind != BLOOMX_LOG_MANIFEST)
		bloomx_add_run(&log->runs, relid, row, false);
	else if (scope == BLOOMX_ENTRIES_TOO && row->state == BLOOMX_ROW_FREE)
		log->manifests = lappend(log->manifests, memcpy(palloc(sizeof(row->tid)),
														&row->tid, sizeof(row->tid)));
	else if (scope == BLOOMX_ENTRIES_TOO)
		appendBinaryStringInfo(&log->entries, (const char *) &row->entry,
							   sizeof(row->entry));
	else if (scope == BLOOMX_VISIBLE_RUNS || kind != BLOOMX_LOG_RUN)
		return;
	else if (scope == BLOOMX_SOME_UNSEEN_RUNS &&
			 list_length(log->unseen) == MAX_SOME_UNSEEN_RUNS)
		log->has_more_unseen = true;
	else
		log->unseen = lappend(log->unseen, bloomx_unseen_run(relid, row));
}

static void
read_listed_rows(BloomxHead *head, BloomxScan *scan, BloomxRow *manifest,
				 BloomxHeadScope scope)
{
	Oid relid = scan->table->relid;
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
			take_log_row(head, relid, &row, scope);
	}
}

/* The first visible manifest ends the scan, so dead rows below it cost nothing. */
static void
read_log(BloomxHead *head, BloomxScan *scan, BloomxHeadScope scope)
{
	BloomxLog *log = &head->log;
	BloomxRow row;

	if (scope == BLOOMX_ENTRIES_TOO)
		initStringInfo(&log->entries);
	scan->passed = 0;
	bloomx_scan_from(scan, BLOOMX_LOG_BUCKET, PG_INT64_MAX);
	while (bloomx_scan_next(scan, &row) && row.bucket == BLOOMX_LOG_BUCKET)
	{
		log->passed = scan->passed;
		take_log_row(head, scan->table->relid, &row, scope);
		if (row.state != BLOOMX_ROW_UNSEEN &&
			(uint64) row.entry % BLOOMX_LOG_KINDS == BLOOMX_LOG_MANIFEST)
		{
			read_listed_rows(head, scan, &row, scope);
			return;
		}
	}
	log->passed = scan->passed;
}

/* Reads into the current memory context. */
void
bloomx_read_head(BloomxHead *head, const BloomxTable *table, BloomxHeadScope scope)
{
	BloomxScan scan;
	BloomxRow row;

	*head = (BloomxHead){0};
	bloomx_scan_begin(&scan, table, BLOOMX_HEAD);
	read_markers_and_metadata(head, &scan);
	if (scope != BLOOMX_NO_LOG && head->is_legacy)
		bloomx_read_legacy_log(head, &scan);
	else if (scope != BLOOMX_NO_LOG)
		read_log(head, &scan, scope);
	bloomx_scan_end(&scan);
	if (head->has_metadata)
		return;

	/* An old snapshot sees our own runs, but not the metadata that they were made for. */
	if (head->log.runs.count > 0 && head->unseen_writers != NIL)
		bloomx_report_concurrent_change(table->relid);
	bloomx_scan_begin(&scan, table, BLOOMX_ANY_SEGMENT);
	if (bloomx_scan_next_visible(&scan, &row) || head->log.runs.count > 0)
		bloomx_report_damage(table->relid, "Its metadata row is missing.");
	bloomx_scan_end(&scan);
}

/* The head as it is now, without its log. */
BloomxHead
bloomx_latest_head(Oid relid)
{
	BloomxTable table;
	BloomxHead head;

	bloomx_table_open(&table, relid, AccessShareLock, NULL);
	bloomx_read_head(&head, &table, BLOOMX_NO_LOG);
	bloomx_table_close(&table);
	return head;
}

/* Replaces the head's metadata row, if it has one.  Needs BLOOMX_LOCK_FOLD. */
void
bloomx_write_metadata(const BloomxTable *table, const BloomxHead *head)
{
	uint64 highest = (uint64) bloomx_highest_entry(table, BLOOMX_LAYOUT_VERSION);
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
	bloomx_insert_row(table, &row, GetCurrentCommandId(true));
	bloomx_count_change(table->relid, BLOOMX_BULK_CHANGE);
}

/* Shows the visitor each unseen run of the log, in memory that is reset for each. */
void
bloomx_scan_unseen_runs(const BloomxTable *table, BloomxUnseenVisitor visitor, void *arg)
{
	MemoryContext memory = bloomx_new_memory("unseen run");
	BloomxScan scan;
	BloomxRow row;

	bloomx_scan_begin(&scan, table, BLOOMX_HEAD);
	while (bloomx_scan_next(&scan, &row) && row.bucket == BLOOMX_LOG_BUCKET)
	{
		if (row.state != BLOOMX_ROW_UNSEEN ||
			(uint64) row.entry % BLOOMX_LOG_KINDS != BLOOMX_LOG_RUN)
			continue;

		MemoryContext caller = MemoryContextSwitchTo(memory);
		BloomxUnseenRun *run = bloomx_unseen_run(table->relid, &row);

		run->content = run->list ? NULL : bloomx_unseen_content();
		visitor(run, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(memory);
	}
	bloomx_scan_end(&scan);
	MemoryContextDelete(memory);
}

/* Is there a metadata row, and if asked a sound one?  Damage raises no error here. */
bool
bloomx_has_metadata(const BloomxTable *table, bool must_be_sound)
{
	BloomxScan scan;
	BloomxRow row;

	bloomx_scan_begin(&scan, table, BLOOMX_HEAD);
	bloomx_scan_from(&scan, BLOOMX_MARKER_BUCKET - 1, PG_INT64_MAX);

	bool found = bloomx_scan_next_visible(&scan, &row) &&
				 (!must_be_sound || bloomx_row_is_sound(&row));

	bloomx_scan_end(&scan);
	return found;
}
