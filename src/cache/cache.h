/*
 * cache.h
 *	  Probing stored filters, and what this connection knows of them.
 */
#ifndef BLOOMX_CACHE_CACHE_H
#define BLOOMX_CACHE_CACHE_H

#include "lib/ilist.h"

#include "cache/pool.h"
#include "core/counted_list.h"
#include "value/value.h"

/* A statement with more probes than this is a bulk one, and may load filters. */
#define BLOOMX_BULK_PROBES 64

/* The probes made for one statement of the client, with all that it calls. */
typedef struct BloomxProbeCount
{
	int64 statement_start;
	uint64 count;
} BloomxProbeCount;

/* Where a value is probed. */
typedef enum BloomxPlace
{
	BLOOMX_IN_PLACE,
	BLOOMX_IN_POOL,
	BLOOMX_IN_PRIVATE
} BloomxPlace;

/* One stored value.  A reader uses the fields down to `map`, and `filter`. */
typedef struct BloomxCacheEntry
{
	BloomxPlace place;
	uint64 used_in;        /* the last statement that probed it */
	BloomxPoolRef ref;     /* if it is in the pool */
	struct varlena *datum; /* as callers pass it */
	BloomxProbeCount probes;
	BloomxChunkMap *map; /* for probes in place, or NULL */

	dlist_node node;      /* among the entries without a pin */
	dlist_node map_node;  /* among those with a map */
	dlist_node copy_node; /* among those with a private copy */
	uint64 key;           /* in the index */
	bool is_indexed;      /* false once it is forgotten, or its id names another value */
	int pins;
	uint64 whole_bytes;  /* of the filter table that it is a segment of, or 0 */
	uint64 checked_in;   /* the last statement that compared it with storage */
	uint64 slices;       /* spent on it */
	uint64 next_attempt; /* at so many of those, a copy is looked for again */
	BloomxProbeCount statement_slices;
	MemoryContext copy; /* holds the private copy */

	/* Only its own layers are allocated.  Its bytes are those of the copy, if any. */
	BloomxFilter filter;
} BloomxCacheEntry;

/* The part of a filter's struct that is in use. */
static inline size_t
bloomx_used_size(const BloomxFilter *filter)
{
	return offsetof(BloomxFilter, layers) + filter->layer_count * sizeof(BloomxLayer);
}

/* cache.c */
extern void bloomx_cache_init(void);
extern BloomxCacheEntry *bloomx_cache_find(const struct varlena *datum,
										   const uint64 *digest, uint64 statement);
extern void bloomx_cache_pin(BloomxCacheEntry *entry);
extern bool bloomx_count_probes(BloomxProbeCount *so_far, size_t probes);
extern void bloomx_cache_use(BloomxCacheEntry *entry, size_t probes, bool is_bulk,
							 uint64 statement);
extern bool bloomx_must_be_read_whole(const BloomxCacheEntry *entry);
extern void bloomx_cache_lose_copy(BloomxCacheEntry *entry);
extern bool bloomx_may_copy(void);
extern bool bloomx_cache_share(const struct varlena *datum, uint64 digest,
							   BloomxLoader fill, void *arg, BloomxPoolRef *ref);
extern void bloomx_cache_forget(Datum value, uint64 digest);

/* in_place.c */
extern void bloomx_probe_in_place(BloomxCacheEntry *const *entries, size_t stride,
								  const uint64_t *hashes, size_t count, bool *found);
extern void bloomx_fetch_in_place(const void *source, size_t offset, size_t length,
								  uint8_t *buffer);

typedef struct BloomxReader BloomxReader;

/* How many probes this process has made of values that had no copy. */
extern uint64 bloomx_probes_in_place;

/* reader.c */
extern BloomxReader *bloomx_reader_open(Datum value, const uint64 *digest);
extern void bloomx_reader_set_whole(BloomxReader *reader, uint64 bytes);
extern BloomxReader *bloomx_reader_copy(BloomxReader *reader);
extern const BloomxFilter *bloomx_reader_header(const BloomxReader *reader);
extern void bloomx_probe(BloomxReader *reader, const uint64_t *hashes, size_t count,
						 bool *found);
extern void bloomx_probe_pairs(BloomxReader *const *readers, const uint64_t *hashes,
							   size_t count, bool *found);
extern void bloomx_reader_tallies(BloomxReader *reader, uint64_t hash,
								  BloomxTallyVisitor visitor, void *arg);
extern BloomxTally bloomx_reader_first_tally(BloomxReader *reader);
extern void bloomx_reader_whole(BloomxReader *reader, BloomxFilter *filter);
extern bool bloomx_add_to_stored(BloomxFilter *result, BloomxReader *reader,
								 BloomxKeyType key_type, uint64_t *hashes, size_t count,
								 uint32 siblings);
extern void bloomx_probe_value(Datum value, BloomxKeyType key_type,
							   const uint64_t *hashes, size_t count, bool *found);

#endif
