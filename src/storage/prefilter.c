/*
 * prefilter.c
 *	  A small Bloom filter in front of a log, which spares most keys from asking its runs.
 *
 * Without it a probe would get slower with each run, and so as a transaction goes on.
 * It may also have the keys of runs that are gone, and so is kept as the log changes.
 */
#include "postgres.h"

#include "core/host.h"
#include "storage/contents.h"

/* Asking a run about a key takes about as long as adding so many hashes. */
#define HASHES_PER_PROBE 4

/* At this load one absent key in 17 gets through.  A new prefilter has half of it or less. */
#define MAX_HASHES_PER_WORD 8

#define MIN_WORDS 512
#define MAX_IDLE_WORDS 32768

static uint64
digest_of(const BloomxRun *run)
{
	return bloomx_reader_header(run->reader)->digest;
}

static bool
covers(const BloomxPrefilter *prefilter, const BloomxRun *run)
{
	for (int i = 0; i < prefilter->digest_count; i++)
		if (prefilter->digests[i] == digest_of(run))
			return true;
	return false;
}

static void
clear(BloomxPrefilter *prefilter)
{
	if (prefilter->words)
		pfree(prefilter->words);
	if (prefilter->digests)
		pfree(prefilter->digests);
	*prefilter = (BloomxPrefilter){0};
}

static void
add_run(BloomxPrefilter *prefilter, const BloomxRun *run)
{
	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("prefilter"));
	BloomxRoute *routes = bloomx_host_alloc(run->hash_count * sizeof(BloomxRoute));
	BloomxFilter list;

	bloomx_reader_whole(run->reader, &list);
	bloomx_read_hashes(&list, routes);
	for (size_t i = 0; i < run->hash_count; i++)
		*bloomx_prefilter_word(prefilter, routes[i]) |= bloomx_prefilter_bits(routes[i]);
	prefilter->hashes += run->hash_count;
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

static void
complete(BloomxPrefilter *prefilter, const BloomxRuns *log, MemoryContext memory)
{
	uint64 *digests = MemoryContextAlloc(memory, log->count * sizeof(uint64));

	for (int i = 0; i < log->count; i++)
	{
		digests[i] = digest_of(&log->items[i]);
		if (!covers(prefilter, &log->items[i]))
			add_run(prefilter, &log->items[i]);
	}
	if (prefilter->digests)
		pfree(prefilter->digests);
	prefilter->digests = digests;
	prefilter->digest_count = log->count;
	prefilter->credit = 0;
	prefilter->is_complete = true;
}

/*
 * Announces probes of the log, and says whether the prefilter is complete for them.  It
 * is brought up to date, in `memory`, once the probes without it have cost as much as
 * that.
 */
bool
bloomx_prefilter_try(BloomxPrefilter *prefilter, const BloomxRuns *log, size_t probes,
					 MemoryContext memory)
{
	size_t all = 0, missing = 0;

	if (prefilter->is_complete || log->count < 2)
		return prefilter->is_complete;
	for (int i = 0; i < log->count; i++)
	{
		all += log->items[i].hash_count;
		missing += covers(prefilter, &log->items[i]) ? 0 : log->items[i].hash_count;
	}

	bool is_full =
		prefilter->hashes + missing >= prefilter->word_count * MAX_HASHES_PER_WORD;

	prefilter->credit += probes * log->count;
	if (prefilter->credit * HASHES_PER_PROBE < (is_full ? all + MIN_WORDS : missing))
		return false;
	if (is_full)
	{
		size_t words = pg_nextpower2_64(Max(2 * all / MAX_HASHES_PER_WORD, MIN_WORDS));

		clear(prefilter);
		prefilter->words = MemoryContextAllocExtended(memory, words * sizeof(uint64),
													  MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
		prefilter->word_count = words;
	}
	complete(prefilter, log, memory);
	return true;
}

/* Frees a prefilter that is too large to keep between transactions. */
void
bloomx_prefilter_trim(BloomxPrefilter *prefilter)
{
	if (prefilter->word_count > MAX_IDLE_WORDS)
		clear(prefilter);
}
