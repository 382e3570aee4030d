/*
 * segment.c
 *	  The rows of one segment: a base, and the runs that have come since.
 *
 * The writes to a segment are numbered, and a row's entry has the first and the last of
 * those that it stands for.  A scan skips the numbers between them, so that its cost does
 * not grow with dead rows that an old snapshot keeps in the table.
 */
#include "postgres.h"

#include "access/xact.h"

#include "storage/head.h"

/* Passing a few dead rows costs less than a new descent, and lets the index drop them. */
#define MAX_WRITES_PASSED 16

static inline uint32
first_write(int64 entry)
{
	return (uint32) entry;
}

static inline uint32
last_write(int64 entry)
{
	return (uint32) (entry >> 32);
}

/* Adds the runs newest first, and says whether there is a base. */
static bool
read_runs(BloomxRuns *runs, BloomxScan *scan, bool may_be_bits)
{
	Oid relid = scan->table->relid;
	BloomxRow row;

	while (bloomx_scan_next_visible(scan, &row))
	{
		uint32 first = first_write(row.entry);

		bloomx_add_run(runs, relid, &row, may_be_bits && first == 0);
		if (first == 0)
			return true;
		if (last_write(row.entry) - first > MAX_WRITES_PASSED)
			bloomx_scan_from(scan, BLOOMX_SEGMENT_BUCKET,
							 (int64) ((uint64) first << 32) - 1);
	}
	return false;
}

/* Reads into the current memory context.  False if the base is missing. */
bool
bloomx_try_read_segment(BloomxSegment *segment, const BloomxTable *table,
						const BloomxHead *head, int32 number)
{
	BloomxRuns *runs = &segment->runs;
	BloomxScan scan;

	*segment = (BloomxSegment){.number = number};
	bloomx_scan_begin(&scan, table, number);

	bool has_base = head->is_legacy
						? bloomx_read_legacy_segment(runs, &scan, &head->layout)
						: read_runs(runs, &scan, !bloomx_has_whole_hashes(&head->layout));

	bloomx_scan_end(&scan);
	for (int low = 0, high = runs->count - 1; low < high; low++, high--)
	{
		BloomxRun run = runs->items[low];

		runs->items[low] = runs->items[high];
		runs->items[high] = run;
	}
	return has_base;
}

/* The same, but a missing base is an error. */
void
bloomx_read_segment(BloomxSegment *segment, const BloomxTable *table,
					const BloomxHead *head, int32 number)
{
	if (!bloomx_try_read_segment(segment, table, head, number))
		bloomx_report_damage(table->relid, psprintf("Segment %d is missing.", number));
}

/* How often a segment that has a base has been written. */
uint32
bloomx_writes_to(const BloomxSegment *segment)
{
	return last_write(segment->runs.items[segment->runs.count - 1].entry);
}

/* Deletes the runs from `first` on, and returns the entry of the row that replaces them. */
static int64
delete_from(const BloomxTable *table, BloomxHead *head, const BloomxSegment *segment,
			int first)
{
	const BloomxRun *runs = segment->runs.items;
	int count = segment->runs.count;

	Assert(!head->is_legacy && first <= count);
	if (count == 0)
		return 0;

	uint64 write = (uint64) bloomx_writes_to(segment) + 1;

	if (write > PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("filter table \"%s\" has been written too often",
					   RelationGetRelationName(table->relation)),
				errhint("Call bloom_rebuild()."));
	for (int i = first; i < count; i++)
		head->segment_checksums -= runs[i].checksum;
	bloomx_delete_runs(table, runs + first, count - first);
	return (int64) (write << 32 |
					(first < count ? first_write(runs[first].entry) : write));
}

/*
 * Replaces the runs from `first` on, which may be none or all, by one of sorted counts.
 * The caller holds BLOOMX_LOCK_FOLD, and later writes the head's metadata.
 */
void
bloomx_replace_runs(const BloomxTable *table, BloomxHead *head,
					const BloomxSegment *segment, int first, const BloomxCounts *counts)
{
	int64 entry = delete_from(table, head, segment, first);

	head->segment_checksums +=
		bloomx_insert_counts(table, segment->number, entry, head->layout.key_type, counts,
							 GetCurrentCommandId(true));
}

/* In the same way, replaces all the runs by a base; or with NULL, by nothing. */
void
bloomx_replace_segment(const BloomxTable *table, BloomxHead *head,
					   const BloomxSegment *segment, const BloomxFilter *base)
{
	int64 entry = delete_from(table, head, segment, 0);

	if (base)
		head->segment_checksums += bloomx_insert_run(table, segment->number, entry, base,
													 GetCurrentCommandId(true));
}
