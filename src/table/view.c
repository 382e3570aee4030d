/*
 * view.c
 *	  A filter table's rows as one snapshot sees them, ready to be probed.
 *
 * The head is read anew for each snapshot.  A segment is read when a key first needs it,
 * and is kept for later snapshots that see the same metadata row.  Readers take no row
 * locks and write nothing, and so work on a standby.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/view.h"

#define MAX_RUNS_AT_ONCE 32

/*
 * A segment with its runs in the order in which they are asked.  Those that can lower a
 * sum lead, so that after them any sum above zero is the answer.  Then comes the base,
 * which has the most keys.
 */
typedef struct BloomxProbedSegment
{
	BloomxRuns runs;
	int negative_runs;
} Segment;

/* Keys whose sums are not yet complete. */
typedef struct Undecided
{
	size_t count;
	BloomxRoute routes[BLOOMX_VIEW_STEP];
	uint16 places[BLOOMX_VIEW_STEP]; /* among the caller's keys */
} Undecided;

/* Makes the view use all that has committed by now, and our own work before `command`. */
void
bloomx_view_use_latest(BloomxView *view, Oid relid, CommandId command)
{
	bloomx_view_release(view);
	view->snapshot = view->latest =
		bloomx_latest_snapshot(relid, TopTransactionResourceOwner);
	view->latest->curcid = command;
}

static void
forget_segments(BloomxView *view)
{
	view->segments = NULL;
	if (view->segment_memory)
		MemoryContextReset(view->segment_memory);
}

/* Reads the head under view->snapshot.  The view's memory becomes part of `memory`. */
void
bloomx_view_read(BloomxView *view, const BloomxTable *table, BloomxHeadScope scope,
				 MemoryContext memory)
{
	BloomxHead before = view->head;
	Segment **segments = view->segments;

	if (view->head_memory == NULL)
	{
		view->segment_memory =
			AllocSetContextCreate(memory, "bloomx segments", ALLOCSET_SMALL_SIZES);
		view->head_memory =
			AllocSetContextCreate(memory, "bloomx head", ALLOCSET_DEFAULT_SIZES);
	}

	/* An error must leave nothing that a later call would trust. */
	view->relid = RelationGetRelid(table->relation);
	view->viewpoint.statement = 0;
	view->reading++;
	view->prefilter.is_complete = false;
	view->segments = NULL;
	MemoryContextReset(view->head_memory);

	MemoryContext caller = MemoryContextSwitchTo(view->head_memory);

	bloomx_read_head(&view->head, table, view->snapshot, scope);
	MemoryContextSwitchTo(caller);
	if (segments && view->head.has_metadata && !view->head.is_copied &&
		view->head.writer == before.writer &&
		ItemPointerEquals(&view->head.tid, &before.tid))
		view->segments = segments;
	else
		forget_segments(view);
}

/* Replaces a copy of the live partitions.  Their version is 0 only if all are live. */
void
bloomx_copy_liveness(BloomxLiveness *copy, const BloomxLiveness *live,
					 MemoryContext memory)
{
	Assert((live->set == NULL) == (live->version == 0));
	if (copy->version == live->version)
		return;
	if (copy->set)
		pfree(unconstify(BloomxLiveSet *, copy->set));
	*copy = (BloomxLiveness){0};
	if (live->set == NULL)
		return;

	size_t size = live->set->size;
	BloomxLiveSet *set =
		MemoryContextAlloc(memory,
						   sizeof(BloomxLiveSet) + size * (sizeof(uint64) + sizeof(Oid)));
	uint64_t *numbers = memcpy(set + 1, live->set->sorted, size * sizeof(uint64));

	*set = (BloomxLiveSet){size, numbers};
	*copy = (BloomxLiveness){set, live->version,
							 memcpy(numbers + size, live->tables, size * sizeof(Oid))};
}

/* Opens `table` if it is not open yet. */
static pg_noinline const Segment *
read_segment(BloomxView *view, BloomxTable *table, int32 number)
{
	MemoryContext caller = MemoryContextSwitchTo(view->segment_memory);
	Segment *segment = palloc0(sizeof(Segment));
	BloomxSegment stored;

	if (table->relation == NULL)
		bloomx_table_open(table, view->relid, AccessShareLock);
	bloomx_read_segment(&stored, table, view->snapshot, &view->head, number);
	segment->runs = stored.runs;
	for (int i = 0; i < stored.runs.count; i++)
	{
		BloomxRun run = stored.runs.items[i];
		BloomxRun *place = &stored.runs.items[segment->negative_runs];

		if (!run.has_negative)
			continue;
		memmove(place + 1, place, (i - segment->negative_runs++) * sizeof(BloomxRun));
		*place = run;
	}
	MemoryContextSwitchTo(caller);
	return view->segments[number - bloomx_first_segment(&view->head.layout)] = segment;
}

static void
find_segments(BloomxView *view, const BloomxRoute *routes, size_t count,
			  const Segment **segments)
{
	const BloomxLayout *layout = &view->head.layout;
	BloomxTable table = {0};

	if (unlikely(view->segments == NULL))
		view->segments = MemoryContextAllocZero(view->segment_memory,
												layout->segments * sizeof(Segment *));
	for (size_t i = 0; i < count; i++)
	{
		int32 number = bloomx_segment_of(layout, routes[i]);

		segments[i] = view->segments[number - bloomx_first_segment(layout)];
		if (unlikely(segments[i] == NULL))
			segments[i] = read_segment(view, &table, number);
	}
	if (table.relation)
		bloomx_table_close(&table);
}

static inline bool
has_prefilter(BloomxView *view, size_t probes)
{
	return view->prefilter.is_complete ||
		   bloomx_prefilter_try(&view->prefilter, &view->head.log.runs, probes,
								view->head_memory->parent);
}

static inline void
add_key(Undecided *keys, BloomxRoute route, size_t place, bool is_wanted)
{
	keys->routes[keys->count] = route;
	keys->places[keys->count] = (uint16) place;
	keys->count += is_wanted;
}

/*
 * What a run adds to a route's sum.  Reading a count takes a second search, which is
 * spared if it is enough to know that the count is above zero.
 */
static inline int64
count_in(const BloomxView *view, const BloomxRun *run, BloomxRoute route, bool is_hit,
		 bool any_will_do)
{
	if (likely(run->is_uniform && run->tally.partition == BLOOMX_NO_PARTITION))
		return run->tally.count * is_hit;
	if (!is_hit || (any_will_do && view->live.set == NULL && !run->has_zero))
		return is_hit;
	return bloomx_count_in_run(run, route, view->live.set);
}

static void
ask_log(const BloomxView *view, const Undecided *keys, int64 *sums)
{
	const BloomxRuns *log = &view->head.log.runs;
	bool hits[BLOOMX_VIEW_STEP];

	for (int run = 0; run < log->count && keys->count > 0; run++)
	{
		bloomx_probe(log->items[run].reader, keys->routes, keys->count, hits);
		if (!memchr(hits, true, keys->count))
			continue;
		for (size_t i = 0; i < keys->count; i++)
			sums[keys->places[i]] +=
				count_in(view, &log->items[run], keys->routes[i], hits[i], false);
	}
}

/* Each round asks one run of every key's segment, so that their cache misses overlap. */
static void
ask_segments(BloomxView *view, Undecided *keys, BloomxPrecision precision, int64 *sums)
{
	const Segment *segments[BLOOMX_VIEW_STEP];
	BloomxReader *readers[BLOOMX_VIEW_STEP];
	uint64_t words[BLOOMX_VIEW_STEP];
	bool hits[BLOOMX_VIEW_STEP];
	bool may_stop = precision == BLOOMX_SIGN_ONLY;

	find_segments(view, keys->routes, keys->count, segments);
	for (int round = 0; keys->count > 0; round++)
	{
		size_t kept = 0;

		for (size_t i = 0; i < keys->count; i++)
		{
			const BloomxRun *run = &segments[i]->runs.items[round];

			readers[i] = run->reader;
			words[i] = run->is_bits ? bloomx_hash_of(&view->head.layout, keys->routes[i])
									: keys->routes[i];
		}
		bloomx_probe_pairs(readers, words, keys->count, hits);
		for (size_t i = 0; i < keys->count; i++)
		{
			const Segment *segment = segments[i];
			int64 sum = sums[keys->places[i]];

			sum += count_in(view, &segment->runs.items[round], keys->routes[i], hits[i],
							may_stop && sum >= 0 && round >= segment->negative_runs);
			sums[keys->places[i]] = sum;
			keys->routes[kept] = keys->routes[i];
			keys->places[kept] = keys->places[i];
			segments[kept] = segment;
			kept += (round + 1 < segment->runs.count) &
					!(may_stop & (sum > 0) & (round + 1 >= segment->negative_runs));
		}
		keys->count = kept;
	}
}

/* A single key asks all its runs at once instead.  False if there are too many. */
static bool
ask_all_runs(BloomxView *view, uint64_t hash, int64 *sum)
{
	BloomxRoute route = bloomx_route_of(&view->head.layout, hash);
	const BloomxRuns *log = &view->head.log.runs;
	const BloomxRun *runs[MAX_RUNS_AT_ONCE];
	BloomxReader *readers[MAX_RUNS_AT_ONCE];
	uint64_t words[MAX_RUNS_AT_ONCE];
	bool hits[MAX_RUNS_AT_ONCE];
	const Segment *segment;

	find_segments(view, &route, 1, &segment);

	bool skips_log =
		has_prefilter(view, 1) && !bloomx_prefilter_may_have(&view->prefilter, route);
	int count = segment->runs.count + (skips_log ? 0 : log->count);

	if (count > MAX_RUNS_AT_ONCE)
		return false;
	for (int i = 0; i < count; i++)
	{
		runs[i] = i < segment->runs.count ? &segment->runs.items[i]
										  : &log->items[i - segment->runs.count];
		readers[i] = runs[i]->reader;
		words[i] = runs[i]->is_bits ? hash : route;
	}
	bloomx_probe_pairs(readers, words, count, hits);
	for (int i = 0; i < count; i++)
		*sum += count_in(view, runs[i], route, hits[i], false);
	return true;
}

static inline void
add_counts(BloomxView *view, const uint64_t *hashes, size_t count,
		   BloomxPrecision precision, int64 *sums)
{
	Assert(count <= BLOOMX_VIEW_STEP);
	if (!view->head.has_metadata || count == 0 ||
		(count == 1 && ask_all_runs(view, *hashes, sums)))
		return;

	bool uses_prefilter = has_prefilter(view, count);
	Undecided for_log, for_segments;

	for_log.count = for_segments.count = 0;
	for (size_t i = 0; i < count; i++)
	{
		BloomxRoute route = bloomx_route_of(&view->head.layout, hashes[i]);

		add_key(&for_log, route, i,
				!uses_prefilter || bloomx_prefilter_may_have(&view->prefilter, route));
		add_key(&for_segments, route, i, true);
	}
	ask_log(view, &for_log, sums);
	ask_segments(view, &for_segments, precision, sums);
}

/* A key can need storage for several runs, so in a batch this may count some too many. */
static inline void
note_keys(BloomxView *view, size_t count, uint64 in_place_before)
{
	view->keys_asked += (int64) count;
	view->keys_in_place += (int64) Min(count, bloomx_probes_in_place - in_place_before);
}

/* Adds to sums[i] the live counts that the visible rows have for hashes[i]. */
void
bloomx_view_add_counts(BloomxView *view, const uint64_t *hashes, size_t count,
					   BloomxPrecision precision, int64 *sums)
{
	uint64 in_place = bloomx_probes_in_place;

	add_counts(view, hashes, count, precision, sums);
	note_keys(view, count, in_place);
}

static void
visit_runs(const BloomxRuns *runs, BloomxRoute route, BloomxTallyVisitor visitor,
		   void *arg)
{
	for (int i = 0; i < runs->count; i++)
	{
		const BloomxRun *run = &runs->items[i];
		bool is_hit;

		bloomx_probe(run->reader, &route, 1, &is_hit);
		if (is_hit && run->is_uniform)
			visitor(run->tally, arg);
		else if (is_hit)
			bloomx_reader_tallies(run->reader, route, visitor, arg);
	}
}

/*
 * Shows the visitor each count, live or not, that the visible rows have for a whole hash.
 */
void
bloomx_view_visit(BloomxView *view, uint64_t hash, BloomxTallyVisitor visitor, void *arg)
{
	uint64 in_place = bloomx_probes_in_place;
	const Segment *segment;

	if (!view->head.has_metadata)
		return;
	Assert(bloomx_has_whole_hashes(&view->head.layout));
	find_segments(view, &hash, 1, &segment);
	visit_runs(&view->head.log.runs, hash, visitor, arg);
	visit_runs(&segment->runs, hash, visitor, arg);
	note_keys(view, 1, in_place);
}

/* Lets go of the snapshot.  What was read of the segments stays. */
void
bloomx_view_release(BloomxView *view)
{
	if (view->latest)
		UnregisterSnapshotFromOwner(view->latest, TopTransactionResourceOwner);
	bloomx_view_end_transaction(view);
}

/* After a rollback the server releases the snapshot itself. */
void
bloomx_view_end_transaction(BloomxView *view)
{
	view->snapshot = view->latest = NULL;
	view->viewpoint.statement = 0;
}

/* Forgets everything, since the rows may have moved. */
void
bloomx_view_clear(BloomxView *view)
{
	bloomx_view_release(view);
	forget_segments(view);
}
