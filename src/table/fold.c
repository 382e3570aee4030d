/*
 * fold.c
 *	  Moving changes into the segments.  All of this needs BLOOMX_LOCK_FOLD.
 *
 * A segment gets its share of the changes as one more run.  Only when its runs have
 * grown to a fair part of its base is the base rewritten.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "core/sizing.h"
#include "table/fold.h"
#include "value/errors.h"

/* One fold takes no more of the log than this, which bounds its memory. */
#define MAX_FOLD_HASHES ((size_t) 6 * 1024 * 1024)

/* Every probe for an absent key asks all the runs of its segment. */
#define MAX_RUNS_BESIDE_BASE 3
#define MAX_RUNS_WHILE_HELD 8

/* A base is rewritten when the other runs reach this share of its size, on average. */
#define REWRITE_SHARE 0.125
#define REWRITE_SHARE_WHILE_HELD 1.0

/* Each base gets its own limit within so much of that, or one fold would find all due. */
#define REWRITE_SPREAD 0.6

/* The average for a segment of whole hashes, which then takes about 1.5 MB. */
#define KEYS_PER_SEGMENT 300000

/* A run's size for each hash, near enough for these choices. */
#define BYTES_PER_HASH 6

/* How many runs, from the oldest on, one fold takes. */
static int
runs_to_fold(const BloomxChain *log)
{
	size_t hashes = 0;
	int count = 0;

	while (count < log->count && log->runs[count].is_free && hashes < MAX_FOLD_HASHES)
		hashes += log->runs[count++].hash_count;
	return count;
}

/* Did bloomx_take_log() leave free runs of this head only because of their size? */
bool
bloomx_log_exceeds_one_fold(const BloomxHead *head)
{
	int count = runs_to_fold(&head->log);

	return count < head->log.count && head->log.runs[count].is_free;
}

/*
 * Removes the oldest runs from the log, and returns their outcome.  Each stretch of them
 * leaves an empty run, by which scans skip the dead rows.  Needs BLOOMX_LOCK_MERGE.
 */
BloomxChanges
bloomx_take_log(const BloomxTable *table, const BloomxHead *head)
{
	const BloomxChain *log = &head->log;
	int count = runs_to_fold(log);
	BloomxChanges nothing = {0};
	BloomxChanges changes = bloomx_changes_of(log->runs, count, &nothing);

	for (int first = 0, end = 1; first < count; end++)
		if (end == count || log->runs[end].follows_gap)
		{
			bloomx_replace_runs(table, log, first, end, head->layout.key_type, &nothing);
			first = end;
		}
	return changes;
}

/* False if the base reports all the keys already.  Scrambles them. */
static bool
add_to_bits(BloomxFilter *result, const BloomxLayout *layout, const BloomxRun *base,
			BloomxChanges *changes)
{
	Assert(changes->removed_count == 0);
	bloomx_routes_to_hashes(layout, changes->added, changes->added_count);
	if (!bloomx_add_to_stored(result, base->reader, layout->key_type, changes->added,
							  changes->added_count, layout->segments))
		return false;
	if (bloomx_capacity(result) > layout->shape.n)
		bloomx_check_collisions((double) bloomx_capacity(result) * layout->segments,
								layout->shape.p);
	return true;
}

static void
write_list(const BloomxTable *table, const BloomxLayout *layout, const BloomxChain *chain,
		   const BloomxRoute *sorted, size_t count)
{
	BloomxFilter base;

	bloomx_check_shape_fits((BloomxShape){.n = count});
	bloomx_make_hash_list(&base, layout->key_type, sorted, count);
	bloomx_replace_segment(table, chain, &base);
}

static void
rewrite_base(const BloomxTable *table, const BloomxLayout *layout,
			 const BloomxChain *chain, const BloomxChanges *newer)
{
	if (bloomx_has_whole_hashes(layout))
	{
		BloomxChanges all = bloomx_changes_of(chain->runs, chain->count, newer);

		write_list(table, layout, chain, all.added, all.added_count);
		return;
	}

	BloomxChanges changes = bloomx_changes_of(chain->runs + 1, chain->count - 1, newer);
	BloomxFilter base;

	if (add_to_bits(&base, layout, &chain->runs[0], &changes))
		bloomx_replace_segment(table, chain, &base);
	else if (chain->count > 1)
		bloomx_replace_runs(table, chain, 1, chain->count, layout->key_type,
							&(BloomxChanges){0});
}

static bool
rewrite_is_due(const BloomxLayout *layout, const BloomxChain *chain, size_t bytes,
			   BloomxRewrite rewrite)
{
	uint64 version = bloomx_reader_header(chain->runs[0].reader)->digest + chain->segment;
	double offset = 2 * (double) bloomx_mix(version) / BLOOMX_HASH_VALUES - 1;
	double share =
		rewrite == BLOOMX_REWRITE_RARELY ? REWRITE_SHARE_WHILE_HELD : REWRITE_SHARE;

	/* An empty base of Bloom bits takes its full size at the first rewrite. */
	size_t base_bytes = Max(chain->runs[0].bytes, bloomx_estimate_bytes(layout->shape));

	/* A removed key wastes its place in the base as well. */
	for (int i = 1; i < chain->count; i++)
		bytes += chain->runs[i].bytes * (chain->runs[i].removes ? 2 : 1);
	return rewrite == BLOOMX_REWRITE_ALWAYS ||
		   (double) bytes >= (double) base_bytes * share * (1 + REWRITE_SPREAD * offset);
}

static void
change_segment(const BloomxTable *table, const BloomxLayout *layout, BloomxChain *chain,
			   const BloomxChanges *changes, BloomxRewrite rewrite)
{
	size_t bytes = bloomx_change_count(changes) * BYTES_PER_HASH;
	int others = chain->count - 1;

	if (rewrite_is_due(layout, chain, bytes, rewrite))
		rewrite_base(table, layout, chain, changes);
	else if (chain->bucket_rows != NIL ||
			 others >= (rewrite == BLOOMX_REWRITE_RARELY ? MAX_RUNS_WHILE_HELD
														 : MAX_RUNS_BESIDE_BASE))
	{
		int first = 1 + bloomx_first_to_merge(chain->runs + 1, others, bytes);
		BloomxChanges merged =
			bloomx_changes_of(chain->runs + first, chain->count - first, changes);

		bloomx_replace_runs(table, chain, first, chain->count, layout->key_type, &merged);
	}
	else if (bytes > 0)
		bloomx_append_changes(table, chain, layout->key_type, changes,
							  GetCurrentCommandId(true));
}

static int32
next_segment(const BloomxChanges *changes, const BloomxLayout *layout)
{
	return bloomx_segment_of(layout, Min(changes->added_count > 0 ? changes->added[0]
																  : UINT64_MAX,
										 changes->removed_count > 0 ? changes->removed[0]
																	: UINT64_MAX));
}

/*
 * Applies changes, and may scramble their arrays.  In layout 1 it visits every segment,
 * and leaves none with a log of that layout.  The caller then writes new metadata.
 */
void
bloomx_change_segments(const BloomxTable *table, const BloomxLayout *layout,
					   BloomxChanges changes, BloomxRewrite rewrite)
{
	bool visits_all = layout->version < BLOOMX_LAYOUT_VERSION;
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx fold",
												 ALLOCSET_DEFAULT_SIZES);

	CommandCounterIncrement();

	Snapshot latest =
		bloomx_latest_snapshot(RelationGetRelid(table->relation), CurrentResourceOwner);
	MemoryContext caller = MemoryContextSwitchTo(memory);

	for (uint32 visited = 0;
		 visits_all ? visited < layout->segments : bloomx_change_count(&changes) > 0;
		 visited++)
	{
		int32 segment = visits_all ? (int32) visited : next_segment(&changes, layout);
		BloomxChanges share = bloomx_take_share(&changes, layout, segment);
		BloomxChain chain;

		bloomx_read_segment(&chain, table, latest, layout, segment);
		change_segment(table, layout, &chain, &share, rewrite);
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
	UnregisterSnapshot(latest);
}

static double
keys_in(const BloomxChain *chain)
{
	double keys = 0;

	for (int i = 0; i < chain->count; i++)
		keys +=
			(chain->runs[i].removes ? -1.0 : 1.0) * (double) chain->runs[i].hash_count;
	return keys;
}

/* Replaces the first segment by its two halves, and counts the new one in the layout. */
static void
split(const BloomxTable *table, BloomxLayout *layout, const BloomxChain *chain)
{
	BloomxChanges keys =
		bloomx_changes_of(chain->runs, chain->count, &(BloomxChanges){0});

	bloomx_replace_segment(table, chain, NULL);
	layout->segments++;
	for (int32 half = 2 * chain->segment; half <= 2 * chain->segment + 1; half++)
	{
		BloomxChanges share = bloomx_take_share(&keys, layout, half);

		write_list(table, layout, &(BloomxChain){.segment = half}, share.added,
				   share.added_count);
	}
}

/*
 * Splits segments of whole hashes until the table has enough for its keys and so many
 * more.  The next one to be split stands for them all, so the splits come evenly spaced.
 * The caller then writes new metadata.
 */
void
bloomx_split_segments(const BloomxTable *table, BloomxLayout *layout, uint64 more_keys)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx split",
												 ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	bool is_due = bloomx_has_whole_hashes(layout);

	while (is_due && layout->segments < BLOOMX_MAX_SEGMENTS)
	{
		int32 segment = bloomx_first_segment(layout);
		BloomxChain chain;

		CommandCounterIncrement();

		Snapshot latest = bloomx_latest_snapshot(RelationGetRelid(table->relation),
												 CurrentResourceOwner);

		bloomx_read_segment(&chain, table, latest, layout, segment);
		is_due =
			ldexp(keys_in(&chain), bloomx_segment_depth(segment)) + (double) more_keys >
			(double) layout->segments * KEYS_PER_SEGMENT;
		if (is_due)
			split(table, layout, &chain);
		UnregisterSnapshot(latest);
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
}

/* Applies what bloomx_take_log() gave, and replaces the metadata. */
void
bloomx_fold(const BloomxTable *table, const BloomxHead *head,
			const BloomxChanges *changes)
{
	BloomxLayout layout = head->layout;

	bloomx_split_segments(table, &layout, changes->added_count);
	bloomx_change_segments(table, &layout, *changes,
						   bloomx_space_is_held(table, head) ? BLOOMX_REWRITE_RARELY
															 : BLOOMX_REWRITE_WHEN_DUE);
	layout.version = BLOOMX_LAYOUT_VERSION;
	bloomx_write_metadata(table, head, &layout);
}
