/*
 * cache.h
 *	  This connection's copies of stored filters.  Only readers use the entries.
 */
#ifndef BLOOMX_CACHE_H
#define BLOOMX_CACHE_H

#include "lib/ilist.h"

#include "core/filter.h"
#include "value/chunks.h"

/* A statement with more probes than this is a bulk one, and may load filters. */
#define BLOOMX_BULK_PROBES 64

/* The probes made for one statement of the client, with all that it calls. */
typedef struct BloomxProbeCount
{
	int64 statement_start;
	uint64 count;
} BloomxProbeCount;

/* One stored value.  A reader uses the first five fields, and `filter`. */
typedef struct BloomxCacheEntry
{
	bool is_whole;         /* if not, filter.bytes holds only the header */
	struct varlena *datum; /* as callers pass it */
	uint64 used_in;        /* the last statement that found or probed it */
	BloomxProbeCount probes;
	BloomxChunkMap *map; /* for probes in place, or NULL */

	dlist_node node;    /* in the list of loaded, of idle, or of no entries */
	uint64 key;         /* in the index */
	bool is_indexed;    /* false once it is forgotten, or its id names another value */
	int readers;        /* that pin the entry */
	int borrowers;      /* that pin its copy too */
	uint64 checked_in;  /* the last statement that compared it with storage */
	uint64 slices;      /* spent on it */
	MemoryContext copy; /* holds the whole filter, or is NULL */
	int idle_seconds; /* since the copy was last used, as far as the timer has counted */
	bool has_expired; /* the copy's pages are gone, and it must be evicted */
	dlist_node map_node; /* in the list of entries with a map */

	BloomxFilter filter;
	uint8 header[BLOOMX_MAX_HEADER_BYTES];
} BloomxCacheEntry;

/* The setting bloomx.cache_size, in kilobytes. */
extern int bloomx_cache_size;

/* Defines the settings.  Called once, when the module is loaded. */
extern void bloomx_cache_init(void);

/*
 * Keeps copies from expiring until the transaction ends.  Call this before looking at an
 * entry's copy, unless the entry was found or used in this statement.
 */
extern void bloomx_cache_enter(void);

/*
 * Finds or makes the entry of an external or compressed datum.  An entry with the
 * given digest is trusted; any other is compared with the stored header once in
 * each statement.  Unless pinned, it lasts until another entry is found or loaded.
 */
extern BloomxCacheEntry *bloomx_cache_find(const struct varlena *datum,
										   const uint64 *digest, uint64 statement);

/* Keeps the entry and its header until CurrentMemoryContext is reset. */
extern void bloomx_cache_pin(BloomxCacheEntry *entry);

/* Keeps the entry's bytes too, for as long.  The entry must be whole. */
extern void bloomx_cache_pin_bytes(BloomxCacheEntry *entry);

/*
 * Announces probes of the entry, adds them to a statement's count, and loads a copy
 * if they justify one.  That may evict the copies of other entries.
 */
extern void bloomx_cache_use(BloomxCacheEntry *entry, size_t probes,
							 BloomxProbeCount *so_far, uint64 statement);

/*
 * Moves the entry's copy to CurrentMemoryContext, for the caller to change.  False
 * if it has no copy, or one that is pinned.  The entry itself must be pinned.
 */
extern bool bloomx_cache_take_copy(BloomxCacheEntry *entry);

/* The stored value has been deleted or replaced: frees its copy once that is unpinned. */
extern void bloomx_cache_forget(Datum value);

#endif
