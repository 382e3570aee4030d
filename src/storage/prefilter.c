/*
 * prefilter.c
 *	  A small Bloom filter in front of some runs, which spares most keys from asking them.
 *
 * Without it a probe would get slower with each run, and so as transactions go on.  It may
 * also have the keys of runs that are gone, and so is kept as the log changes.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "contexts.h"
#include "core/host.h"
#include "core/sort.h"
#include "storage/contents.h"

/* Asking a run about a key takes about as long as adding so many hashes. */
#define HASHES_PER_PROBE 4
#define HASHES_PER_LONE_PROBE 16 /* whose wait for memory overlaps no other */

/*
 * At this load one absent key in 190 gets through.  A new prefilter has half of it or
 * less.
 */
#define MAX_HASHES_PER_WORD 4

#define MIN_WORDS 512
#define MAX_IDLE_WORDS 262144

/* Makes the prefilter stand for other runs, whose array must last while it does. */
void
bloomx_prefilter_renew(BloomxPrefilter *prefilter, const BloomxListedRun *runs, int count)
{
	prefilter->runs = runs;
	prefilter->run_count = count;
	prefilter->is_complete = prefilter->is_measured = false;
}

/* Sets the number of words for so many hashes, and allocates nothing. */
void
bloomx_size_prefilter(BloomxPrefilter *prefilter, size_t hashes)
{
	prefilter->word_count =
		pg_nextpower2_64(Max(hashes / MAX_HASHES_PER_WORD, MIN_WORDS));
	prefilter->shift = 64 - pg_leftmost_one_pos64(prefilter->word_count);
}

static bool
covers(const BloomxPrefilter *prefilter, const BloomxListedRun *run)
{
	size_t place = bloomx_lower_bound(prefilter->ids, prefilter->id_count, run->id);

	return place < prefilter->id_count && prefilter->ids[place] == run->id;
}

static void
clear(BloomxPrefilter *prefilter)
{
	if (prefilter->words)
		pfree(prefilter->words);
	if (prefilter->ids)
		pfree(prefilter->ids);
	*prefilter =
		(BloomxPrefilter){.runs = prefilter->runs, .run_count = prefilter->run_count};
}

/* False if it is an unseen run that has gone. */
bool
bloomx_add_to_prefilter(BloomxPrefilter *prefilter, const BloomxListedRun *run)
{
	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("prefilter"));
	BloomxFilter list;
	bool is_there = run->reader || bloomx_read_unseen(run->unseen, &list);

	if (run->reader)
		bloomx_reader_whole(run->reader, &list);
	if (is_there)
	{
		size_t count = bloomx_hash_count(&list);
		BloomxRoute *routes = bloomx_host_alloc(count * sizeof(BloomxRoute));

		bloomx_read_hashes(&list, routes);
		for (size_t i = 0; i < count; i++)
			*bloomx_prefilter_word(prefilter, routes[i]) |=
				bloomx_prefilter_bits(routes[i]);
		prefilter->hashes += run->hash_count;
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return is_there;
}

static void
complete(BloomxPrefilter *prefilter, MemoryContext memory)
{
	prefilter->credit = 0;
	for (int i = 0; i < prefilter->run_count; i++)
		if (!covers(prefilter, &prefilter->runs[i]) &&
			!bloomx_add_to_prefilter(prefilter, &prefilter->runs[i]))
			return;
	if (prefilter->ids)
		pfree(prefilter->ids);
	prefilter->ids = NULL;
	prefilter->id_count = 0;
	prefilter->ids = MemoryContextAlloc(memory, prefilter->run_count * sizeof(uint64));
	for (int i = 0; i < prefilter->run_count; i++)
		prefilter->ids[i] = prefilter->runs[i].id;
	prefilter->id_count = bloomx_sort_unique(prefilter->ids, prefilter->run_count);
	prefilter->is_complete = true;
}

static void
measure(BloomxPrefilter *prefilter)
{
	prefilter->all = prefilter->missing = 0;
	for (int i = 0; i < prefilter->run_count; i++)
	{
		const BloomxListedRun *run = &prefilter->runs[i];

		prefilter->all += run->hash_count;
		prefilter->missing += covers(prefilter, run) ? 0 : run->hash_count;
	}
	prefilter->is_measured = true;
}

/*
 * Announces probes of the runs, and says whether the prefilter is complete for them.  It
 * is brought up to date, in `memory`, once the probes without it have cost as much as
 * that.  It takes at most maintenance_work_mem, and past that lets more keys through.
 */
bool
bloomx_prefilter_try(BloomxPrefilter *prefilter, size_t probes, MemoryContext memory)
{
	if (prefilter->is_complete || prefilter->run_count < 2)
		return prefilter->is_complete;
	if (!prefilter->is_measured)
		measure(prefilter);

	size_t all = prefilter->all, total = prefilter->hashes + prefilter->missing;
	size_t words =
		Min(pg_nextpower2_64(Max(2 * all / MAX_HASHES_PER_WORD, MIN_WORDS)),
			pg_prevpower2_64((uint64) maintenance_work_mem * 1024 / sizeof(uint64)));
	bool starts_anew = total >= prefilter->word_count * MAX_HASHES_PER_WORD &&
					   (words > prefilter->word_count || total >= 2 * all);

	prefilter->credit +=
		Max(probes * HASHES_PER_PROBE, HASHES_PER_LONE_PROBE) * prefilter->run_count;
	if (prefilter->credit < (starts_anew ? all + MIN_WORDS : prefilter->missing))
		return false;
	if (starts_anew)
	{
		MemoryContext caller = MemoryContextSwitchTo(memory);

		clear(prefilter);
		prefilter->words =
			memset(bloomx_host_alloc(words * sizeof(uint64)), 0, words * sizeof(uint64));
		MemoryContextSwitchTo(caller);
		bloomx_size_prefilter(prefilter, words * MAX_HASHES_PER_WORD);
	}
	complete(prefilter, memory);
	return prefilter->is_complete;
}

/* Frees a prefilter that is too large to keep between transactions, or the credit for one. */
void
bloomx_prefilter_trim(BloomxPrefilter *prefilter)
{
	if (prefilter->word_count > MAX_IDLE_WORDS)
		clear(prefilter);
	if (2 * prefilter->all > (size_t) MAX_IDLE_WORDS * MAX_HASHES_PER_WORD)
		prefilter->credit = 0;
}
