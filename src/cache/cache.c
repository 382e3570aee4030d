/*
 * cache.c
 *	  What this connection knows of the stored filters that it probes.
 *
 * A few probes are best served by TOAST slices, and many by a copy.  Each stored filter
 * in use has an entry that holds its header and counts the slices that are spent on it.
 * Once that count shows it to be worth it, a copy is loaded into the server's pool.  If
 * the pool has no room, the entry gets a map of its chunks, and a large statement makes
 * a copy of its own.
 *
 * Nothing is ever invalidated.  A TOAST value never changes, and a caller can only hold a
 * pointer to a version that it may see.  But ids are reused, so an entry is trusted only
 * if its digest is known to be the stored one.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "cache/cache.h"
#include "core/hash.h"

/* One slice takes about as long as this many chunks of a full read. */
#define CHUNKS_PER_SLICE 4

/* Bulk statements that have spent this fraction of a full read will most likely go on. */
#define EARLY_LOAD_DIVISOR 8

/* A private copy serves one statement, whose slices are made cheaper by a map. */
#define PRIVATE_LOAD_FACTOR 4

/* A process's first probes of the pool are page faults, and cost more than slices. */
#define PROBES_BEFORE_POOL 256

/*
 * How many headers of earlier statements are kept.  The slices of a large filter
 * table's segments must add up over statements, so there is room for all of those.
 */
#define MAX_IDLE_ENTRIES 2048

/*
 * The most that a connection keeps in maps.  That is enough for 10 GB of filters whose
 * pages are scattered, and for 100 GB whose pages are in order.
 */
#define MAX_MAP_BYTES ((size_t) 16 * 1024 * 1024)

/* Statements of a few keys get a map too, once they have asked this often. */
#define MIN_SLICES_FOR_MAP 4

typedef BloomxCacheEntry Entry;

typedef struct IndexItem
{
	uint64 key;
	Entry *entry;
} IndexItem;

static int cache_size = 1024 * 1024;

static MemoryContext cache_memory;
static HTAB *entry_index;
static Entry *last_found;
static uint64 all_probes;

/* Entries without a pin, with a map, and with a private copy; each the newest first. */
static dlist_head idle = DLIST_STATIC_INIT(idle);
static dlist_head mapped = DLIST_STATIC_INIT(mapped);
static dlist_head copied = DLIST_STATIC_INIT(copied);
static int idle_count;
static size_t map_bytes, copy_bytes;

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

/* Lists an entry that has no pin, or frees it if it can no longer be found. */
static void
make_idle(Entry *entry)
{
	if (entry->is_indexed)
	{
		dlist_push_head(&idle, &entry->node);
		idle_count++;
		return;
	}
	drop_map(entry);
	pfree(entry);
}

static void
hold(Entry *entry)
{
	if (entry->pins++ > 0)
		return;
	dlist_delete(&entry->node);
	idle_count--;
}

static void
release(void *arg)
{
	Entry *entry = arg;

	Assert(entry->pins > 0);
	if (--entry->pins == 0)
		make_idle(entry);
}

static void
call_at_reset(MemoryContext memory, MemoryContextCallbackFunction function, Entry *entry)
{
	MemoryContextCallback *callback =
		MemoryContextAlloc(memory, sizeof(MemoryContextCallback));

	*callback = (MemoryContextCallback){.func = function, .arg = entry};
	MemoryContextRegisterResetCallback(memory, callback);
	hold(entry);
}

/* Keeps the entry until CurrentMemoryContext is reset. */
void
bloomx_cache_pin(BloomxCacheEntry *entry)
{
	call_at_reset(CurrentMemoryContext, release, entry);
}

static void
unindex(Entry *entry)
{
	Assert(entry->pins > 0);
	if (entry->is_indexed)
		hash_search(entry_index, &entry->key, HASH_REMOVE, NULL);
	entry->is_indexed = false;
	last_found = NULL;
}

/* Takes the entry out of the index.  Its open readers can go on using it. */
static void
forget(Entry *entry)
{
	hold(entry);
	if (entry->copy)
		MemoryContextDelete(entry->copy);
	unindex(entry);
	release(entry);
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
	size_t size = offsetof(Entry, filter) + bloomx_used_size(header);

	while (idle_count >= MAX_IDLE_ENTRIES)
		forget(dlist_tail_element(Entry, node, &idle));

	Entry *entry = MemoryContextAllocZero(cache_memory, size + VARSIZE_ANY(datum));
	IndexItem *item = hash_search(entry_index, &key, HASH_ENTER, NULL);

	entry->datum = memcpy((char *) entry + size, datum, VARSIZE_ANY(datum));
	entry->key = key;
	entry->is_indexed = true;
	memcpy((char *) entry + offsetof(Entry, filter), header, bloomx_used_size(header));
	entry->filter.bytes = NULL;
	item->entry = entry;
	make_idle(entry);
	return entry;
}

static BloomxCopyKey
copy_key(const struct varlena *datum, uint64 digest)
{
	struct varatt_external pointer;

	VARATT_EXTERNAL_GET_POINTER(pointer, datum);
	return (BloomxCopyKey){digest, MyDatabaseId, pointer.va_toastrelid,
						   pointer.va_valueid,
						   (uint32) bloomx_datum_size(PointerGetDatum(datum))};
}

/*
 * After a fold every connection opens the same new values, and only the first need read
 * them.
 */
static bool
read_pooled_header(BloomxFilter *header, const struct varlena *datum,
				   const uint64 *digest)
{
	BloomxPoolRef ref;

	if (digest == NULL || all_probes <= PROBES_BEFORE_POOL ||
		!bloomx_is_sliceable(datum) ||
		!bloomx_cache_share(datum, *digest, NULL, NULL, &ref))
		return false;

	bool is_read = bloomx_pool_is_valid(&ref, bloomx_pool_enter()) &&
				   bloomx_parse(header, ref.bytes,
								bloomx_datum_size(PointerGetDatum(datum))) == BLOOMX_OK;

	bloomx_pool_leave();
	return is_read;
}

static pg_noinline Entry *
find_in_index(const struct varlena *datum, const uint64 *digest, uint64 statement)
{
	uint64 key = key_of(datum);
	Entry *entry = look_up(key);
	bool same_datum = entry && holds_datum(entry, datum);

	if (!same_datum ||
		(digest ? *digest != entry->filter.digest : entry->checked_in != statement))
	{
		uint8 buffer[BLOOMX_MAX_HEADER_BYTES];
		BloomxFilter header;

		if (!read_pooled_header(&header, datum, digest))
			bloomx_read_header(&header, PointerGetDatum(datum), buffer);
		if (!same_datum || header.digest != entry->filter.digest)
		{
			if (entry)
				forget(entry);
			entry = add_entry(key, datum, &header);
		}
	}
	entry->checked_in = statement;
	if (entry->pins == 0)
		dlist_move_head(&idle, &entry->node);
	return entry;
}

/*
 * Finds or makes the entry of an external or compressed datum.  An entry with the given
 * digest is trusted; any other is compared with the stored header once in each statement.
 * Unless pinned, it lasts until another entry is found.
 */
BloomxCacheEntry *
bloomx_cache_find(const struct varlena *datum, const uint64 *digest, uint64 statement)
{
	Assert(VARATT_IS_EXTERNAL_ONDISK(datum) || VARATT_IS_COMPRESSED(datum));
	if (unlikely(!last_found || last_found->checked_in != statement ||
				 !holds_datum(last_found, datum)))
		last_found = find_in_index(datum, digest, statement);
	return last_found;
}

/* False if the connection is set to use no copies of stored values. */
bool
bloomx_may_copy(void)
{
	return cache_size > 0;
}

/*
 * Finds the pool's copy of a value that has no entry, or with a loader makes one if there
 * is room.  Returns whether there is one.
 */
bool
bloomx_cache_share(const struct varlena *datum, uint64 digest, BloomxLoader fill,
				   void *arg, BloomxPoolRef *ref)
{
	BloomxCopyKey key = copy_key(datum, digest);

	return cache_size > 0 && (fill ? bloomx_pool_load(&key, fill, arg, ref)
								   : bloomx_pool_find(&key, ref)) == BLOOMX_POOL_HAS_COPY;
}

/* The stored value has been deleted, or is about to be replaced. */
void
bloomx_cache_forget(Datum value, uint64 digest)
{
	const struct varlena *datum = (const struct varlena *) DatumGetPointer(value);
	Entry *entry = bloomx_is_cacheable(value) ? look_up(key_of(datum)) : NULL;

	if (entry)
		forget(entry);
	if (VARATT_IS_EXTERNAL_ONDISK(datum))
	{
		BloomxCopyKey key = copy_key(datum, digest);

		bloomx_pool_note_deletion(&key);
	}
}

/* The entry's copy has left the pool. */
void
bloomx_cache_lose_copy(BloomxCacheEntry *entry)
{
	entry->place = BLOOMX_IN_PLACE;
	entry->filter.bytes = NULL;
	entry->slices = entry->next_attempt = entry->statement_slices.count = 0;
}

static void
end_private_copy(void *arg)
{
	Entry *entry = arg;

	copy_bytes -= entry->filter.size;
	dlist_delete(&entry->copy_node);
	entry->copy = NULL;
	bloomx_cache_lose_copy(entry);

	/* Such an entry has all the compressed bytes, and nothing that is worth keeping. */
	if (!VARATT_IS_EXTERNAL_ONDISK(entry->datum))
		unindex(entry);
	release(entry);
}

/*
 * Makes a copy that ends with the client's statement, or with the cursor.  It is read
 * into the caller's memory first, so that an error leaves nothing behind.
 */
static void
load_privately(Entry *entry)
{
	MemoryContext copy =
		AllocSetContextCreate(CurrentMemoryContext, "bloomx private copy",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(copy);
	BloomxFilter whole;

	bloomx_read_whole(&whole, PointerGetDatum(entry->datum));
	if (whole.digest != entry->filter.digest)
		bloomx_check_stored(BLOOMX_BAD_DIGEST);
	MemoryContextSwitchTo(caller);
	call_at_reset(copy, end_private_copy, entry);
	entry->place = BLOOMX_IN_PRIVATE;
	entry->filter.bytes = whole.bytes;
	entry->copy = copy;
	copy_bytes += whole.size;
	dlist_push_head(&copied, &entry->copy_node);
	MemoryContextSetParent(copy, ActivePortal ? ActivePortal->portalContext
											  : TopTransactionContext);
}

static bool
has_private_room(const Entry *entry)
{
	return copy_bytes + entry->filter.size <= (size_t) cache_size * 1024;
}

/* A slice of a compressed value costs as much as a full read, and a tiny one has none. */
bool
bloomx_must_be_read_whole(const BloomxCacheEntry *entry)
{
	return !bloomx_is_sliceable(entry->datum) ||
		   entry->filter.size <= BLOOMX_MAX_HEADER_BYTES;
}

/* A BloomxLoader. */
static void
fill_from_storage(uint8 *bytes, void *arg)
{
	const Entry *entry = arg;
	BloomxFilter whole;

	bloomx_read_into(&whole, PointerGetDatum(entry->datum), bytes);
	if (whole.digest != entry->filter.digest)
		bloomx_check_stored(BLOOMX_BAD_DIGEST);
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

/* Adds to a statement's count of probes, and says whether it is then a bulk one. */
bool
bloomx_count_probes(BloomxProbeCount *so_far, size_t probes)
{
	TimestampTz statement_start = GetCurrentStatementStartTimestamp();

	if (so_far->statement_start != statement_start)
		*so_far = (BloomxProbeCount){.statement_start = statement_start};
	so_far->count += probes;
	return so_far->count > BLOOMX_BULK_PROBES;
}

/*
 * Copies of a small share of a filter would serve few probes, and keep evicting each
 * other.
 */
static bool
is_too_large(const Entry *entry)
{
	return entry->whole_bytes / 2 >
		   (uint64) Max(cache_size, bloomx_pool_kilobytes()) * 1024;
}

static pg_noinline void
look_for_copy(Entry *entry, bool is_bulk)
{
	BloomxCopyKey key = copy_key(entry->datum, entry->filter.digest);
	uint64 price = entry->filter.size / TOAST_MAX_CHUNK_SIZE / CHUNKS_PER_SLICE;
	bool is_busy = all_probes > PROBES_BEFORE_POOL;
	bool is_paid = entry->slices >= (is_bulk   ? price / EARLY_LOAD_DIVISOR
									 : is_busy ? price
											   : price + BLOOMX_BULK_PROBES);
	bool may_load = is_paid && !is_too_large(entry);

	/* No copy will come, and a batch cannot ask ahead for the pages of an index. */
	bool needs_map_now = is_bulk && is_too_large(entry);
	BloomxPoolOutcome outcome = BLOOMX_POOL_LACKS_COPY;

	if (cache_size > 0 && (is_bulk || is_busy))
		outcome = bloomx_pool_find(&key, &entry->ref);
	if (cache_size > 0 && outcome == BLOOMX_POOL_LACKS_COPY && may_load)
		outcome = bloomx_pool_load(&key, fill_from_storage, entry, &entry->ref);
	if (outcome == BLOOMX_POOL_HAS_COPY)
	{
		entry->place = BLOOMX_IN_POOL;
		entry->filter.bytes = entry->ref.bytes;
		bloomx_pool_note_use(&entry->ref);
	}
	else if (outcome == BLOOMX_POOL_LACKS_COPY && may_load &&
			 entry->statement_slices.count >= price * PRIVATE_LOAD_FACTOR &&
			 has_private_room(entry))
		load_privately(entry);
	if (entry->place != BLOOMX_IN_PLACE ||
		(entry->map && bloomx_map_is_outdated(entry->map)))
		drop_map(entry);
	else if (entry->map == NULL &&
			 (needs_map_now || entry->slices > price / EARLY_LOAD_DIVISOR +
												   (is_bulk ? 0 : MIN_SLICES_FOR_MAP)))
		add_map(entry);
	entry->next_attempt =
		is_paid || needs_map_now
			? entry->slices + price / EARLY_LOAD_DIVISOR + BLOOMX_BULK_PROBES
			: 0;
}

/*
 * Announces probes of the entry, and finds or loads a copy if they justify one.  That
 * can take other entries' copies away.
 */
void
bloomx_cache_use(BloomxCacheEntry *entry, size_t probes, bool is_bulk, uint64 statement)
{
	entry->used_in = statement;
	if (entry->place == BLOOMX_IN_POOL && cache_size == 0)
		bloomx_cache_lose_copy(entry);
	if (entry->place == BLOOMX_IN_POOL)
		bloomx_pool_note_use(&entry->ref);
	if (entry->place != BLOOMX_IN_PLACE)
		return;

	/* Such a copy is made even if it is too large, but then as the only one. */
	if (bloomx_must_be_read_whole(entry))
	{
		while (!has_private_room(entry) && !dlist_is_empty(&copied))
			MemoryContextDelete(dlist_tail_element(Entry, copy_node, &copied)->copy);
		load_privately(entry);
		return;
	}

	size_t slices = probes * bloomx_slices_per_probe(&entry->filter);

	all_probes += probes;
	entry->slices += slices;
	bloomx_count_probes(&entry->statement_slices, slices);
	if (entry->slices >= entry->next_attempt)
		look_for_copy(entry, is_bulk);
}

/* Defines the settings.  Called once, when the module is loaded. */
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
	DefineCustomIntVariable(
		"bloomx.cache_size",
		"Sets the most memory that a statement uses for its own copies of stored bloom filters.",
		"It makes those only if the shared pool has no room. With 0 it does not use the pool either.",
		&cache_size, cache_size, 0, MAX_KILOBYTES, PGC_USERSET, GUC_UNIT_KB, NULL, NULL,
		NULL);
	bloomx_pool_init();
}
