/*
 * test_list.c
 *	  Hash lists agree exactly with sorted arrays, whichever hashes they hold.
 */
#include "check.h"
#include "core/hash.h"
#include "core/host.h"
#include "core/layer.h"
#include "core/list.h"
#include "core/sort.h"

typedef struct Set
{
	uint64_t *hashes;
	size_t count;
	BloomxFilter list;
} Set;

static int slices;
static size_t largest_slice;

static void
fetch(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	const BloomxFilter *filter = source;

	CHECK(offset + length <= filter->size);
	memcpy(buffer, filter->bytes + offset, length);
	slices++;
	largest_slice = length > largest_slice ? length : largest_slice;
}

static bool
contains_by_slices(const BloomxFilter *filter, uint64_t hash)
{
	BloomxFilter header = *filter;

	header.bytes = NULL;
	slices = 0;
	return bloomx_contains_by_slices(&header, hash, fetch, filter);
}

/* Of `count` draws, the first `crowd` differ only in their last `crowd_bits` bits. */
static Set
make_set(size_t count, int shared_bits, size_t crowd, int crowd_bits)
{
	Set set = {.hashes = hashes_of((int64_t) random_below(1000), count)};
	uint64_t base = bloomx_mix(count + 1);

	for (size_t i = 0; i < count; i++)
	{
		uint64_t varying = UINT64_MAX >> shared_bits;

		if (i < crowd)
			varying &= bloomx_low_mask(crowd_bits);
		set.hashes[i] = (base & ~varying) | (set.hashes[i] & varying);
	}
	set.count = bloomx_sort_unique(set.hashes, count);
	bloomx_make_hash_list(&set.list, BLOOMX_KEY_BIGINT, set.hashes, set.count);
	return set;
}

static Set
random_set(void)
{
	size_t count = random_below(UINT64_C(2) << random_below(15));

	return make_set(count, random_below(2) ? 0 : (int) random_below(64),
					random_below(2) ? 0 : random_below(count + 1),
					(int) random_below(64));
}

static void
free_set(Set *set)
{
	free(set->hashes);
	free(set->list.bytes);
}

static bool
holds(const Set *set, uint64_t hash)
{
	size_t place = bloomx_lower_bound(set->hashes, set->count, hash);

	return place < set->count && set->hashes[place] == hash;
}

/* Every way to probe gives the set's answer, for its hashes and for near misses. */
static void
check_probes(const Set *set)
{
	size_t count = 2 * set->count + 2;
	uint64_t *probes = bloomx_host_alloc(count * sizeof(uint64_t));
	bool *found = bloomx_host_alloc(count);

	for (size_t i = 0; i < set->count; i++)
	{
		probes[2 * i] = set->hashes[i];
		probes[2 * i + 1] = set->hashes[i] ^ UINT64_C(1) << random_below(64);
	}
	probes[count - 2] = 0;
	probes[count - 1] = UINT64_MAX;
	bloomx_use_bmi2 = false;
	bloomx_contains_each(&set->list, probes, count, found);
	for (size_t i = 0; i < count; i++)
		CHECK(found[i] == holds(set, probes[i]));
	bloomx_choose_kernels();
	bloomx_contains_each(&set->list, probes, count, found);
	for (size_t i = 0; i < count; i++)
	{
		CHECK(found[i] == holds(set, probes[i]));
		CHECK(bloomx_contains(&set->list, probes[i]) == found[i]);
		if (set->list.size > BLOOMX_MAX_HEADER_BYTES)
			CHECK(contains_by_slices(&set->list, probes[i]) == found[i]);
	}
	free(probes);
	free(found);
}

TEST(a_list_holds_exactly_its_hashes)
{
	for (int round = 0; round < 300; round++)
	{
		Set set = random_set();
		uint64_t *decoded = bloomx_host_alloc(set.count * sizeof(uint64_t));
		size_t first = random_below(set.count + 1);
		size_t count = random_below(set.count - first + 1);

		CHECK(is_valid(&set.list) && bloomx_is_hash_list(&set.list));
		CHECK(bloomx_summarize(&set.list).keys == (double) set.count);
		bloomx_read_hashes(&set.list, decoded);
		CHECK(memcmp(decoded, set.hashes, set.count * sizeof(uint64_t)) == 0);
		bloomx_list_read(&set.list, first, count, decoded);
		CHECK(memcmp(decoded, set.hashes + first, count * sizeof(uint64_t)) == 0);
		check_probes(&set);
		free(decoded);
		free_set(&set);
	}
}

TEST(a_list_takes_the_extreme_hashes)
{
	uint64_t hashes[] = {0, 1, UINT64_MAX - 1, UINT64_MAX};

	for (size_t first = 0; first < lengthof(hashes); first++)
		for (size_t count = 0; first + count <= lengthof(hashes); count++)
		{
			Set set = {.hashes = hashes + first, .count = count};

			bloomx_make_hash_list(&set.list, BLOOMX_KEY_TEXT, set.hashes, count);
			CHECK(is_valid(&set.list));
			check_probes(&set);
			free(set.list.bytes);
		}
}

TEST(a_list_written_in_pieces_has_the_same_bytes)
{
	for (int round = 0; round < 100; round++)
	{
		Set set = random_set();
		BloomxListWriter writer;
		BloomxFilter list;

		bloomx_list_begin(&writer, &list, BLOOMX_KEY_BIGINT, set.count,
						  set.count > 0 ? set.hashes[0] : 0,
						  set.count > 0 ? set.hashes[set.count - 1] : 0);
		for (size_t done = 0, piece; done < set.count; done += piece)
		{
			piece = random_below(set.count - done + 1);
			bloomx_list_append(&writer, set.hashes + done, piece);
		}
		bloomx_list_finish(&writer);
		CHECK(same_bytes(&list, &set.list));
		free(list.bytes);
		free_set(&set);
	}
}

TEST(a_list_is_small_and_stores_shared_bits_once)
{
	BloomxFilter header = {.kind = BLOOMX_HASH_LIST, .hash_count = 90000000};

	CHECK(bloomx_list_lay_out(&header, 0, 0) < 450000000);
	header.hash_count = 90000000 / 256;
	CHECK(bloomx_list_lay_out(&header, 8, 0) < 450000000 / 256);
	for (size_t less = 0; less < 2; less++)
	{
		header.hash_count = (int) (BLOOMX_MAX_LIST_HASHES - less);
		CHECK(bloomx_list_lay_out(&header, 0, 0) <= BLOOMX_MAX_BYTES);
	}

	Set plain = make_set(1000, 0, 0, 0), shared = make_set(1000, 24, 0, 0);

	CHECK(plain.list.size < 1000 * sizeof(uint64_t));
	CHECK(plain.list.size - shared.list.size == 1000 * 24 / 8);
	free_set(&plain);
	free_set(&shared);
}

TEST(a_group_is_read_on_both_sides_of_being_crowded)
{
	for (size_t crowd = BLOOMX_CROWDED - 1; crowd <= BLOOMX_CROWDED + 1; crowd++)
	{
		Set set = {.hashes = bloomx_host_alloc((crowd + 1) * sizeof(uint64_t)),
				   .count = crowd + 1};

		/* The highest hash makes the range so wide that all others are in one group. */
		for (size_t i = 0; i < crowd; i++)
			set.hashes[i] = (uint64_t) i << 45;
		set.hashes[crowd] = UINT64_MAX;
		bloomx_make_hash_list(&set.list, BLOOMX_KEY_BIGINT, set.hashes, set.count);
		CHECK(is_valid(&set.list));
		check_probes(&set);
		free_set(&set);
	}
}

TEST(a_probe_in_place_takes_two_slices_or_a_binary_search)
{
	Set even = make_set(131071, 0, 0, 0), crowded = make_set(131071, 0, 100000, 30);

	largest_slice = 0;
	for (size_t i = 0; i < even.count; i += 7)
		CHECK(contains_by_slices(&even.list, even.hashes[i]) && slices == 2);
	CHECK(largest_slice < 2400);
	for (size_t i = 0; i < crowded.count; i += 7)
		CHECK(contains_by_slices(&crowded.list, crowded.hashes[i]) && slices <= 12);
	free_set(&even);
	free_set(&crowded);
}

static void
check_list_of(BloomxFilter *result, const uint64_t *sorted, size_t count)
{
	BloomxFilter expected;

	bloomx_make_hash_list(&expected, BLOOMX_KEY_BIGINT, sorted, count);
	CHECK(same_bytes(result, &expected));
	free(expected.bytes);
	free(result->bytes);
}

TEST(merges_and_operations_on_lists_are_exact)
{
	for (int round = 0; round < 200; round++)
	{
		Set a = random_set(), b = random_set();
		uint64_t *expected = bloomx_host_alloc((a.count + b.count) * sizeof(uint64_t));
		uint64_t *merged = bloomx_host_alloc((a.count + b.count) * sizeof(uint64_t));
		size_t count = 0;
		BloomxFilter result;

		for (size_t i = 0; i < a.count; i++)
			if (holds(&b, a.hashes[i]))
				expected[count++] = a.hashes[i];
		CHECK(bloomx_intersect(&result, &a.list, &b.list) == BLOOMX_OK);
		check_list_of(&result, expected, count);

		count = 0;
		for (size_t i = 0; i < a.count; i++)
			if (!holds(&b, a.hashes[i]))
				expected[count++] = a.hashes[i];
		CHECK(bloomx_merge_difference(a.hashes, a.count, b.hashes, b.count, merged) ==
			  count);
		CHECK(memcmp(merged, expected, count * sizeof(uint64_t)) == 0);

		memcpy(expected + count, b.hashes, b.count * sizeof(uint64_t));
		count = bloomx_sort_unique(expected, count + b.count);
		CHECK(bloomx_merge_union(a.hashes, a.count, b.hashes, b.count, merged) == count);
		CHECK(memcmp(merged, expected, count * sizeof(uint64_t)) == 0);
		CHECK(unite(&result, &a.list, &b.list) == BLOOMX_OK);
		check_list_of(&result, expected, count);
		bloomx_copy(&result, &a.list);
		CHECK(add_hashes(&result, b.hashes, b.count) == BLOOMX_OK);
		check_list_of(&result, expected, count);

		free(expected);
		free(merged);
		free_set(&a);
		free_set(&b);
	}
}

TEST(a_list_combines_only_with_lists_and_shapeless_filters)
{
	Set set = make_set(100, 0, 0, 0);
	BloomxFilter bits = filled_filter(100, 0.01, 0, 100), blank = new_filter(0, 0.01),
				 result;

	CHECK(bloomx_check_compatible(&set.list, &bits) == BLOOMX_FORMATS_DIFFER);
	CHECK(bloomx_intersect(&result, &bits, &set.list) == BLOOMX_FORMATS_DIFFER);
	CHECK(unite(&result, &blank, &set.list) == BLOOMX_OK);
	check_list_of(&result, set.hashes, set.count);
	CHECK(bloomx_intersect(&result, &blank, &set.list) == BLOOMX_OK);
	check_list_of(&result, NULL, 0);
	free(bits.bytes);
	free(blank.bytes);
	free_set(&set);
}

/*
 * With a correct digest, a changed list is refused unless it is the encoding of other
 * hashes.  Probes and decoding stay inside it either way, which the sanitizers check.
 */
TEST(a_damaged_list_is_refused_and_safe_to_read)
{
	int refused = 0;

	for (int round = 0; round < 1000; round++)
	{
		Set set = random_set();
		BloomxFilter parsed, again;
		uint8_t *bytes = set.list.bytes;
		size_t size = set.list.size;

		/* Half of the changes are near the end, among the marks and the directory. */
		bytes[size - 1 - random_below(round % 2 ? size : size / 64 + 16)] ^=
			1 << random_below(8);
		bloomx_store64(bytes + 8,
					   bloomx_hash_seeded(bytes + 16, size - 16, bloomx_load64(bytes)));
		if (bloomx_parse(&parsed, bytes, size) == BLOOMX_OK &&
			bloomx_is_hash_list(&parsed))
		{
			uint64_t *decoded =
				bloomx_host_alloc(bloomx_hash_count(&parsed) * sizeof(uint64_t));

			for (size_t i = 0; i < set.count && size > BLOOMX_MAX_HEADER_BYTES; i += 16)
				CHECK(bloomx_contains(&parsed, set.hashes[i]) ==
					  contains_by_slices(&parsed, set.hashes[i]));
			bool found[64];

			bloomx_contains_each(&parsed, set.hashes,
								 set.count < lengthof(found) ? set.count
															 : lengthof(found),
								 found);
			for (size_t i = 0; i < set.count && i < lengthof(found); i++)
				CHECK(found[i] == bloomx_contains(&parsed, set.hashes[i]));
			bloomx_read_hashes(&parsed, decoded);
			bloomx_make_hash_list(&again,
								  parsed.key_type ? parsed.key_type : BLOOMX_KEY_TEXT,
								  decoded,
								  bloomx_sort_unique(decoded,
													 bloomx_hash_count(&parsed)));
			CHECK(is_valid(&parsed) == same_bytes(&again, &parsed));
			refused += !is_valid(&parsed);
			free(again.bytes);
			free(decoded);
		}
		free_set(&set);
	}
	CHECK(refused > 100);
}

TEST(pairs_are_probed_as_one_by_one)
{
	Set set = make_set(3000, 0, 0, 0);
	BloomxFilter filters[] = {set.list, filled_filter(100, 0.5, 0, 3000),
							  filled_filter(3000, 0.001, 0, 3000),
							  filled_filter(50, 0.01, 0, 50)};
	const BloomxFilter *chosen[200];
	uint64_t hashes[lengthof(chosen)];
	bool found[lengthof(chosen)];

	for (size_t count = 0; count <= lengthof(chosen); count++)
	{
		for (size_t i = 0; i < count; i++)
		{
			chosen[i] = &filters[random_below(lengthof(filters))];
			hashes[i] =
				bloomx_hash_integer((int64_t) random_below(6000), BLOOMX_VALUE_SEED);
			found[i] = !bloomx_contains(chosen[i], hashes[i]);
		}
		bloomx_contains_pairs(chosen, hashes, count, found);
		for (size_t i = 0; i < count; i++)
			CHECK(found[i] == bloomx_contains(chosen[i], hashes[i]));
	}
	for (size_t i = 0; i < lengthof(filters); i++)
		free(filters[i].bytes);
	free(set.hashes);
}

#define UNIVERSE 30000

/* A list and the exact set that it must equal, as marks on the hashes of a Set. */
typedef struct Modelled
{
	BloomxFilter list;
	bool holds[UNIVERSE];
} Modelled;

/* Makes the list of the marked hashes. */
static BloomxFilter
list_of(const Set *universe, const bool *marks)
{
	uint64_t *sorted = bloomx_host_alloc(universe->count * sizeof(uint64_t));
	size_t count = 0;
	BloomxFilter list;

	for (size_t i = 0; i < universe->count; i++)
		if (marks[i])
			sorted[count++] = universe->hashes[i];
	bloomx_make_hash_list(&list, BLOOMX_KEY_BIGINT, sorted, count);
	free(sorted);
	return list;
}

/* Adds or removes some hashes of a stretch, which is often at an end of the list. */
static BloomxFilter
change_some(Modelled *set, const Set *universe, bool adding)
{
	size_t size = random_below(universe->count + 1) >> random_below(12), count = 0;
	size_t places[] = {0, universe->count - size,
					   random_below(universe->count - size + 1)};
	size_t first = places[random_below(lengthof(places))], stride = 1 + random_below(2);
	uint64_t *sorted = bloomx_host_alloc(size * sizeof(uint64_t));
	BloomxFilter result;

	for (size_t i = first; i < first + size; i += stride)
	{
		sorted[count++] = universe->hashes[i];
		set->holds[i] = adding;
	}
	count = (adding ? bloomx_keep_unreported : bloomx_keep_reported)(&set->list, sorted,
																	 count);
	if (count == 0)
		bloomx_copy(&result, &set->list);
	else if (adding)
		CHECK(bloomx_add(&result, &set->list, BLOOMX_KEY_BIGINT, sorted, count, 1,
						 false) == BLOOMX_OK);
	else
		bloomx_remove(&result, &set->list, sorted, count);
	free(sorted);
	return result;
}

static BloomxFilter
combine_with(Modelled *set, const Modelled *other, bool uniting)
{
	BloomxFilter result;

	CHECK((uniting ? unite : bloomx_intersect)(&result, &set->list, &other->list) ==
		  BLOOMX_OK);
	for (size_t i = 0; i < UNIVERSE; i++)
		set->holds[i] =
			uniting ? set->holds[i] || other->holds[i] : set->holds[i] && other->holds[i];
	return result;
}

TEST(any_sequence_of_changes_gives_the_list_of_the_exact_set)
{
	static Modelled pool[2];

	for (int trial = 0; trial < 60; trial++)
	{
		Set universe = trial % 2 ? random_set() : make_set(UNIVERSE, 0, 0, 0);

		universe.count = universe.count < UNIVERSE ? universe.count : UNIVERSE;
		memset(pool, 0, sizeof(pool));
		pool[0].list = list_of(&universe, pool[0].holds);
		pool[1].list = list_of(&universe, pool[1].holds);
		for (int step = 0; step < 40; step++)
		{
			Modelled *set = &pool[random_below(2)];
			uint64_t choice = random_below(8);
			BloomxFilter result =
				choice < 6 ? change_some(set, &universe, choice < 4)
						   : combine_with(set, &pool[set == pool], choice == 6);
			BloomxFilter expected = list_of(&universe, set->holds);

			/* The next step works on the list as it is read back from its bytes. */
			free(set->list.bytes);
			CHECK(bloomx_validate(&set->list, result.bytes, result.size) == BLOOMX_OK);
			CHECK(same_bytes(&result, &expected));
			free(expected.bytes);
		}
		free(pool[0].list.bytes);
		free(pool[1].list.bytes);
		free_set(&universe);
	}
}
