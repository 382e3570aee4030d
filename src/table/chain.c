/*
 * chain.c
 *	  Reading and writing the rows of a chain (docs/format.md).
 *
 * A merged run takes the entry number of the oldest run that it replaces, and notes
 * that of the newest.  A scan skips the numbers between them, so that its cost does
 * not grow with dead rows that an old snapshot keeps in the table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "port/pg_bitutils.h"

#include "core/host.h"
#include "core/sort.h"
#include "table/chain.h"
#include "table/sweep.h"
#include "value/value.h"

/* A run's notes: the last entry that it stands for, or 0 if it is no merge; and flags. */
#define NOTES_BYTES 9
#define NOTES_FLAGS 8
#define FLAG_REMOVES 1

/* Passing a few dead rows costs less than a new descent, and lets the index drop them. */
#define MAX_ENTRIES_PASSED 64

static BloomxRun *
add_run(BloomxChain *chain)
{
	if (chain->count == 0)
		chain->runs = palloc(4 * sizeof(BloomxRun));
	else if (chain->count >= 4 && pg_popcount32(chain->count) == 1)
		chain->runs = repalloc(chain->runs, 2 * sizeof(BloomxRun) * chain->count);
	return &chain->runs[chain->count++];
}

static void
open_content(BloomxRun *run, Oid relid, const BloomxRow *row)
{
	BloomxReader *reader = bloomx_reader_open(row->filter, &row->digest);
	const BloomxFilter *header = bloomx_reader_header(reader);
	bool is_base = row->segment >= 0 && row->entry == 0;

	if (header->digest != row->digest || !(is_base || bloomx_is_hash_list(header)))
		bloomx_report_damage(relid,
							 row->segment == BLOOMX_HEAD
								 ? "A row of its log does not match its checksum."
								 : psprintf("Segment %d does not match its checksum.",
											row->segment));
	run->reader = reader;
	run->hash_count = bloomx_is_hash_list(header) ? bloomx_hash_count(header) : 0;
}

/*
 * Adds the row that a scan has just found to the chain that it is reading, and may
 * move the scan on.  A foreign run that is a merge only repeats others, and is left out.
 */
void
bloomx_chain_take_row(BloomxChain *chain, BloomxScan *scan, const BloomxRow *row,
					  bool with_foreign_runs)
{
	Oid relid = RelationGetRelid(scan->table->relation);
	const BloomxRun *previous = chain->count > 0 ? &chain->runs[chain->count - 1] : NULL;

	if (row->filter == 0 || (row->bytes && row->size != NOTES_BYTES))
		bloomx_report_damage(relid, "A row has the wrong content for its place.");

	int64 merged_to = row->bytes ? (int64) bloomx_load64(row->bytes) : 0;
	BloomxRun run = {
		.entry = row->entry,
		.last_entry = Max(row->entry, merged_to),
		.removes = row->bytes && (row->bytes[NOTES_FLAGS] & FLAG_REMOVES),
		.is_free = row->state == BLOOMX_ROW_FREE,
		.follows_gap = previous && chain->last_entry > previous->last_entry,
		.bytes = bloomx_datum_size(row->filter),
		.writer = row->writer,
		.tid = row->tid,
	};

	chain->last_entry = Max(chain->last_entry, run.last_entry);
	if (row->state == BLOOMX_ROW_FOREIGN && (merged_to > 0 || !with_foreign_runs))
		return;
	open_content(&run, relid, row);
	if (row->state == BLOOMX_ROW_FOREIGN)
	{
		chain->foreign_runs =
			lappend(chain->foreign_runs, memcpy(palloc(sizeof(run)), &run, sizeof(run)));
		return;
	}
	*add_run(chain) = run;
	chain->has_removals |= run.removes;
	if (run.last_entry - run.entry > MAX_ENTRIES_PASSED)
		bloomx_scan_skip_to(scan, row->bucket, run.last_entry + 1);
}

static void
take_bucket_row(BloomxChain *chain, StringInfo routes, const BloomxLayout *layout,
				const BloomxRow *row)
{
	for (size_t at = 0; at + sizeof(uint64) <= row->size; at += sizeof(uint64))
	{
		BloomxRoute route = bloomx_route_of(layout, bloomx_load64(row->bytes + at));

		appendBinaryStringInfo(routes, (const char *) &route, sizeof(route));
	}
	chain->bucket_rows = lappend(chain->bucket_rows, memcpy(palloc(sizeof(row->tid)),
															&row->tid, sizeof(row->tid)));
}

static void
add_bucket_run(BloomxChain *chain, StringInfo routes, BloomxKeyType key_type)
{
	BloomxRoute *sorted = (BloomxRoute *) routes->data;
	BloomxFilter list;

	bloomx_make_hash_list(&list, key_type, sorted,
						  bloomx_sort_unique(sorted, routes->len / sizeof(BloomxRoute)));
	*add_run(chain) =
		(BloomxRun){.entry = 1,
					.last_entry = chain->last_entry = 1,
					.bytes = list.size,
					.hash_count = bloomx_hash_count(&list),
					.reader = bloomx_reader_open(bloomx_filter_datum(&list), NULL)};
	bloomx_host_free_value(list.bytes);
}

/* Reads into the current memory context.  The first run is the segment's base. */
void
bloomx_read_segment(BloomxChain *chain, const BloomxTable *table, Snapshot snapshot,
					const BloomxLayout *layout, int32 segment)
{
	StringInfoData routes;
	BloomxScan scan;
	BloomxRow row;

	*chain = (BloomxChain){.segment = segment};
	initStringInfo(&routes);
	bloomx_scan_begin(&scan, table, snapshot, segment);
	while (bloomx_scan_next(&scan, &row))
	{
		if (row.bucket == BLOOMX_SEGMENT_BUCKET)
			bloomx_chain_take_row(chain, &scan, &row, false);
		else if (row.state != BLOOMX_ROW_FOREIGN)
			take_bucket_row(chain, &routes, layout, &row);
	}
	bloomx_scan_end(&scan);
	if (chain->count == 0 || chain->runs[0].entry != 0)
		bloomx_report_damage(RelationGetRelid(table->relation),
							 psprintf("Segment %d is missing.", segment));
	if (chain->bucket_rows != NIL)
		add_bucket_run(chain, &routes, layout->key_type);
	pfree(routes.data);
}

/* `merged_to` is 0 for a run that is no merge. */
static void
insert_run(const BloomxTable *table, int32 segment, int64 entry, int64 merged_to,
		   bool removes, const BloomxFilter *content, CommandId command)
{
	uint8 notes[NOTES_BYTES] = {[NOTES_FLAGS] = removes ? FLAG_REMOVES : 0};
	BloomxRow row = {
		.segment = segment,
		.bucket = segment == BLOOMX_HEAD ? BLOOMX_LOG_BUCKET : BLOOMX_SEGMENT_BUCKET,
		.entry = entry,
		.bytes = merged_to > 0 || removes ? notes : NULL,
		.size = sizeof(notes),
	};

	bloomx_store64(notes, merged_to);
	bloomx_set_row_filter(&row, content);
	bloomx_insert_row_as_of(table, &row, command);
}

/*
 * Writes a run for the removed keys, if any, and one for the added keys, unless only
 * the first is needed.  Returns the last entry number used.
 */
static int64
insert_changes(const BloomxTable *table, int32 segment, int64 entry, int64 merged_to,
			   BloomxKeyType key_type, const BloomxChanges *changes, CommandId command)
{
	bool has_second = changes->removed_count > 0 && changes->added_count > 0;
	bool removes = changes->removed_count > 0;
	BloomxFilter list;

	bloomx_make_hash_list(&list, key_type, removes ? changes->removed : changes->added,
						  removes ? changes->removed_count : changes->added_count);
	insert_run(table, segment, entry, has_second ? Min(entry, merged_to) : merged_to,
			   removes, &list, command);
	bloomx_host_free_value(list.bytes);
	if (!has_second)
		return entry;
	return insert_changes(table, segment, entry + 1, merged_to, key_type,
						  &(BloomxChanges){.added = changes->added,
										   .added_count = changes->added_count},
						  command);
}

/*
 * Adds changes after the end of a chain, as the work of the given command.  Of the
 * chain in memory, only last_entry follows.
 */
void
bloomx_append_changes(const BloomxTable *table, BloomxChain *chain,
					  BloomxKeyType key_type, const BloomxChanges *changes,
					  CommandId command)
{
	Assert(bloomx_change_count(changes) > 0);
	chain->last_entry = insert_changes(table, chain->segment, chain->last_entry + 1, 0,
									   key_type, changes, command);
}

/* Writes an empty run at the last entry of a deleted chain, so that no number is used
 * again. */
void
bloomx_mark_end(const BloomxTable *table, const BloomxChain *chain,
				BloomxKeyType key_type)
{
	insert_changes(table, chain->segment, chain->last_entry, chain->last_entry, key_type,
				   &(BloomxChanges){0}, GetCurrentCommandId(true));
}

/* What is deleted now is the room for a later write of about that size. */
static void
delete_runs(const BloomxTable *table, const BloomxChain *chain, int first, int end)
{
	size_t bytes = 0;
	ListCell *cell;

	for (int i = first; i < end; i++)
	{
		bytes += chain->runs[i].bytes;
		if (ItemPointerIsValid(&chain->runs[i].tid))
			bloomx_delete_row(table, chain->runs[i].tid);
	}
	foreach (cell, chain->bucket_rows)
		bloomx_delete_row(table, *(ItemPointer) lfirst(cell));
	bloomx_sweep(table, end - first, bytes);
}

/*
 * Replaces the runs from `first` up to `end`, among which there is no gap and no base,
 * by the changes.  Changes that both add and remove need two entry numbers, so they
 * must replace at least two runs, or reach the end of a segment.
 */
void
bloomx_replace_runs(const BloomxTable *table, const BloomxChain *chain, int first,
					int end, BloomxKeyType key_type, const BloomxChanges *changes)
{
	Assert(first < end && end <= chain->count && chain->runs[first].entry > 0);
	delete_runs(table, chain, first, end);
	insert_changes(table, chain->segment, chain->runs[first].entry,
				   chain->runs[end - 1].last_entry, key_type, changes,
				   GetCurrentCommandId(true));
}

/* Replaces all the runs of a segment, if it has any, by a base; or with NULL, by nothing.
 */
void
bloomx_replace_segment(const BloomxTable *table, const BloomxChain *chain,
					   const BloomxFilter *base)
{
	Assert(chain->segment >= 0);
	delete_runs(table, chain, 0, chain->count);
	if (base)
		insert_run(table, chain->segment, 0, chain->last_entry, false, base,
				   GetCurrentCommandId(true));
}
