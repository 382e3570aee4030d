/*
 * memoize.c
 *	  Keeping the planner from reusing the answer of a claim for a repeated key.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

#include "plan/conditions.h"

static bool
is_volatile(Node *node, void *context)
{
	return contain_volatile_functions(node);
}

/*
 * Memoize keeps the rows of a LATERAL subquery or function for each value of its
 * parameters.  The planner leaves it out for a relation whose columns are volatile, but
 * does not look inside those two.  Any volatile function may make a claim.  So may a
 * subquery that has been planned already, but its claims have been noted.
 */
void
bloomx_prevent_memoize(const PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *entry)
{
	if (entry->lateral && (bloomx_any_level(root->glob) ||
						   range_table_entry_walker(entry, is_volatile, NULL, 0)))
		rel->reltarget->has_volatile_expr = VOLATILITY_VOLATILE;
}
