/*
 * reader.c
 *	  Probing filter values wherever they are: in the datum, in TOAST, or in a copy.
 *
 * Any number of readers can be open at once.  A reader decides by itself, from the
 * probes that it gets, whether to fetch slices or to have a copy loaded.
 *
 * Each function first announces its probes to the cache, which may load copies.  It then
 * enters the pool, checks that the copies are still there, and reads them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "cache/cache.h"
#include "core/host.h"
#include "statement.h"

/* The most that is read of the pool without leaving it. */
#define KEYS_AT_ONCE ((size_t) 4096)
#define BYTES_AT_ONCE ((size_t) 1024 * 1024)

struct BloomxReader
{
	const BloomxFilter *filter;
	BloomxCacheEntry *entry;  /* NULL if the reader holds the bytes itself */
	BloomxProbeCount *probes; /* where the entry's probes are counted */
};

/* A bulk statement probes each part of a filter table only a few times. */
static BloomxProbeCount table_probes;

static inline BloomxReader
reader_of_entry(Datum value, const uint64 *digest, uint64 statement)
{
	BloomxCacheEntry *entry =
		bloomx_cache_find((struct varlena *) DatumGetPointer(value), digest, statement);

	return (BloomxReader){.filter = &entry->filter,
						  .entry = entry,
						  .probes = digest ? &table_probes : &entry->probes};
}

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
BloomxReader *
bloomx_reader_open(Datum value, const uint64 *digest)
{
	if (bloomx_is_cacheable(value))
	{
		BloomxReader *reader = palloc(sizeof(BloomxReader));

		*reader = reader_of_entry(value, digest, bloomx_statement());
		bloomx_cache_pin(reader->entry);
		return reader;
	}

	BloomxFilter parsed;

	bloomx_read_whole(&parsed, value);

	/* The reader, its filter and the bytes are one allocation. */
	size_t size = bloomx_used_size(&parsed);
	BloomxReader *reader = palloc(sizeof(BloomxReader) + size + parsed.size);

	parsed.bytes = memcpy((char *) (reader + 1) + size, parsed.bytes, parsed.size);
	*reader = (BloomxReader){.filter = memcpy(reader + 1, &parsed, size)};
	return reader;
}

/*
 * Says that the value is one of many that are probed evenly, and that have about so many
 * bytes.
 */
void
bloomx_reader_set_whole(BloomxReader *reader, uint64 bytes)
{
	if (reader->entry)
		reader->entry->whole_bytes = bytes;
}

/* The filter's header, for as long as the reader is open.  Do not use its bytes. */
const BloomxFilter *
bloomx_reader_header(const BloomxReader *reader)
{
	return reader->filter;
}

static inline bool
needs_announcing(const BloomxCacheEntry *entry, uint64 statement)
{
	return entry && (entry->place == BLOOMX_IN_PLACE || entry->used_in != statement);
}

/*
 * Announces probes, and says whether the filter's bytes are in memory.  If so, call
 * end_access() as soon as they have been read.
 */
static inline bool
begin_access(const BloomxReader *reader, size_t probes, uint64 statement)
{
	BloomxCacheEntry *entry = reader->entry;

	for (;;)
	{
		if (unlikely(needs_announcing(entry, statement)))
			bloomx_cache_use(entry, probes, bloomx_count_probes(reader->probes, probes),
							 statement);
		if (entry == NULL || entry->place != BLOOMX_IN_POOL)
			return entry == NULL || entry->place == BLOOMX_IN_PRIVATE;
		if (likely(bloomx_pool_is_valid(&entry->ref, bloomx_pool_enter())))
			return true;
		bloomx_pool_leave();
		bloomx_cache_lose_copy(entry);
	}
}

static inline void
end_access(const BloomxReader *reader)
{
	if (reader->entry && reader->entry->place == BLOOMX_IN_POOL)
		bloomx_pool_leave();
}

static inline void
probe(const BloomxReader *reader, const uint64_t *hashes, size_t count, bool *found,
	  uint64 statement)
{
	for (size_t done = 0; done < count; done += KEYS_AT_ONCE)
	{
		size_t step = Min(count - done, KEYS_AT_ONCE);

		CHECK_FOR_INTERRUPTS();
		if (unlikely(!begin_access(reader, count - done, statement)))
		{
			bloomx_probe_in_place(&reader->entry, 0, hashes + done, step, found + done);
			continue;
		}
		if (step == 1)
			found[done] = bloomx_contains(reader->filter, hashes[done]);
		else
			bloomx_contains_each(reader->filter, hashes + done, step, found + done);
		end_access(reader);
	}
}

/* Sets found[i] to whether the filter reports hashes[i]. */
void
bloomx_probe(BloomxReader *reader, const uint64_t *hashes, size_t count, bool *found)
{
	probe(reader, hashes, count, found, reader->entry ? bloomx_statement() : 0);
}

/*
 * Probes a value without leaving a reader open, for functions that are called for
 * each row.  Raises an error if the filter holds another type of key.
 */
void
bloomx_probe_value(Datum value, BloomxKeyType key_type, const uint64_t *hashes,
				   size_t count, bool *found)
{
	uint64 statement = bloomx_statement();
	BloomxFilter parsed;
	BloomxReader reader = {.filter = &parsed};

	if (bloomx_is_cacheable(value))
		reader = reader_of_entry(value, NULL, statement);
	else
		bloomx_read_whole(&parsed, value);
	if (unlikely(reader.filter->key_type != key_type))
		bloomx_check_key_type(reader.filter->key_type, key_type);
	probe(&reader, hashes, count, found, statement);
}

/* Returns whether any of the readers has a copy in the pool. */
static bool
announce_pairs(BloomxReader *const *readers, size_t count, uint64 statement)
{
	bool is_bulk =
			 bloomx_count_probes(&table_probes, count > BLOOMX_BULK_PROBES ? count : 1),
		 uses_pool = false;

	for (size_t i = 0; i < count; i++)
	{
		BloomxCacheEntry *entry = readers[i]->entry;

		if (unlikely(needs_announcing(entry, statement)))
			bloomx_cache_use(entry, 1, is_bulk, statement);
		uses_pool |= entry && entry->place == BLOOMX_IN_POOL;
	}
	return uses_pool;
}

static void
probe_pair_batch(BloomxReader *const *readers, const uint64_t *hashes, size_t count,
				 bool *found)
{
	/* This stands in for filters that are not in memory, which are probed afterwards. */
	static const BloomxFilter empty = {.kind = BLOOMX_EXACT};
	const BloomxFilter *filters[BLOOMX_MAX_PAIRS];
	BloomxCacheEntry *in_place[BLOOMX_MAX_PAIRS];
	bool uses_pool = announce_pairs(readers, count, bloomx_statement()), is_done = true;
	uint64 evictions = uses_pool ? bloomx_pool_enter() : 0;

	for (size_t i = 0; i < count; i++)
	{
		BloomxCacheEntry *entry = readers[i]->entry;

		if (entry && entry->place == BLOOMX_IN_POOL &&
			unlikely(!bloomx_pool_is_valid(&entry->ref, evictions)))
			bloomx_cache_lose_copy(entry);
		in_place[i] = entry && entry->place == BLOOMX_IN_PLACE ? entry : NULL;
		filters[i] = in_place[i] ? &empty : readers[i]->filter;
		is_done &= in_place[i] == NULL;
	}
	bloomx_contains_pairs(filters, hashes, count, found);
	if (uses_pool)
		bloomx_pool_leave();
	if (is_done)
		return;

	/* A value that has no slices may have lost its copy to another such value. */
	for (size_t i = 0; i < count; i++)
		if (in_place[i] && bloomx_must_be_read_whole(in_place[i]))
		{
			bloomx_probe(readers[i], &hashes[i], 1, &found[i]);
			in_place[i] = NULL;
		}
	bloomx_probe_in_place(in_place, 1, hashes, count, found);
}

/* Sets found[i] to whether readers[i] reports hashes[i], overlapping the cache misses. */
void
bloomx_probe_pairs(BloomxReader *const *readers, const uint64_t *hashes, size_t count,
				   bool *found)
{
	if (count == 1)
	{
		bloomx_probe(*readers, hashes, 1, found);
		return;
	}
	for (size_t done = 0; done < count; done += BLOOMX_MAX_PAIRS)
	{
		CHECK_FOR_INTERRUPTS();
		probe_pair_batch(readers + done, hashes + done,
						 Min(count - done, BLOOMX_MAX_PAIRS), found + done);
	}
}

/* Shows the visitor each tally that a counted list has for the hash. */
void
bloomx_reader_tallies(BloomxReader *reader, uint64_t hash, BloomxTallyVisitor visitor,
					  void *arg)
{
	bool is_in_memory = begin_access(reader, 1, bloomx_statement());

	bloomx_visit_tallies(reader->filter, hash,
						 is_in_memory ? NULL : bloomx_fetch_in_place, reader->entry,
						 visitor, arg);
	end_access(reader);
}

/* The first tally of a counted list's dictionary. */
BloomxTally
bloomx_reader_first_tally(BloomxReader *reader)
{
	bool is_in_memory = begin_access(reader, 0, bloomx_statement());
	BloomxTally tally =
		bloomx_first_tally(reader->filter, is_in_memory ? NULL : bloomx_fetch_in_place,
						   reader->entry);

	end_access(reader);
	return tally;
}

/* Gives the filter new bytes from a copy of it.  False if it has none, or loses it. */
static bool
read_copy(const BloomxReader *reader, BloomxFilter *filter)
{
	uint64 statement = bloomx_statement();

	if (reader->entry->place == BLOOMX_IN_PLACE)
		return false;
	filter->bytes = bloomx_host_alloc_value(filter->size);
	for (size_t done = 0; done < filter->size; done += BYTES_AT_ONCE)
	{
		CHECK_FOR_INTERRUPTS();
		if (!begin_access(reader, 0, statement))
		{
			bloomx_host_free_value(filter->bytes);
			return false;
		}
		memcpy(filter->bytes + done, reader->filter->bytes + done,
			   Min(filter->size - done, BYTES_AT_ONCE));
		end_access(reader);
	}
	return true;
}

/*
 * Gives the whole filter, read-only.  It lasts as long as the reader and
 * CurrentMemoryContext.
 *
 * If the reader has an entry, the bytes are new ones that the caller may change.
 */
void
bloomx_reader_whole(BloomxReader *reader, BloomxFilter *filter)
{
	memcpy(filter, reader->filter, bloomx_used_size(reader->filter));
	if (reader->entry == NULL || read_copy(reader, filter))
		return;
	bloomx_read_whole(filter, PointerGetDatum(reader->entry->datum));
	if (filter->digest != reader->filter->digest)
		bloomx_check_stored(BLOOMX_BAD_DIGEST);
}

/* A reader in CurrentMemoryContext that has the bytes of one with an entry, for good. */
BloomxReader *
bloomx_reader_copy(BloomxReader *reader)
{
	size_t size = bloomx_used_size(reader->filter);
	BloomxReader *copy = palloc(sizeof(BloomxReader) + size);
	BloomxFilter whole;

	Assert(reader->entry != NULL);
	bloomx_reader_whole(reader, &whole);
	*copy = (BloomxReader){.filter = memcpy(copy + 1, &whole, size)};
	return copy;
}

/*
 * Makes the filter with the hashes added, as bloomx_add() does, in
 * CurrentMemoryContext; false if none is new.  The stored value is about to be
 * replaced, so its copy is the first to give way.
 */
bool
bloomx_add_to_stored(BloomxFilter *result, BloomxReader *reader, BloomxKeyType key_type,
					 uint64_t *hashes, size_t count, uint32 siblings)
{
	BloomxFilter filter;

	bloomx_reader_whole(reader, &filter);
	count = bloomx_keep_new(&filter, hashes, count);
	if (count == 0)
		return false;
	if (reader->entry)
		bloomx_cache_forget(PointerGetDatum(reader->entry->datum), filter.digest);
	bloomx_check_added(bloomx_add(result, &filter, key_type, hashes, count, siblings,
								  reader->entry != NULL),
					   &filter, key_type);
	return true;
}
