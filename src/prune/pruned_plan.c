/*
 * pruned_plan.c
 *	  Planning a query for the partitions that have its keys, under a snapshot that fits its locks.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "nodes/makefuncs.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "prune/prune.h"
#include "xact/handle.h"

/* A key that keeps moving between partitions must not keep us here. */
#define MAX_PLANS 3

/* All hooks see the query.  Ours leaves it alone, since the text is not the client's own. */
PlannedStmt *
bloomx_plan_for_real(Query *query, const BloomxExecution *execution)
{
	return bloomx_plan_query(query, pstrdup(execution->text), execution->cursor_options,
							 execution->parameters);
}

/* TRUNCATE and a rewrite hide a table's rows from the snapshots before them. */
static bool
has_newer_table(const PlannedStmt *plan)
{
	bool found = false;

	foreach_oid (table, plan->relationOids)
	{
		HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(table));

		if (row == NULL)
			continue;
		found |=
			bloomx_is_unseen(HeapTupleHeaderGetXmin(row->t_data), GetActiveSnapshot());
		ReleaseSysCache(row);
	}
	return found;
}

/*
 * Call once the plan has its locks.  Whoever held one of them may have deleted the row and
 * inserted it again, and the old snapshot would have us update neither.  Returns whether
 * the active snapshot has changed.
 */
static bool
renew_snapshot(const PlannedStmt *plan, const BloomxExecution *execution)
{
	if (IsolationUsesXactSnapshot() ||
		(!execution->is_for_client && !has_newer_table(plan)))
		return false;

	Snapshot latest = bloomx_latest_snapshot();

	if (bloomx_snapshots_agree(latest, GetActiveSnapshot()))
	{
		UnregisterSnapshot(latest);
		return false;
	}
	latest->curcid = GetActiveSnapshot()->curcid;
	bloomx_replace_active_snapshot(latest);
	return true;
}

/* NULL if the bounds of those tables would prune nothing. */
static PlannedStmt *
plan_within(const BloomxKeyedQuery *keyed, List *tables, const BloomxExecution *execution)
{
	Query *statement = copyObjectImpl(keyed->query),
		  *level = list_nth(bloomx_queries_in(statement), keyed->level);
	Node *bounds = bloomx_bounds_of(level, keyed->table, tables);

	if (bounds == NULL)
		return NULL;
	level->jointree->quals = make_and_qual(level->jointree->quals, bounds);
	return bloomx_plan_for_real(statement, execution);
}

/*
 * Returns a plan that has its locks, to be run under the active snapshot.  That must be the
 * caller's own, since it may be replaced.
 */
PlannedStmt *
bloomx_plan_keyed_query(const BloomxKeyedQuery *keyed, BloomxExecution *execution)
{
	const BloomxDescription *filter = &bloomx_handle(keyed->filter)->description;
	BloomxLocation planned = {0};
	PlannedStmt *plan = NULL;

	execution->is_pruned = true;
	for (int plans = 0;; plans++)
	{
		BloomxLocation location = bloomx_locate_keys(keyed, execution);

		if (plan && location.is_known && location.generation == planned.generation &&
			list_difference_oid(location.tables, planned.tables) == NIL)
			return plan;
		plan = location.is_known && plans < MAX_PLANS
				   ? plan_within(keyed, location.tables, execution)
				   : NULL;
		if (plan == NULL)
			break;
		planned = location;
		if (!renew_snapshot(plan, execution) && filter->generation == planned.generation)
			return plan;
	}
	execution->is_pruned = false;
	plan = bloomx_plan_as_written(keyed, execution);
	renew_snapshot(plan, execution);
	return plan;
}
