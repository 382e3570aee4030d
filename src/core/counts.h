/*
 * counts.h
 *	  Hashes with counts, in memory.
 *
 * A filter table stores changes to the number of rows that have each hash.  Sums commute,
 * so any sets of changes can be added in any order.  A count is never clamped: a later
 * decrement would take it below the truth.
 */
#ifndef BLOOMX_COUNTS_H
#define BLOOMX_COUNTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Counts that belong to no partition have this number. */
#define BLOOMX_NO_PARTITION UINT64_C(0)

/* A hash's count in one partition. */
typedef struct BloomxTally
{
	uint64_t partition;
	int64_t count;
} BloomxTally;

/* The tally of nearly every hash of a table without partitions. */
#define BLOOMX_ONCE ((BloomxTally){BLOOMX_NO_PARTITION, 1})

/*
 * A list of entries, each a hash and a tally.  It is "sorted" if the entries ascend by
 * hash and then by partition, and no two agree in both.  All zeroes is an empty list.
 */
typedef struct BloomxCounts
{
	size_t size;
	uint64_t *hashes;
	BloomxTally *tallies; /* NULL if every entry has the common one */
	BloomxTally common;
} BloomxCounts;

/* The partitions whose counts are in force.  A NULL pointer to this stands for all. */
typedef struct BloomxLiveSet
{
	size_t size;
	const uint64_t *sorted;
} BloomxLiveSet;

static inline BloomxTally
bloomx_tally_at(const BloomxCounts *counts, size_t place)
{
	return counts->tallies ? counts->tallies[place] : counts->common;
}

static inline bool
bloomx_same_tally(BloomxTally a, BloomxTally b)
{
	return a.partition == b.partition && a.count == b.count;
}

extern bool bloomx_is_live(const BloomxLiveSet *live, uint64_t partition);
extern BloomxCounts bloomx_counts_alloc(size_t room, bool with_tallies);
extern void bloomx_counts_free(BloomxCounts *counts);
extern void bloomx_counts_sort(BloomxCounts *counts);
extern BloomxCounts bloomx_counts_add(const BloomxCounts *a, const BloomxCounts *b);
extern void bloomx_counts_absorb(BloomxCounts *sum, BloomxCounts *more);
extern void bloomx_counts_prune(BloomxCounts *counts, const BloomxLiveSet *live);
extern void bloomx_counts_keep_present(BloomxCounts *counts, const BloomxLiveSet *live);
extern BloomxCounts bloomx_counts_take(BloomxCounts *counts, size_t size);

#endif
