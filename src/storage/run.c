/*
 * run.c
 *	  Runs: the rows that hold counts of routes, in the log and in the segments.
 */
#include "postgres.h"

#include "core/host.h"
#include "miscadmin.h"

#include "contexts.h"
#include "core/sort.h"
#include "storage/head.h"

/* This bounds the memory and the time of one merge. */
#define MAX_MERGED_BYTES ((size_t) 32 * 1024 * 1024)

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
					   .is_apart = VARATT_IS_EXTERNAL(DatumGetPointer(value)),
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

/* Keeps the entries whose leading `bits` are `part`, and frees the others. */
static void
keep_part(BloomxCounts *counts, int bits, uint64 part)
{
	BloomxCounts rest = *counts;

	bloomx_counts_take(&rest,
					   bloomx_lower_bound(rest.hashes, rest.size, part << (64 - bits)));
	if ((part + 1) >> bits == 0)
		rest.size = bloomx_lower_bound(rest.hashes, rest.size, (part + 1) << (64 - bits));
	rest = bloomx_counts_add(&rest, &(BloomxCounts){0});
	bloomx_counts_free(counts);
	*counts = rest;
}

static BloomxCounts
read_counts(const BloomxRun *run, int bits, uint64 part)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext memory = run->is_apart ? bloomx_new_memory("run") : caller;
	BloomxFilter list;
	BloomxCounts counts;

	Assert(!run->is_bits);
	MemoryContextSwitchTo(memory);
	bloomx_reader_whole(run->reader, &list);
	MemoryContextSwitchTo(caller);
	if (!bloomx_read_counts(&list, &counts))
		bloomx_check_stored(BLOOMX_BAD_LIST);
	counts.common = run->tally;
	if (memory != caller)
		MemoryContextDelete(memory);
	if (bits > 0)
		keep_part(&counts, bits, part);
	return counts;
}

/*
 * The sum of runs that are lists, for the routes whose leading `bits` are `part`, in new
 * arrays.  Zeroes stay.  The runs are halved by size, which copies the fewest routes.
 */
BloomxCounts
bloomx_sum_part(const BloomxRun *runs, int count, int bits, uint64 part)
{
	size_t rest = 0, first_half = 0;
	int middle = 0;

	if (count <= 1)
		return count == 1 ? read_counts(runs, bits, part) : (BloomxCounts){0};
	check_stack_depth();
	for (int i = 0; i < count; i++)
		rest += runs[i].bytes;
	for (; middle < count - 1 && 2 * first_half < rest; middle++)
		first_half += runs[middle].bytes;

	BloomxCounts sum = bloomx_sum_part(runs, middle, bits, part);
	BloomxCounts others = bloomx_sum_part(runs + middle, count - middle, bits, part);

	bloomx_counts_absorb(&sum, &others);
	return sum;
}

/* The same for all routes, and with some sorted counts.  The last runs are the smallest. */
BloomxCounts
bloomx_sum_runs(const BloomxRun *runs, int count, const BloomxCounts *more)
{
	int first = Min(count, 1);
	BloomxCounts sum = bloomx_counts_add(more, &(BloomxCounts){0});
	BloomxCounts next = bloomx_sum_part(runs + first, count - first, 0, 0);

	bloomx_counts_absorb(&sum, &next);
	next = bloomx_sum_part(runs, first, 0, 0);
	bloomx_counts_absorb(&sum, &next);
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
	while (first > 0 && runs[first - 1].bytes <= 2 * bytes &&
		   runs[first - 1].bytes + bytes <= MAX_MERGED_BYTES)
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
