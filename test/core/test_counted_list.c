/*
 * test_counted_list.c
 *	  Counted lists give back the entries that they were made of, and are safe to read
 *	  when damaged.
 */
#include <stdio.h>

#include "check.h"
#include "core/counted_list.h"
#include "core/hash.h"
#include "core/host.h"
#include "core/list.h"
#include "model.h"

#define ROUNDS 300

/* The entries that a lookup has yet to visit. */
typedef struct Expected
{
	const ModelEntry *next;
	size_t left;
} Expected;

static BloomxFilter
list_of(const Model *model)
{
	BloomxCounts counts = counts_of(model);
	BloomxFilter list;

	bloomx_make_counted_list(&list, BLOOMX_KEY_BIGINT, &counts);
	bloomx_counts_free(&counts);
	return list;
}

static BloomxFilter
random_list(Model *model)
{
	*model = random_model();
	sort_model(model);
	return list_of(model);
}

static void
fetch(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	const BloomxFilter *list = source;

	CHECK(offset <= list->size && length <= list->size - offset);
	memcpy(buffer, list->bytes + offset, length);
}

/* Looks a hash up with nothing of the list in memory. */
static void
visit_by_slices(const BloomxFilter *list, uint64_t hash, BloomxTallyVisitor visitor,
				void *arg)
{
	BloomxFilter header = *list;

	header.bytes = NULL;
	bloomx_visit_tallies(&header, hash, fetch, list, visitor, arg);
}

static void
expect_tally(BloomxTally tally, void *arg)
{
	Expected *expected = arg;

	CHECK(expected->left > 0);
	if (expected->left == 0)
		return;
	CHECK(bloomx_same_tally(tally, expected->next->tally));
	expected->next++;
	expected->left--;
}

static void
check_lookup(const BloomxFilter *list, uint64_t hash, const ModelEntry *entries,
			 size_t count)
{
	Expected in_memory = {entries, count}, by_slices = in_memory;

	bloomx_visit_tallies(list, hash, NULL, NULL, expect_tally, &in_memory);
	visit_by_slices(list, hash, expect_tally, &by_slices);
	CHECK(in_memory.left == 0 && by_slices.left == 0);
	CHECK(bloomx_contains(list, hash) == (count > 0));
}

/* Looks up each hash, and an absent one in each gap between them. */
static void
check_lookups(const BloomxFilter *list, const Model *model)
{
	uint64_t gap_start = 0;

	for (size_t first = 0, end = 0; first < model->size; first = end)
	{
		uint64_t hash = model->entries[first].hash;

		while (end < model->size && model->entries[end].hash == hash)
			end++;
		check_lookup(list, hash, model->entries + first, end - first);
		if (gap_start < hash)
			check_lookup(list, random_below(2) ? gap_start : hash - 1, NULL, 0);
		gap_start = hash + 1;
	}
	if (gap_start > 0)
		check_lookup(list, gap_start, NULL, 0);
}

/* Parses the list's bytes anew, as a reader of a stored row does. */
static void
check_list(const BloomxFilter *list, const Model *model)
{
	BloomxFilter parsed;
	BloomxCounts counts;
	bool has_negative = false, has_zero = false;

	CHECK(bloomx_parse(&parsed, list->bytes, list->size) == BLOOMX_OK);
	CHECK(bloomx_check_digest(&parsed) == BLOOMX_OK);
	CHECK(bloomx_read_counts(&parsed, &counts));
	CHECK(same_entries(&counts, model));
	bloomx_counts_free(&counts);
	for (size_t i = 0; i < model->size; i++)
	{
		has_negative |= model->entries[i].tally.count < 0;
		has_zero |= model->entries[i].tally.count == 0;
	}
	CHECK(parsed.counts.has_negative == has_negative &&
		  parsed.counts.has_zero == has_zero);
	if (!bloomx_is_counted_list(&parsed))
		return;
	check_lookups(&parsed, model);
	CHECK(bloomx_same_tally(bloomx_first_tally(&parsed, NULL, NULL),
							bloomx_first_tally(&parsed, fetch, &parsed)));
}

TEST(a_counted_list_gives_back_its_entries)
{
	int with_codes = 0, with_exceptions = 0, with_one_tally = 0;

	for (int round = 0; round < ROUNDS; round++)
	{
		Model model;
		BloomxFilter list = random_list(&model);

		check_list(&list, &model);
		with_codes += list.counts.code_bits > 0;
		with_exceptions += list.counts.exceptions > 0;
		with_one_tally += list.counts.tallies == 1;
		free(list.bytes);
		free(model.entries);
	}
	CHECK(with_codes > 20 && with_exceptions > 20 && with_one_tally > 5);
}

TEST(a_counted_list_is_plain_if_every_hash_is_there_once)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model;
		BloomxFilter list = random_list(&model);
		bool all_once = true;

		for (size_t i = 0; i < model.size; i++)
			all_once &= bloomx_same_tally(model.entries[i].tally, BLOOMX_ONCE);
		CHECK(list.bytes[0] ==
			  (all_once ? BLOOMX_FORMAT_HASH_LIST : BLOOMX_FORMAT_COUNTED_LIST));
		free(list.bytes);
		free(model.entries);
	}
}

TEST(a_counted_list_is_not_a_value)
{
	for (int round = 0; round < ROUNDS; round++)
	{
		Model model;
		BloomxFilter list = random_list(&model), parsed;

		CHECK(bloomx_validate(&parsed, list.bytes, list.size) ==
			  (bloomx_is_counted_list(&list) ? BLOOMX_BAD_VERSION : BLOOMX_OK));
		free(list.bytes);
		free(model.entries);
	}
}

/*
 * Checks a list whose hashes lie in so many partitions, one of them with another count.
 * Returns the bytes that it takes beyond a plain list.
 */
static size_t
added_bytes(size_t size, uint64_t partitions, int64_t odd_count)
{
	Model model = {size, bloomx_host_alloc(size * sizeof(ModelEntry))};

	for (size_t i = 0; i < size; i++)
		model.entries[i] =
			(ModelEntry){bloomx_mix(i), {1 + i % partitions, i == 0 ? odd_count : 1}};
	sort_model(&model);

	BloomxFilter list = list_of(&model);
	size_t added = list.size - bloomx_list_bytes(size, 0);

	check_list(&list, &model);
	free(list.bytes);
	free(model.entries);
	return added;
}

/* A tally takes 16 bytes, and an exception 8. */
TEST(a_counted_list_stores_no_more_than_it_needs)
{
	CHECK(added_bytes(8000, 1, 1) == 16);
	CHECK(added_bytes(8000, 1, 10000000) == 2 * 16 + 8);
	CHECK(added_bytes(8000, 2, 1) == 2 * 16 + 8000 / 8);
	CHECK(added_bytes(8000, 365, 1) == 365 * 16 + 9 * 8000 / 8);
	CHECK(added_bytes(70000, 70000, 1) == 70000 * 16 + 17 * 70000 / 8);
}

/* Stored lists have these bytes, on every CPU and in every later release. */
TEST(a_counted_list_has_the_bytes_of_its_vector)
{
	static const char vector[] =
		/* the header: one bit a code, a negative count, four tallies and five hashes */
		"030200810400000056cccf6eb05c057d05000000000000000000000000000000"
		/* the group and the directory */
		"0100000000000090000000000000003800000000000000100000000000000005"
		"00000000000030550000000005000000"
		/* the dictionary */
		"0900000000000000010000000000000007000000000000000100000000000000"
		"070000000000000002000000000000000900000000000000ffffffffffffffff"
		/* the codes, and the two exceptions of the third hash */
		"0102000000020000000200000003000000";
	ModelEntry entries[] = {{0x1000000000000001, {7, 1}}, {0x2000000000000002, {9, 1}},
							{0x4000000000000003, {7, 2}}, {0x4000000000000003, {9, -1}},
							{0x8000000000000004, {9, 1}}, {0xf000000000000005, {9, 1}}};
	Model model = {lengthof(entries), entries};
	BloomxFilter list = list_of(&model);
	char *hex = bloomx_host_alloc(2 * list.size + 1);

	for (size_t i = 0; i < list.size; i++)
		(void) snprintf(hex + 2 * i, 3, "%02x", list.bytes[i]);
	CHECK(strcmp(hex, vector) == 0);
	check_list(&list, &model);
	free(hex);
	free(list.bytes);
}

static void
digest_tally(BloomxTally tally, void *arg)
{
	uint64_t *digest = arg;

	*digest =
		bloomx_mix(bloomx_mix(*digest + tally.partition) + (uint64_t) tally.count + 1);
}

/* Flips a bit of the header, of the added parts or anywhere, or cuts the end off. */
static BloomxFilter
damaged_copy(const BloomxFilter *list)
{
	const size_t starts[] = {0, list->counts.offset, 0};
	const size_t ends[] = {BLOOMX_AT_DIGEST, list->size, list->size};
	size_t part = random_below(lengthof(starts) + 1);
	BloomxFilter copy = {.size = list->size};

	if (part == lengthof(starts))
		copy.size -= 1 + random_below(16);
	copy.bytes = memcpy(bloomx_host_alloc(copy.size), list->bytes, copy.size);
	if (part < lengthof(starts))
		copy.bytes[starts[part] + random_below(ends[part] - starts[part])] ^=
			1 << random_below(8);
	return copy;
}

/* Returns whether the list could be decoded.  If so, its entries must be sorted. */
static bool
read_damaged(const BloomxFilter *list, const Model *model)
{
	BloomxCounts counts;
	bool is_decoded = bloomx_read_counts(list, &counts);

	for (size_t i = 1; is_decoded && i < counts.size; i++)
		CHECK(counts.hashes[i - 1] < counts.hashes[i] ||
			  (counts.hashes[i - 1] == counts.hashes[i] &&
			   bloomx_tally_at(&counts, i - 1).partition <
				   bloomx_tally_at(&counts, i).partition));
	bloomx_counts_free(&counts);
	for (size_t i = 0; i < model->size; i += 1 + model->size / 64)
	{
		uint64_t hash = model->entries[i].hash, in_memory = 0, by_slices = 0;

		bloomx_visit_tallies(list, hash, NULL, NULL, digest_tally, &in_memory);
		visit_by_slices(list, hash, digest_tally, &by_slices);
		CHECK(in_memory == by_slices);
	}
	return is_decoded;
}

/* fetch() checks that reads by slices stay inside the list, and the sanitizers the rest. */
TEST(a_damaged_counted_list_fails_its_digest_and_is_safe_to_read)
{
	int decoded = 0, refused = 0;

	for (int round = 0; round < ROUNDS; round++)
	{
		Model model;
		BloomxFilter list = random_list(&model), parsed;

		for (int i = 0; i < 10 && bloomx_is_counted_list(&list); i++)
		{
			BloomxFilter copy = damaged_copy(&list);

			if (bloomx_parse(&parsed, copy.bytes, copy.size) == BLOOMX_OK)
			{
				CHECK(bloomx_check_digest(&parsed) == BLOOMX_BAD_DIGEST);
				if (bloomx_is_counted_list(&parsed))
					++*(read_damaged(&parsed, &model) ? &decoded : &refused);
			}
			free(copy.bytes);
		}
		free(list.bytes);
		free(model.entries);
	}
	CHECK(decoded > 100 && refused > 100);
}
