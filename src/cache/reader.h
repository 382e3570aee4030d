/*
 * reader.h
 *	  Probing filter values wherever they are: in the datum, in TOAST, or in the cache.
 *
 * Any number of readers can be open at once.  A reader decides by itself, from the
 * probes that it gets, whether to fetch slices or to have a copy loaded.
 */
#ifndef BLOOMX_READER_H
#define BLOOMX_READER_H

#include "core/counted_list.h"
#include "cache/cache.h"

typedef struct BloomxReader BloomxReader;

/* How many probes this process has made of values that had no copy. */
extern uint64 bloomx_probes_in_place;

/*
 * Opens a reader in CurrentMemoryContext, whose reset closes it.  It keeps a copy of
 * the datum, and may be kept across statements and transactions.  This call and
 * those that probe or read may go to storage, so the caller's snapshot must see the
 * value's row during them.
 *
 * A filter table passes the digest from its row, and others pass NULL.  A cached
 * header with that digest is used without reading the stored one; the caller should
 * still compare it with the header's.  Readers with a digest are parts of one
 * filter, so their probes count together towards a bulk statement.
 */
extern BloomxReader *bloomx_reader_open(Datum value, const uint64 *digest);

/* The filter's header, for as long as the reader is open.  Do not use its bytes. */
extern const BloomxFilter *bloomx_reader_header(const BloomxReader *reader);

/* Sets found[i] to whether the filter reports hashes[i]. */
extern void bloomx_probe(BloomxReader *reader, const uint64_t *hashes, size_t count,
						 bool *found);

/* Sets found[i] to whether readers[i] reports hashes[i], overlapping the cache misses. */
extern void bloomx_probe_pairs(BloomxReader *const *readers, const uint64_t *hashes,
							   size_t count, bool *found);

/* Shows the visitor each tally that a counted list has for the hash. */
extern void bloomx_reader_tallies(BloomxReader *reader, uint64_t hash,
								  BloomxTallyVisitor visitor, void *arg);

/* The first tally of a counted list's dictionary. */
extern BloomxTally bloomx_reader_first_tally(BloomxReader *reader);

/*
 * Gives the whole filter, read-only.  It lasts as long as the reader and
 * CurrentMemoryContext.
 */
extern void bloomx_reader_whole(BloomxReader *reader, BloomxFilter *filter);

/*
 * Makes the filter with the hashes added, as bloomx_add() does, in
 * CurrentMemoryContext; false if none is new.  The stored value is about to be
 * replaced, so its copy is the first to give way.
 */
extern bool bloomx_add_to_stored(BloomxFilter *result, BloomxReader *reader,
								 BloomxKeyType key_type, uint64_t *hashes, size_t count,
								 uint32 siblings);

/*
 * Probes a value without leaving a reader open, for functions that are called for
 * each row.  Raises an error if the filter holds another type of key.
 */
extern void bloomx_probe_value(Datum value, BloomxKeyType key_type,
							   const uint64_t *hashes, size_t count, bool *found);

#endif
