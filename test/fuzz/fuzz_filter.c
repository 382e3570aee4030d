/*
 * fuzz_filter.c
 *	  libFuzzer target for the text and binary parsers, and for what follows them.
 *
 * Anyone can compute a digest, so binary input gets a correct one before it is
 * parsed.  Whatever is accepted must then keep the promises under every operation.
 */
#include <stdio.h>
#include <stdlib.h>

#include "core/counted_list.h"
#include "core/hash.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/list.h"
#include "core/sizing.h"
#include "value/text_form.h"

/*
 * Filters that would expand past this are accepted, but not added to: it only
 * takes time.
 */
#define MAX_CAPACITY 200000

#define MAX_KEYS 600

extern int LLVMFuzzerInitialize(const int *argc, char ***argv);
extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) require(condition, #condition)

static void
require(bool holds, const char *condition)
{
	if (!holds)
	{
		(void) fprintf(stderr, "broken: %s\n", condition);
		abort();
	}
}

static size_t
make_hashes(uint64_t *hashes, uint64_t seed)
{
	size_t count = seed % MAX_KEYS;

	for (size_t i = 0; i < count; i++)
		hashes[i] = bloomx_mix(seed + i);
	return count;
}

static void
require_valid(const BloomxFilter *filter)
{
	BloomxFilter parsed;

	REQUIRE(bloomx_validate(&parsed, filter->bytes, filter->size) == BLOOMX_OK);
	REQUIRE(bloomx_is_hash_list(filter) ||
			bloomx_summarize(filter).rate <= filter->shape.p);
}

static void
require_keys(const BloomxFilter *filter, uint64_t seed)
{
	uint64_t hashes[MAX_KEYS];
	size_t count = make_hashes(hashes, seed);

	for (size_t i = 0; i < count; i++)
		REQUIRE(bloomx_contains(filter, hashes[i]));
	REQUIRE(bloomx_keep_unreported(filter, hashes, count) == 0);
}

static bool
add_keys(BloomxFilter *result, const BloomxFilter *filter, uint64_t seed)
{
	uint64_t hashes[MAX_KEYS];
	BloomxKeyType key_type =
		filter->key_type != BLOOMX_KEY_NONE ? filter->key_type : BLOOMX_KEY_TEXT;
	size_t count = bloomx_keep_new(filter, hashes, make_hashes(hashes, seed));

	if (count == 0)
		bloomx_copy(result, filter);
	else if (bloomx_add(result, filter, key_type, hashes, count, 1, false) != BLOOMX_OK)
		return false;
	bloomx_seal(result);
	require_valid(result);
	require_keys(result, seed);
	return true;
}

/* `holder` holds the keys of `seed`. */
static void
combine(const BloomxFilter *filter, const BloomxFilter *holder, uint64_t seed)
{
	BloomxFilter result;

	for (int order = 0; order < 2; order++)
	{
		bloomx_copy(&result, order ? filter : holder);
		if (bloomx_union_into(&result, order ? holder : filter) == BLOOMX_OK &&
			bloomx_check_rate(&result) == BLOOMX_OK)
		{
			bloomx_seal(&result);
			require_valid(&result);
			require_keys(&result, seed);
		}
		free(result.bytes);
	}
	if (bloomx_intersect(&result, filter, holder) == BLOOMX_OK)
	{
		require_valid(&result);
		free(result.bytes);
	}
}

/* An empty filter of the shape, or an empty hash list if p is 0. */
static void
make_blank(BloomxFilter *blank, BloomxShape shape, BloomxKeyType key_type)
{
	if (shape.p == 0)
		bloomx_make_hash_list(blank, key_type, NULL, 0);
	else
		bloomx_make_exact(blank, shape, key_type, NULL, 0);
}

static void
fetch(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	memcpy(buffer, (const uint8_t *) source + offset, length);
}

/*
 * Stored lists are read with only their header checked.  So whatever parses must be
 * safe to decode and to probe, and a valid list must report all of its hashes.
 */
static void
read_list(const BloomxFilter *list, bool is_valid)
{
	size_t count = bloomx_hash_count(list), probes = count < MAX_KEYS ? count : MAX_KEYS;
	uint64_t *hashes = bloomx_host_alloc(count * sizeof(uint64_t));
	const uint64_t *last = hashes + count - probes;
	bool found[MAX_KEYS];

	bloomx_read_hashes(list, hashes);
	bloomx_contains_each(list, last, probes, found);
	for (size_t i = 0; i < probes; i++)
	{
		REQUIRE(found[i] || !is_valid);
		REQUIRE(found[i] == bloomx_contains(list, last[i]));
		REQUIRE(list->size <= BLOOMX_MAX_HEADER_BYTES ||
				found[i] == bloomx_contains_by_slices(list, last[i], fetch, list->bytes));
	}
	free(hashes);
}

static void
digest_tally(BloomxTally tally, void *arg)
{
	uint64_t *digest = arg;

	*digest =
		bloomx_mix(bloomx_mix(*digest + tally.partition) + (uint64_t) tally.count + 1);
}

/* A digest of the tallies of a hash, which must be the same in memory and by slices. */
static uint64_t
look_up(const BloomxFilter *list, uint64_t hash)
{
	uint64_t in_memory = 0, by_slices = 0;

	bloomx_visit_tallies(list, hash, NULL, NULL, digest_tally, &in_memory);
	bloomx_visit_tallies(list, hash, fetch, list->bytes, digest_tally, &by_slices);
	REQUIRE(in_memory == by_slices);
	return in_memory;
}

/* A new list of the entries must give them back, whole and by lookups. */
static void
require_round_trip(const BloomxCounts *counts)
{
	BloomxFilter made, list;
	BloomxCounts again;
	uint64_t digest = 0;

	bloomx_make_counted_list(&made, BLOOMX_KEY_TEXT, counts);
	REQUIRE(bloomx_parse(&list, made.bytes, made.size) == BLOOMX_OK);
	REQUIRE(bloomx_read_counts(&list, &again) && again.size == counts->size);
	for (size_t i = 0; i < counts->size; i++)
	{
		REQUIRE(again.hashes[i] == counts->hashes[i]);
		REQUIRE(
			bloomx_same_tally(bloomx_tally_at(&again, i), bloomx_tally_at(counts, i)));
		digest_tally(bloomx_tally_at(counts, i), &digest);
		if (i + 1 < counts->size && counts->hashes[i + 1] == counts->hashes[i])
			continue;
		REQUIRE(!bloomx_is_counted_list(&list) ||
				look_up(&list, counts->hashes[i]) == digest);
		digest = 0;
	}
	bloomx_counts_free(&again);
	free(made.bytes);
}

/* Whatever parses as a counted list must be safe to decode and to search. */
static void
read_counted_list(const BloomxFilter *list)
{
	size_t count = bloomx_hash_count(list);
	uint64_t *hashes = bloomx_host_alloc(count * sizeof(uint64_t));
	BloomxCounts counts;

	bloomx_read_hashes(list, hashes);
	for (size_t i = 0; i < count; i += 1 + count / 32)
		look_up(list, hashes[i]);
	if (bloomx_read_counts(list, &counts))
		require_round_trip(&counts);
	bloomx_counts_free(&counts);
	free(hashes);
}

/* Taking out again the keys that were new must give the list that they were added to. */
static void
remove_keys(const BloomxFilter *list, const BloomxFilter *with_keys, uint64_t seed)
{
	uint64_t hashes[MAX_KEYS];
	size_t count = bloomx_keep_new(list, hashes, make_hashes(hashes, seed));
	BloomxFilter result;

	bloomx_remove(&result, with_keys, hashes, count);
	require_valid(&result);
	REQUIRE(bloomx_hash_count(list) == 0 ? bloomx_hash_count(&result) == 0
										 : result.digest == list->digest);
	free(result.bytes);
}

static void
exercise(const BloomxFilter *filter)
{
	char *text = bloomx_format_text(filter);
	uint64_t seed = filter->digest;
	BloomxFilter other, blank;

	REQUIRE(bloomx_parse_text(&other, text) == BLOOMX_OK);
	REQUIRE(other.size == filter->size &&
			memcmp(other.bytes, filter->bytes, other.size) == 0);
	free(other.bytes);
	free(text);
	require_valid(filter);
	if (filter->shape.n > MAX_CAPACITY ||
		bloomx_summarize(filter).capacity > MAX_CAPACITY)
		return;

	/*
	 * Combine it with its own successor, and with an honest filter of the shape
	 * that it claims.
	 */
	make_blank(&blank, filter->shape, filter->key_type);
	for (int honest = 0; honest < 2; honest++)
		if (add_keys(&other, honest ? &blank : filter, seed))
		{
			combine(filter, &other, seed);
			if (!honest && bloomx_is_hash_list(filter))
				remove_keys(filter, &other, seed);
			free(other.bytes);
		}
	free(blank.bytes);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *bytes = memcpy(bloomx_host_alloc(size), data, size);
	char *text = strndup((const char *) data, size);
	BloomxFilter filter;

	if (bloomx_parse_text(&filter, text) == BLOOMX_OK)
	{
		exercise(&filter);
		free(filter.bytes);
	}
	if (size >= 16)
		bloomx_store64(bytes + 8,
					   bloomx_hash_seeded(bytes + 16, size - 16, bloomx_load64(bytes)));

	bool is_valid = bloomx_validate(&filter, bytes, size) == BLOOMX_OK;

	if (is_valid)
		exercise(&filter);
	if (bloomx_parse(&filter, bytes, size) == BLOOMX_OK && bloomx_is_hash_list(&filter))
	{
		read_list(&filter, is_valid);
		if (bloomx_is_counted_list(&filter))
		{
			REQUIRE(!is_valid);
			read_counted_list(&filter);
		}
	}
	free(text);
	free(bytes);
	return 0;
}

static void
write_seed(const char *directory, int number, const void *data, size_t size)
{
	char path[1024];

	(void) snprintf(path, sizeof(path), "%s/seed%d", directory, number);

	FILE *file = fopen(path, "wb");

	REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

/* Consecutive hashes and one far from them make a list with a crowded group, of 4 kB. */
static void
write_crowded_seed(const char *directory, int number)
{
	uint64_t hashes[BLOOMX_CROWDED + 1];
	BloomxFilter list;

	for (int i = 0; i < BLOOMX_CROWDED; i++)
		hashes[i] = i;
	hashes[BLOOMX_CROWDED] =
		(uint64_t) BLOOMX_CROWDED * BLOOMX_CROWDED / BLOOMX_GROUP_BUCKETS - 1;
	bloomx_make_hash_list(&list, BLOOMX_KEY_TEXT, hashes, BLOOMX_CROWDED + 1);
	write_seed(directory, number, list.bytes, list.size);
	free(list.bytes);
}

/* A counted list with codes for so many partitions, and with exceptions if it has
 * several. */
static void
write_counted_seed(const char *directory, int number, uint64_t partitions)
{
	BloomxCounts counts = bloomx_counts_alloc(40, true);
	BloomxFilter list;

	for (uint64_t i = 0; i < 40; i++)
	{
		counts.hashes[counts.size] = bloomx_mix(partitions > 1 ? i % 37 : i);
		counts.tallies[counts.size++] = (BloomxTally){i % partitions, -1};
	}
	bloomx_counts_sort(&counts);
	bloomx_make_counted_list(&list, BLOOMX_KEY_TEXT, &counts);
	write_seed(directory, number, list.bytes, list.size);
	bloomx_counts_free(&counts);
	free(list.bytes);
}

/*
 * Writes filters of every form, as bytes and as text, to the directory
 * BLOOMX_FUZZ_SEEDS.
 */
int
LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	static const BloomxShape shapes[] = {{0, 0},
										 {0, BLOOMX_DEFAULT_P},
										 {10, 0.1},
										 {100, 1e-9},
										 {1000, 0.01}};
	static const uint64_t key_counts[] = {0, 3, 64, 65, 599};
	const char *directory = getenv("BLOOMX_FUZZ_SEEDS");
	int number = 0;

	(void) argc;
	(void) argv;
	bloomx_choose_kernels();
	for (size_t i = 0; directory && i < sizeof(shapes) / sizeof(shapes[0]); i++)
		for (size_t j = 0; j < sizeof(key_counts) / sizeof(key_counts[0]); j++)
		{
			BloomxFilter blank, filter;

			make_blank(&blank, shapes[i], BLOOMX_KEY_NONE);
			REQUIRE(add_keys(&filter, &blank, key_counts[j]));

			char *text = bloomx_format_text(&filter);

			write_seed(directory, number++, filter.bytes, filter.size);
			write_seed(directory, number++, text, strlen(text));
			free(text);
			free(filter.bytes);
			free(blank.bytes);
		}
	for (uint64_t partitions = 1; directory && partitions < 10; partitions *= 3)
		write_counted_seed(directory, number++, partitions);
	if (directory)
		write_crowded_seed(directory, number);
	return 0;
}
