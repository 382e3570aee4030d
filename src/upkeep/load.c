/*
 * load.c
 *	  Collecting keys in bulk, and giving them out segment by segment.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "upkeep/upkeep.h"
#include "xact/view.h"

#define KEYS_BETWEEN_CLOCK_READS 65536

static int progress_interval = 10000;

void
bloomx_load_init(void)
{
	DefineCustomIntVariable("bloomx.progress_interval",
							"Sets the time between progress notices while a filter table is loaded.",
							"-1 turns them off.", &progress_interval, progress_interval,
							-1, INT_MAX, PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
}

static bool
report_is_due(BloomxLoad *load)
{
	TimestampTz now = GetCurrentTimestamp();

	if (progress_interval < 0 ||
		!TimestampDifferenceExceeds(load->reported_at, now, progress_interval))
		return false;
	load->reported_at = now;
	return true;
}

/* Starts collecting keys, in maintenance_work_mem and past that in a temporary file. */
void
bloomx_load_begin(BloomxLoad *load, Oid relid, const BloomxLayout *layout)
{
	MemoryContext memory = bloomx_new_memory("load");

	*load = (BloomxLoad){.name = get_rel_name(relid),
						 .layout = *layout,
						 .owner = CurrentResourceOwner,
						 .reported_at = GetCurrentTimestamp()};
	load->scratch_memory =
		AllocSetContextCreate(memory, "bloomx load step", ALLOCSET_DEFAULT_SIZES);
	/* The last quarter is for the segment that is being written or compared. */
	bloomx_collector_init(&load->routes, memory,
						  maintenance_work_mem - maintenance_work_mem / 4);
}

/*
 * Collects keys in a BloomxLoad, and now and then reports progress.  It is a
 * BloomxKeySink.
 */
void
bloomx_load_hashes(const uint64_t *hashes, size_t count, void *arg)
{
	BloomxLoad *load = arg;
	ResourceOwner caller = CurrentResourceOwner;

	/* The keys may come from a portal that ends before the load does. */
	CurrentResourceOwner = load->owner;
	for (size_t i = 0; i < count; i++)
		bloomx_collector_add(&load->routes, bloomx_route_of(&load->layout, hashes[i]));
	CurrentResourceOwner = caller;
	load->keys += count;
	if (load->keys % KEYS_BETWEEN_CLOCK_READS >= count)
		return;
	bloomx_progress_update((int64) load->keys, -1);
	if (report_is_due(load))
		ereport(NOTICE,
				errmsg("filter table \"%s\": read %llu keys", load->name,
					   (unsigned long long) load->keys),
				errhidecontext(true));
}

/* The number of different keys so far, or for many a close estimate that is not too low. */
uint64
bloomx_load_distinct(BloomxLoad *load)
{
	bloomx_collector_settle(&load->routes);
	return bloomx_collector_distinct(&load->routes);
}

/*
 * Gives the counts of one segment.  Ask for all the segments of a layout, in the order of
 * their routes, after bloomx_load_distinct().  They last until the next call.
 */
BloomxCounts
bloomx_load_take(BloomxLoad *load, const BloomxLayout *layout, int32 segment)
{
	int first = load->next_part;

	while (load->next_part < BLOOMX_PARTITIONS &&
		   bloomx_segment_of(layout, (uint64) load->next_part
										 << (64 - BLOOMX_PARTITION_BITS)) == segment)
		load->next_part++;
	if (load->next_part > first)
	{
		MemoryContext caller = MemoryContextSwitchTo(load->routes.memory);
		BloomxCounts more =
			bloomx_collector_counts(&load->routes, first, load->next_part);
		BloomxCounts rest = bloomx_counts_add(&load->untaken, &(BloomxCounts){0});

		bloomx_counts_free(&load->gathered);
		bloomx_counts_absorb(&rest, &more);
		load->untaken = load->gathered = rest;
		MemoryContextSwitchTo(caller);
		if (load->keys > 0)
			bloomx_progress_update((int64) load->keys, 100 * first / BLOOMX_PARTITIONS);
		if (first > 0 && first % (BLOOMX_PARTITIONS / 8) == 0 && report_is_due(load))
			ereport(NOTICE,
					errmsg("filter table \"%s\": wrote %d%% of the segments", load->name,
						   100 * first / BLOOMX_PARTITIONS),
					errhidecontext(true));
	}
	return bloomx_take_share(&load->untaken, layout, segment);
}

/* Adds the collected keys to a table that is laid out.  Needs BLOOMX_LOCK_FOLD. */
void
bloomx_load_write(BloomxLoad *load, BloomxTable *table)
{
	BloomxHead head;

	bloomx_table_refresh(table);
	bloomx_read_head(&head, table, BLOOMX_NO_LOG);
	if (!head.has_metadata || bloomx_head_is_too_new(&head) ||
		head.layout.seed != load->layout.seed ||
		bloomx_has_whole_hashes(&head.layout) != bloomx_has_whole_hashes(&load->layout))
		bloomx_report_concurrent_change(table->relid);
	bloomx_split_segments(table, &head, bloomx_load_distinct(load));

	MemoryContext caller = MemoryContextSwitchTo(load->scratch_memory);

	for (uint32 place = 0; place < head.layout.segments; place++)
	{
		int32 number = bloomx_segment_in_order(&head.layout, place);
		BloomxCounts share = bloomx_load_take(load, &head.layout, number);
		BloomxSegment segment;

		if (share.size == 0)
			continue;
		bloomx_read_segment(&segment, table, &head, number);
		bloomx_rewrite_segment(table, &head, &segment, &share, NULL);
		MemoryContextReset(load->scratch_memory);
	}
	MemoryContextSwitchTo(caller);
	bloomx_write_metadata(table, &head);
	bloomx_table_refresh(table);
	bloomx_check_readers(table, NULL);
}

/* Frees the collected keys. */
void
bloomx_load_end(BloomxLoad *load)
{
	MemoryContextDelete(load->routes.memory);
}
