/*
 * shared_memory.c
 *	  The one segment that all connections share.  The library need not be preloaded.
 *
 * The segment is made at its first use, and lasts until the server stops.  Nothing in it
 * has to survive a crash.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "compat.h"
#include "shared_memory.h"

#define SEGMENT_NAME "bloomx " BLOOMX_VERSION

static BloomxSharedPart *const *parts;

static size_t
size_of(const BloomxSharedPart *part)
{
	return CACHELINEALIGN(part->size + MaxBackends * part->size_per_process);
}

static void
initialize(BLOOMX_SEGMENT_INIT_PARAMETERS)
{
	for (BloomxSharedPart *const *part = parts; *part; part++)
	{
		(*part)->initialize(memset(memory, 0, size_of(*part)));
		memory = (char *) memory + size_of(*part);
	}
}

#if PG_VERSION_NUM < 170000
static shmem_startup_hook_type previous_startup_hook;

static void
hint_at_preloading(void *arg)
{
	if (geterrcode() == ERRCODE_OUT_OF_MEMORY)
		errhint("Add bloomx to shared_preload_libraries, and restart the server.");
}

/*
 * Takes AddinShmemInitLock.  The handle goes in the server's spare shared memory, which
 * the lock table can use up for good.  Only a preloaded library is sure to come first.
 */
static dsm_handle *
lock_segment_handle(void)
{
	ErrorContextCallback context = {error_context_stack, hint_at_preloading, NULL};
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	error_context_stack = &context;

	dsm_handle *handle = ShmemInitStruct(SEGMENT_NAME, sizeof(dsm_handle), &found);

	error_context_stack = context.previous;
	if (!found)
		*handle = DSM_HANDLE_INVALID;
	return handle;
}

static void
reserve_segment_handle(void)
{
	if (previous_startup_hook)
		previous_startup_hook();
	lock_segment_handle();
	LWLockRelease(AddinShmemInitLock);
}

/* What GetNamedDSMSegment() does from PostgreSQL 17 on. */
static void *
bloomx_named_segment(const char *name, size_t size, void (*fill)(void *memory))
{
	dsm_handle *handle = lock_segment_handle();
	dsm_segment *segment;

	if (*handle == DSM_HANDLE_INVALID)
	{
		segment = dsm_create(size, 0);
		fill(dsm_segment_address(segment));
		dsm_pin_segment(segment);
		*handle = dsm_segment_handle(segment);
	}
	else if ((segment = dsm_attach(*handle)) == NULL)
		elog(ERROR, "could not attach to shared memory \"%s\"", name);
	dsm_pin_mapping(segment);
	LWLockRelease(AddinShmemInitLock);
	return dsm_segment_address(segment);
}
#endif

/* Takes an array that ends with NULL, and that lasts. */
void
bloomx_shared_memory_init(BloomxSharedPart *const *all_parts)
{
	parts = all_parts;
#if PG_VERSION_NUM < 170000
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = reserve_segment_handle;
#endif
}

void
bloomx_attach_shared_memory(void)
{
	size_t size = 0;

	for (BloomxSharedPart *const *part = parts; *part; part++)
		size += size_of(*part);

	char *memory = bloomx_named_segment(SEGMENT_NAME, size, initialize);

	for (BloomxSharedPart *const *part = parts; *part; memory += size_of(*part++))
		(*part)->address = memory;
}
