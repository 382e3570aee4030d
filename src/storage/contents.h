/*
 * contents.h
 *	  A filter table's rows as one snapshot sees them, ready to be probed.
 */
#ifndef BLOOMX_STORAGE_CONTENTS_H
#define BLOOMX_STORAGE_CONTENTS_H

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

/* prefilter.c */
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

/* The partitions whose counts are in force.  All zeroes stands for all. */
typedef struct BloomxLiveness
{
	const BloomxLiveSet *set;
	uint64 version;    /* which differs for different sets */
	const Oid *tables; /* that have the set's numbers, in the same order */
} BloomxLiveness;

typedef struct BloomxSegmentCache BloomxSegmentCache;

/* It starts as all zeroes. */
typedef struct BloomxContents
{
	BloomxHead head;
	uint64 readings;     /* how often that has been read */
	BloomxLiveness live; /* for the caller to set, each time */

	/* private */
	MemoryContext memory;
	BloomxPrefilter prefilter; /* of the log */
	BloomxSegmentCache *cache;
} BloomxContents;

/* At most so many keys are asked about at a time. */
#define BLOOMX_PROBE_STEP ((size_t) 1024)

typedef enum BloomxPrecision
{
	BLOOMX_SIGN_ONLY, /* a sum above zero may be too low */
	BLOOMX_EXACT_SUM
} BloomxPrecision;

typedef struct BloomxLiveSum
{
	const BloomxLiveSet *live;
	int64 sum;
} BloomxLiveSum;

/* contents.c */
extern void bloomx_add_if_live(BloomxTally tally, void *arg);
extern void bloomx_read_contents(BloomxContents *contents, const BloomxContents *other,
								 const BloomxTable *table, BloomxHeadScope scope,
								 bool is_guarded, MemoryContext memory);
extern void bloomx_copy_liveness(BloomxLiveness *copy, const BloomxLiveness *live,
								 MemoryContext memory);
extern bool bloomx_has_segments(const BloomxContents *contents, const uint64_t *hashes,
								size_t count);
extern void bloomx_read_segments(BloomxContents *contents, const BloomxTable *table,
								 const uint64_t *hashes, size_t count);
extern void bloomx_add_stored_counts(BloomxContents *contents, const uint64_t *hashes,
									 size_t count, BloomxPrecision precision,
									 int64 *sums);
extern void bloomx_visit_stored(BloomxContents *contents, uint64_t hash,
								BloomxTallyVisitor visitor, void *arg);
extern void bloomx_visit_own_run(BloomxContents *contents, uint64_t hash,
								 BloomxTallyVisitor visitor, void *arg);

#endif
