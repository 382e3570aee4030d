/*
 * counted_list.h
 *	  Counted lists: the stored form of hashes with counts (docs/format.md).
 *
 * A counted list is a hash list with three more parts.  A dictionary has each different
 * tally once, the most frequent first.  Each hash has a code, which is the place of its
 * tally in the dictionary.  The codes are as narrow as makes the whole smallest, often no
 * bits at all; a hash whose tally they cannot reach, or that has several, is among the
 * exceptions.  A plain hash list stands for one whose every tally is BLOOMX_ONCE.
 *
 * Counted lists are found only in the rows of filter tables, and never as SQL values.
 */
#ifndef BLOOMX_COUNTED_LIST_H
#define BLOOMX_COUNTED_LIST_H

#include "core/counts.h"
#include "core/filter.h"

extern void bloomx_make_counted_list(BloomxFilter *list, BloomxKeyType key_type,
									 const BloomxCounts *counts);
extern bool bloomx_read_counts(const BloomxFilter *list, BloomxCounts *counts);

typedef void (*BloomxTallyVisitor)(BloomxTally tally, void *arg);
extern void bloomx_visit_tallies(const BloomxFilter *list, uint64_t hash,
								 BloomxFetch fetch, const void *source,
								 BloomxTallyVisitor visitor, void *arg);
extern BloomxTally bloomx_first_tally(const BloomxFilter *list, BloomxFetch fetch,
									  const void *source);

#endif
