/*
 * counted_list.c
 *	  Encoding, decoding and searching the parts that a counted list adds to a hash list.
 */
#include <stdlib.h>

#include "core/counted_list.h"
#include "core/host.h"
#include "core/list.h"

#define TALLY_BYTES ((size_t) 16)
#define EXCEPTION_BYTES ((size_t) 8)
#define MAX_CODE_BITS 32

/* The byte of the header that has the codes' width has these flags too. */
#define HAS_NEGATIVE 0x80
#define HAS_ZERO 0x40

#define FIRST_DICTIONARY_SLOTS 16

typedef struct Item
{
	BloomxTally tally;
	uint32_t uses; /* by hashes that have no other tally */
	uint32_t id;   /* its place before the items were sorted */
} Item;

/* The different tallies of some entries. */
typedef struct Dictionary
{
	Item *items;
	uint32_t size;
	uint32_t *slots; /* a hash table of ids plus one, at most half full */
	uint32_t slot_count;
} Dictionary;

static size_t
codes_offset(const BloomxFilter *list)
{
	return list->counts.offset + list->counts.tallies * TALLY_BYTES;
}

static size_t
exceptions_offset(const BloomxFilter *list)
{
	return codes_offset(list) +
		   (bloomx_hash_count(list) * list->counts.code_bits + 7) / 8;
}

BloomxStatus
bloomx_parse_counts(BloomxFilter *list, size_t list_bytes)
{
	uint8_t width = list->bytes[BLOOMX_AT_CODE_BITS];

	list->counts = (BloomxCountGeometry){
		.offset = (uint32_t) list_bytes,
		.tallies = bloomx_load32(list->bytes + BLOOMX_AT_TALLIES),
		.code_bits = width & ~(HAS_NEGATIVE | HAS_ZERO),
		.has_negative = (width & HAS_NEGATIVE) != 0,
		.has_zero = (width & HAS_ZERO) != 0,
	};
	if (list->counts.tallies == 0 || list->counts.code_bits > MAX_CODE_BITS)
		return BLOOMX_BAD_LIST;
	if (list_bytes > list->size || exceptions_offset(list) > list->size ||
		(list->size - exceptions_offset(list)) % EXCEPTION_BYTES != 0)
		return BLOOMX_BAD_LENGTH;
	list->counts.exceptions =
		(uint32_t) ((list->size - exceptions_offset(list)) / EXCEPTION_BYTES);
	return BLOOMX_OK;
}

void
bloomx_write_counts_header(const BloomxFilter *list)
{
	list->bytes[BLOOMX_AT_CODE_BITS] = list->counts.code_bits |
									   (list->counts.has_negative ? HAS_NEGATIVE : 0) |
									   (list->counts.has_zero ? HAS_ZERO : 0);
	bloomx_store32(list->bytes + BLOOMX_AT_TALLIES, list->counts.tallies);
}

static uint32_t *
slot_for(const Dictionary *dictionary, BloomxTally tally)
{
	uint32_t mask = dictionary->slot_count - 1;
	uint32_t at = (uint32_t) bloomx_mix(tally.partition + (uint64_t) tally.count) & mask;

	while (dictionary->slots[at] != 0 &&
		   !bloomx_same_tally(dictionary->items[dictionary->slots[at] - 1].tally, tally))
		at = (at + 1) & mask;
	return &dictionary->slots[at];
}

static void
grow(Dictionary *dictionary)
{
	Dictionary old = *dictionary;

	dictionary->slot_count = old.slots ? 2 * old.slot_count : FIRST_DICTIONARY_SLOTS;
	dictionary->slots = bloomx_host_alloc(dictionary->slot_count * sizeof(uint32_t));
	dictionary->items = bloomx_host_alloc(dictionary->slot_count / 2 * sizeof(Item));
	memset(dictionary->slots, 0, dictionary->slot_count * sizeof(uint32_t));
	if (old.slots == NULL)
		return;
	for (uint32_t id = 0; id < old.size; id++)
	{
		dictionary->items[id] = old.items[id];
		*slot_for(dictionary, old.items[id].tally) = id + 1;
	}
	bloomx_host_free(old.slots);
	bloomx_host_free(old.items);
}

/* Enters the tally if it is new. */
static uint32_t
id_of(Dictionary *dictionary, BloomxTally tally)
{
	if (dictionary->size == dictionary->slot_count / 2)
		grow(dictionary);

	uint32_t *slot = slot_for(dictionary, tally);

	if (*slot == 0)
	{
		dictionary->items[dictionary->size] = (Item){tally, 0, dictionary->size};
		*slot = ++dictionary->size;
	}
	return *slot - 1;
}

static int
most_used_first(const void *first, const void *second)
{
	const Item *a = first, *b = second;

	if (a->uses != b->uses)
		return a->uses > b->uses ? -1 : 1;
	return a->id < b->id ? -1 : 1;
}

/* Is this the only entry of its hash? */
static inline bool
is_alone(const BloomxCounts *counts, size_t i)
{
	return (i == 0 || counts->hashes[i - 1] != counts->hashes[i]) &&
		   (i + 1 == counts->size || counts->hashes[i + 1] != counts->hashes[i]);
}

/* Chooses the width of the codes that makes the list smallest.  The items are sorted. */
static BloomxCountGeometry
choose_geometry(const Dictionary *dictionary, size_t hashes, size_t entries)
{
	BloomxCountGeometry best = {.tallies = dictionary->size};
	uint64_t fewest_bits = UINT64_MAX, exceptions = entries;

	for (uint32_t next = 0, width = 0; next < dictionary->size; width++)
	{
		for (; next < dictionary->size && next < UINT64_C(1) << width; next++)
		{
			exceptions -= dictionary->items[next].uses;
			best.has_negative |= dictionary->items[next].tally.count < 0;
			best.has_zero |= dictionary->items[next].tally.count == 0;
		}

		uint64_t bits = hashes * width + exceptions * 8 * EXCEPTION_BYTES;

		if (bits < fewest_bits)
		{
			fewest_bits = bits;
			best.code_bits = (uint8_t) width;
			best.exceptions = (uint32_t) exceptions;
		}
	}
	return best;
}

/* Writes the hashes, and the dictionary after them.  The codes are left zero. */
static void
begin_list(BloomxFilter *list, BloomxKeyType key_type, const uint64_t *hashes,
		   size_t size, const Dictionary *dictionary, size_t entries)
{
	BloomxFilter plain;

	bloomx_make_hash_list(&plain, key_type, hashes, size);
	*list = plain;
	list->counts = choose_geometry(dictionary, size, entries);
	list->counts.offset = (uint32_t) plain.size;
	list->size = exceptions_offset(list) + list->counts.exceptions * EXCEPTION_BYTES;
	list->bytes = bloomx_host_alloc_value(list->size);
	bloomx_fill_bytes(list->bytes, plain.bytes, plain.size);
	bloomx_fill_bytes(list->bytes + plain.size, NULL, list->size - plain.size);
	bloomx_host_free_value(plain.bytes);
	for (uint32_t i = 0; i < dictionary->size; i++)
	{
		uint8_t *item = list->bytes + list->counts.offset + i * TALLY_BYTES;

		bloomx_store64(item, dictionary->items[i].tally.partition);
		bloomx_store64(item + 8, (uint64_t) dictionary->items[i].tally.count);
	}
}

/* `places` gives each entry's place in the sorted dictionary. */
static void
write_codes(BloomxFilter *list, const BloomxCounts *counts, const uint32_t *places)
{
	uint8_t *codes = list->bytes + codes_offset(list);
	uint8_t *exception = list->bytes + exceptions_offset(list);
	uint64_t width = list->counts.code_bits, rank = 0;

	for (size_t i = 0; i < counts->size; i++)
	{
		rank += i > 0 && counts->hashes[i] != counts->hashes[i - 1];
		if (is_alone(counts, i) && places[i] < UINT64_C(1) << width)
		{
			uint8_t *byte = codes + rank * width / 8;

			for (uint64_t bits = (uint64_t) places[i] << rank * width % 8; bits;
				 bits >>= 8)
				*byte++ |= (uint8_t) bits;
			continue;
		}
		bloomx_store64(exception, rank | (uint64_t) places[i] << 32);
		exception += EXCEPTION_BYTES;
	}
}

static void
make_with_tallies(BloomxFilter *list, BloomxKeyType key_type, const BloomxCounts *counts)
{
	uint32_t *places = bloomx_host_alloc(counts->size * sizeof(uint32_t));
	uint64_t *hashes = bloomx_host_alloc(counts->size * sizeof(uint64_t));
	Dictionary dictionary = {0};
	size_t distinct = 0;

	for (size_t i = 0; i < counts->size; i++)
	{
		places[i] = i > 0 && bloomx_same_tally(counts->tallies[i], counts->tallies[i - 1])
						? places[i - 1]
						: id_of(&dictionary, counts->tallies[i]);
		dictionary.items[places[i]].uses += is_alone(counts, i);
		hashes[distinct] = counts->hashes[i];
		distinct += i == 0 || counts->hashes[i] != counts->hashes[i - 1];
	}

	/* The hash table is no longer needed, and its slots now map each id to its place. */
	qsort(dictionary.items, dictionary.size, sizeof(Item), most_used_first);
	for (uint32_t place = 0; place < dictionary.size; place++)
		dictionary.slots[dictionary.items[place].id] = place;
	for (size_t i = 0; i < counts->size; i++)
		places[i] = dictionary.slots[places[i]];
	begin_list(list, key_type, hashes, distinct, &dictionary, counts->size);
	write_codes(list, counts, places);
	bloomx_host_free(dictionary.slots);
	bloomx_host_free(dictionary.items);
	bloomx_host_free(hashes);
	bloomx_host_free(places);
}

/* Makes a sealed list of sorted entries: a plain one if that can stand for them. */
void
bloomx_make_counted_list(BloomxFilter *list, BloomxKeyType key_type,
						 const BloomxCounts *counts)
{
	BloomxTally first = counts->size > 0 ? bloomx_tally_at(counts, 0) : BLOOMX_ONCE;
	bool is_mixed = false;

	for (size_t i = 1; counts->tallies && i < counts->size && !is_mixed; i++)
		is_mixed = !bloomx_same_tally(counts->tallies[i], first);
	if (!is_mixed && bloomx_same_tally(first, BLOOMX_ONCE))
	{
		bloomx_make_hash_list(list, key_type, counts->hashes, counts->size);
		return;
	}
	if (is_mixed)
		make_with_tallies(list, key_type, counts);
	else
		begin_list(list, key_type, counts->hashes, counts->size,
				   &(Dictionary){&(Item){first, (uint32_t) counts->size, 0}, 1, NULL, 0},
				   counts->size);
	bloomx_seal(list);
}

/* A list, and the way to its bytes. */
typedef struct Access
{
	const BloomxFilter *list;
	BloomxFetch fetch;
	const void *source;
} Access;

/* Gives some bytes of the list, either where they are or in the buffer. */
static inline const uint8_t *
bytes_at(const Access *access, size_t offset, size_t length, uint8_t *buffer)
{
	if (access->fetch == NULL)
		return access->list->bytes + offset;
	access->fetch(access->source, offset, length, buffer);
	return buffer;
}

/* A place beyond the dictionary gives a count of zero. */
static inline BloomxTally
tally_at(const Access *access, uint64_t place)
{
	uint8_t buffer[TALLY_BYTES];

	if (place >= access->list->counts.tallies)
		return (BloomxTally){0};

	const uint8_t *item =
		bytes_at(access, access->list->counts.offset + place * TALLY_BYTES, TALLY_BYTES,
				 buffer);

	return (BloomxTally){bloomx_load64(item), (int64_t) bloomx_load64(item + 8)};
}

/* Reads the eight bytes that end with the code.  The dictionary ensures that they exist. */
static inline uint64_t
code_at(const Access *access, uint64_t rank)
{
	uint64_t width = access->list->counts.code_bits, end = (rank + 1) * width;
	uint8_t buffer[sizeof(uint64_t)];

	if (width == 0)
		return 0;

	size_t offset = codes_offset(access->list) + (end + 7) / 8 - sizeof(buffer);
	uint64_t word = bloomx_load64(bytes_at(access, offset, sizeof(buffer), buffer));

	return word << (-end % 8) >> (64 - width);
}

/* The low half is the hash's rank, and the high half its tally's place. */
static inline uint64_t
exception_at(const Access *access, size_t place)
{
	uint8_t buffer[EXCEPTION_BYTES];

	return bloomx_load64(
		bytes_at(access, exceptions_offset(access->list) + place * EXCEPTION_BYTES,
				 EXCEPTION_BYTES, buffer));
}

/* The first tally of a counted list's dictionary, with `fetch` as above. */
BloomxTally
bloomx_first_tally(const BloomxFilter *list, BloomxFetch fetch, const void *source)
{
	return tally_at(&(Access){list, fetch, source}, 0);
}

/*
 * Shows the visitor each tally of a hash in a counted list.  `fetch` is NULL if all of
 * the list is in memory.  Damage gives wrong tallies, but no read outside the list.
 */
void
bloomx_visit_tallies(const BloomxFilter *list, uint64_t hash, BloomxFetch fetch,
					 const void *source, BloomxTallyVisitor visitor, void *arg)
{
	Access access = {list, fetch, source};
	size_t first = 0, end = list->counts.exceptions;
	uint32_t rank;

	assert(bloomx_is_counted_list(list));
	if (!bloomx_list_rank(list, hash, fetch, source, &rank))
		return;
	while (first < end)
	{
		size_t middle = (first + end) / 2;

		if ((uint32_t) exception_at(&access, middle) < rank)
			first = middle + 1;
		else
			end = middle;
	}
	for (; end < list->counts.exceptions; end++)
	{
		uint64_t exception = exception_at(&access, end);

		if ((uint32_t) exception != rank)
			break;
		visitor(tally_at(&access, exception >> 32), arg);
	}
	if (end == first)
		visitor(tally_at(&access, code_at(&access, rank)), arg);
}

/* Fills in the tallies.  The hashes were decoded into the end of their array. */
static bool
read_tallies(const BloomxFilter *list, const uint64_t *hashes, BloomxCounts *counts)
{
	Access access = {.list = list};
	size_t next = 0;

	for (uint32_t rank = 0; rank < bloomx_hash_count(list); rank++)
	{
		size_t first = counts->size;
		uint64_t hash = hashes[rank];

		for (; next < list->counts.exceptions &&
			   (uint32_t) exception_at(&access, next) == rank;
			 next++)
		{
			BloomxTally tally = tally_at(&access, exception_at(&access, next) >> 32);

			if (counts->size > first &&
				tally.partition <= counts->tallies[counts->size - 1].partition)
				return false;
			counts->tallies[counts->size++] = tally;
		}
		if (counts->size == first)
			counts->tallies[counts->size++] = tally_at(&access, code_at(&access, rank));
		while (first < counts->size)
			counts->hashes[first++] = hash;
	}
	return next == list->counts.exceptions;
}

/*
 * Decodes a plain or a counted list into new arrays.  False if its entries are not
 * sorted or its parts do not agree, which only damage can cause.
 */
bool
bloomx_read_counts(const BloomxFilter *list, BloomxCounts *counts)
{
	size_t size = bloomx_hash_count(list), extra = list->counts.exceptions;
	bool has_tallies = list->counts.tallies > 1 || extra > 0;
	bool is_sorted = true;

	*counts = bloomx_counts_alloc(size + extra, has_tallies);

	uint64_t *hashes = counts->hashes + extra;

	bloomx_read_hashes(list, hashes);
	for (size_t i = 1; i < size; i++)
		is_sorted &= hashes[i - 1] < hashes[i];
	if (has_tallies)
		return is_sorted && read_tallies(list, hashes, counts);
	counts->size = size;
	counts->common =
		bloomx_is_counted_list(list) ? bloomx_first_tally(list, NULL, NULL) : BLOOMX_ONCE;
	return is_sorted;
}
