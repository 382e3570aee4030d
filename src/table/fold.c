/*
 * fold.c
 *	  Moving a segment's log into the segment, and reusing the space left behind.
 *
 * There is no background worker, so writers fold.  A fold never waits: it skips
 * a segment that another transaction holds, and log rows that are in use.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/freespace.h"
#include "utils/datum.h"

#include "core/host.h"
#include "core/sizing.h"
#include "table/write.h"
#include "value/value.h"

/* Bytes of a segment rewritten for each logged hash, on average. */
#define REWRITE_BYTES_PER_HASH 64
#define MIN_FOLD_HASHES 64

/* How often a log is counted while it fills, on average. */
#define COUNTS_PER_FOLD 8

/* Pages looked at for dead rows, for each page that a fold writes. */
#define SWEEP_RATIO 24

/* Where this connection's sweep of a relation goes on. */
typedef struct Hand
{
	Oid relid;
	BlockNumber next;
} Hand;

/* Takes the free log rows' hashes, after `count` others, and deletes those rows. */
static uint64_t *
take_log(BloomxTable *table, int32 segment, const uint64_t *others, size_t *count)
{
	size_t capacity = *count + BLOOMX_MAX_ROW_HASHES;
	uint64_t *hashes = bloomx_host_alloc(capacity * sizeof(uint64));
	BloomxRow row;

	if (*count > 0)
		memcpy(hashes, others, *count * sizeof(uint64));
	bloomx_scan_buckets(table, segment, 0, PG_INT32_MAX);
	while (bloomx_next_row(table, &row))
	{
		if (*count + BLOOMX_MAX_ROW_HASHES > capacity)
			hashes = repalloc_huge(hashes, (capacity *= 2) * sizeof(uint64));
		if (bloomx_row_is_free(&row) && bloomx_try_delete_row(table, &row))
			*count += bloomx_row_hashes(table, &row, hashes + *count);
	}
	return hashes;
}

static void
check_growth(const BloomxTable *table, const BloomxFilter *segment)
{
	double keys = 0;

	for (int i = 0; i < segment->layer_count; i++)
		keys += (double) segment->layers[i].capacity;
	if (segment->layer_count > 1)
		bloomx_check_collisions(keys * table->layout.segments, segment->shape.p);
}

/*
 * Adds the log, and any extra hashes, to a segment.  False, with nothing done,
 * if the segment is in use or newer than our snapshot allows.
 */
bool
bloomx_fold(BloomxTable *table, int32 segment, const uint64_t *extra_hashes,
			size_t extra_count)
{
	BloomxFilter after;
	BloomxReader *reader;
	BloomxRow row;
	size_t count = extra_count;

	/* Rows of the current command could not be changed. */
	CommandCounterIncrement();
	bloomx_fetch_segment(table, segment, &row);
	if (!bloomx_row_is_free(&row) || !bloomx_try_lock_row(table, &row))
		return false;
	row.content = datumCopy(row.content, false, -1);

	uint64_t *hashes = take_log(table, segment, extra_hashes, &count);

	bloomx_table_release_pages(table);
	bloomx_open_segment(&reader, RelationGetRelid(table->relation), &row, 0);
	if (!bloomx_add_to_stored(&after, reader, table->layout.key_type, hashes, count,
							  table->layout.segments))
		return true;
	check_growth(table, &after);
	bloomx_set_row_filter(&row, &after);
	if (!bloomx_update_row(table, &row))
		elog(ERROR, "locked segment %d could not be updated", segment);
	return true;
}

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
		heap_page_prune_opt(relation, buffer);
	}
	LockBuffer(buffer, BUFFER_LOCK_SHARE);

	Size room = PageGetHeapFreeSpace(page);

	UnlockReleaseBuffer(buffer);
	return room;
}

/*
 * Prunes the next stretch of pages and tells the free space map, as otherwise
 * only VACUUM does.  A busy table is rewritten several times over between two
 * visits of autovacuum, and without this would grow to match.
 */
static void
sweep(Relation relation, size_t pages, Hand *hand)
{
	BlockNumber total = RelationGetNumberOfBlocks(relation);

	/* Short-lived connections must not all start at the same page. */
	if (hand->relid != RelationGetRelid(relation))
		*hand =
			(Hand){RelationGetRelid(relation),
				   (BlockNumber) pg_prng_uint64_range(&pg_global_prng_state, 0, total)};

	BlockNumber first = hand->next < total ? hand->next : 0;
	BlockNumber end = Min(first + pages, total);

	/* Turn back now: the fold may extend the relation, and we would chase its end. */
	hand->next = end < total ? end : 0;
	for (BlockNumber block = first; block < end; block++)
	{
		Size room = prune(relation, block);

		if (room >= BLCKSZ / 8)
			RecordPageWithFreeSpace(relation, block, room);
		CHECK_FOR_INTERRUPTS();
	}
	FreeSpaceMapVacuumRange(relation, first, end);
}

static void
make_room(const BloomxTable *table, size_t segment_bytes)
{
	static Hand in_toast, in_heap;
	size_t pages = SWEEP_RATIO * (segment_bytes / BLCKSZ + 1);
	Relation toast = table_open(table->relation->rd_rel->reltoastrelid, RowExclusiveLock);

	sweep(toast, pages, &in_toast);
	table_close(toast, NoLock);
	sweep(table->relation, pages / 8, &in_heap);
}

/* Hashes logged by this transaction, in any table. */
static uint64
count_logged(size_t more)
{
	static TimestampTz transaction_start;
	static uint64 logged;

	if (transaction_start != GetCurrentTransactionStartTimestamp())
		logged = 0;
	transaction_start = GetCurrentTransactionStartTimestamp();
	return logged += more;
}

/*
 * How long a segment's log may get.  What a transaction replaces cannot be
 * reused before it ends.  So a huge transaction folds ever more rarely, and each
 * version of each segment gets its own limit, or one batch would find them all due.
 */
static double
fold_threshold(const BloomxRow *segment, size_t segment_bytes, double transaction_share)
{
	double usual = Max(MIN_FOLD_HASHES, (double) segment_bytes / REWRITE_BYTES_PER_HASH);

	return Max(usual, transaction_share / 2) *
		   (0.4 + 1.2 * (double) bloomx_mix(segment->digest + segment->segment) /
					  BLOOMX_HASH_VALUES);
}

static size_t
count_free_log(BloomxTable *table, int32 segment)
{
	size_t bytes = 0;
	BloomxRow row;

	bloomx_scan_buckets(table, segment, 0, PG_INT32_MAX);
	while (bloomx_next_row(table, &row))
		if (bloomx_row_is_free(&row))
			bytes += bloomx_datum_size(row.content);
	return bytes / sizeof(uint64);
}

/* No count of the log is kept, since writers would wait for it.  They count by chance. */
void
bloomx_consider_folding(BloomxTable *table, int32 segment, size_t logged)
{
	double transaction_share = (double) count_logged(logged) / table->layout.segments;
	double luck = pg_prng_double(&pg_global_prng_state) / COUNTS_PER_FOLD;
	BloomxRow row;

	/* Most calls are settled before the segment's size is looked up. */
	if (luck * MIN_FOLD_HASHES >= (double) logged)
		return;
	bloomx_fetch_segment(table, segment, &row);

	size_t bytes = bloomx_datum_size(row.content);
	double threshold = fold_threshold(&row, bytes, transaction_share);

	if (luck * threshold >= (double) logged || !bloomx_row_is_free(&row) ||
		(double) count_free_log(table, segment) < threshold)
		return;
	bloomx_table_release_pages(table);
	make_room(table, bytes);
	bloomx_fold(table, segment, NULL, 0);
}
