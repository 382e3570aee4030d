/*
 * memoize.c
 *	  Keeping the planner from reusing the answer of a claim for a repeated key.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "plan/conditions.h"
#include "symbols.h"

static bool
claims_array(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, claims_array, context, 0);
	if (IsA(node, FuncExpr) &&
		(bloomx_function_is(((FuncExpr *) node)->funcid, "bloomx_sql_remember_each") ||
		 bloomx_function_is(((FuncExpr *) node)->funcid, "bloomx_sql_forget_each")))
		return true;
	return expression_tree_walker(node, claims_array, context);
}

/*
 * Memoize keeps the rows of a LATERAL subquery or function for each value of its
 * parameters.  The planner leaves it out for a relation whose columns are volatile, but
 * does not look inside those two.  Claims of single keys have been noted by now.
 */
void
bloomx_prevent_memoize(const PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry)
{
	if (entry->lateral && (bloomx_any_level(root->glob) ||
						   range_table_entry_walker(entry, claims_array, NULL, 0)))
		rel->reltarget->has_volatile_expr = VOLATILITY_VOLATILE;
}
