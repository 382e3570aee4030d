/*
 * directory.c
 *	  Which copies the server's pool has, and where in its memory they are.
 */
#include "postgres.h"

#include "core/hash.h"
#include "value/directory.h"

#define IN_USE_COST_BITS 16

void
bloomx_directory_init(BloomxDirectory *directory)
{
	directory->capacity = 0;
	directory->first = BLOOMX_NO_COPY;
	directory->unused = 0;
	for (int i = 0; i < BLOOMX_MAX_COPIES; i++)
	{
		directory->buckets[i] = BLOOMX_NO_COPY;
		directory->copies[i].next_in_bucket =
			(int16) (i + 1 < BLOOMX_MAX_COPIES ? i + 1 : BLOOMX_NO_COPY);
		pg_atomic_init_u64(&directory->copies[i].generation, 1);
		pg_atomic_init_u32(&directory->copies[i].used_at, 0);
	}
}

static size_t
bucket_of(const BloomxCopyKey *key)
{
	return bloomx_hash_bytes(key, sizeof(*key)) % BLOOMX_MAX_COPIES;
}

/* The number of the value's copy, filled or not, or BLOOMX_NO_COPY. */
int
bloomx_directory_find(const BloomxDirectory *directory, const BloomxCopyKey *key)
{
	int number = directory->buckets[bucket_of(key)];

	while (number != BLOOMX_NO_COPY &&
		   memcmp(&directory->copies[number].key, key, sizeof(*key)) != 0)
		number = directory->copies[number].next_in_bucket;
	return number;
}

static inline int
copy_after(const BloomxDirectory *directory, int number)
{
	return number == BLOOMX_NO_COPY ? directory->first : directory->copies[number].next;
}

static inline size_t
end_of(const BloomxDirectory *directory, int number)
{
	return number == BLOOMX_NO_COPY
			   ? 0
			   : directory->copies[number].offset + directory->copies[number].bytes;
}

static inline size_t
size_of_room(const BloomxDirectory *directory, BloomxRoom room)
{
	return (room.before == BLOOMX_NO_COPY ? directory->capacity
										  : directory->copies[room.before].offset) -
		   end_of(directory, room.after);
}

/* The bytes that would have to be loaded again if the copy were removed. */
static inline size_t
bytes_in_use(BloomxCopy *copy, uint32 used_since)
{
	return pg_atomic_read_u32(&copy->used_at) >= used_since ? copy->bytes : 0;
}

/* Removing a copy in use costs far more than an idle one, and a deleted one nothing. */
static inline uint64
cost_of_removing(BloomxCopy *copy, uint32 used_since)
{
	uint32 used_at = pg_atomic_read_u32(&copy->used_at);

	if (!copy->is_filled)
		return PG_UINT64_MAX / BLOOMX_MAX_COPIES;
	return used_at == 0           ? 0
		   : used_at < used_since ? copy->bytes
								  : (uint64) copy->bytes << IN_USE_COST_BITS;
}

/*
 * Finds the cheapest stretch to clear for a copy, and the tightest among equals.  Copies
 * that were used since the given time stay, or filters that do not fit together would
 * evict each other for ever.  Only if the idle room is enough but scattered do some of
 * them go, and then fewer bytes than are gained, so that they fit into the gaps.
 */
bool
bloomx_directory_find_room(BloomxDirectory *directory, size_t bytes, uint32 used_since,
						   BloomxRoom *room)
{
	uint64 costs[BLOOMX_MAX_COPIES]; /* the times can change while we read them */
	size_t in_use = 0, best_size = 0;
	uint64 cost = 0, best_cost = (uint64) bytes << IN_USE_COST_BITS;

	for (int number = directory->first; number != BLOOMX_NO_COPY;
		 number = directory->copies[number].next)
	{
		costs[number] = cost_of_removing(&directory->copies[number], used_since);
		in_use += bytes_in_use(&directory->copies[number], used_since);
	}
	if (in_use + bytes > directory->capacity)
		return false;
	for (BloomxRoom tried = {BLOOMX_NO_COPY, directory->first};;)
	{
		size_t size = size_of_room(directory, tried);
		bool is_empty = copy_after(directory, tried.after) == tried.before;
		bool is_enough =
			size >= bytes && !(is_empty && directory->unused == BLOOMX_NO_COPY);

		if (is_enough && (cost < best_cost || (cost == best_cost && size < best_size)))
		{
			*room = tried;
			best_cost = cost;
			best_size = size;
		}
		if (is_enough && !is_empty)
		{
			tried.after = copy_after(directory, tried.after);
			cost -= costs[tried.after];
		}
		else if (tried.before == BLOOMX_NO_COPY)
			return best_size > 0;
		else
		{
			cost += costs[tried.before];
			tried.before = directory->copies[tried.before].next;
		}
	}
}

/* Removes the copies in a stretch, and says whether there were any. */
bool
bloomx_directory_clear_room(BloomxDirectory *directory, BloomxRoom room)
{
	bool has_removed = false;

	for (; copy_after(directory, room.after) != room.before; has_removed = true)
		bloomx_directory_remove(directory, copy_after(directory, room.after));
	return has_removed;
}

/* Enters a copy that is still to be filled, at the start of room that has been cleared. */
int
bloomx_directory_add(BloomxDirectory *directory, const BloomxCopyKey *key, size_t bytes,
					 int after)
{
	int16 number = directory->unused;
	BloomxCopy *copy = &directory->copies[number];
	int16 *link =
		after == BLOOMX_NO_COPY ? &directory->first : &directory->copies[after].next;

	Assert(number != BLOOMX_NO_COPY);
	Assert(size_of_room(directory, ((BloomxRoom){after, *link})) >= bytes);
	directory->unused = copy->next_in_bucket;
	copy->key = *key;
	copy->offset = end_of(directory, after);
	copy->bytes = bytes;
	copy->is_filled = false;
	copy->next_in_bucket = directory->buckets[bucket_of(key)];
	directory->buckets[bucket_of(key)] = number;
	copy->previous = (int16) after;
	copy->next = *link;
	if (*link != BLOOMX_NO_COPY)
		directory->copies[*link].previous = number;
	*link = number;
	return number;
}

void
bloomx_directory_remove(BloomxDirectory *directory, int number)
{
	BloomxCopy *copy = &directory->copies[number];
	int16 *link = &directory->buckets[bucket_of(&copy->key)];

	while (*link != number)
		link = &directory->copies[*link].next_in_bucket;
	*link = copy->next_in_bucket;
	*(copy->previous == BLOOMX_NO_COPY ? &directory->first
									   : &directory->copies[copy->previous].next) =
		copy->next;
	if (copy->next != BLOOMX_NO_COPY)
		directory->copies[copy->next].previous = copy->previous;
	copy->next_in_bucket = directory->unused;
	directory->unused = (int16) number;
	pg_atomic_fetch_add_u64(&copy->generation, 1);
}
