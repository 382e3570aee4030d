/*
 * in_place.c
 *	  Probing stored filters that have no copy.
 *
 * The core asks for one slice at a time, but slices are read much faster together.  So a
 * group of probes is run in rounds.  In each round a probe gets the slices that it has
 * asked for before, and its next request is noted and answered with zeroes, which the
 * core tolerates as it does any damage.  Its answer counts once it asks for nothing new.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "cache/cache.h"

/* This holds all the slices of a probe, except in a crowded group of a hash list. */
#define SAVED_BYTES ((size_t) 2560)

uint64 bloomx_probes_in_place;

typedef struct Probe
{
	size_t place;     /* among the caller's keys */
	size_t saved;     /* the bytes that earlier rounds have read */
	size_t used;      /* the bytes that this round has asked for */
	BloomxSlice next; /* its length is 0 until a new slice is asked for */
	uint8 bytes[SAVED_BYTES];
} Probe;

/* A BloomxFetch whose source is an entry. */
void
bloomx_fetch_in_place(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	const BloomxCacheEntry *entry = source;

	CHECK_FOR_INTERRUPTS();
	bloomx_read_slices(&(BloomxSlice){entry->datum, entry->map, offset, length, buffer},
					   1);
}

static void
fetch_or_note(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	Probe *probe = (Probe *) source;
	BloomxSlice slice = {probe->next.datum, probe->next.map, offset, length, NULL};

	probe->used += length;
	if (probe->used <= probe->saved)
		memcpy(buffer, probe->bytes + probe->used - length, length);
	else if (probe->next.length > 0)
		memset(buffer, 0, length);
	else if (probe->used > SAVED_BYTES)
	{
		slice.buffer = buffer;
		bloomx_read_slices(&slice, 1);
	}
	else
	{
		slice.buffer = probe->bytes + probe->saved;
		probe->next = slice;
		memset(buffer, 0, length);
	}
}

static void
run_rounds(Probe **probes, int count, BloomxCacheEntry *const *entries, size_t stride,
		   const uint64_t *hashes, bool *found)
{
	BloomxSlice slices[BLOOMX_MAX_SLICES];

	while (count > 0)
	{
		int kept = 0;

		for (int i = 0; i < count; i++)
		{
			Probe *probe = probes[i];
			const BloomxCacheEntry *entry = entries[probe->place * stride];

			probe->used = 0;
			probe->next = (BloomxSlice){.datum = entry->datum, .map = entry->map};
			found[probe->place] =
				bloomx_contains_by_slices(&entry->filter, hashes[probe->place],
										  fetch_or_note, probe);
			if (probe->next.length == 0)
				continue;
			probe->saved += probe->next.length;
			slices[kept] = probe->next;
			probes[kept++] = probe;
		}
		bloomx_read_slices(slices, kept);
		count = kept;
	}
}

/*
 * Sets found[i] to whether entries[i * stride] reports hashes[i], but skips entries
 * that are NULL.  The others must have no copy.
 */
void
bloomx_probe_in_place(BloomxCacheEntry *const *entries, size_t stride,
					  const uint64_t *hashes, size_t count, bool *found)
{
	static Probe room[BLOOMX_MAX_SLICES];
	Probe *probes[BLOOMX_MAX_SLICES];
	int waiting = 0;

	for (size_t i = 0; i < count; i++)
	{
		const BloomxCacheEntry *entry = entries[i * stride];

		if (entry == NULL)
			continue;
		Assert(entry->place == BLOOMX_IN_PLACE);
		bloomx_probes_in_place++;
		room[waiting].place = i;
		room[waiting].saved = 0;
		probes[waiting] = &room[waiting];
		if (++waiting == BLOOMX_MAX_SLICES)
		{
			run_rounds(probes, waiting, entries, stride, hashes, found);
			waiting = 0;
		}
	}
	run_rounds(probes, waiting, entries, stride, hashes, found);
}
