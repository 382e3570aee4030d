/*
 * feed.c
 *	  How the changes to one table are counted in one filter.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "table/refill.h"
#include "track/feed.h"
#include "track/key.h"
#include "track/source.h"
#include "track/stamps.h"

typedef struct CachedFeed
{
	Oid key[2]; /* the filter and the table */
	BloomxFeed feed;
} CachedFeed;

uint64 bloomx_feed_generation = 1;
static HTAB *feeds;

/* Forgets what depends on a relation, or for InvalidOid, on any. */
void
bloomx_invalidate_feeds(Oid relid)
{
	HASH_SEQ_STATUS scan;

	bloomx_feed_generation++;
	if (hash_get_num_entries(feeds) == 0)
		return;
	hash_seq_init(&scan, feeds);
	for (CachedFeed *entry; (entry = hash_seq_search(&scan)) != NULL;)
		if (!OidIsValid(relid) || entry->key[0] == relid || entry->key[1] == relid)
			hash_search(feeds, entry->key, HASH_REMOVE, NULL);
}

void
bloomx_feed_init(void)
{
	feeds = hash_create("bloomx feeds", 16,
						&(HASHCTL){.keysize = 2 * sizeof(Oid),
								   .entrysize = sizeof(CachedFeed)},
						HASH_ELEM | HASH_BLOBS);
}

/*
 * A filter that had no rows, as after a crash if it is unlogged, is right for the tables
 * that have none.  Every other writer waits to lay the filter out before it can commit a
 * row, and the rows of our own statement are still to be counted, unless it has
 * truncated the filter after counting some.  A row that it has just deleted is still to
 * be subtracted, so the rows from before the statement always matter.
 */
static void
stamp_first_time(const BloomxTracker *source)
{
	Snapshot latest = bloomx_latest_snapshot(source->filter, CurrentResourceOwner);
	Snapshot before = bloomx_latest_snapshot(source->filter, CurrentResourceOwner);
	const BloomxPending *pending = bloomx_handle_pending(bloomx_handle(source->filter));
	ListCell *cell;

	if (ActiveSnapshotSet())
		before->curcid = GetActiveSnapshot()->curcid;

	bool has_counted = bloomx_pending_has_entry_since(pending, before->curcid);

	bloomx_delete_stamps(source->filter,
						 bloomx_latest_stamps(source->filter, InvalidOid));
	foreach (cell, bloomx_tables_of(source->table))
	{
		const BloomxTracker *tracker =
			bloomx_tracker_for(lfirst_oid(cell), source->filter);

		if (!bloomx_tracker_is_complete(tracker))
			continue;

		bool has_rows = bloomx_has_rows(tracker->table, before) ||
						(has_counted && bloomx_has_rows(tracker->table, latest));

		bloomx_write_stamp(tracker, bloomx_random_number(),
						   has_rows ? BLOOMX_UNREAD : BLOOMX_CURRENT);
	}
	UnregisterSnapshot(before);
	UnregisterSnapshot(latest);
	bloomx_stamps_changed(source->filter);
}

/* Readies any filter table for writing.  The key type is for one that stands alone. */
void
bloomx_prepare_filter(BloomxHandle *handle, BloomxKeyType key_type)
{
	bloomx_handle_lock(handle, AccessShareLock);
	while (handle->key_type == BLOOMX_KEY_NONE)
	{
		const BloomxTracker *source = bloomx_source_tracker(handle->relid);

		if (source && source->key)
			key_type = bloomx_kind_of(source->key)->key_type;
		if (bloomx_lay_out(handle, key_type) && source)
		{
			stamp_first_time(source);
			bloomx_handle_lock(handle, AccessShareLock);
		}
	}
}

/*
 * A restore creates the triggers one by one, and may be loading rows meanwhile.  As with
 * an index that is still to be built, those are checked when the last one has come.
 */
static bool
is_being_restored(Oid filter)
{
	const BloomxTracker *source = bloomx_source_tracker(filter);

	if (source == NULL ||
		(source->triggers[BLOOMX_ON_INSERT] && source->triggers[BLOOMX_ON_UPDATE] &&
		 source->triggers[BLOOMX_ON_DELETE]))
		return false;

	const BloomxStamp *stamp =
		bloomx_find_stamp(bloomx_latest_stamps(filter, source->table), filter,
						  source->table);

	return stamp == NULL || stamp->cluster != GetSystemIdentifier();
}

/*
 * A table without a number is not counted.  Its first row makes the filter stale, and
 * the repair that gives it one keeps its writers out.
 */
static BloomxFeed
work_out_feed(BloomxHandle *handle, Oid table, BloomxKeyType key_type)
{
	const BloomxTracker *tracker = bloomx_tracker_for(table, handle->relid);

	if (tracker == NULL)
		return (BloomxFeed){0};

	/*
	 * A subscriber copies its partitions at different times, so a key can seem to repeat.
	 */
	bool is_unique = bloomx_is_unique(handle->relid) && !IsLogicalWorker();

	if (tracker->mode == BLOOMX_COUNTS_ROWS && !bloomx_tracker_fires(tracker))
		return (BloomxFeed){.is_unique = is_unique && !is_being_restored(handle->relid)};
	bloomx_prepare_filter(handle, key_type);

	List *stamps = bloomx_latest_stamps(handle->relid, table);
	const BloomxStamp *stamp = bloomx_find_stamp(stamps, handle->relid, table);

	/* The stamp would match again if the key's function were changed back. */
	if (bloomx_standing(stamps, tracker) == BLOOMX_OUTDATED &&
		!bloomx_is_in_doubt(stamps, handle->relid, table))
	{
		bloomx_write_stamp(tracker, bloomx_random_number(), BLOOMX_OUTDATED);
		bloomx_stamps_changed(handle->relid);
	}
	if (tracker->mode == BLOOMX_KEEPS_DELETED)
		return (BloomxFeed){.counts_inserts = true};
	return stamp
			   ? (BloomxFeed){true, true, bloomx_partition_number(tracker, stamp->number),
							  is_unique}
			   : (BloomxFeed){.is_unique = is_unique};
}

/*
 * For a writer of the table, whose lock keeps the table's number from changing.  If
 * anything is counted, the handle is then ready for writing.
 */
BloomxFeed
bloomx_find_feed(BloomxHandle *handle, Oid table, BloomxKeyType key_type)
{
	Oid key[2] = {handle->relid, table};

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		if (!handle->is_locked || handle->is_outdated)
			bloomx_handle_lock(handle, AccessShareLock);

		const CachedFeed *entry = hash_search(feeds, key, HASH_FIND, NULL);
		uint64 generation = bloomx_feed_generation;

		if (entry && (!entry->feed.counts_inserts || handle->key_type != BLOOMX_KEY_NONE))
			return entry->feed;

		BloomxFeed feed = work_out_feed(handle, table, key_type);

		if (generation == bloomx_feed_generation)
			((CachedFeed *) hash_search(feeds, key, HASH_ENTER, NULL))->feed = feed;
	}
}
