/*
 * changes.c
 *	  Merging runs in memory, and choosing which to merge.
 */
#include "postgres.h"

#include "core/host.h"
#include "core/sort.h"
#include "table/chain.h"

/* A larger run is left as it is, which bounds the memory and the time of one merge. */
#define MAX_MERGED_BYTES ((size_t) 16 * 1024 * 1024)

static BloomxRoute *
allocate_routes(size_t count)
{
	return bloomx_host_alloc(count * sizeof(BloomxRoute));
}

static size_t
sorted_routes(BloomxRoute **routes, const BloomxLayout *layout, const uint64_t *hashes,
			  size_t count)
{
	*routes = allocate_routes(count);
	for (size_t i = 0; i < count; i++)
		(*routes)[i] = bloomx_route_of(layout, hashes[i]);
	return bloomx_sort_unique(*routes, count);
}

/* A batch in the form that is stored, in new arrays. */
BloomxChanges
bloomx_changes_in(const BloomxLayout *layout, const BloomxBatch *batch)
{
	BloomxChanges changes;

	changes.added_count =
		sorted_routes(&changes.added, layout, batch->added, batch->added_count);
	changes.removed_count =
		sorted_routes(&changes.removed, layout, batch->removed, batch->removed_count);
	return changes;
}

/* Splits off the changes that belong to a segment, which must be the first that any does.
 */
BloomxChanges
bloomx_take_share(BloomxChanges *changes, const BloomxLayout *layout, int32 segment)
{
	BloomxChanges share = {
		changes->added,
		bloomx_routes_in_segment(layout, segment, changes->added, changes->added_count),
		changes->removed,
		bloomx_routes_in_segment(layout, segment, changes->removed,
								 changes->removed_count),
	};

	changes->added += share.added_count;
	changes->added_count -= share.added_count;
	changes->removed += share.removed_count;
	changes->removed_count -= share.removed_count;
	return share;
}

/* Puts the keys of an older run under the changes, which keep their say. */
static void
put_under(BloomxChanges *changes, const BloomxRun *run, bool owns_added,
		  bool owns_removed)
{
	BloomxRoute **same = run->removes ? &changes->removed : &changes->added;
	size_t *same_count = run->removes ? &changes->removed_count : &changes->added_count;
	const BloomxRoute *opposite = run->removes ? changes->added : changes->removed;
	size_t opposite_count = run->removes ? changes->added_count : changes->removed_count;
	BloomxFilter list;

	bloomx_reader_whole(run->reader, &list);

	size_t count = bloomx_hash_count(&list);
	BloomxRoute *routes = allocate_routes(count);

	bloomx_read_hashes(&list, routes);
	if (opposite_count > 0)
	{
		BloomxRoute *rest = allocate_routes(count);

		count = bloomx_merge_difference(routes, count, opposite, opposite_count, rest);
		pfree(routes);
		routes = rest;
	}

	BloomxRoute *merged = allocate_routes(count + *same_count);

	*same_count = bloomx_merge_union(routes, count, *same, *same_count, merged);
	pfree(routes);
	if (run->removes ? owns_removed : owns_added)
		pfree(*same);
	*same = merged;
}

/*
 * The outcome of runs of hash lists, followed by newer changes.  The result is in the
 * current memory context, or shares an array with `newer`.
 */
BloomxChanges
bloomx_changes_of(const BloomxRun *runs, int count, const BloomxChanges *newer)
{
	BloomxChanges changes = *newer;

	/* The newest runs are the smallest, so this order copies the fewest routes. */
	for (int i = count - 1; i >= 0; i--)
		put_under(&changes, &runs[i], changes.added != newer->added,
				  changes.removed != newer->removed);
	return changes;
}

/*
 * Chooses the runs to merge with newer ones of the given size: the last, and each
 * before it that is no larger than twice all that follows.  Sizes therefore fall
 * steeply along a chain, and a key is rewritten only a few times.
 */
int
bloomx_first_to_merge(const BloomxRun *runs, int count, size_t newer_bytes)
{
	int first = count - 1;
	size_t bytes = newer_bytes + runs[first].bytes;

	Assert(count > 0);
	while (first > 0 && runs[first - 1].bytes <= Min(2 * bytes, MAX_MERGED_BYTES))
		bytes += runs[--first].bytes;
	return first;
}
