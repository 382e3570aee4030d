/*
 * directory.h
 *	  Which copies the server's pool has, and where in its memory they are.
 *
 * The caller holds the lock of the pool, exclusively for any change.
 */
#ifndef BLOOMX_VALUE_DIRECTORY_H
#define BLOOMX_VALUE_DIRECTORY_H

#include "port/atomics.h"

#define BLOOMX_MAX_COPIES 16384
#define BLOOMX_NO_COPY (-1)

/* A stored value.  Its digest tells it from an earlier one that had the same id. */
typedef struct BloomxCopyKey
{
	uint64 digest;
	Oid database;
	Oid toast_id;
	Oid value_id;
	uint32 size;
} BloomxCopyKey;

typedef struct BloomxCopy
{
	BloomxCopyKey key;
	size_t offset;
	size_t bytes;   /* that it takes, which is a multiple of a cache line */
	bool is_filled; /* until then it belongs to the process that is loading it */

	/* These two are also read without the lock. */
	pg_atomic_uint64 generation; /* rises when the copy is removed */
	pg_atomic_uint32 used_at;    /* in seconds; 0 once its value has been deleted */

	int16 next_in_bucket; /* or among the unused ones */
	int16 previous;       /* in the order of offsets */
	int16 next;
} BloomxCopy;

typedef struct BloomxDirectory
{
	size_t capacity; /* in bytes */
	int16 first;
	int16 unused;
	int16 buckets[BLOOMX_MAX_COPIES];
	BloomxCopy copies[BLOOMX_MAX_COPIES];
} BloomxDirectory;

/* Room for a copy, once the copies between two others have been removed. */
typedef struct BloomxRoom
{
	int after; /* either is BLOOMX_NO_COPY at that end of the memory */
	int before;
} BloomxRoom;

extern void bloomx_directory_init(BloomxDirectory *directory);
extern int bloomx_directory_find(const BloomxDirectory *directory,
								 const BloomxCopyKey *key);
extern bool bloomx_directory_find_room(BloomxDirectory *directory, size_t bytes,
									   uint32 used_since, BloomxRoom *room);
extern bool bloomx_directory_clear_room(BloomxDirectory *directory, BloomxRoom room);
extern int bloomx_directory_add(BloomxDirectory *directory, const BloomxCopyKey *key,
								size_t bytes, int after);
extern void bloomx_directory_remove(BloomxDirectory *directory, int number);

#endif
