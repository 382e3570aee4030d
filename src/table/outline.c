/*
 * outline.c
 *	  A small Bloom filter in front of a log, which spares most keys from asking its runs.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "core/host.h"
#include "table/outline.h"

/* Asking a run about a key takes about as long as adding so many hashes. */
#define HASHES_PER_PROBE 4

/* At this load one absent key in 17 gets through.  A new outline has half of it or less. */
#define MAX_HASHES_PER_WORD 8

#define MIN_WORDS 512
#define MAX_IDLE_WORDS 32768

static uint64
digest_of(const BloomxRun *run)
{
	return bloomx_reader_header(run->reader)->digest;
}

static bool
covers(const BloomxOutline *outline, const BloomxRun *run)
{
	for (int i = 0; i < outline->digest_count; i++)
		if (outline->digests[i] == digest_of(run))
			return true;
	return false;
}

static void
clear(BloomxOutline *outline)
{
	if (outline->words)
		pfree(outline->words);
	if (outline->digests)
		pfree(outline->digests);
	*outline = (BloomxOutline){0};
}

static void
add_run(BloomxOutline *outline, const BloomxRun *run)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "bloomx outline",
							  ALLOCSET_DEFAULT_SIZES));
	BloomxRoute *routes = bloomx_host_alloc(run->hash_count * sizeof(BloomxRoute));
	BloomxFilter list;

	bloomx_reader_whole(run->reader, &list);
	bloomx_read_hashes(&list, routes);
	for (size_t i = 0; i < run->hash_count; i++)
		*bloomx_outline_word(outline, routes[i]) |= bloomx_outline_bits(routes[i]);
	outline->hashes += run->hash_count;
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

static void
complete(BloomxOutline *outline, const BloomxChain *log, MemoryContext memory)
{
	uint64 *digests = MemoryContextAlloc(memory, log->count * sizeof(uint64));

	for (int i = 0; i < log->count; i++)
	{
		digests[i] = digest_of(&log->runs[i]);
		if (!covers(outline, &log->runs[i]))
			add_run(outline, &log->runs[i]);
	}
	if (outline->digests)
		pfree(outline->digests);
	outline->digests = digests;
	outline->digest_count = log->count;
	outline->credit = 0;
	outline->is_complete = true;
}

/*
 * Announces probes of the log, and says whether the outline is complete for them.  It is
 * brought up to date, in `memory`, once the probes without it have cost as much as that.
 */
bool
bloomx_outline_try(BloomxOutline *outline, const BloomxChain *log, size_t probes,
				   MemoryContext memory)
{
	size_t all = 0, missing = 0;

	if (outline->is_complete || log->count < 2)
		return outline->is_complete;
	for (int i = 0; i < log->count; i++)
	{
		all += log->runs[i].hash_count;
		missing += covers(outline, &log->runs[i]) ? 0 : log->runs[i].hash_count;
	}

	bool is_full = outline->hashes + missing >= outline->word_count * MAX_HASHES_PER_WORD;

	outline->credit += probes * log->count;
	if (outline->credit * HASHES_PER_PROBE < (is_full ? all + MIN_WORDS : missing))
		return false;
	if (is_full)
	{
		size_t words = pg_nextpower2_64(Max(2 * all / MAX_HASHES_PER_WORD, MIN_WORDS));

		clear(outline);
		outline->words = MemoryContextAllocExtended(memory, words * sizeof(uint64),
													MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
		outline->word_count = words;
	}
	complete(outline, log, memory);
	return true;
}

/* Frees an outline that is too large to keep between transactions. */
void
bloomx_outline_trim(BloomxOutline *outline)
{
	if (outline->word_count > MAX_IDLE_WORDS)
		clear(outline);
}
