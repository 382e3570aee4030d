/*
 * memoize.c
 *	  Keeping the planner from reusing the answer of a claim for a repeated key.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "calls/calls.h"
#include "plan/conditions.h"
#include "track/tracker.h"

static bool calls_claiming_function(Node *node, void *context);

/* Is it a claim, or a function whose body names one?  A body is either a tree or text. */
static bool
names_claim(Oid function, void *context)
{
	if (function < FirstNormalObjectId || func_volatile(function) != PROVOLATILE_VOLATILE)
		return false;

	HeapTuple row = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	bool is_text;
	Datum tree = SysCacheGetAttr(PROCOID, row, Anum_pg_proc_prosqlbody, &is_text);

	if (!is_text)
		return context == NULL &&
			   calls_claiming_function(stringToNode(TextDatumGetCString(tree)), row);

	char *body =
		TextDatumGetCString(SysCacheGetAttr(PROCOID, row, Anum_pg_proc_prosrc, &is_text));

	return bloomx_function_claims(function) || strcasestr(body, "bloom_remember") ||
		   strcasestr(body, "bloom_forget");
}

static bool
calls_claiming_function(Node *node, void *context)
{
	if (node && IsA(node, Query))
		return query_tree_walker((Query *) node, calls_claiming_function, context, 0);
	return node && (check_functions_in_node(node, names_claim, context) ||
					expression_tree_walker(node, calls_claiming_function, context));
}

static bool
is_volatile(Node *node, void *context)
{
	return contain_volatile_functions(node);
}

static bool
names_tracked_table(const PlannerInfo *root)
{
	for (; root; root = root->parent_root)
		foreach_node (RangeTblEntry, entry, root->parse->rtable)
			if (entry->rtekind == RTE_RELATION && bloomx_trackers_on(entry->relid) != NIL)
				return true;
	return false;
}

/*
 * Memoize keeps the rows of a LATERAL subquery or function for each value of its
 * parameters.  The planner leaves it out for a relation whose columns are volatile, but
 * does not look inside those two.  A statement that has nothing to do with bloomx must
 * keep its plan.  In one that names a tracked table, any volatile function is taken to
 * make claims.
 */
void
bloomx_prevent_memoize(const PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry)
{
	if (entry->lateral &&
		(bloomx_any_level(root->glob) ||
		 (range_table_entry_walker(entry, is_volatile, NULL, 0) &&
		  (range_table_entry_walker(entry, calls_claiming_function, NULL, 0) ||
		   names_tracked_table(root)))))
		rel->reltarget->has_volatile_expr = VOLATILITY_VOLATILE;
}

static bool
has_memoized_function(const Plan *plan, bool is_memoized)
{
	if (plan == NULL)
		return false;
	if (is_memoized && IsA(plan, FunctionScan) &&
		contain_volatile_functions((Node *) ((const FunctionScan *) plan)->functions))
		return true;
	if (is_memoized &&
		contain_volatile_functions((Node *) list_make2(plan->targetlist, plan->qual)))
		return true;
	is_memoized |= IsA(plan, Memoize);
	foreach_ptr (const Plan, member,
				 IsA(plan, Append) ? ((const Append *) plan)->appendplans : NIL)
		if (has_memoized_function(member, is_memoized))
			return true;
	return has_memoized_function(IsA(plan, SubqueryScan)
									 ? ((const SubqueryScan *) plan)->subplan
									 : plan->lefttree,
								 is_memoized) ||
		   has_memoized_function(plan->righttree, is_memoized);
}

/*
 * Call when the library is loaded.  That can be in the middle of a statement, which was
 * then planned without us.  If that reuses the results of a volatile function, its claims
 * are refused.  Kept plans are made again.
 */
void
bloomx_note_memoized_statement(void)
{
	if (bloomx_is_preloaded)
		return;
	ResetPlanCache();
	foreach_node (PlannedStmt, statement, ActivePortal ? ActivePortal->stmts : NIL)
		foreach_ptr (const Plan, plan,
					 lappend(list_copy(statement->subplans), statement->planTree))
			if (statement->commandType != CMD_SELECT || statement->hasModifyingCTE)
				if (has_memoized_function(plan, false))
					bloomx_memoized_statement = GetCurrentStatementStartTimestamp();
}
