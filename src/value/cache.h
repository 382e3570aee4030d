/*
 * cache.h
 *	  Probing stored filters: by slices, or from a per-connection cache.
 */
#ifndef BLOOMX_CACHE_H
#define BLOOMX_CACHE_H

#include "core/filter.h"

/* A statement with more probes than this is a bulk one, and may load filters. */
#define BLOOMX_BULK_PROBES 64

/*
 * Names a filter table's segment, so that each new version replaces the last in
 * the cache.  Its row has the digest, which saves reading the header.
 */
typedef struct BloomxOrigin
{
	Oid table;
	uint32 segment;
	uint64 digest;
} BloomxOrigin;

/* A filter ready to be probed.  Valid until the next call of bloomx_open(). */
typedef struct BloomxReader
{
	const BloomxFilter *filter;
	bool is_whole; /* if not, filter->bytes holds only the header */
	Datum value;
	struct BloomxCacheEntry *entry; /* NULL if the datum holds the bytes */
	BloomxFilter uncached;
} BloomxReader;

extern int bloomx_cache_size;

extern void bloomx_cache_init(void);
extern uint64 bloomx_transactions_ended(void);
extern void bloomx_open(BloomxReader *reader, Datum value, size_t probes,
						const BloomxOrigin *origin);
extern void bloomx_probe(const BloomxReader *reader, const uint64_t *hashes, size_t count,
						 bool *found);
extern void bloomx_require_whole(BloomxFilter *filter, const BloomxReader *reader);
extern bool bloomx_add_to_stored(BloomxFilter *result, const BloomxReader *reader,
								 BloomxKeyType key_type, uint64_t *hashes, size_t count,
								 uint32 siblings);

#endif
