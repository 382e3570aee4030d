/*
 * model.h
 *	  A plain model of hashes with counts, for the tests of counts and counted lists.
 */
#ifndef BLOOMX_TEST_MODEL_H
#define BLOOMX_TEST_MODEL_H

#include "core/counts.h"

typedef struct ModelEntry
{
	uint64_t hash;
	BloomxTally tally;
} ModelEntry;

typedef struct Model
{
	size_t size;
	ModelEntry *entries;
} Model;

/*
 * Unsorted entries, with repeats.  Their number, the spread of their hashes and the
 * variety of their tallies all differ from one call to the next.
 */
extern Model random_model(void);

/* Sorts the entries, and sums those that agree in hash and partition. */
extern void sort_model(Model *model);

/* The same entries in the same order.  Where one tally would do, it is used at random. */
extern BloomxCounts counts_of(const Model *model);

extern bool same_entries(const BloomxCounts *counts, const Model *model);

#endif
