/*
 * verify.c
 *	  Finding damage in the rows of a filter table, and differences from its source.
 */
#include "postgres.h"

#include "upkeep/upkeep.h"

/* What the heap holds, to be compared with what a probe would reach. */
typedef struct Census
{
	int metadata_rows;
	int log_runs;
	uint64 segment_checksums;
} Census;

static void
count_row(const BloomxTable *table, BloomxRow *row, void *arg)
{
	Census *census = arg;

	if (!bloomx_row_is_sound(row) || row->segment < BLOOMX_STAMPS)
		bloomx_report_damage(table->relid,
							 psprintf("The row (%d, %d, %lld) does not match its checksum.",
									  row->segment, row->bucket, (long long) row->entry));
	if (row->segment >= 0)
		census->segment_checksums += bloomx_checksum(row);
	else if (row->segment == BLOOMX_HEAD && row->bucket == BLOOMX_LOG_BUCKET)
		census->log_runs += (uint64) row->entry % BLOOMX_LOG_KINDS != BLOOMX_LOG_MANIFEST;
	else if (bloomx_is_metadata(row))
		census->metadata_rows++;
}

/*
 * Reads the head with its runs, and raises an error unless every row is sound and in its
 * place.  Transactions add runs to the log independently, so nothing records which runs
 * it should have.
 */
void
bloomx_verify_rows(BloomxHead *head, const BloomxTable *table)
{
	Oid relid = table->relid;
	Census census = {0};
	uint64 reached = 0;

	bloomx_visit_all_rows(table, count_row, &census);
	bloomx_read_head(head, table, BLOOMX_VISIBLE_RUNS);
	if (census.metadata_rows > 1)
		bloomx_report_damage(relid, "It has more than one metadata row.");
	if (!head->has_metadata)
		return;
	for (BloomxWalk walk = bloomx_walk_begin(table, head, false);
		 bloomx_walk_next(&walk);)
		for (int i = 0; i < walk.segment.runs.count; i++)
			reached += walk.segment.runs.items[i].checksum;
	if (head->is_legacy)
		return;
	if (reached != head->segment_checksums || reached != census.segment_checksums)
		bloomx_report_damage(relid,
							 "Its segments lack a row, or have one that does not belong.");
	if (census.log_runs != head->log.runs.count)
		bloomx_report_damage(relid, "Its log has a row that does not belong.");
}

static void
compare_counts(BloomxDifference *difference, BloomxCounts *stored, BloomxCounts *source,
			   const BloomxLiveSet *live)
{
	bloomx_counts_prune(stored, live);
	if (stored->size == source->size && !stored->tallies && !source->tallies &&
		bloomx_same_tally(stored->common, source->common) &&
		(source->size == 0 ||
		 memcmp(stored->hashes, source->hashes, source->size * sizeof(uint64)) == 0))
		return;
	source->common.count = -source->common.count;
	for (size_t i = 0; source->tallies && i < source->size; i++)
		source->tallies[i].count = -source->tallies[i].count;

	BloomxCounts excess = bloomx_counts_add(stored, source);

	for (size_t i = 0; i < excess.size;)
	{
		uint64 route = excess.hashes[i];
		bool is_low = false, is_high = false;

		for (; i < excess.size && excess.hashes[i] == route; i++)
		{
			is_low |= bloomx_tally_at(&excess, i).count < 0;
			is_high |= bloomx_tally_at(&excess, i).count > 0;
		}
		difference->missing += is_low;
		difference->extra += is_high;
	}
}

static int64
count_absent(const BloomxWalk *walk, BloomxCounts *stored, const BloomxCounts *source)
{
	BloomxCounts absent = bloomx_counts_alloc(source->size, false);
	BloomxFilter bits;

	bloomx_counts_keep_present(stored, NULL);
	absent.size = bloomx_merge_difference(source->hashes, source->size, stored->hashes,
										  stored->size, absent.hashes);
	if (bloomx_walk_bits(walk) == NULL)
		return (int64) absent.size;
	bloomx_reader_whole(bloomx_walk_bits(walk), &bits);
	bloomx_routes_to_hashes(&walk->head->layout, absent.hashes, absent.size);
	return (int64) bloomx_keep_unreported(&bits, absent.hashes, absent.size);
}

/*
 * Compares verified rows with the keys of their source.  If that load counts repeats, so
 * does this.  Otherwise the filter may have any other keys.
 */
BloomxDifference
bloomx_compare(const BloomxTable *table, const BloomxHead *head, BloomxLoad *source,
			   const BloomxLiveSet *live)
{
	BloomxDifference difference = {0};

	if (!head->has_metadata)
		return (BloomxDifference){.missing = (int64) bloomx_load_distinct(source)};
	bloomx_collector_settle(&source->routes);
	for (BloomxWalk walk = bloomx_walk_begin(table, head, false);
		 bloomx_walk_next(&walk);)
	{
		BloomxCounts wanted =
			bloomx_load_take(source, &head->layout, walk.segment.number);
		BloomxCounts stored = bloomx_walk_counts(&walk);

		if (source->routes.counts_repeats)
			compare_counts(&difference, &stored, &wanted, live);
		else
			difference.missing += count_absent(&walk, &stored, &wanted);
	}
	return difference;
}
