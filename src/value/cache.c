/*
 * cache.c
 *	  Probing stored filters: by slices, or from a per-connection cache.
 *
 * A probe needs one block of each layer, so a few probes are best served by
 * TOAST slices.  Many are better served by one full read.  Each stored filter
 * in use has an entry that holds its header and counts the slices spent on it
 * by bulk statements; the whole filter is loaded once that count shows a load
 * to be worth it.
 *
 * Nothing is ever invalidated.  A TOAST value never changes, and a caller can
 * only hold a pointer to a version that it may see.  But ids are reused, so in
 * each statement an entry is checked against the digest in the stored header.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/xact.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "core/hash.h"
#include "value/cache.h"
#include "value/errors.h"
#include "value/value.h"

/* One slice takes about as long as this many chunks of a full read. */
#define CHUNKS_PER_SLICE 4

/*
 * A statement that has spent this fraction of a full read will most likely go
 * on, so load then, unless that would push another filter out.
 */
#define EARLY_LOAD_DIVISOR 8

/* Headers kept from earlier statements. */
#define MAX_IDLE_HEADERS 256

/* (TOAST table, value id), (filter table, segment) or (0, hash of an inline value). */
typedef struct EntryKey
{
	Oid relation;
	uint32 item;
} EntryKey;

/* Probes made for one statement of the client. */
typedef struct ProbeCount
{
	TimestampTz statement_start;
	uint64 count;
} ProbeCount;

typedef struct BloomxCacheEntry
{
	EntryKey key;
	dlist_node node;       /* in `loaded` or `unloaded` */
	struct varlena *datum; /* as callers pass it */
	MemoryContext memory;  /* holds the whole filter, or is NULL */
	size_t bytes;          /* counted against the cache's size */
	uint64 checked_in;     /* the statement that last checked the digest */
	ProbeCount probes;
	uint64 slices; /* spent by bulk statements */
	BloomxFilter filter;
	uint8 header[BLOOMX_MAX_HEADER_BYTES];
} Entry;

int bloomx_cache_size = 1024 * 1024;

static MemoryContext cache_memory;
static HTAB *entries;
static Entry *last_entry;
static size_t cache_bytes;
static int unloaded_count;
static uint64 transactions_ended;

/* A bulk statement probes each segment of a filter table only a few times. */
static ProbeCount segment_probes;

/* Most recently used first. */
static dlist_head loaded = DLIST_STATIC_INIT(loaded);
static dlist_head unloaded = DLIST_STATIC_INIT(unloaded);

/*
 * A number that changes whenever a TOAST id could have been given to another
 * value.  For that the old value must be gone: vacuumed away, which our xmin
 * prevents until it moves, or removed by our own command or rollback.
 */
static uint64
current_statement(TimestampTz started)
{
	static TimestampTz last_started;
	static uint64 number, last_ended;
	static TransactionId last_xmin;
	static CommandId last_command;
	CommandId command = GetCurrentCommandId(false);

	if (unlikely(started != last_started || command != last_command ||
				 RecentXmin != last_xmin || transactions_ended != last_ended))
	{
		last_started = started;
		last_command = command;
		last_xmin = RecentXmin;
		last_ended = transactions_ended;
		number++;
	}
	return number;
}

static void
evict(Entry *entry)
{
	if (entry->memory)
		MemoryContextDelete(entry->memory);
	else
		unloaded_count--;
	cache_bytes -= entry->bytes;
	dlist_delete(&entry->node);
	pfree(entry->datum);
	hash_search(entries, &entry->key, HASH_REMOVE, NULL);
	last_entry = NULL;
}

static Entry *
oldest(dlist_head *list)
{
	return dlist_is_empty(list) ? NULL : dlist_tail_element(Entry, node, list);
}

static size_t
size_limit(void)
{
	return (size_t) bloomx_cache_size * 1024;
}

/*
 * Evicts loaded filters until at most `goal` bytes are in use, but none that
 * statement `spared` has used: filters probed in turn would evict one another.
 */
static bool
shrink_to(size_t goal, uint64 spared)
{
	while (cache_bytes > goal && oldest(&loaded) && oldest(&loaded)->checked_in != spared)
		evict(oldest(&loaded));
	return cache_bytes <= goal;
}

static EntryKey
key_of(const struct varlena *datum, const BloomxOrigin *origin)
{
	struct varatt_external pointer;

	if (origin)
		return (EntryKey){origin->table, origin->segment};
	if (!VARATT_IS_EXTERNAL_ONDISK(datum))
		return (EntryKey){InvalidOid,
						  (uint32) bloomx_hash_bytes(datum, VARSIZE_ANY(datum))};
	VARATT_EXTERNAL_GET_POINTER(pointer, datum);
	return (EntryKey){pointer.va_toastrelid, pointer.va_valueid};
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
add_entry(EntryKey key, const struct varlena *datum, const BloomxFilter *header,
		  uint64 statement)
{
	while (oldest(&unloaded) && unloaded_count >= MAX_IDLE_HEADERS &&
		   (oldest(&unloaded)->checked_in != statement || cache_bytes > size_limit()))
		evict(oldest(&unloaded));

	struct varlena *copy = MemoryContextAlloc(cache_memory, VARSIZE_ANY(datum));
	Entry *entry = hash_search(entries, &key, HASH_ENTER, NULL);

	*entry = (Entry){.key = key,
					 .datum = memcpy(copy, datum, VARSIZE_ANY(datum)),
					 .bytes = sizeof(Entry) + VARSIZE_ANY(datum),
					 .filter = *header};
	entry->filter.bytes =
		memcpy(entry->header, header->bytes, Min(header->size, sizeof(entry->header)));
	dlist_push_head(&unloaded, &entry->node);
	unloaded_count++;
	cache_bytes += entry->bytes;
	return entry;
}

/* Finds or makes the datum's entry, and checks it once in each statement. */
static Entry *
find_entry(const struct varlena *datum, const BloomxOrigin *origin, uint64 statement)
{
	EntryKey key = key_of(datum, origin);
	Entry *entry = hash_search(entries, &key, HASH_FIND, NULL);
	bool same_datum = entry && holds_datum(entry, datum);

	if (!same_datum || (origin ? origin->digest != entry->filter.digest
							   : entry->checked_in != statement))
	{
		uint8 buffer[BLOOMX_MAX_HEADER_BYTES];
		BloomxFilter header;

		bloomx_read_header(&header, PointerGetDatum(datum), buffer);
		if (!same_datum || header.digest != entry->filter.digest)
		{
			if (entry)
				evict(entry);
			entry = add_entry(key, datum, &header, statement);
		}
	}
	entry->checked_in = statement;
	dlist_move_head(entry->memory ? &loaded : &unloaded, &entry->node);
	return entry;
}

/* Reads into the caller's memory first, so that an error leaves nothing behind. */
static void
load(Entry *entry)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bloomx cached filter",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	BloomxFilter whole;

	bloomx_read_whole(&whole, PointerGetDatum(entry->datum));
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(memory, cache_memory);

	entry->filter = whole;
	entry->memory = memory;
	entry->bytes += whole.size;
	cache_bytes += whole.size;
	dlist_delete(&entry->node);
	dlist_push_head(&loaded, &entry->node);
	unloaded_count--;
}

static bool
is_compressed(const struct varlena *datum)
{
	return !VARATT_IS_EXTERNAL_ONDISK(datum) ||
		   toast_datum_size(PointerGetDatum(datum)) <
			   bloomx_datum_size(PointerGetDatum(datum));
}

/*
 * Counts the probes that are about to be made, and loads the filter if they
 * justify it.
 */
static void
consider_loading(Entry *entry, size_t probes, ProbeCount *so_far, TimestampTz started)
{
	size_t size = entry->filter.size;
	size_t goal = size_limit() - Min(size, size_limit());

	/*
	 * A slice of a compressed value costs as much as a full read.  It is loaded
	 * even if too large, and then stays only until the transaction ends.
	 */
	if (is_compressed(entry->datum))
	{
		shrink_to(goal, 0);
		load(entry);
		return;
	}

	if (so_far->statement_start != started)
		*so_far = (ProbeCount){.statement_start = started};
	so_far->count += probes;
	if (so_far->count <= BLOOMX_BULK_PROBES || size > size_limit())
		return;
	entry->slices += probes * entry->filter.layer_count;

	uint64 price = size / TOAST_MAX_CHUNK_SIZE / CHUNKS_PER_SLICE;

	if (cache_bytes <= goal
			? entry->slices >= price / EARLY_LOAD_DIVISOR
			: entry->slices >= price && shrink_to(goal, entry->checked_in))
		load(entry);
}

static bool
is_cacheable(const struct varlena *datum)
{
	return VARATT_IS_EXTERNAL_ONDISK(datum) || VARATT_IS_COMPRESSED(datum);
}

/* Prepares to look up `probes` hashes.  `origin` is NULL but for segments. */
void
bloomx_open(BloomxReader *reader, Datum value, size_t probes, const BloomxOrigin *origin)
{
	const struct varlena *datum = (const struct varlena *) DatumGetPointer(value);

	reader->value = value;
	if (!is_cacheable(datum))
	{
		bloomx_read_whole(&reader->uncached, value);
		reader->entry = NULL;
		reader->filter = &reader->uncached;
		reader->is_whole = true;
		return;
	}

	TimestampTz started = GetCurrentStatementStartTimestamp();
	uint64 statement = current_statement(started);
	Entry *entry = last_entry;

	if (unlikely(!entry || entry->checked_in != statement || !holds_datum(entry, datum)))
		entry = find_entry(datum, origin, statement);
	if (unlikely(!entry->memory && entry->filter.layer_count > 0))
		consider_loading(entry, probes, origin ? &segment_probes : &entry->probes,
						 started);
	reader->entry = last_entry = entry;
	reader->filter = &entry->filter;
	reader->is_whole = entry->memory || entry->filter.layer_count == 0;
}

static pg_noinline bool
probe_by_slices(const BloomxReader *reader, uint64 hash)
{
	uint8 block[BLOOMX_BLOCK_BYTES];

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < reader->filter->layer_count; i++)
	{
		const BloomxLayer *layer = &reader->filter->layers[i];

		bloomx_read_slice(reader->value,
						  layer->offset + bloomx_block_offset(hash, layer->blocks),
						  sizeof(block), block);
		if (bloomx_block_test(block, hash, layer->k))
			return true;
	}
	return false;
}

void
bloomx_probe(const BloomxReader *reader, const uint64_t *hashes, size_t count,
			 bool *found)
{
	if (!reader->is_whole)
		for (size_t i = 0; i < count; i++)
			found[i] = probe_by_slices(reader, hashes[i]);
	else if (count == 1)
		*found = bloomx_contains(reader->filter, *hashes);
	else
		bloomx_contains_each(reader->filter, hashes, count, found);
}

/* The whole filter: the cached copy, or one read into the current memory context. */
void
bloomx_require_whole(BloomxFilter *filter, const BloomxReader *reader)
{
	if (reader->is_whole)
		*filter = *reader->filter;
	else
		bloomx_read_whole(filter, reader->value);
}

/*
 * Makes the bytes from bloomx_require_whole() the caller's to change, and takes
 * them out of the cache.  False if they belong to the datum or to a header.
 */
static bool
take_whole(const BloomxReader *reader)
{
	Entry *entry = reader->entry;

	if (entry == NULL || entry->filter.layer_count == 0)
		return false;
	if (entry->memory)
	{
		MemoryContextSetParent(entry->memory, CurrentMemoryContext);
		entry->memory = NULL;
		unloaded_count++;
	}
	evict(entry);
	return true;
}

/*
 * Makes the filter with the hashes added, as bloomx_add() does; false if none is
 * new.  The stored value is about to be replaced, so its copy becomes the result.
 * Ends the reader.
 */
bool
bloomx_add_to_stored(BloomxFilter *result, const BloomxReader *reader,
					 BloomxKeyType key_type, uint64_t *hashes, size_t count,
					 uint32 siblings)
{
	BloomxFilter filter;

	bloomx_require_whole(&filter, reader);
	count = bloomx_keep_new(&filter, hashes, count);
	if (count > 0)
		bloomx_check_added(bloomx_add(result, &filter, key_type, hashes, count, siblings,
									  take_whole(reader)),
						   &filter, key_type);
	return count > 0;
}

/* Counts commits and rollbacks, those of subtransactions too. */
uint64
bloomx_transactions_ended(void)
{
	return transactions_ended;
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	transactions_ended++;
	shrink_to(size_limit(), 0);
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
						void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		transactions_ended++;
}

static void
assign_cache_size(int kilobytes, void *extra)
{
	shrink_to((size_t) kilobytes * 1024, 0);
}

void
bloomx_cache_init(void)
{
	cache_memory =
		AllocSetContextCreate(TopMemoryContext, "bloomx cache", ALLOCSET_SMALL_SIZES);

	HASHCTL control = {.keysize = sizeof(EntryKey),
					   .entrysize = sizeof(Entry),
					   .hcxt = cache_memory};

	entries = hash_create("bloomx cache entries", 256, &control,
						  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	DefineCustomIntVariable("bloomx.cache_size",
							"Sets the most memory that a connection uses for copies of stored bloom filters.",
							"Only statements that probe many keys load a filter.",
							&bloomx_cache_size, bloomx_cache_size, 0, MAX_KILOBYTES,
							PGC_USERSET, GUC_UNIT_KB, NULL, assign_cache_size, NULL);
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
}
