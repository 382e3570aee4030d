/*
 * spool.c
 *	  The memory budget and temporary file that collectors share.
 *
 * All the groups of an aggregate node keep their state in one memory context,
 * and share that context's spool.  So a GROUP BY has one work_mem and one file,
 * not one a group.
 *
 * The file closes when the context is reset, which is the only notice that a
 * window function gets.  After an error its resource owner closes it instead.
 * It is a plain temporary File: transfers are large, and BufFile would cut
 * them into 8 kB system calls.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/wait_event.h"

#include "spool.h"

#define TRANSFER_BYTES ((size_t) 4 * 1024 * 1024)

static dlist_head spools = DLIST_STATIC_INIT(spools);

static void
at_context_reset(void *arg)
{
	BloomxSpool *spool = arg;

	dlist_delete(&spool->node);
	if (spool->owner && IsTransactionState())
		FileClose(spool->file);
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

void
bloomx_spool_init(void)
{
	RegisterResourceReleaseCallback(at_owner_release, NULL);
}

BloomxSpool *
bloomx_spool_of(MemoryContext memory)
{
	dlist_iter iterator;
	BloomxSpool *spool;

	dlist_foreach (iterator, &spools)
	{
		spool = dlist_container(BloomxSpool, node, iterator.cur);
		if (spool->memory == memory)
			return spool;
	}
	spool = MemoryContextAllocZero(memory, sizeof(BloomxSpool));
	spool->memory = memory;
	spool->on_reset = (MemoryContextCallback){.func = at_context_reset, .arg = spool};
	MemoryContextRegisterResetCallback(memory, &spool->on_reset);
	dlist_push_head(&spools, &spool->node);
	return spool;
}

/* Returns where in the file the data went. */
off_t
bloomx_spool_append(BloomxSpool *spool, const void *data, size_t size)
{
	off_t start = spool->end;

	if (spool->owner == NULL)
	{
		PrepareTempTablespaces();
		spool->file = OpenTemporaryFile(false);
		spool->owner = CurrentResourceOwner;
	}
	for (size_t done = 0; done < size; done += TRANSFER_BYTES)
	{
		int step = (int) Min(size - done, TRANSFER_BYTES);

		CHECK_FOR_INTERRUPTS();
		if (FileWrite(spool->file, (char *) data + done, step, spool->end,
					  WAIT_EVENT_BUFFILE_WRITE) != step)
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not write to file \"%s\": %m",
						   FilePathName(spool->file)));
		spool->end += step;
	}
	return start;
}

void
bloomx_spool_read(const BloomxSpool *spool, off_t offset, void *data, size_t size)
{
	Assert(size <= TRANSFER_BYTES);
	errno = EIO; /* for a short read, which sets none */
	if (FileRead(spool->file, data, (int) size, offset, WAIT_EVENT_BUFFILE_READ) !=
		(int) size)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read from file \"%s\": %m", FilePathName(spool->file)));
}
