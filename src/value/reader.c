/*
 * reader.c
 *	  Probing filter values wherever they are: in the datum, in TOAST, or in the cache.
 *
 * Only a load evicts a copy during a call.  So each function first announces all
 * of its probes to the cache, and then uses the copies that exist without pinning
 * them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "statement.h"
#include "value/errors.h"
#include "value/in_place.h"
#include "value/reader.h"
#include "value/value.h"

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
	BloomxReader *reader =
		palloc(sizeof(BloomxReader) + sizeof(BloomxFilter) + parsed.size);
	BloomxFilter *filter = (BloomxFilter *) (reader + 1);

	memcpy(filter, &parsed,
		   offsetof(BloomxFilter, layers) + parsed.layer_count * sizeof(BloomxLayer));
	filter->bytes = memcpy(filter + 1, parsed.bytes, parsed.size);
	*reader = (BloomxReader){.filter = filter};
	return reader;
}

const BloomxFilter *
bloomx_reader_header(const BloomxReader *reader)
{
	return reader->filter;
}

static inline bool
is_whole(const BloomxReader *reader)
{
	return reader->entry == NULL || reader->entry->is_whole;
}

/* Makes probes that the cache has been told of. */
static inline void
probe(const BloomxReader *reader, const uint64_t *hashes, size_t count, bool *found)
{
	if (unlikely(!is_whole(reader)))
		bloomx_probe_in_place(&reader->entry, 0, hashes, count, found);
	else if (count == 1)
		*found = bloomx_contains(reader->filter, *hashes);
	else
		bloomx_contains_each(reader->filter, hashes, count, found);
}

void
bloomx_probe(BloomxReader *reader, const uint64_t *hashes, size_t count, bool *found)
{
	if (reader->entry)
		bloomx_cache_use(reader->entry, count, reader->probes, bloomx_statement());
	probe(reader, hashes, count, found);
}

void
bloomx_probe_value(Datum value, BloomxKeyType key_type, const uint64_t *hashes,
				   size_t count, bool *found)
{
	BloomxFilter parsed;
	BloomxReader reader = {.filter = &parsed};

	if (bloomx_is_cacheable(value))
		reader = reader_of_entry(value, NULL, bloomx_statement());
	else
		bloomx_read_whole(&parsed, value);
	if (unlikely(reader.filter->key_type != key_type))
		bloomx_check_key_type(reader.filter->key_type, key_type);

	/* Finding the entry has marked it as used, so only a load is left to consider. */
	if (unlikely(!is_whole(&reader)))
		bloomx_cache_use(reader.entry, count, reader.probes, reader.entry->used_in);
	probe(&reader, hashes, count, found);
}

static void
probe_pair_batch(BloomxReader *const *readers, const uint64_t *hashes, size_t count,
				 bool *found)
{
	/* This stands in for filters that are not in memory, which are probed afterwards. */
	static const BloomxFilter empty = {.kind = BLOOMX_EXACT};
	const BloomxFilter *filters[BLOOMX_MAX_PAIRS];
	uint64 statement = bloomx_statement();
	bool all_whole = true;

	for (size_t i = 0; i < count; i++)
	{
		BloomxCacheEntry *entry = readers[i]->entry;

		if (entry && (!entry->is_whole || entry->used_in != statement))
			bloomx_cache_use(entry, 1, readers[i]->probes, statement);
	}
	for (size_t i = 0; i < count; i++)
	{
		filters[i] = is_whole(readers[i]) ? readers[i]->filter : &empty;
		all_whole &= is_whole(readers[i]);
	}
	bloomx_contains_pairs(filters, hashes, count, found);
	if (all_whole)
		return;

	BloomxCacheEntry *entries[BLOOMX_MAX_PAIRS];

	for (size_t i = 0; i < count; i++)
		entries[i] = is_whole(readers[i]) ? NULL : readers[i]->entry;
	bloomx_probe_in_place(entries, 1, hashes, count, found);
}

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

/* Announces one probe, and gives the way to the list's bytes: NULL if they are in memory.
 */
static inline BloomxFetch
fetch_for(BloomxReader *reader)
{
	if (reader->entry)
		bloomx_cache_use(reader->entry, 1, reader->probes, bloomx_statement());
	return is_whole(reader) ? NULL : bloomx_fetch_in_place;
}

void
bloomx_reader_tallies(BloomxReader *reader, uint64_t hash, BloomxTallyVisitor visitor,
					  void *arg)
{
	bloomx_visit_tallies(reader->filter, hash, fetch_for(reader), reader->entry, visitor,
						 arg);
}

BloomxTally
bloomx_reader_first_tally(BloomxReader *reader)
{
	return bloomx_first_tally(reader->filter, fetch_for(reader), reader->entry);
}

/* As bloomx_reader_whole(), but a cached copy lasts only until the next load. */
static void
peek_whole(const BloomxReader *reader, BloomxFilter *filter)
{
	if (is_whole(reader))
		*filter = *reader->filter;
	else
		bloomx_read_whole(filter, PointerGetDatum(reader->entry->datum));
	if (filter->digest != reader->filter->digest)
		bloomx_check_stored(BLOOMX_BAD_DIGEST);
}

void
bloomx_reader_whole(BloomxReader *reader, BloomxFilter *filter)
{
	bloomx_cache_enter();
	if (reader->entry && reader->entry->is_whole)
		bloomx_cache_pin_bytes(reader->entry);
	peek_whole(reader, filter);
}

bool
bloomx_add_to_stored(BloomxFilter *result, BloomxReader *reader, BloomxKeyType key_type,
					 uint64_t *hashes, size_t count, uint32 siblings)
{
	BloomxFilter filter;

	bloomx_cache_enter();
	peek_whole(reader, &filter);
	count = bloomx_keep_new(&filter, hashes, count);
	if (count == 0)
		return false;

	/* The bytes are ours if they were read just now, or if the cache gives them up. */
	bool may_overwrite =
		reader->entry && (!is_whole(reader) || bloomx_cache_take_copy(reader->entry));

	bloomx_check_added(bloomx_add(result, &filter, key_type, hashes, count, siblings,
								  may_overwrite),
					   &filter, key_type);
	return true;
}
