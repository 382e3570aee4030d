/*
 * unseen_groups.c
 *	  Asking the unseen runs about keys, at a cost that hardly grows with their number.
 *
 * A large transaction leaves hundreds of runs uncommitted.  Another large one can afford a
 * prefilter of its own for them, but small ones cannot.  So the runs are put in groups, and
 * each group can have a prefilter in the server's pool.  The groups follow the digits of
 * the number of runs, oldest first, so that a new run changes only the smallest groups.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "contexts.h"
#include "storage/contents.h"

#define BASE_BITS 2

/* A smaller run is usually that of a commit, and about to become visible. */
#define MIN_GROUPED_HASHES 2048

/* The others will gain from a group's prefilter too, so it is made early. */
#define HASHES_PER_PROBE 128

struct BloomxUnseenGroup
{
	const BloomxListedRun **runs;
	int count;
	size_t hashes; /* 0 if the group is to have no prefilter */
	BloomxCopyKey key;
	BloomxPoolRef ref;         /* its bytes are NULL while there is no copy */
	BloomxPrefilter prefilter; /* only its words are used */
};

typedef struct BloomxUnseenGroup RunGroup;

static RunGroup *
make_group(const BloomxListedRun **runs, int count, bool has_prefilter)
{
	RunGroup *group = palloc(sizeof(RunGroup));

	*group = (RunGroup){.runs = runs, .count = count, .key.database = MyDatabaseId};
	for (int i = 0; has_prefilter && i < count; i++)
	{
		group->hashes += runs[i]->hash_count;
		group->key.digest =
			bloomx_mix(group->key.digest + runs[i]->id + runs[i]->unseen->relid);
	}
	bloomx_size_prefilter(&group->prefilter,
						  Min(group->hashes, MaxAllocSize / sizeof(uint64)));
	group->key.size = group->prefilter.word_count * sizeof(uint64);
	return group;
}

/* Groups runs that are listed newest first, in the current memory context. */
List *
bloomx_group_unseen(const BloomxListedRun *listed, int count)
{
	const BloomxListedRun **runs = palloc(count * sizeof(BloomxListedRun *));
	List *groups = NIL;
	int large = 0, small = count, done = 0;

	for (int i = count - 1; i >= 0; i--)
		runs[listed[i].hash_count >= MIN_GROUPED_HASHES ? large++ : --small] = &listed[i];
	while (large - done >= 1 << BASE_BITS)
	{
		int shift = pg_leftmost_one_pos32(large - done) / BASE_BITS * BASE_BITS;
		int size = (large - done) >> shift << shift;

		groups = lappend(groups, make_group(runs + done, size, true));
		done += size;
	}
	return done < count ? lappend(groups, make_group(runs + done, count - done, false))
						: groups;
}

/* A BloomxLoader.  With a run that has gone, every key must get through. */
static void
fill(uint8 *bytes, void *arg)
{
	RunGroup *group = arg;
	bool are_there = true;

	group->prefilter.words = memset(bytes, 0, group->key.size);
	for (int i = 0; are_there && i < group->count; i++)
		are_there = bloomx_add_to_prefilter(&group->prefilter, group->runs[i]);
	if (!are_there)
		memset(bytes, 0xff, group->key.size);
}

/* A transaction that has runs of its own sees other groups than the rest, and makes none. */
static bool
find_prefilter(RunGroup *group, size_t probes, size_t *credit)
{
	BloomxPoolOutcome outcome = bloomx_pool_find(&group->key, &group->ref);

	if (outcome == BLOOMX_POOL_LACKS_COPY && bloomx_own_writes.count == 0 &&
		(*credit += probes * group->count * HASHES_PER_PROBE) >= group->hashes)
	{
		*credit -= group->hashes;
		outcome = bloomx_pool_load(&group->key, fill, group, &group->ref);
	}
	if (outcome != BLOOMX_POOL_HAS_COPY)
		group->ref.bytes = NULL;
	return group->ref.bytes != NULL;
}

/* Sets may_have[i] to false if no run of the group has hashes[i]. */
static void
ask_prefilter(RunGroup *group, const BloomxLayout *layout, const uint64_t *hashes,
			  size_t count, bool *may_have, size_t *credit)
{
	memset(may_have, true, count);
	if (group->hashes == 0 || !bloomx_may_copy() ||
		(group->ref.bytes == NULL && !find_prefilter(group, count, credit)))
		return;
	bloomx_pool_note_use(&group->ref);
	if (!bloomx_pool_is_valid(&group->ref, bloomx_pool_enter()))
		group->ref.bytes = NULL;
	group->prefilter.words = (uint64 *) group->ref.bytes;
	for (size_t i = 0; group->ref.bytes && i < count; i++)
		may_have[i] = bloomx_prefilter_may_have(&group->prefilter,
												bloomx_route_of(layout, hashes[i]));
	bloomx_pool_leave();
}

static void
ask_group(BloomxContents *contents, RunGroup *group, const uint64_t *hashes,
		  const uint16 *places, size_t count, bool *found)
{
	uint64_t asked[BLOOMX_PROBE_STEP];
	uint16 asked_places[BLOOMX_PROBE_STEP];
	BloomxKeyChange changes[BLOOMX_PROBE_STEP];
	bool hits[BLOOMX_PROBE_STEP];
	size_t kept = 0;

	ask_prefilter(group, &contents->head.layout, hashes, count, hits,
				  &contents->group_credit);
	for (size_t i = 0; i < count; i++)
	{
		asked[kept] = hashes[i];
		asked_places[kept] = places[i];
		kept += hits[i];
	}
	for (int run = 0; kept > 0 && run < group->count; run++)
	{
		bloomx_probe_unseen(group->runs[run]->unseen, &contents->head.layout, asked, kept,
							hits, changes);
		for (size_t i = 0; i < kept; i++)
			found[asked_places[i]] |= hits[i];
	}
}

/* Sets found[i] to whether some unseen run may have hashes[i]. */
void
bloomx_find_unseen(BloomxContents *contents, const uint64_t *hashes, size_t count,
				   bool *found)
{
	BloomxPrefilter *prefilter = &contents->unseen_prefilter;
	uint64_t asked[BLOOMX_PROBE_STEP];
	uint16 places[BLOOMX_PROBE_STEP];
	size_t kept = 0;

	Assert(count <= BLOOMX_PROBE_STEP);
	memset(found, false, count);
	if (contents->unseen_groups == NIL)
		return;

	bool uses_prefilter =
		bloomx_prefilter_try(prefilter, count, contents->memory->parent);

	for (size_t i = 0; i < count; i++)
	{
		asked[kept] = hashes[i];
		places[kept] = (uint16) i;
		kept +=
			!uses_prefilter ||
			bloomx_prefilter_may_have(prefilter,
									  bloomx_route_of(&contents->head.layout, hashes[i]));
	}
	foreach_ptr (RunGroup, group, kept > 0 ? contents->unseen_groups : NIL)
		ask_group(contents, group, asked, places, kept, found);
}
