/*
 * in_place.h
 *	  Probing stored filters that have no copy.
 */
#ifndef BLOOMX_IN_PLACE_H
#define BLOOMX_IN_PLACE_H

#include "cache/cache.h"

/*
 * Sets found[i] to whether entries[i * stride] reports hashes[i], but skips entries
 * that are NULL.  The others must have no copy.
 */
extern void bloomx_probe_in_place(BloomxCacheEntry *const *entries, size_t stride,
								  const uint64_t *hashes, size_t count, bool *found);

/* A BloomxFetch whose source is an entry. */
extern void bloomx_fetch_in_place(const void *source, size_t offset, size_t length,
								  uint8_t *buffer);

#endif
