/*
 * walk.c
 *	  Reading all that a filter table holds, one segment at a time.
 */
#include "postgres.h"

#include "upkeep/upkeep.h"

/*
 * The head must have metadata, and have been read with its runs under the table's
 * snapshot.
 */
BloomxWalk
bloomx_walk_begin(const BloomxTable *table, const BloomxHead *head, bool allows_damage)
{
	BloomxPending *pending = bloomx_handle(table->relid)->pending;
	BloomxCounts own = {0};

	Assert(head->has_metadata);
	if (pending)
		own =
			bloomx_sorted_routes(&head->layout,
								 bloomx_pending_before(pending, table->snapshot->curcid));
	return (BloomxWalk){.table = table,
						.head = head,
						.allows_damage = allows_damage,
						.unfolded = bloomx_sum_runs(head->log.runs.items,
													head->log.runs.count, &own),
						.memory = bloomx_new_memory("segment"),
						.caller = CurrentMemoryContext};
}

/*
 * Goes on to the next segment in the order of routes.  Until it returns false, the
 * current memory context is one that each call resets.
 */
bool
bloomx_walk_next(BloomxWalk *walk)
{
	const BloomxLayout *layout = &walk->head->layout;

	if (walk->place == layout->segments)
	{
		MemoryContextSwitchTo(walk->caller);
		MemoryContextDelete(walk->memory);
		return false;
	}

	int32 number = bloomx_segment_in_order(layout, walk->place++);

	MemoryContextReset(walk->memory);
	MemoryContextSwitchTo(walk->memory);
	walk->share = bloomx_take_share(&walk->unfolded, layout, number);
	walk->has_base =
		bloomx_try_read_segment(&walk->segment, walk->table, walk->head, number);
	if (!walk->has_base && !walk->allows_damage)
		bloomx_report_damage(walk->table->relid,
							 psprintf("Segment %d is missing.", number));
	return true;
}

/* The segment's Bloom bits, or NULL. */
BloomxReader *
bloomx_walk_bits(const BloomxWalk *walk)
{
	return walk->has_base && walk->segment.runs.items[0].is_bits
			   ? walk->segment.runs.items[0].reader
			   : NULL;
}

/* The sum of all the segment's counts, wherever they are, apart from Bloom bits. */
BloomxCounts
bloomx_walk_counts(const BloomxWalk *walk)
{
	int first = bloomx_walk_bits(walk) ? 1 : 0;

	return bloomx_sum_runs(walk->segment.runs.items + first,
						   walk->segment.runs.count - first, &walk->share);
}

/* Finds a hash whose live counts sum above one.  The head is as for a walk. */
bool
bloomx_find_repeat(const BloomxTable *table, const BloomxHead *head,
				   const BloomxLiveSet *live, uint64 *hash)
{
	bool found = false;

	for (BloomxWalk walk = bloomx_walk_begin(table, head, false);
		 bloomx_walk_next(&walk);)
	{
		BloomxCounts counts = found ? (BloomxCounts){0} : bloomx_walk_counts(&walk);

		bloomx_counts_prune(&counts, live);
		for (size_t i = 0; i < counts.size && !found;)
		{
			int64 sum = 0;

			for (*hash = counts.hashes[i]; i < counts.size && counts.hashes[i] == *hash;
				 i++)
				sum += bloomx_tally_at(&counts, i).count;
			found = sum > 1;
		}
	}
	return found;
}

static BloomxSummary
summarize_segment(const BloomxWalk *walk, const BloomxLiveSet *live)
{
	const BloomxFilter *header = bloomx_reader_header(walk->segment.runs.items[0].reader);
	BloomxFilter bits;

	if (bloomx_is_hash_list(header) && !bloomx_is_counted_list(header) &&
		walk->segment.runs.count == 1 && walk->share.size == 0)
		return bloomx_summarize(header);

	BloomxCounts keys = bloomx_walk_counts(walk);

	bloomx_counts_keep_present(&keys, live);
	if (bloomx_walk_bits(walk) == NULL)
		return (BloomxSummary){.keys = (double) keys.size};
	bloomx_reader_whole(bloomx_walk_bits(walk), &bits);
	bloomx_routes_to_hashes(&walk->head->layout, keys.hashes, keys.size);

	BloomxSummary summary = bloomx_summarize(&bits);

	summary.keys += (double) bloomx_keep_unreported(&bits, keys.hashes, keys.size);
	return summary;
}

/* Measures the table.  The head is as for a walk. */
BloomxSummary
bloomx_summarize_table(const BloomxTable *table, const BloomxHead *head,
					   const BloomxLiveSet *live)
{
	BloomxSummary total = {0};

	for (BloomxWalk walk = bloomx_walk_begin(table, head, false);
		 bloomx_walk_next(&walk);)
	{
		BloomxSummary summary = summarize_segment(&walk, live);

		total.keys += summary.keys;
		total.rate += summary.rate / head->layout.segments;
		total.capacity += summary.capacity;
	}
	return total;
}
