/*
 * run.c
 *	  Runs: the rows that hold counts of routes, in the log and in the segments.
 */
#include "postgres.h"

#include "core/host.h"
#include "storage/head.h"

/* A larger run is left as it is, which bounds the memory and the time of one merge. */
#define MAX_MERGED_BYTES ((size_t) 16 * 1024 * 1024)

#define FIRST_RUNS 4

static __attribute__((noreturn)) void
report_mismatch(Oid relid, const BloomxRow *row)
{
	bloomx_report_damage(relid, row->segment == BLOOMX_HEAD
									? "A row of its log does not match its checksum."
									: psprintf("Segment %d does not match its checksum.",
											   row->segment));
}

/* Opens the run in a row, in the current memory context, as the last of an array. */
BloomxRun *
bloomx_add_run(BloomxRuns *runs, Oid relid, const BloomxRow *row, bool may_be_bits)
{
	Datum value = row->filter ? row->filter : row->hashes;

	if ((row->filter == 0) == (row->hashes == 0))
		report_mismatch(relid, row);

	BloomxReader *reader = bloomx_reader_open(value, &row->digest);
	const BloomxFilter *header = bloomx_reader_header(reader);
	bool is_list = bloomx_is_hash_list(header),
		 has_counts = bloomx_is_counted_list(header);

	/* A value that is stored apart is checked against its digest when it is read whole. */
	if (header->digest != row->digest || !(is_list || may_be_bits) ||
		has_counts != (row->hashes != 0) ||
		(has_counts && !bloomx_is_cacheable(value) &&
		 bloomx_check_digest(header) != BLOOMX_OK))
		report_mismatch(relid, row);
	if (runs->count == 0)
		runs->items = palloc(FIRST_RUNS * sizeof(BloomxRun));
	else if (runs->count >= FIRST_RUNS && pg_popcount32(runs->count) == 1)
		runs->items = repalloc(runs->items, 2 * sizeof(BloomxRun) * runs->count);

	BloomxRun *run = &runs->items[runs->count++];

	*run = (BloomxRun){.reader = reader,
					   .tally = BLOOMX_ONCE,
					   .is_uniform =
						   header->counts.tallies <= 1 && header->counts.exceptions == 0,
					   .is_bits = !is_list,
					   .has_negative = header->counts.has_negative,
					   .has_zero = header->counts.has_zero,
					   .is_free = row->state == BLOOMX_ROW_FREE,
					   .bytes = header->size,
					   .hash_count = is_list ? bloomx_hash_count(header) : 0,
					   .entry = row->entry,
					   .checksum = bloomx_checksum(row),
					   .writer = row->writer,
					   .tid = row->tid};
	if (has_counts && run->is_uniform)
		run->tally = bloomx_reader_first_tally(reader);
	return run;
}

/* Shows the visitor the counts of a route that the run is known to have. */
void
bloomx_visit_run(const BloomxRun *run, BloomxRoute route, BloomxTallyVisitor visitor,
				 void *arg)
{
	if (run->is_uniform)
		visitor(run->tally, arg);
	else
		bloomx_reader_tallies(run->reader, route, visitor, arg);
}

/* The sum of runs that are lists and of some sorted counts, in new arrays.  Zeroes stay. */
BloomxCounts
bloomx_sum_runs(const BloomxRun *runs, int count, const BloomxCounts *more)
{
	BloomxCounts sum = bloomx_counts_add(more, &(BloomxCounts){0});

	/* The last runs are the smallest, so this order copies the fewest routes. */
	for (int i = count - 1; i >= 0; i--)
	{
		BloomxFilter list;
		BloomxCounts counts;

		Assert(!runs[i].is_bits);
		bloomx_reader_whole(runs[i].reader, &list);
		if (!bloomx_read_counts(&list, &counts))
			bloomx_check_stored(BLOOMX_BAD_LIST);
		counts.common = runs[i].tally;
		bloomx_counts_absorb(&sum, &counts);
	}
	return sum;
}

/*
 * Chooses the runs to merge with newer ones of the given size: the last, and each before
 * it that is no larger than twice all that follows.  Sizes therefore fall steeply along
 * the array, and a key is rewritten only a few times.
 */
int
bloomx_first_to_merge(const BloomxRun *runs, int count, size_t newer_bytes)
{
	int first = count - 1;
	size_t bytes = newer_bytes + runs[first].bytes;

	Assert(count > 0);
	while (first > 0 && runs[first - 1].bytes <= Min(2 * bytes, MAX_MERGED_BYTES))
		bytes += runs[--first].bytes;
	return first;
}

/* Inserts a run as the work of that command, and returns the row's checksum. */
uint64
bloomx_insert_run(const BloomxTable *table, int32 segment, int64 entry,
				  const BloomxFilter *content, CommandId command)
{
	BloomxRow row = {.segment = segment,
					 .bucket = segment == BLOOMX_HEAD ? BLOOMX_LOG_BUCKET
													  : BLOOMX_SEGMENT_BUCKET,
					 .entry = entry};

	bloomx_set_row_filter(&row, content);
	bloomx_insert_row(table, &row, command);
	return bloomx_checksum(&row);
}

/* The same for sorted counts. */
uint64
bloomx_insert_counts(const BloomxTable *table, int32 segment, int64 entry,
					 BloomxKeyType key_type, const BloomxCounts *counts,
					 CommandId command)
{
	BloomxFilter list;

	bloomx_check_shape_fits((BloomxShape){.n = counts->size});
	bloomx_make_counted_list(&list, key_type, counts);

	uint64 checksum = bloomx_insert_run(table, segment, entry, &list, command);

	bloomx_host_free_value(list.bytes);
	return checksum;
}

/* What is deleted now is the room for a later write of about that size. */
void
bloomx_delete_runs(const BloomxTable *table, const BloomxRun *runs, int count)
{
	size_t bytes = 0;

	for (int i = 0; i < count; i++)
	{
		bytes += runs[i].bytes;
		bloomx_delete_row(table, runs[i].tid);
	}
	bloomx_sweep(table, count, bytes);
}
