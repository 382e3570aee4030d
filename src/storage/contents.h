/*
 * contents.h
 *	  A filter table's rows as one snapshot sees them, ready to be probed.
 */
#ifndef BLOOMX_STORAGE_CONTENTS_H
#define BLOOMX_STORAGE_CONTENTS_H

#include "utils/hsearch.h"

#include "storage/head.h"

/* A visible or an unseen run, as a prefilter knows it. */
typedef struct BloomxListedRun
{
	uint64 id;            /* runs with the same one have the same keys */
	size_t hash_count;    /* about */
	BloomxReader *reader; /* or NULL */
	const BloomxUnseenRun *unseen;
} BloomxListedRun;

/* All zeroes is an empty one. */
typedef struct BloomxPrefilter
{
	const BloomxListedRun *runs; /* that it stands for */
	int run_count;
	bool is_complete;
	bool is_measured; /* so that the next two hold */
	size_t all;       /* the hashes of those runs */
	size_t missing;   /* and of those that it does not cover */
	size_t credit;    /* the cost of the probes that it would have spared, in hashes */

	uint64 *words;
	size_t word_count; /* a power of two */
	int shift;         /* from a route to its word */
	size_t hashes;     /* that have been added */
	uint64_t *ids;     /* of the runs that it is known to cover, sorted */
	size_t id_count;
} BloomxPrefilter;

/* prefilter.c */
extern void bloomx_size_prefilter(BloomxPrefilter *prefilter, size_t hashes);
extern bool bloomx_add_to_prefilter(BloomxPrefilter *prefilter,
									const BloomxListedRun *run);
extern void bloomx_prefilter_renew(BloomxPrefilter *prefilter,
								   const BloomxListedRun *runs, int count);
extern bool bloomx_prefilter_try(BloomxPrefilter *prefilter, size_t probes,
								 MemoryContext memory);
extern void bloomx_prefilter_trim(BloomxPrefilter *prefilter);

/* The leading bits choose it, so that a sorted run is added in the order of memory. */
static inline uint64 *
bloomx_prefilter_word(const BloomxPrefilter *prefilter, BloomxRoute route)
{
	return &prefilter->words[route >> prefilter->shift];
}

static inline uint64
bloomx_prefilter_bits(BloomxRoute route)
{
	return UINT64_C(1) << (route & 63) | UINT64_C(1) << (route >> 6 & 63) |
		   UINT64_C(1) << (route >> 12 & 63) | UINT64_C(1) << (route >> 18 & 63);
}

/* False if none of its runs has the route. */
static inline bool
bloomx_prefilter_may_have(const BloomxPrefilter *prefilter, BloomxRoute route)
{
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
	bool borrows;        /* it needs runs of the log to stay in storage */

	/* private */
	MemoryContext memory;
	BloomxPrefilter prefilter; /* of the visible runs of the log */
	BloomxPrefilter unseen_prefilter;
	List *unseen_groups;
	size_t group_credit; /* towards making their prefilters, in hashes */
	HTAB *kept_runs;
	BloomxSegmentCache *cache;
} BloomxContents;

/* Prepares for a lookup of the key that is to come soon. */
static inline void
bloomx_prefetch_contents(const BloomxContents *contents, uint64_t hash)
{
	BloomxRoute route = bloomx_route_of(&contents->head.layout, hash);

	if (contents->prefilter.is_complete)
		__builtin_prefetch(bloomx_prefilter_word(&contents->prefilter, route));
	if (contents->unseen_prefilter.is_complete)
		__builtin_prefetch(bloomx_prefilter_word(&contents->unseen_prefilter, route));
}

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

/* kept_runs.c */
extern void bloomx_keep_runs(BloomxContents *contents);
extern void bloomx_trim_contents(BloomxContents *contents);

/* unseen_groups.c */
extern List *bloomx_group_unseen(const BloomxListedRun *listed, int count);
extern void bloomx_find_unseen(BloomxContents *contents, const uint64_t *hashes,
							   size_t count, bool *found);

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
