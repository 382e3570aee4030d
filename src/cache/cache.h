/*
 * cache.h
 *	  What this connection knows of the stored filters that it probes.
 */
#ifndef BLOOMX_CACHE_CACHE_H
#define BLOOMX_CACHE_CACHE_H

#include "lib/ilist.h"

#include "core/filter.h"
#include "value/chunks.h"
#include "cache/pool.h"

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

/* Defines the settings.  Called once, when the module is loaded. */
extern void bloomx_cache_init(void);

/*
 * Finds or makes the entry of an external or compressed datum.  An entry with the given
 * digest is trusted; any other is compared with the stored header once in each statement.
 * Unless pinned, it lasts until another entry is found.
 */
extern BloomxCacheEntry *bloomx_cache_find(const struct varlena *datum,
										   const uint64 *digest, uint64 statement);

/* Keeps the entry until CurrentMemoryContext is reset. */
extern void bloomx_cache_pin(BloomxCacheEntry *entry);

/* Adds to a statement's count of probes, and says whether it is then a bulk one. */
extern bool bloomx_count_probes(BloomxProbeCount *so_far, size_t probes);

/*
 * Announces probes of the entry, and finds or loads a copy if they justify one.  That
 * can take other entries' copies away.
 */
extern void bloomx_cache_use(BloomxCacheEntry *entry, size_t probes, bool is_bulk,
							 uint64 statement);

/* A slice of a compressed value costs as much as a full read, and a tiny one has none. */
extern bool bloomx_must_be_read_whole(const BloomxCacheEntry *entry);

/* The entry's copy has left the pool. */
extern void bloomx_cache_lose_copy(BloomxCacheEntry *entry);

/* The stored value has been deleted, or is about to be replaced. */
extern void bloomx_cache_forget(Datum value, uint64 digest);

#endif
