/*
 * contents.c
 *	  A filter table's rows as one snapshot sees them, ready to be probed.
 *
 * A segment is read when a key first needs it, and is kept for all snapshots that see the
 * same metadata row.  Readers take no row locks and write nothing, and so work on a
 * standby.
 */
#include "postgres.h"

#include "access/xact.h"

#include "storage/contents.h"

#define MAX_RUNS_AT_ONCE 64

/*
 * A segment with its runs in the order in which they are asked.  Those that can lower a
 * sum lead, so that after them any sum above zero is the answer.  Then comes the base,
 * which has the most keys.
 */
typedef struct Segment
{
	BloomxRuns runs;
	int negative_runs;
} Segment;

/* Keys whose sums are not yet complete. */
typedef struct Undecided
{
	size_t count;
	BloomxRoute routes[BLOOMX_PROBE_STEP];
	uint16 places[BLOOMX_PROBE_STEP]; /* among the caller's keys */
} Undecided;

/* The segments that one metadata row stands for.  Each is NULL until it is read. */
struct BloomxSegmentCache
{
	MemoryContext memory;
	int users;
	uint64 checksum; /* of that row */
	Oid file;        /* since a rewrite of the table gives the values other TOAST ids */
	uint32 unread;
	Segment *segments[FLEXIBLE_ARRAY_MEMBER];
};

static bool
has_segments_of(const BloomxSegmentCache *cache, const BloomxTable *table,
				uint64 checksum)
{
	return cache && checksum != 0 && cache->checksum == checksum &&
		   cache->file == table->relation->rd_rel->relfilenode;
}

static void
renew_prefilters(BloomxContents *contents)
{
	const BloomxLog *log = &contents->head.log;
	BloomxListedRun *visible =
		palloc((log->runs.count + list_length(log->unseen)) * sizeof(BloomxListedRun));
	BloomxListedRun *unseen = visible + log->runs.count;

	for (int i = 0; i < log->runs.count; i++)
		visible[i] =
			(BloomxListedRun){bloomx_reader_header(log->runs.items[i].reader)->digest,
							  log->runs.items[i].hash_count,
							  .reader = log->runs.items[i].reader};
	foreach_ptr (BloomxUnseenRun, run, log->unseen)
		unseen[foreach_current_index(run)] =
			(BloomxListedRun){run->id, bloomx_unseen_hashes(run), .unseen = run};
	bloomx_prefilter_renew(&contents->prefilter, visible, log->runs.count);
	bloomx_prefilter_renew(&contents->unseen_prefilter, unseen, list_length(log->unseen));
	contents->unseen_groups = bloomx_group_unseen(unseen, list_length(log->unseen));
}

/*
 * Reads the head under the table's snapshot, into a child of `memory`.  Segments that
 * have been read for the same metadata, here or in `other`, are kept.
 */
void
bloomx_read_contents(BloomxContents *contents, const BloomxContents *other,
					 const BloomxTable *table, BloomxHeadScope scope, bool is_guarded,
					 MemoryContext memory)
{
	const BloomxHead *head = &contents->head;

	if (contents->memory == NULL)
		contents->memory =
			AllocSetContextCreate(memory, "bloomx head", ALLOCSET_DEFAULT_SIZES);
	contents->readings++;
	MemoryContextReset(contents->memory);

	MemoryContext caller = MemoryContextSwitchTo(contents->memory);

	bloomx_read_head(&contents->head, table, scope);
	bloomx_keep_runs(contents);
	renew_prefilters(contents);
	MemoryContextSwitchTo(caller);

	/* A restore, or any SQL without a guard, can change segments apart from the metadata. */
	uint64 checksum = is_guarded && !head->is_copied ? head->checksum : 0;

	if (has_segments_of(contents->cache, table, checksum))
		return;
	if (contents->cache && --contents->cache->users == 0)
		MemoryContextDelete(contents->cache->memory);
	contents->cache = NULL;
	if (has_segments_of(other->cache, table, checksum))
	{
		contents->cache = other->cache;
		contents->cache->users++;
		return;
	}
	memory = AllocSetContextCreate(memory, "bloomx segments", ALLOCSET_SMALL_SIZES);
	contents->cache =
		MemoryContextAllocZero(memory, sizeof(BloomxSegmentCache) +
										   head->layout.segments * sizeof(Segment *));
	*contents->cache =
		(BloomxSegmentCache){memory, 1, checksum, table->relation->rd_rel->relfilenode,
							 head->layout.segments};
}

/* Replaces a copy of the live partitions. */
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

static inline Segment **
segment_for(const BloomxContents *contents, BloomxRoute route)
{
	const BloomxLayout *layout = &contents->head.layout;

	return &contents->cache->segments[bloomx_segment_of(layout, route) -
									  bloomx_first_segment(layout)];
}

/* Have the segments of all these keys been read?  Only then can they be asked about. */
bool
bloomx_has_segments(const BloomxContents *contents, const uint64_t *hashes, size_t count)
{
	for (size_t i = 0; i < count && contents->cache->unread > 0; i++)
		if (*segment_for(contents, bloomx_route_of(&contents->head.layout, hashes[i])) ==
			NULL)
			return false;
	return true;
}

/* Reads those that have not.  The table's snapshot must see the head's metadata row. */
void
bloomx_read_segments(BloomxContents *contents, const BloomxTable *table,
					 const uint64_t *hashes, size_t count)
{
	const BloomxLayout *layout = &contents->head.layout;
	MemoryContext caller = MemoryContextSwitchTo(contents->cache->memory);

	for (size_t key = 0; key < count && contents->cache->unread > 0; key++)
	{
		BloomxRoute route = bloomx_route_of(layout, hashes[key]);
		BloomxSegment stored;

		if (*segment_for(contents, route))
			continue;
		bloomx_read_segment(&stored, table, &contents->head,
							bloomx_segment_of(layout, route));

		Segment *segment = *segment_for(contents, route) = palloc0(sizeof(Segment));

		bloomx_reader_set_whole(stored.runs.items[0].reader,
								(uint64) stored.runs.items[0].bytes * layout->segments);
		contents->cache->unread--;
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
	}
	MemoryContextSwitchTo(caller);
}

static inline bool
has_prefilter(BloomxContents *contents, size_t probes)
{
	return contents->prefilter.is_complete ||
		   bloomx_prefilter_try(&contents->prefilter, probes, contents->memory->parent);
}

/* A BloomxTallyVisitor whose argument is a BloomxLiveSum. */
void
bloomx_add_if_live(BloomxTally tally, void *arg)
{
	BloomxLiveSum *total = arg;

	total->sum += bloomx_is_live(total->live, tally.partition) ? tally.count : 0;
}

/*
 * What a run adds to a route's sum.  Reading a count takes a second search, which is
 * spared if it is enough to know that the count is above zero.
 */
static inline int64
count_in(const BloomxContents *contents, const BloomxRun *run, BloomxRoute route,
		 bool is_hit, bool any_will_do)
{
	if (likely(run->is_uniform && run->tally.partition == BLOOMX_NO_PARTITION))
		return run->tally.count * is_hit;
	if (!is_hit || (any_will_do && contents->live.set == NULL && !run->has_zero))
		return is_hit;

	BloomxLiveSum total = {.live = contents->live.set};

	bloomx_visit_run(run, route, bloomx_add_if_live, &total);
	return total.sum;
}

static void
ask_log(const BloomxContents *contents, const Undecided *keys, int64 *sums)
{
	const BloomxRuns *log = &contents->head.log.runs;
	bool hits[BLOOMX_PROBE_STEP];

	for (int run = 0; run < log->count && keys->count > 0; run++)
	{
		bloomx_probe(log->items[run].reader, keys->routes, keys->count, hits);
		if (!memchr(hits, true, keys->count))
			continue;
		for (size_t i = 0; i < keys->count; i++)
			sums[keys->places[i]] +=
				count_in(contents, &log->items[run], keys->routes[i], hits[i], false);
	}
}

/* Each round asks one run of every key's segment, so that their cache misses overlap. */
static void
ask_segments(BloomxContents *contents, Undecided *keys, BloomxPrecision precision,
			 int64 *sums)
{
	const Segment *segments[BLOOMX_PROBE_STEP];
	BloomxReader *readers[BLOOMX_PROBE_STEP];
	uint64_t words[BLOOMX_PROBE_STEP];
	bool hits[BLOOMX_PROBE_STEP];
	bool may_stop = precision == BLOOMX_SIGN_ONLY;

	for (size_t i = 0; i < keys->count; i++)
		segments[i] = *segment_for(contents, keys->routes[i]);
	for (int round = 0; keys->count > 0; round++)
	{
		size_t kept = 0;

		for (size_t i = 0; i < keys->count; i++)
		{
			const BloomxRun *run = &segments[i]->runs.items[round];

			readers[i] = run->reader;
			words[i] = run->is_bits
						   ? bloomx_hash_of(&contents->head.layout, keys->routes[i])
						   : keys->routes[i];
		}
		bloomx_probe_pairs(readers, words, keys->count, hits);
		for (size_t i = 0; i < keys->count; i++)
		{
			const Segment *segment = segments[i];
			int64 sum = sums[keys->places[i]];

			sum +=
				count_in(contents, &segment->runs.items[round], keys->routes[i], hits[i],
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
ask_all_runs(BloomxContents *contents, uint64_t hash, int64 *sum)
{
	BloomxRoute route = bloomx_route_of(&contents->head.layout, hash);
	const BloomxRuns *log = &contents->head.log.runs;
	const BloomxRun *runs[MAX_RUNS_AT_ONCE];
	BloomxReader *readers[MAX_RUNS_AT_ONCE];
	uint64_t words[MAX_RUNS_AT_ONCE];
	bool hits[MAX_RUNS_AT_ONCE];
	const Segment *segment = *segment_for(contents, route);
	bool skips_log = has_prefilter(contents, 1) &&
					 !bloomx_prefilter_may_have(&contents->prefilter, route);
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
		*sum += count_in(contents, runs[i], route, hits[i], false);
	return true;
}

/* Adds to sums[i] the live counts that the visible rows have for hashes[i]. */
void
bloomx_add_stored_counts(BloomxContents *contents, const uint64_t *hashes, size_t count,
						 BloomxPrecision precision, int64 *sums)
{
	Assert(count <= BLOOMX_PROBE_STEP);
	if (!contents->head.has_metadata || count == 0 ||
		(count == 1 && ask_all_runs(contents, *hashes, sums)))
		return;

	bool uses_prefilter = has_prefilter(contents, count);
	Undecided for_log, for_segments;
	bool may_be_in_log[BLOOMX_PROBE_STEP];

	/*
	 * Nothing in this loop depends on the prefilter's words, so their cache misses
	 * overlap.
	 */
	for (size_t i = 0; i < count; i++)
	{
		for_segments.routes[i] = bloomx_route_of(&contents->head.layout, hashes[i]);
		for_segments.places[i] = (uint16) i;
		may_be_in_log[i] =
			!uses_prefilter ||
			bloomx_prefilter_may_have(&contents->prefilter, for_segments.routes[i]);
	}
	for_segments.count = count;
	for_log.count = 0;
	for (size_t i = 0; i < count; i++)
		if (may_be_in_log[i])
		{
			for_log.routes[for_log.count] = for_segments.routes[i];
			for_log.places[for_log.count++] = (uint16) i;
		}
	ask_log(contents, &for_log, sums);
	ask_segments(contents, &for_segments, precision, sums);
}

static void
visit_runs(const BloomxRuns *runs, BloomxRoute route, BloomxTallyVisitor visitor,
		   void *arg)
{
	for (int i = 0; i < runs->count; i++)
	{
		bool is_hit;

		bloomx_probe(runs->items[i].reader, &route, 1, &is_hit);
		if (is_hit)
			bloomx_visit_run(&runs->items[i], route, visitor, arg);
	}
}

/* Shows the visitor each count, live or not, that the rows have for a whole hash. */
void
bloomx_visit_stored(BloomxContents *contents, uint64_t hash, BloomxTallyVisitor visitor,
					void *arg)
{
	if (!contents->head.has_metadata)
		return;
	Assert(bloomx_has_whole_hashes(&contents->head.layout));
	visit_runs(&contents->head.log.runs, hash, visitor, arg);
	visit_runs(&(*segment_for(contents, hash))->runs, hash, visitor, arg);
}

/* The same for the newest run of our own transaction that has the key, if any. */
void
bloomx_visit_own_run(BloomxContents *contents, uint64_t hash, BloomxTallyVisitor visitor,
					 void *arg)
{
	BloomxRoute route = bloomx_route_of(&contents->head.layout, hash);
	const BloomxRuns *log = &contents->head.log.runs;
	bool is_hit = false;

	if (has_prefilter(contents, 1) &&
		!bloomx_prefilter_may_have(&contents->prefilter, route))
		return;
	for (int i = 0; i < log->count && !is_hit; i++)
	{
		if (TransactionIdIsCurrentTransactionId(log->items[i].writer))
			bloomx_probe(log->items[i].reader, &route, 1, &is_hit);
		if (is_hit)
			bloomx_visit_run(&log->items[i], route, visitor, arg);
	}
}
