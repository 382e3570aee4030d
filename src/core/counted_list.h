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

/* Makes a sealed list of sorted entries: a plain one if that can stand for them. */
extern void bloomx_make_counted_list(BloomxFilter *list, BloomxKeyType key_type,
									 const BloomxCounts *counts);

/*
 * Decodes a plain or a counted list into new arrays.  False if its entries are not
 * sorted or its parts do not agree, which only damage can cause.
 */
extern bool bloomx_read_counts(const BloomxFilter *list, BloomxCounts *counts);

typedef void (*BloomxTallyVisitor)(BloomxTally tally, void *arg);

/*
 * Shows the visitor each tally of a hash in a counted list.  `fetch` is NULL if all of
 * the list is in memory.  Damage gives wrong tallies, but no read outside the list.
 */
extern void bloomx_visit_tallies(const BloomxFilter *list, uint64_t hash,
								 BloomxFetch fetch, const void *source,
								 BloomxTallyVisitor visitor, void *arg);

/* The first tally of a counted list's dictionary, with `fetch` as above. */
extern BloomxTally bloomx_first_tally(const BloomxFilter *list, BloomxFetch fetch,
									  const void *source);

#endif
