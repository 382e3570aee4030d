/*
 * legacy.c
 *	  Reading the layouts of releases 1.0 and 1.1 (docs/format.md).
 *
 * There a run either adds or removes its keys, and the newest run that has a key decides.
 * This file presents such runs as counts: each weighs more than all older ones together,
 * so a key's sum is above zero exactly if it is present.  Nothing is written in those
 * layouts.  The first writer rewrites the table, as bloom_rebuild() does, with the seed 0
 * that they use.
 */
#include "postgres.h"

#include "core/host.h"
#include "core/sort.h"
#include "storage/head.h"

#define NOTES_BYTES 9
#define AT_FLAGS 8
#define FLAG_REMOVES 1

/* A segment has at most about twenty runs, so the log outweighs them all. */
#define LOG_WEIGHT_BITS 48

void
bloomx_take_legacy_metadata(BloomxHead *head, const BloomxRow *row, const uint8 *notes,
							size_t size)
{
	head->is_legacy = true;
	head->layout.segments = row->entry == (uint32) row->entry ? (uint32) row->entry : 0;
	head->is_copied = size != sizeof(uint64) || bloomx_load32(notes) != row->raw_writer;
}

static void
set_count(BloomxRun *run, int64 count)
{
	run->tally.count = count;
	run->has_negative = count < 0;
}

/* The run gets a count of 1 if it adds its keys, and of -1 if it removes them. */
static void
add_stored_run(BloomxRuns *runs, Oid relid, BloomxRow *row, bool may_be_bits)
{
	size_t size;
	const uint8 *notes = bloomx_take_notes(relid, row, &size);

	if (row->filter == 0 || (notes && size != NOTES_BYTES))
		bloomx_report_damage(relid, "A row has the wrong content for its place.");
	set_count(bloomx_add_run(runs, relid, row, may_be_bits),
			  notes && (notes[AT_FLAGS] & FLAG_REMOVES) ? -1 : 1);
}

/* Adds a run that is only in memory. */
static void
add_made_run(BloomxRuns *runs, BloomxKeyType key_type, const BloomxRoute *sorted,
			 size_t size, int64 count)
{
	BloomxRow row = {0};
	BloomxFilter list;

	if (size == 0)
		return;
	bloomx_make_hash_list(&list, key_type, sorted, size);
	bloomx_set_row_filter(&row, &list);
	set_count(bloomx_add_run(runs, InvalidOid, &row, false), count);
	bloomx_host_free_value(list.bytes);
}

/* The log can have too many runs to weigh, so it becomes two that share no key. */
void
bloomx_read_legacy_log(BloomxHead *head, BloomxScan *scan)
{
	BloomxCounts outcome[2] = {{0}}; /* the added keys, and the removed ones */
	BloomxRuns stored = {0};
	BloomxRow row;

	bloomx_scan_from(scan, BLOOMX_LOG_BUCKET, PG_INT64_MAX);
	while (bloomx_scan_next_visible(scan, &row) && row.bucket == BLOOMX_LOG_BUCKET)
		add_stored_run(&stored, scan->table->relid, &row, false);
	for (int i = 0; i < stored.count; i++)
	{
		bool removes = stored.items[i].has_negative;
		BloomxCounts all = bloomx_sum_runs(&stored.items[i], 1, &(BloomxCounts){0});
		BloomxCounts undecided = bloomx_counts_alloc(all.size, false);

		undecided.common = BLOOMX_ONCE;
		undecided.size =
			bloomx_merge_difference(all.hashes, all.size, outcome[!removes].hashes,
									outcome[!removes].size, undecided.hashes);
		bloomx_counts_absorb(&outcome[removes], &undecided);
		bloomx_counts_free(&all);
	}
	for (int removes = 0; removes <= 1; removes++)
	{
		add_made_run(&head->log.runs, head->layout.key_type, outcome[removes].hashes,
					 outcome[removes].size,
					 (removes ? -1 : 1) * (INT64_C(1) << LOG_WEIGHT_BITS));
		bloomx_counts_free(&outcome[removes]);
	}
}

/* Layout 1 keeps the newer keys of a segment as plain hashes, in rows of other buckets. */
static void
take_plain_hashes(StringInfo routes, Oid relid, BloomxRow *row,
				  const BloomxLayout *layout)
{
	size_t size;
	const uint8 *hashes = bloomx_take_notes(relid, row, &size);

	for (size_t at = 0; at + sizeof(uint64) <= size; at += sizeof(uint64))
	{
		BloomxRoute route = bloomx_route_of(layout, bloomx_load64(hashes + at));

		appendBinaryStringInfo(routes, (const char *) &route, sizeof(route));
	}
}

/* Adds the runs newest first, and says whether there is a base. */
bool
bloomx_read_legacy_segment(BloomxRuns *runs, BloomxScan *scan, const BloomxLayout *layout)
{
	Oid relid = scan->table->relid;
	bool has_base = false;
	StringInfoData routes;
	BloomxRow row;

	initStringInfo(&routes);
	while (!has_base && bloomx_scan_next_visible(scan, &row))
	{
		if (row.bucket != BLOOMX_SEGMENT_BUCKET)
		{
			take_plain_hashes(&routes, relid, &row, layout);
			continue;
		}
		add_made_run(runs, layout->key_type, (BloomxRoute *) routes.data,
					 bloomx_sort_unique((BloomxRoute *) routes.data,
										routes.len / sizeof(BloomxRoute)),
					 1);
		resetStringInfo(&routes);
		has_base = row.entry == 0;
		add_stored_run(runs, relid, &row, has_base && !bloomx_has_whole_hashes(layout));
	}
	pfree(routes.data);
	if (runs->count > LOG_WEIGHT_BITS)
		bloomx_report_damage(relid,
							 psprintf("Segment %d has too many rows.", scan->segment));
	for (int i = 0; i < runs->count; i++)
		runs->items[i].tally.count *= INT64_C(1) << (runs->count - 1 - i);
	return has_base;
}
