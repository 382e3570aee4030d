/*
 * cache.c
 *	  This connection's copies of stored filters.
 *
 * A few probes are best served by TOAST slices, and many by one full read.  Each
 * stored filter in use has an entry that holds its header and counts the slices
 * that are spent on it.  A bulk statement loads a copy of the whole filter once
 * that count shows the load to be worth it.
 *
 * Nothing is ever invalidated.  A TOAST value never changes, and a caller can
 * only hold a pointer to a version that it may see.  But ids are reused, so an
 * entry is trusted only if its digest is known to be the stored one.
 *
 * An open reader pins an entry, but not its copy, which any load may evict.  So
 * bloomx.cache_size bounds the copies however many readers are open.  A pin
 * belongs to a memory context, whose reset releases it, also after an error.
 *
 * Copies also count towards the server's budget.  An entry that gets no copy for lack
 * of room gets a map of its chunks instead, which is 0.3% of the size.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/xact.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "core/hash.h"
#include "value/budget.h"
#include "value/cache.h"
#include "value/errors.h"
#include "value/expiry.h"
#include "value/value.h"

/* One slice takes about as long as this many chunks of a full read. */
#define CHUNKS_PER_SLICE 4

/*
 * A statement that has spent this fraction of a full read will most likely go
 * on, so load then, unless that would push another filter out.
 */
#define EARLY_LOAD_DIVISOR 8

/*
 * How many headers of earlier statements are kept.  The slices of a large filter
 * table's segments must add up over statements, so there is room for all of those.
 */
#define MAX_IDLE_ENTRIES 2048

/* The most that a connection keeps in maps, which is enough for 5 GB of filters. */
#define MAX_MAP_BYTES ((size_t) 16 * 1024 * 1024)

/* Statements of a few keys get a map too, once they have asked this often. */
#define MIN_SLICES_FOR_MAP 4

/* No statement has this number, so eviction with it spares no copy. */
#define NO_STATEMENT 0

typedef BloomxCacheEntry Entry;

typedef struct IndexItem
{
	uint64 key;
	Entry *entry;
} IndexItem;

int bloomx_cache_size = 1024 * 1024;

static MemoryContext cache_memory;
static HTAB *entry_index;
static Entry *last_found;
static size_t cache_bytes;

/*
 * Entries with a copy, and entries with neither a copy nor a pin, the most recently
 * used first.  The rest, with a pin but no copy, are in no list.
 */
static dlist_head loaded = DLIST_STATIC_INIT(loaded);
static dlist_head idle = DLIST_STATIC_INIT(idle);
static int idle_count;

/* Entries with a map, the newest first. */
static dlist_head mapped = DLIST_STATIC_INIT(mapped);
static size_t map_bytes;

static size_t
size_limit(void)
{
	return (size_t) bloomx_cache_size * 1024;
}

static size_t
bytes_without_copy(const Entry *entry)
{
	return sizeof(Entry) + VARSIZE_ANY(entry->datum);
}

/* Every change to an entry's pins, copy or indexing is made between unlist() and
 * relist(). */
static void
unlist(Entry *entry)
{
	bloomx_expiry_mark_list(true);
	if (entry->copy || entry->readers == 0)
		dlist_delete(&entry->node);
	if (!entry->copy && entry->readers == 0)
		idle_count--;
}

static void
drop_map(Entry *entry)
{
	if (entry->map == NULL)
		return;
	map_bytes -= GetMemoryChunkSpace(entry->map);
	dlist_delete(&entry->map_node);
	pfree(entry->map);
	entry->map = NULL;
}

/* Returns the entry to its header.  The copy's memory is the caller's to dispose of. */
static MemoryContext
detach_copy(Entry *entry)
{
	MemoryContext copy = entry->copy;

	Assert(copy && entry->borrowers == 0);
	cache_bytes -= entry->filter.size;
	if (!entry->has_expired)
		bloomx_budget_return(entry->filter.size);
	entry->has_expired = false;
	entry->copy = NULL;
	entry->filter.bytes = entry->header;
	entry->is_whole = false;
	entry->slices = 0;
	return copy;
}

/* Puts the entry first in its list, or frees what can no longer be reached. */
static void
relist(Entry *entry)
{
	if (!entry->is_indexed && entry->copy && entry->readers == 0)
		MemoryContextDelete(detach_copy(entry));
	if (entry->copy)
		dlist_push_head(&loaded, &entry->node);
	else if (entry->readers == 0 && entry->is_indexed)
	{
		dlist_push_head(&idle, &entry->node);
		idle_count++;
	}
	else if (entry->readers == 0)
	{
		cache_bytes -= bytes_without_copy(entry);
		drop_map(entry);
		pfree(entry);
	}
	bloomx_expiry_mark_list(false);
}

static inline void
touch(Entry *entry, uint64 statement)
{
	if (unlikely(entry->used_in != statement))
	{
		bloomx_cache_enter();
		entry->used_in = statement;
		entry->idle_seconds = -1;
		unlist(entry);
		relist(entry);
	}
}

static void
evict_copy(Entry *entry)
{
	unlist(entry);
	MemoryContextDelete(detach_copy(entry));
	relist(entry);
}

static void
evict_expired(void)
{
	dlist_mutable_iter iter;

	if (likely(!bloomx_expiry_take_news()))
		return;
	dlist_foreach_modify (iter, &loaded)
	{
		Entry *entry = dlist_container(Entry, node, iter.cur);

		if (entry->has_expired)
			evict_copy(entry);
	}
}

void
bloomx_cache_enter(void)
{
	bloomx_expiry_suspend();
	evict_expired();
}

/* Takes the entry out of the index.  Its open readers can go on using it. */
static void
forget(Entry *entry)
{
	unlist(entry);
	if (entry->copy && entry->borrowers == 0)
		MemoryContextDelete(detach_copy(entry));
	hash_search(entry_index, &entry->key, HASH_REMOVE, NULL);
	entry->is_indexed = false;
	last_found = NULL;
	relist(entry);
}

/*
 * Evicts copies until at most `goal` bytes are in use, but none that statement
 * `spared` has used: filters probed in turn would evict one another.
 */
static bool
shrink_to(size_t goal, uint64 spared)
{
	dlist_node *node = loaded.head.prev;

	while (cache_bytes > goal && node != &loaded.head)
	{
		Entry *entry = dlist_container(Entry, node, node);

		node = node->prev;
		if (entry->used_in == spared)
			break;
		if (entry->borrowers == 0)
			evict_copy(entry);
	}
	return cache_bytes <= goal;
}

/* Drops the oldest headers.  Those of this statement stay while there is room. */
static void
trim_idle(uint64 statement)
{
	while (idle_count >= MAX_IDLE_ENTRIES)
	{
		Entry *oldest = dlist_tail_element(Entry, node, &idle);

		if (oldest->used_in == statement && cache_bytes <= size_limit())
			break;
		forget(oldest);
	}
}

/* An external value's TOAST table and id, or a hash of an inline one. */
static uint64
key_of(const struct varlena *datum)
{
	struct varatt_external pointer;

	if (!VARATT_IS_EXTERNAL_ONDISK(datum))
		return bloomx_hash_bytes(datum, VARSIZE_ANY(datum));
	VARATT_EXTERNAL_GET_POINTER(pointer, datum);
	return (uint64) pointer.va_toastrelid << 32 | pointer.va_valueid;
}

static Entry *
look_up(uint64 key)
{
	IndexItem *item = hash_search(entry_index, &key, HASH_FIND, NULL);

	return item ? item->entry : NULL;
}

static inline bool
holds_datum(const Entry *entry, const struct varlena *datum)
{
	/* The common case has a constant length, which makes the comparison free. */
	if (likely(VARATT_IS_EXTERNAL_ONDISK(datum) &&
			   VARATT_IS_EXTERNAL_ONDISK(entry->datum)))
		return memcmp(entry->datum, datum, TOAST_POINTER_SIZE) == 0;
	return VARSIZE_ANY(entry->datum) == VARSIZE_ANY(datum) &&
		   memcmp(entry->datum, datum, VARSIZE_ANY(datum)) == 0;
}

static Entry *
add_entry(uint64 key, const struct varlena *datum, const BloomxFilter *header)
{
	Entry *entry = MemoryContextAlloc(cache_memory, sizeof(Entry) + VARSIZE_ANY(datum));
	IndexItem *item = hash_search(entry_index, &key, HASH_ENTER, NULL);

	*entry = (Entry){.is_whole = header->size <= sizeof(entry->header),
					 .datum = memcpy(entry + 1, datum, VARSIZE_ANY(datum)),
					 .key = key,
					 .is_indexed = true,
					 .filter = *header};
	entry->filter.bytes =
		memcpy(entry->header, header->bytes, Min(header->size, sizeof(entry->header)));
	item->entry = entry;
	cache_bytes += bytes_without_copy(entry);
	relist(entry);
	return entry;
}

static pg_noinline Entry *
find_in_index(const struct varlena *datum, const uint64 *digest, uint64 statement)
{
	bloomx_cache_enter();

	uint64 key = key_of(datum);
	Entry *entry = look_up(key);
	bool same_datum = entry && holds_datum(entry, datum);

	if (!same_datum ||
		(digest ? *digest != entry->filter.digest : entry->checked_in != statement))
	{
		uint8 buffer[BLOOMX_MAX_HEADER_BYTES];
		BloomxFilter header;

		bloomx_read_header(&header, PointerGetDatum(datum), buffer);
		if (!same_datum || header.digest != entry->filter.digest)
		{
			if (entry)
				forget(entry);
			trim_idle(statement);
			entry = add_entry(key, datum, &header);
		}
	}
	entry->checked_in = statement;
	touch(entry, statement);
	return entry;
}

BloomxCacheEntry *
bloomx_cache_find(const struct varlena *datum, const uint64 *digest, uint64 statement)
{
	Assert(VARATT_IS_EXTERNAL_ONDISK(datum) || VARATT_IS_COMPRESSED(datum));
	if (unlikely(!last_found || last_found->checked_in != statement ||
				 !holds_datum(last_found, datum)))
		last_found = find_in_index(datum, digest, statement);
	return last_found;
}

static void
unpin(void *arg)
{
	Entry *entry = arg;

	Assert(entry->readers > 0);
	unlist(entry);
	entry->readers--;
	relist(entry);
}

static void
unpin_bytes(void *arg)
{
	Entry *entry = arg;

	Assert(entry->borrowers > 0);
	if (--entry->borrowers == 0 && entry->copy && !entry->is_indexed)
		evict_copy(entry);
	unpin(entry);
}

static void
pin(Entry *entry, MemoryContextCallbackFunction release)
{
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));

	*callback = (MemoryContextCallback){.func = release, .arg = entry};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	unlist(entry);
	entry->readers++;
	relist(entry);
}

void
bloomx_cache_pin(BloomxCacheEntry *entry)
{
	pin(entry, unpin);
}

void
bloomx_cache_pin_bytes(BloomxCacheEntry *entry)
{
	Assert(entry->is_whole);
	pin(entry, unpin_bytes);
	entry->borrowers++;
}

/* Reads into the caller's memory first, so that an error leaves nothing behind. */
static void
read_copy(Entry *entry)
{
	MemoryContext copy =
		AllocSetContextCreate(CurrentMemoryContext, "bloomx cached filter",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(copy);
	BloomxFilter whole;

	bloomx_read_whole(&whole, PointerGetDatum(entry->datum));
	if (whole.digest != entry->filter.digest)
		bloomx_check_stored(BLOOMX_BAD_DIGEST);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(copy, cache_memory);

	unlist(entry);
	entry->filter = whole;
	entry->copy = copy;
	entry->is_whole = true;
	entry->idle_seconds = -1;
	cache_bytes += whole.size;
	drop_map(entry);
	relist(entry);
}

/* Loads a copy if the server's budget has room for it, or if it `must`. */
static void
load(Entry *entry, bool must)
{
	if (!bloomx_budget_take(entry->filter.size, must))
		return;
	PG_TRY();
	{
		read_copy(entry);
	}
	PG_CATCH();
	{
		bloomx_budget_return(entry->filter.size);
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* Maps the entry's chunks, unless this statement's other maps take all the room. */
static void
add_map(Entry *entry)
{
	while (map_bytes >= MAX_MAP_BYTES)
	{
		Entry *oldest = dlist_tail_element(Entry, map_node, &mapped);

		if (oldest->used_in == entry->used_in)
		{
			dlist_move_head(&mapped, &oldest->map_node);
			return;
		}
		drop_map(oldest);
	}

	BloomxChunkMap *map = bloomx_map_chunks(entry->datum);

	entry->map = bloomx_keep_map(map, cache_memory);
	map_bytes += GetMemoryChunkSpace(entry->map);
	dlist_push_head(&mapped, &entry->map_node);
}

/* The most that this connection may hold now. */
static size_t
room(void)
{
	size_t share = bloomx_budget_share();

	return Min(size_limit(), share);
}

static bool
is_compressed(const Entry *entry)
{
	struct varatt_external pointer;

	if (!VARATT_IS_EXTERNAL_ONDISK(entry->datum))
		return true;
	VARATT_EXTERNAL_GET_POINTER(pointer, entry->datum);
	return VARATT_EXTERNAL_IS_COMPRESSED(pointer);
}

static pg_noinline void
consider_loading(Entry *entry, size_t probes, BloomxProbeCount *so_far)
{
	TimestampTz statement_start = GetCurrentStatementStartTimestamp();
	size_t size = entry->filter.size;

	/*
	 * A slice of a compressed value costs as much as a full read.  It is loaded
	 * even if too large, and then stays only until the transaction ends.
	 */
	if (is_compressed(entry))
	{
		size_t limit = room();

		shrink_to(limit - Min(size, limit), NO_STATEMENT);
		load(entry, true);
		return;
	}
	if (entry->map && bloomx_map_is_outdated(entry->map))
	{
		drop_map(entry);
		entry->slices = 0;
	}

	if (so_far->statement_start != statement_start)
		*so_far = (BloomxProbeCount){.statement_start = statement_start};
	so_far->count += probes;
	entry->slices += probes * bloomx_slices_per_probe(&entry->filter);

	uint64 price = size / TOAST_MAX_CHUNK_SIZE / CHUNKS_PER_SLICE;

	if (so_far->count <= BLOOMX_BULK_PROBES)
	{
		if (entry->map == NULL &&
			entry->slices > price / EARLY_LOAD_DIVISOR + MIN_SLICES_FOR_MAP)
			add_map(entry);
		return;
	}
	if (entry->slices < price / EARLY_LOAD_DIVISOR)
		return;

	size_t limit = room();
	bool is_paid = entry->slices >= price;

	if (size <= limit && (cache_bytes <= limit - size ||
						  (is_paid && shrink_to(limit - size, entry->used_in))))
		load(entry, false);
	if (entry->is_whole)
		return;
	if (is_paid && size <= size_limit())
		bloomx_budget_ask(size);
	if (entry->map == NULL)
		add_map(entry);
}

void
bloomx_cache_use(BloomxCacheEntry *entry, size_t probes, BloomxProbeCount *so_far,
				 uint64 statement)
{
	touch(entry, statement);
	if (unlikely(!entry->is_whole))
		consider_loading(entry, probes, so_far);
}

bool
bloomx_cache_take_copy(BloomxCacheEntry *entry)
{
	Assert(entry->readers > 0);
	if (!entry->copy || entry->borrowers > 0)
		return false;
	unlist(entry);
	MemoryContextSetParent(detach_copy(entry), CurrentMemoryContext);
	relist(entry);
	return true;
}

void
bloomx_cache_forget(Datum value)
{
	const struct varlena *datum = (const struct varlena *) DatumGetPointer(value);
	Entry *entry = bloomx_is_cacheable(value) ? look_up(key_of(datum)) : NULL;

	if (entry)
		forget(entry);
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PARALLEL_PRE_COMMIT ||
		event == XACT_EVENT_PRE_PREPARE)
		return;
	bloomx_cache_enter();
	if (!dlist_is_empty(&loaded))
		shrink_to(room(), NO_STATEMENT);
	bloomx_expiry_catch_up();
	evict_expired();
	bloomx_expiry_resume(event == XACT_EVENT_ABORT);
}

static void
assign_cache_size(int kilobytes, void *extra)
{
	shrink_to((size_t) kilobytes * 1024, NO_STATEMENT);
}

void
bloomx_cache_init(void)
{
	cache_memory =
		AllocSetContextCreate(TopMemoryContext, "bloomx cache", ALLOCSET_SMALL_SIZES);

	HASHCTL control = {.keysize = sizeof(uint64),
					   .entrysize = sizeof(IndexItem),
					   .hcxt = cache_memory};

	entry_index = hash_create("bloomx cache entries", 256, &control,
							  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	DefineCustomIntVariable("bloomx.cache_size",
							"Sets the most memory that a connection uses for copies of stored bloom filters.",
							"Only statements that probe many keys load a filter.",
							&bloomx_cache_size, bloomx_cache_size, 0, MAX_KILOBYTES,
							PGC_USERSET, GUC_UNIT_KB, NULL, assign_cache_size, NULL);
	bloomx_budget_init();
	bloomx_expiry_init(&loaded);
	RegisterXactCallback(at_transaction_event, NULL);
}
