/*
 * shared_memory.c
 *	  Memory that all connections share, without preloading the library.
 *
 * The server keeps a little of its fixed shared memory spare for latecomers.  That is
 * enough for the handle of a dynamic segment.  PostgreSQL 17's GetNamedDSMSegment()
 * does the same, but this serves every version.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "shared_memory.h"

/*
 * Finds the memory of that name, or makes it and calls `initialize`.  It lasts until the
 * server stops, and stays mapped for the life of this process; so call this only once.
 */
void *
bloomx_shared_memory(const char *name, size_t size, void (*initialize)(void *memory))
{
	dsm_segment *segment;
	bool found;

	if (!IsUnderPostmaster)
	{
		void *memory = MemoryContextAlloc(TopMemoryContext, size);

		initialize(memory);
		return memory;
	}

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);

	dsm_handle *handle = ShmemInitStruct(name, sizeof(dsm_handle), &found);

	if (!found)
		*handle = DSM_HANDLE_INVALID;
	if (*handle == DSM_HANDLE_INVALID)
	{
		segment = dsm_create(size, 0);
		initialize(dsm_segment_address(segment));
		dsm_pin_segment(segment);
		*handle = dsm_segment_handle(segment);
	}
	else if ((segment = dsm_attach(*handle)) == NULL)
		elog(ERROR, "could not attach to shared memory \"%s\"", name);
	dsm_pin_mapping(segment);
	LWLockRelease(AddinShmemInitLock);
	return dsm_segment_address(segment);
}
