/*
 * spool.c
 *	  The memory budget and temporary file that collectors share.
 *
 * All the groups of an aggregate node keep their state in one memory context, and share
 * that context's spool.  So a GROUP BY has one work_mem and one file, not one a group.
 *
 * The file closes when the context is reset, which is the only notice that a
 * window function gets.  After an error its resource owner closes it instead.
 * It is a plain temporary File: transfers are large, and BufFile would copy
 * them once more, 8 kB at a time.
 *
 * A parallel worker can lend its file to the leader.  The file then belongs to
 * a SharedFileSet, which removes it when the last process lets go, on any path.
 */
#include "postgres.h"

#include <fcntl.h>
#include <limits.h>

#include "access/xact.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/sharedfileset.h"
#include "utils/wait_event.h"

#include "build/collector.h"

/*
 * Larger writes save few system calls, and make Linux look for large runs of
 * free memory, which a virtual machine may first have to get back from its host.
 */
#define WRITE_BYTES ((size_t) 32 * 1024)

#define SHARED_FILE_NAME "hashes"

typedef struct SharedSpool
{
	SharedFileSet files;
	pg_atomic_uint32 is_borrowed;
	ConditionVariable borrowed;
} SharedSpool;

static dlist_head spools = DLIST_STATIC_INIT(spools);

static void
open_file(BloomxSpool *spool)
{
	if (spool->may_be_lent)
	{
		spool->segment = dsm_create(sizeof(SharedSpool), 0);

		SharedSpool *shared = dsm_segment_address(spool->segment);

		SharedFileSetInit(&shared->files, spool->segment);
		pg_atomic_init_u32(&shared->is_borrowed, false);
		ConditionVariableInit(&shared->borrowed);
		spool->file = FileSetCreate(&shared->files.fs, SHARED_FILE_NAME);
	}
	else
	{
		PrepareTempTablespaces();
		spool->file = OpenTemporaryFile(false);
	}
	spool->owner = CurrentResourceOwner;
	spool->end = 0;
}

static void
close_file(BloomxSpool *spool)
{
	spool->owner = NULL;
	FileClose(spool->file);
	if (spool->segment)
		dsm_detach(spool->segment);
	spool->segment = NULL;
}

static void
at_context_reset(void *arg)
{
	BloomxSpool *spool = arg;

	dlist_delete(&spool->node);
	if (spool->owner && IsTransactionState())
		close_file(spool);
}

/* A failed portal's memory can outlive its resource owner, and so the file. */
static void
at_owner_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	dlist_iter iterator;

	dlist_foreach (iterator, &spools)
	{
		BloomxSpool *spool = dlist_container(BloomxSpool, node, iterator.cur);

		if (spool->owner == CurrentResourceOwner)
			spool->owner = NULL;
	}
}

/* Registers the callback for errors.  Called once, when the module is loaded. */
void
bloomx_spool_init(void)
{
	RegisterResourceReleaseCallback(at_owner_release, NULL);
}

static BloomxSpool *
new_spool(MemoryContext memory)
{
	BloomxSpool *spool = MemoryContextAllocZero(memory, sizeof(BloomxSpool));

	spool->memory = memory;
	spool->on_reset = (MemoryContextCallback){.func = at_context_reset, .arg = spool};
	MemoryContextRegisterResetCallback(memory, &spool->on_reset);
	dlist_push_head(&spools, &spool->node);
	return spool;
}

/* The spool of a memory context.  It is made on first use, and ends with the next reset. */
BloomxSpool *
bloomx_spool_of(MemoryContext memory)
{
	dlist_iter iterator;

	dlist_foreach (iterator, &spools)
	{
		BloomxSpool *spool = dlist_container(BloomxSpool, node, iterator.cur);

		if (spool->memory == memory && !spool->is_borrowed)
			return spool;
	}
	return new_spool(memory);
}

static void
check_open(const BloomxSpool *spool)
{
	if (spool->owner == NULL)
		elog(ERROR, "temporary file of bloomx was closed while in use");
}

/* Writes data to the end of the file, which it opens if need be, and returns its offset. */
off_t
bloomx_spool_append(BloomxSpool *spool, const void *data, size_t size)
{
	Assert(!spool->is_borrowed);
	if (spool->bytes_in_use == 0 && spool->owner == NULL)
		open_file(spool);
	check_open(spool);

	off_t start = spool->end;

	for (size_t done = 0; done < size; done += WRITE_BYTES)
	{
		int step = (int) Min(size - done, WRITE_BYTES);

		CHECK_FOR_INTERRUPTS();
		if (FileWrite(spool->file, (char *) data + done, step, spool->end,
					  WAIT_EVENT_BUFFILE_WRITE) != step)
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not write to file \"%s\": %m",
						   FilePathName(spool->file)));
		spool->end += step;
	}
	spool->bytes_in_use += size;
	return start;
}

/* Says that some appended data is no longer needed.  With the last of it, the file goes. */
void
bloomx_spool_discard(BloomxSpool *spool, size_t size)
{
	Assert(spool->is_borrowed || size <= spool->bytes_in_use);
	if (!spool->is_borrowed && (spool->bytes_in_use -= size) == 0)
		close_file(spool);
}

/* Reads exactly `size` bytes of what was appended, or raises an error. */
void
bloomx_spool_read(const BloomxSpool *spool, off_t offset, void *data, size_t size)
{
	Assert(size <= INT_MAX);
	check_open(spool);
	errno = EIO; /* for a short read, which sets none */
	if (FileRead(spool->file, data, (int) size, offset, WAIT_EVENT_BUFFILE_READ) !=
		(int) size)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read from file \"%s\": %m", FilePathName(spool->file)));
}

/* What another process needs to borrow the file; DSM_HANDLE_INVALID if it cannot. */
dsm_handle
bloomx_spool_handle(const BloomxSpool *spool)
{
	return spool->segment ? dsm_segment_handle(spool->segment) : DSM_HANDLE_INVALID;
}

/* Opens a lent file for reading, until the context is reset. */
BloomxSpool *
bloomx_spool_borrow(MemoryContext memory, dsm_handle handle)
{
	BloomxSpool *spool = new_spool(memory);

	/* The lender may be this process, or have lent to another aggregate of ours. */
	dsm_segment *segment = dsm_find_mapping(handle);

	spool->is_borrowed = true;
	if (segment == NULL && (segment = spool->segment = dsm_attach(handle)) == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("lost the temporary file of a parallel worker"));

	SharedSpool *shared = dsm_segment_address(segment);

	if (spool->segment)
		SharedFileSetAttach(&shared->files, segment);
	spool->file = FileSetOpen(&shared->files.fs, SHARED_FILE_NAME, O_RDONLY);
	if (spool->file <= 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not open the temporary file of a parallel worker: %m"));
	spool->owner = CurrentResourceOwner;
	pg_atomic_write_u32(&shared->is_borrowed, true);
	ConditionVariableBroadcast(&shared->borrowed);
	return spool;
}

/*
 * Waits until the lent file has been borrowed, since a lender must not let go
 * first.  If the borrower fails, it terminates the lender.
 */
void
bloomx_spool_await_borrower(const BloomxSpool *spool)
{
	Assert(spool->segment && !spool->is_borrowed);

	SharedSpool *shared = dsm_segment_address(spool->segment);

	while (!pg_atomic_read_u32(&shared->is_borrowed))
		ConditionVariableSleep(&shared->borrowed, PG_WAIT_EXTENSION);
	ConditionVariableCancelSleep();
}
