/*
 * fold.c
 *	  Moving counts into the segments.  All of this needs BLOOMX_LOCK_FOLD.
 *
 * A segment gets its share of the changes as one more run.  Only when its runs have grown
 * to a fair part of its base is the base rewritten.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "core/sizing.h"
#include "upkeep/upkeep.h"

/* Every probe for an absent key asks all the runs of its segment. */
#define MAX_RUNS_BESIDE_BASE 2
#define MAX_RUNS_WHILE_HELD 8

/* A base is rewritten when the other runs reach this share of its size, on average. */
#define REWRITE_SHARE 0.125
#define REWRITE_SHARE_WHILE_HELD 1.0
#define REWRITE_SHARE_OF_OWN 16.0

/* Each base gets its own limit within so much of that, or one fold would find all due. */
#define REWRITE_SPREAD 0.6

/*
 * A fold needs room for the old and the new version of all that it rewrites.  So a base
 * waits for its turn, which comes once in so many folds, unless it is far past its limit.
 */
#define FOLDS_BETWEEN_TURNS 8
#define OVERDUE_FACTOR 4

/* A fold goes through the log once for each so many hashes, which bounds its memory. */
#define HASHES_PER_PASS ((size_t) 4 * 1024 * 1024)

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
		if (bloomx_is_unseen(head->log.runs.items[i].writer, GetTransactionSnapshot()))
			return true;
	return head->has_metadata && bloomx_is_unseen(head->writer, GetTransactionSnapshot());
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

/* False if the base reports all the routes already.  Scrambles them. */
bool
bloomx_add_to_bits(BloomxFilter *result, const BloomxLayout *layout, BloomxReader *base,
				   BloomxCounts *routes)
{
	bloomx_routes_to_hashes(layout, routes->hashes, routes->size);
	if (!bloomx_add_to_stored(result, base, layout->key_type, routes->hashes,
							  routes->size, layout->segments))
		return false;
	if (bloomx_capacity(result) > layout->shape.n)
		bloomx_check_collisions((double) bloomx_capacity(result) * layout->segments,
								layout->shape.p);
	return true;
}

/* The runs from `first` on, with more counts.  Bloom bits only gain keys, and need none. */
static BloomxCounts
sum_from(const BloomxLayout *layout, const BloomxSegment *segment, int first,
		 const BloomxCounts *more, const BloomxLiveSet *live)
{
	BloomxCounts sum =
		bloomx_sum_runs(segment->runs.items + first, segment->runs.count - first, more);

	if (bloomx_has_whole_hashes(layout))
		bloomx_counts_prune(&sum, live);
	else
		bloomx_counts_keep_present(&sum, live);
	return sum;
}

/* Adds sorted counts to a segment, and leaves it in one piece. */
void
bloomx_rewrite_segment(const BloomxTable *table, BloomxHead *head,
					   const BloomxSegment *segment, const BloomxCounts *more,
					   const BloomxLiveSet *live)
{
	bool is_whole = bloomx_has_whole_hashes(&head->layout);
	BloomxCounts sum = sum_from(&head->layout, segment, is_whole ? 0 : 1, more, live);
	BloomxFilter base;

	if (is_whole)
		bloomx_replace_runs(table, head, segment, 0, &sum);
	else if (bloomx_add_to_bits(&base, &head->layout, segment->runs.items[0].reader,
								&sum))
		bloomx_replace_segment(table, head, segment, &base);
	else if (segment->runs.count > 1)
		bloomx_replace_runs(table, head, segment, 1, &(BloomxCounts){0});
}

static bool
rewrite_is_due(const BloomxLayout *layout, const BloomxSegment *segment, size_t bytes,
			   bool is_held)
{
	const BloomxRun *runs = segment->runs.items;
	uint64 version = bloomx_reader_header(runs[0].reader)->digest + segment->number;
	double offset = 2 * (double) bloomx_mix(version) / BLOOMX_HASH_VALUES - 1;
	double share = is_held ? REWRITE_SHARE_WHILE_HELD : REWRITE_SHARE;

	if ((bloomx_writes_to(segment) + segment->number) % FOLDS_BETWEEN_TURNS != 0 &&
		!is_held)
		share *= OVERDUE_FACTOR;

	/* A base that we have just written, as in a split, would take its space twice. */
	if (TransactionIdIsCurrentTransactionId(runs[0].writer))
		share = REWRITE_SHARE_OF_OWN;

	/* An empty base of Bloom bits takes its full size at the first rewrite. */
	size_t base_bytes = Max(runs[0].bytes, bloomx_estimate_bytes(layout->shape));

	/* A removed key wastes its place in the base as well. */
	for (int i = 1; i < segment->runs.count; i++)
		bytes += runs[i].bytes * (runs[i].has_negative ? 2 : 1);
	return (double) bytes >= (double) base_bytes * share * (1 + REWRITE_SPREAD * offset);
}

/* `is_held` says that the space of dead rows cannot be reused. */
static void
change_segment(const BloomxTable *table, BloomxHead *head, const BloomxSegment *segment,
			   const BloomxCounts *changes, const BloomxLiveSet *live, bool is_held)
{
	size_t bytes = changes->size * BLOOMX_BYTES_PER_HASH;
	int first = segment->runs.count;

	if (rewrite_is_due(&head->layout, segment, bytes, is_held))
	{
		bloomx_rewrite_segment(table, head, segment, changes, live);
		return;
	}
	if (first > (is_held ? MAX_RUNS_WHILE_HELD : MAX_RUNS_BESIDE_BASE))
		first = 1 + bloomx_first_to_merge(segment->runs.items + 1, first - 1, bytes);

	BloomxCounts sum = sum_from(&head->layout, segment, first, changes, live);

	bloomx_replace_runs(table, head, segment, first, &sum);
}

/* About how many keys a segment of whole hashes has. */
static double
keys_in(const BloomxSegment *segment)
{
	double keys = (double) segment->runs.items[0].hash_count;

	for (int i = 1; i < segment->runs.count; i++)
	{
		const BloomxRun *run = &segment->runs.items[i];

		if (!run->has_negative)
			keys += (double) run->hash_count;
		else if (run->is_uniform)
			keys -= (double) run->hash_count;
	}
	return keys;
}

/* Writes the segments that are that node of the layout, or below it, from sorted counts. */
static void
write_leaves(const BloomxTable *table, BloomxHead *head, int32 node, BloomxCounts *counts)
{
	if (node < bloomx_first_segment(&head->layout))
	{
		write_leaves(table, head, 2 * node, counts);
		write_leaves(table, head, 2 * node + 1, counts);
		return;
	}

	BloomxCounts share = bloomx_take_share(counts, &head->layout, node);

	bloomx_replace_runs(table, head, &(BloomxSegment){.number = node}, 0, &share);
}

/*
 * Splits segments of whole hashes until the table has enough for its keys and so many
 * more.  The next one to be split stands for them all, so the splits come evenly spaced.
 * The table is left with a snapshot that sees them, and the caller writes new metadata.
 */
void
bloomx_split_segments(BloomxTable *table, BloomxHead *head, uint64 more_keys)
{
	uint32 before = head->layout.segments;
	BloomxSegment segment;

	bloomx_table_refresh(table);
	if (!bloomx_has_whole_hashes(&head->layout))
		return;

	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("split"));

	bloomx_read_segment(&segment, table, head, (int32) before);

	double keys = ldexp(Max(keys_in(&segment), 0), bloomx_segment_depth((int32) before));

	head->layout.segments = Max(before, bloomx_segments_for((uint64) keys + more_keys));
	for (uint32 number = before; number < Min(2 * before, head->layout.segments);
		 number++)
	{
		MemoryContextReset(CurrentMemoryContext);
		bloomx_read_segment(&segment, table, head, (int32) number);

		BloomxCounts sum = sum_from(&head->layout, &segment, 0, &(BloomxCounts){0}, NULL);

		bloomx_replace_segment(table, head, &segment, NULL);
		write_leaves(table, head, (int32) number, &sum);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	bloomx_table_refresh(table);
}

/*
 * The partition numbers that may still count: those of the stamps whose tables exist.  A
 * stamp commits no later than the first count with its number, and a number that has
 * lost its stamp is never used again.  The snapshot must be no older than the counts.
 */
static BloomxLiveSet
stamped_numbers(const BloomxTable *table)
{
	StringInfoData numbers;
	BloomxScan scan;
	BloomxRow row;

	initStringInfo(&numbers);
	bloomx_scan_begin(&scan, table, BLOOMX_STAMPS);
	while (bloomx_scan_next(&scan, &row))
		if (row.state == BLOOMX_ROW_UNSEEN || bloomx_table_exists((Oid) row.bucket))
			appendBinaryStringInfo(&numbers, (const char *) &row.entry,
								   sizeof(row.entry));
	bloomx_scan_end(&scan);
	return (BloomxLiveSet){bloomx_sort_unique((uint64_t *) numbers.data,
											  numbers.len / sizeof(uint64)),
						   (uint64_t *) numbers.data};
}

/* By how many keys sorted counts would make the table grow, at most. */
static uint64
growth_by(const BloomxCounts *changes)
{
	int64 growth = 0;

	for (size_t i = 0; i < changes->size; i++)
		growth += bloomx_tally_at(changes, i).count > 0 ? 1 : -1;
	return Max(growth, 0);
}

static void
change_segments(const BloomxTable *table, BloomxHead *head, BloomxCounts changes,
				const BloomxLiveSet *live, bool is_held)
{
	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("fold"));

	while (changes.size > 0)
	{
		int32 number = bloomx_segment_of(&head->layout, changes.hashes[0]);
		BloomxCounts share = bloomx_take_share(&changes, &head->layout, number);
		BloomxSegment segment;

		bloomx_read_segment(&segment, table, head, number);
		change_segment(table, head, &segment, &share, live, is_held);
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/*
 * Adds runs that we have deleted from the log, and replaces the metadata.  Each pass takes
 * one range of routes, so that a segment is written once however large the log is.
 */
void
bloomx_fold(BloomxTable *table, BloomxHead *head, const BloomxRuns *runs)
{
	bool is_held = bloomx_space_is_held(table, head);
	BloomxLiveSet live = stamped_numbers(table);
	size_t hashes = 0;

	for (int i = 0; i < runs->count; i++)
		hashes += runs->items[i].hash_count;

	int bits = (int) pg_ceil_log2_64(hashes / HASHES_PER_PASS + 1);

	for (uint64 part = 0; part >> bits == 0; part++)
	{
		BloomxCounts changes = bloomx_sum_part(runs->items, runs->count, bits, part);

		bloomx_counts_prune(&changes, &live);

		/* The new bases of a split would not be rewritten, and so would keep removed keys. */
		if (part == 0 && growth_by(&changes) > 0)
			bloomx_split_segments(table, head, growth_by(&changes) << bits);
		change_segments(table, head, changes, &live, is_held);
		bloomx_counts_free(&changes);

		/* The next range may start within the last segment. */
		bloomx_table_refresh(table);
	}
	bloomx_write_metadata(table, head);
}
