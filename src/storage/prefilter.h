/*
 * prefilter.h
 *	  A small Bloom filter in front of a log, which spares most keys from asking its runs.
 *
 * Without it a probe would get slower with each run, and so as a transaction goes on.
 * It may also have the keys of runs that are gone, and so is kept as the log changes.
 */
#ifndef BLOOMX_STORAGE_PREFILTER_H
#define BLOOMX_STORAGE_PREFILTER_H

#include "storage/head.h"

/* All zeroes is an empty one. */
typedef struct BloomxPrefilter
{
	bool is_complete; /* to be cleared whenever the log is read anew */
	uint64 *words;
	size_t word_count; /* a power of two */
	size_t hashes;     /* that have been added */
	uint64 *digests;   /* of the runs that it is known to cover */
	int digest_count;
	size_t credit; /* probes of runs that it would have spared */
} BloomxPrefilter;

extern bool bloomx_prefilter_try(BloomxPrefilter *prefilter, const BloomxRuns *log,
								 size_t probes, MemoryContext memory);
extern void bloomx_prefilter_trim(BloomxPrefilter *prefilter);

static inline uint64 *
bloomx_prefilter_word(const BloomxPrefilter *prefilter, BloomxRoute route)
{
	return &prefilter->words[(route >> 12) & (prefilter->word_count - 1)];
}

static inline uint64
bloomx_prefilter_bits(BloomxRoute route)
{
	return UINT64_C(1) << (route & 63) | UINT64_C(1) << (route >> 6 & 63);
}

/* False if no run of the log has the route. */
static inline bool
bloomx_prefilter_may_have(const BloomxPrefilter *prefilter, BloomxRoute route)
{
	Assert(prefilter->is_complete);
	return (~*bloomx_prefilter_word(prefilter, route) & bloomx_prefilter_bits(route)) ==
		   0;
}

#endif
