/*
 * view.c
 *	  A filter table's rows as one snapshot sees them, ready to be probed.
 *
 * The head is read anew for each snapshot.  A segment is read when a key first needs it,
 * and is kept for later snapshots that see the same metadata row.  Readers take no row
 * locks and write nothing, and so work on a standby.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "table/view.h"

/* Keys are probed so many at a time, which keeps the arrays below in the CPU's cache. */
#define STEP 1024

#define MAX_RUNS_AT_ONCE 32

/* The keys of a step that no run has answered for yet. */
typedef struct Undecided
{
	size_t count;
	BloomxRoute routes[STEP];
	uint16 places[STEP]; /* among the caller's keys */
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
	BloomxChain **segments = view->segments;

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
	view->outline.is_complete = false;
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

/* Opens `table` if it is not open yet. */
static pg_noinline const BloomxChain *
read_segment(BloomxView *view, BloomxTable *table, int32 segment)
{
	const BloomxLayout *layout = &view->head.layout;
	MemoryContext caller = MemoryContextSwitchTo(view->segment_memory);
	BloomxChain *chain = palloc(sizeof(BloomxChain));

	if (table->relation == NULL)
		bloomx_table_open(table, view->relid, AccessShareLock);
	bloomx_read_segment(chain, table, view->snapshot, layout, segment);
	MemoryContextSwitchTo(caller);
	return view->segments[segment - bloomx_first_segment(layout)] = chain;
}

static inline const BloomxChain *
segment_for(BloomxView *view, BloomxTable *table, BloomxRoute route)
{
	const BloomxLayout *layout = &view->head.layout;
	int32 segment = bloomx_segment_of(layout, route);

	if (unlikely(view->segments == NULL))
		view->segments = MemoryContextAllocZero(view->segment_memory,
												layout->segments * sizeof(BloomxChain *));

	const BloomxChain *chain = view->segments[segment - bloomx_first_segment(layout)];

	return likely(chain) ? chain : read_segment(view, table, segment);
}

static void
find_segments(BloomxView *view, const BloomxRoute *routes, size_t count,
			  const BloomxChain **chains)
{
	BloomxTable table = {0};

	for (size_t i = 0; i < count; i++)
		chains[i] = segment_for(view, &table, routes[i]);
	if (table.relation)
		bloomx_table_close(&table);
}

static inline bool
has_outline(BloomxView *view, size_t probes)
{
	return view->outline.is_complete ||
		   bloomx_outline_try(&view->outline, &view->head.log, probes,
							  view->head_memory->parent);
}

static inline void
add_key(Undecided *keys, BloomxRoute route, size_t place, bool is_wanted)
{
	keys->routes[keys->count] = route;
	keys->places[keys->count] = (uint16) place;
	keys->count += is_wanted;
}

static void
probe_log(const BloomxChain *log, Undecided *keys, bool *found)
{
	bool hits[STEP];

	for (int run = log->count - 1; run >= 0 && keys->count > 0; run--)
	{
		size_t kept = 0;

		if (log->runs[run].hash_count == 0)
			continue;
		bloomx_probe(log->runs[run].reader, keys->routes, keys->count, hits);
		if (!memchr(hits, true, keys->count))
			continue;
		for (size_t i = 0; i < keys->count; i++)
		{
			found[keys->places[i]] = hits[i] && !log->runs[run].removes;
			keys->routes[kept] = keys->routes[i];
			keys->places[kept] = keys->places[i];
			kept += !hits[i];
		}
		keys->count = kept;
	}
}

/* Where no run removes keys, the order is free, and the base has the most answers. */
static inline int
run_for_round(const BloomxChain *chain, int round)
{
	return chain->has_removals ? chain->count - 1 - round : round;
}

/* Each round asks one run of every key's segment, so that their cache misses overlap. */
static void
probe_segments(BloomxView *view, Undecided *keys, bool *found)
{
	const BloomxChain *chains[STEP];
	BloomxReader *readers[STEP];
	uint64_t words[STEP];
	bool hits[STEP];

	find_segments(view, keys->routes, keys->count, chains);
	for (int round = 0; keys->count > 0; round++)
	{
		size_t kept = 0;

		for (size_t i = 0; i < keys->count; i++)
		{
			int run = run_for_round(chains[i], round);

			readers[i] = chains[i]->runs[run].reader;
			words[i] = run == 0 ? bloomx_hash_of(&view->head.layout, keys->routes[i])
								: keys->routes[i];
		}
		bloomx_probe_pairs(readers, words, keys->count, hits);
		for (size_t i = 0; i < keys->count; i++)
		{
			const BloomxChain *chain = chains[i];

			found[keys->places[i]] =
				hits[i] & !chain->runs[run_for_round(chain, round)].removes;
			keys->routes[kept] = keys->routes[i];
			keys->places[kept] = keys->places[i];
			chains[kept] = chain;
			kept += !hits[i] & (round + 1 < chain->count);
		}
		keys->count = kept;
	}
}

static void
probe_step(BloomxView *view, const uint64_t *hashes, size_t count, bool *found)
{
	bool uses_outline = has_outline(view, count);
	Undecided for_log, for_segments;

	for_log.count = for_segments.count = 0;
	for (size_t i = 0; i < count; i++)
	{
		BloomxRoute route = bloomx_route_of(&view->head.layout, hashes[i]);
		bool may_be_in_log =
			!uses_outline || bloomx_outline_may_have(&view->outline, route);

		add_key(&for_log, route, i, may_be_in_log);
		add_key(&for_segments, route, i, !may_be_in_log);
	}
	probe_log(&view->head.log, &for_log, found);
	for (size_t i = 0; i < for_log.count; i++)
		add_key(&for_segments, for_log.routes[i], for_log.places[i], true);
	probe_segments(view, &for_segments, found);
}

/* A single key asks all its runs at once instead.  False if there are too many. */
static bool
probe_one(BloomxView *view, uint64_t hash, bool *found)
{
	BloomxRoute route = bloomx_route_of(&view->head.layout, hash);
	const BloomxChain *chains[2] = {NULL, &view->head.log};
	BloomxReader *readers[MAX_RUNS_AT_ONCE];
	uint64_t words[MAX_RUNS_AT_ONCE];
	bool removes[MAX_RUNS_AT_ONCE], hits[MAX_RUNS_AT_ONCE];
	int count = 0;

	find_segments(view, &route, 1, chains);
	if (chains[0]->count + chains[1]->count > MAX_RUNS_AT_ONCE)
		return false;

	size_t asked =
		has_outline(view, 1) && !bloomx_outline_may_have(&view->outline, route) ? 1 : 2;

	for (size_t i = 0; i < asked; i++)
		for (int run = 0; run < chains[i]->count; run++)
		{
			if (count > 0 && chains[i]->runs[run].hash_count == 0)
				continue;
			readers[count] = chains[i]->runs[run].reader;
			removes[count] = chains[i]->runs[run].removes;
			words[count] = count == 0 ? hash : route;
			count++;
		}
	bloomx_probe_pairs(readers, words, count, hits);
	for (int i = 0; i < count; i++)
		*found = hits[i] ? !removes[i] : *found;
	return true;
}

/* Sets found[i] to whether the visible rows report hashes[i]. */
void
bloomx_view_probe(BloomxView *view, const uint64_t *hashes, size_t count, bool *found)
{
	memset(found, false, count);
	if (!view->head.has_metadata || (count == 1 && probe_one(view, *hashes, found)))
		return;
	for (size_t done = 0; done < count; done += STEP)
	{
		CHECK_FOR_INTERRUPTS();
		probe_step(view, hashes + done, Min(count - done, STEP), found + done);
	}
}

/* Sets found[i] to whether one of the head's foreign runs has hashes[i]. */
void
bloomx_view_probe_foreign(const BloomxView *view, const BloomxRun *run,
						  const uint64_t *hashes, size_t count, bool *found)
{
	BloomxRoute routes[STEP];

	for (size_t done = 0; done < count; done += STEP)
	{
		size_t step = Min(count - done, STEP);

		for (size_t i = 0; i < step; i++)
			routes[i] = bloomx_route_of(&view->head.layout, hashes[done + i]);
		bloomx_probe(run->reader, routes, step, found + done);
	}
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
