/*
 * probe.c
 *	  Asking a filter table about keys under a snapshot.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "core/sort.h"
#include "xact/view.h"

#define KEYS_AHEAD 8

/*
 * The view for the active snapshot.  Call it before looking at a key, whose errors tell
 * of the source.  In PL/pgSQL one call site outlives many statements and errors, so
 * nothing is assumed from the last call.
 */
BloomxView *
bloomx_begin_probes(BloomxHandle *handle, AclMode rights)
{
	/* The planner keeps probes out of workers, but does not see one in a domain's check. */
	if (unlikely(IsParallelWorker()) && TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot probe filter table \"%s\" in a parallel worker",
					   get_rel_name(handle->relid)),
				errdetail(
					"A worker does not know the keys that the transaction has changed."),
				errhint("Set max_parallel_workers_per_gather to 0 for this query."));
	bloomx_open_handle(handle, rights, true);
	if (unlikely(handle->description.why_restoring))
		bloomx_report_stale(handle->relid, handle->description.why_restoring);
	return bloomx_snapshot_view(handle, GetActiveSnapshot());
}

/*
 * Sets sums[i] to the count of hashes[i] in the snapshot view's rows, and in our pending
 * changes by commands before `reader`.  It takes at most BLOOMX_PROBE_STEP keys.
 */
void
bloomx_count_keys(BloomxHandle *handle, BloomxView *view, CommandId reader,
				  const uint64_t *hashes, size_t count, BloomxPrecision precision,
				  int64 *sums)
{
	bloomx_prepare_keys(handle, view, hashes, count);

	BloomxPending *pending = bloomx_pending_for(handle, view);
	const BloomxLiveness *live = &view->contents.live;

	/* A single key's two lookups can wait for memory together. */
	bool overlaps = count == 1 && pending;

	memset(sums, 0, count * sizeof(int64));
	if (overlaps)
		bloomx_pending_prefetch(pending, *hashes);
	for (size_t i = 0; pending && !overlaps && i < count; i++)
	{
		if (i + KEYS_AHEAD < count)
			bloomx_pending_prefetch(pending, hashes[i + KEYS_AHEAD]);
		sums[i] = bloomx_pending_sum(pending, hashes[i], reader, live);
	}
	bloomx_add_view_counts(handle, view, hashes, count,
						   overlaps ? BLOOMX_EXACT_SUM : precision, sums);
	if (overlaps)
		*sums += bloomx_pending_sum(pending, *hashes, reader, live);
	bloomx_cross_check(handle, view, hashes, count);
	if (IsolationIsSerializable())
		bloomx_depend_on_answers(handle, hashes, count, sums);
}

/* Sets found[i] to whether a view from bloomx_begin_probes() reports hashes[i]. */
void
bloomx_probe_table(BloomxHandle *handle, BloomxView *view, BloomxKeyType key_type,
				   const uint64_t *hashes, size_t count, bool *found)
{
	int64 sums[BLOOMX_PROBE_STEP];

	if (unlikely(view->contents.head.layout.key_type != key_type))
		bloomx_check_key_type(view->contents.head.layout.key_type, key_type);
	for (size_t done = 0; done < count; done += BLOOMX_PROBE_STEP)
	{
		size_t step = Min(count - done, BLOOMX_PROBE_STEP);
		int64 found_count = 0;

		CHECK_FOR_INTERRUPTS();
		bloomx_count_keys(handle, view, view->snapshot->curcid, hashes + done, step,
						  BLOOMX_SIGN_ONLY, sums);
		for (size_t i = 0; i < step; i++)
		{
			found[done + i] = sums[i] > 0;
			found_count += sums[i] > 0;
		}
		handle->counts[BLOOMX_COUNT_PROBES] += (int64) step;
		handle->counts[BLOOMX_COUNT_FOUND] += found_count;
	}
}

/* One key's counts, with its table's OID in place of each partition number. */
typedef struct TableCounts
{
	const BloomxLiveness *live;
	Oid source;
	List *tallies;
} TableCounts;

static void
add_to_table(BloomxTally tally, void *arg)
{
	TableCounts *counts = arg;
	const BloomxLiveSet *set = counts->live->set;
	size_t place = set ? bloomx_lower_bound(set->sorted, set->size, tally.partition) : 0;

	if (set && (place == set->size || set->sorted[place] != tally.partition))
		return;
	tally.partition = set ? counts->live->tables[place] : counts->source;
	foreach_ptr (BloomxTally, known, counts->tallies)
		if (known->partition == tally.partition)
		{
			known->count += tally.count;
			return;
		}
	counts->tallies =
		lappend(counts->tallies, memcpy(palloc(sizeof(tally)), &tally, sizeof(tally)));
}

/* Call before bloomx_tables_with_hash(), for keys of that type. */
void
bloomx_check_knows_tables(const BloomxHandle *handle, const BloomxView *view,
						  BloomxKeyType key_type)
{
	if (handle->description.mode != BLOOMX_COUNTS_ROWS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("filter table \"%s\" does not know where its keys are",
					   get_rel_name(handle->relid)),
				errhint(
					"Use a filter from bloom_unique(), or from bloom_track() without keep_deleted."));
	bloomx_check_key_type(view->contents.head.layout.key_type, key_type);
}

/* The tables in which such a view sees a key, by OID. */
List *
bloomx_tables_with_hash(BloomxHandle *handle, BloomxView *view, uint64_t hash)
{
	TableCounts counts = {&view->contents.live, handle->description.source, NIL};
	uint64 before = bloomx_probes_in_place;
	List *tables = NIL;

	bloomx_prepare_keys(handle, view, &hash, 1);
	bloomx_visit_stored(&view->contents, hash, add_to_table, &counts);
	if (bloomx_pending_for(handle, view))
		bloomx_pending_visit(handle->pending, hash, view->snapshot->curcid, counts.live,
							 add_to_table, &counts);
	foreach_ptr (BloomxTally, tally, counts.tallies)
		if (tally->count > 0)
			tables = lappend_oid(tables, (Oid) tally->partition);
	list_sort(tables, list_oid_cmp);
	handle->counts[bloomx_probes_in_place > before ? BLOOMX_COUNT_IN_PLACE
												   : BLOOMX_COUNT_FROM_COPY]++;
	bloomx_cross_check(handle, view, &hash, 1);

	/* The answer says that the key is in these tables, and also that it is in no other. */
	if (IsolationIsSerializable())
		bloomx_depend_on_answers(handle, (uint64_t[]){hash, hash}, tables != NIL ? 2 : 1,
								 (int64[]){0, 1});
	return tables;
}
