/*
 * list.c
 *	  Making a hash list of all the hashes in a collector.
 *
 * A list's layout depends on its exact count, which only sorting every hash can tell.
 * Most often no key is repeated, and one pass that assumes so is enough.  Otherwise that
 * pass finds the count, and a second one writes the list.
 */
#include "postgres.h"

#include "build/collector.h"
#include "core/host.h"
#include "core/list.h"
#include "value/value.h"

/* The estimate of distinct hashes is too high by less than one part in so many. */
#define ESTIMATE_ERROR_DIVISOR 64

/* The lowest hash, with a direction of 1, or the highest, with -1.  There must be one. */
static uint64
outermost_hash(const BloomxCollector *collector, int direction)
{
	for (int partition = direction > 0 ? 0 : BLOOMX_PARTITIONS - 1;;
		 partition += direction)
	{
		size_t count;
		uint64_t *sorted =
			bloomx_collector_gather(collector, partition, partition + 1, &count);
		uint64 hash = count > 0 ? sorted[direction > 0 ? 0 : count - 1] : 0;

		pfree(sorted);
		if (count > 0)
			return hash;
	}
}

/* Counts the distinct hashes, and gives them to the writer if there is one. */
static size_t
pass_over(const BloomxCollector *collector, BloomxListWriter *writer)
{
	int step =
		bloomx_partitions_per_part(bloomx_collector_size(collector) * sizeof(uint64));
	size_t distinct = 0;

	for (int first = 0; first < BLOOMX_PARTITIONS; first += step)
	{
		size_t count;
		uint64_t *sorted =
			bloomx_collector_gather(collector, first, first + step, &count);

		if (writer)
			bloomx_list_append(writer, sorted, count);
		distinct += count;
		pfree(sorted);
	}
	return distinct;
}

/* Makes a sealed list.  The collector keeps its hashes, and can take more afterwards. */
void
bloomx_build_list(BloomxFilter *list, BloomxCollector *collector, BloomxKeyType key_type)
{
	bloomx_collector_settle(collector);
	if (collector->runs == NULL)
	{
		bloomx_make_hash_list(list, key_type, collector->buffer, collector->count);
		return;
	}

	uint64 estimate = bloomx_collector_distinct(collector);
	uint64 lowest = outermost_hash(collector, 1), highest = outermost_hash(collector, -1);
	size_t count = bloomx_collector_size(collector);

	bloomx_check_shape_fits(
		(BloomxShape){.n = estimate - estimate / ESTIMATE_ERROR_DIVISOR});
	if (estimate < count || count > BLOOMX_MAX_LIST_HASHES || highest - lowest < count)
		count = pass_over(collector, NULL);
	bloomx_check_shape_fits((BloomxShape){.n = count});
	for (;;)
	{
		BloomxListWriter writer;
		size_t expected = count;

		bloomx_list_begin(&writer, list, key_type, expected, lowest, highest);
		count = pass_over(collector, &writer);
		if (count == expected)
		{
			bloomx_list_finish(&writer);
			return;
		}
		bloomx_host_free_value(list->bytes);
	}
}
