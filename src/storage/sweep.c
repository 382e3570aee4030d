/*
 * sweep.c
 *	  Reusing the space of a filter table's dead rows without waiting for VACUUM.
 *
 * A busy table is rewritten several times over between two visits of autovacuum,
 * and without this would grow to match.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/freespace.h"

#include "storage/rows.h"

/* Pages looked at for each page's worth of rows that is deleted. */
#define SWEEP_RATIO 24

/* A shorter sweep would spend most of its time on the free space map. */
#define MIN_SWEEP_PAGES 128

/* What a row takes in the heap, on average, beside a value that is stored apart. */
#define BYTES_PER_ROW 512

/* Where this connection's sweep of a relation goes on. */
typedef struct SweepPosition
{
	Oid relid;
	BlockNumber next;
} SweepPosition;

/* Prunes a page, as any scan may, and returns its free space. */
static Size
prune(Relation relation, BlockNumber block)
{
	Buffer buffer = ReadBuffer(relation, block);
	Page page = BufferGetPage(buffer);

	/*
	 * Only pages that look full are pruned, and one that is just short of room
	 * for a TOAST chunk does not.  Set the hint that an UPDATE would.
	 */
	if (TransactionIdIsValid(((PageHeader) page)->pd_prune_xid) &&
		ConditionalLockBuffer(buffer))
	{
		PageSetFull(page);
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
		bloomx_prune_page(relation, buffer);
	}
	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	Size room = PageGetHeapFreeSpace(page);

	UnlockReleaseBuffer(buffer);
	return room;
}

/* Prunes the next stretch of pages, and tells the free space map. */
static void
sweep(Relation relation, size_t pages, SweepPosition *position)
{
	BlockNumber total = RelationGetNumberOfBlocks(relation);

	/* Short-lived connections must not all start at the same page. */
	if (position->relid != RelationGetRelid(relation))
		*position =
			(SweepPosition){RelationGetRelid(relation),
							(BlockNumber) pg_prng_uint64_range(&pg_global_prng_state, 0,
															   total)};

	BlockNumber first = position->next < total ? position->next : 0;
	BlockNumber end = Min(first + pages, total);

	/* Turn back now: writes may extend the relation, and we would chase its end. */
	position->next = end < total ? end : 0;
	for (BlockNumber block = first; block < end; block++)
	{
		Size room = prune(relation, block);

		if (room >= BLCKSZ / 8)
			RecordPageWithFreeSpace(relation, block, room);
		CHECK_FOR_INTERRUPTS();
	}
	FreeSpaceMapVacuumRange(relation, first, end);
}

/*
 * A small share is saved up by chance: it makes a full sweep now and then.  A count
 * would be lost with each short-lived connection.
 */
static size_t
pages_due(size_t bytes)
{
	double pages = (double) bytes * SWEEP_RATIO / BLCKSZ;

	if (pages >= MIN_SWEEP_PAGES)
		return (size_t) pages;
	return pg_prng_double(&pg_global_prng_state) * MIN_SWEEP_PAGES < pages
			   ? MIN_SWEEP_PAGES
			   : 0;
}

/* Call after deleting so many rows, whose values had so many bytes in all. */
void
bloomx_sweep(const BloomxTable *table, int rows, size_t bytes)
{
	static SweepPosition in_toast, in_heap;
	size_t heap_pages = pages_due((size_t) rows * BYTES_PER_ROW);
	size_t toast_pages = pages_due(bytes);

	if (heap_pages > 0)
		sweep(table->relation, heap_pages, &in_heap);
	if (toast_pages > 0)
	{
		Relation toast =
			table_open(table->relation->rd_rel->reltoastrelid, RowExclusiveLock);

		sweep(toast, toast_pages, &in_toast);
		table_close(toast, NoLock);
	}
}
