/*
 * hooks.c
 *	  Where the planner calls bloomx.
 *
 * Nothing needs preloading.  The planner calls a function's support function when it
 * first simplifies the call, which loads the library before any of these hooks is due.
 */
#include "postgres.h"

#include "fmgr.h"
#include "nodes/supportnodes.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

#include "keys/keys.h"
#include "plan/batch.h"
#include "plan/claim_order.h"
#include "plan/estimates.h"
#include "plan/hooks.h"

/* Above the cost of any likely condition, and far below the threshold for JIT. */
#define COST_WITHOUT_TABLE 1000

static set_rel_pathlist_hook_type previous_rel_hook;
static set_join_pathlist_hook_type previous_join_hook;
static create_upper_paths_hook_type previous_upper_hook;

static void
after_table_paths(PlannerInfo *root, RelOptInfo *rel, Index number, RangeTblEntry *entry)
{
	if (previous_rel_hook)
		previous_rel_hook(root, rel, number, entry);
	bloomx_order_claims(root, rel);
	bloomx_count_filter_rows(rel, entry);
	bloomx_batch_scans(root, rel);
}

static void
after_join_paths(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
				 RelOptInfo *inner, JoinType type, JoinPathExtraData *extra)
{
	if (previous_join_hook)
		previous_join_hook(root, join, outer, inner, type, extra);
	if (type == JOIN_INNER)
		bloomx_batch_join(root, join, outer, inner, extra);
}

/* This one also runs for a query without tables. */
static void
after_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
				  RelOptInfo *output, void *extra)
{
	if (previous_upper_hook)
		previous_upper_hook(root, stage, input, output, extra);
	if (stage == UPPERREL_FINAL && root->parse->onConflict)
		bloomx_order_query_claims(root);
}

void
bloomx_plan_init(void)
{
	previous_rel_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = after_table_paths;
	previous_join_hook = set_join_pathlist_hook;
	set_join_pathlist_hook = after_join_paths;
	previous_upper_hook = create_upper_paths_hook;
	create_upper_paths_hook = after_upper_paths;
	bloomx_batch_plan_init();
	bloomx_read_ahead_init();
}

/* No hook runs for a query without tables, so there only its cost puts a call last. */
static bool
has_no_table(const PlannerInfo *root)
{
	List *from = root->parse->jointree->fromlist;

	return list_length(from) == 1 && IsA(linitial(from), RangeTblRef) &&
		   list_nth_node(RangeTblEntry, root->parse->rtable,
						 ((RangeTblRef *) linitial(from))->rtindex - 1)
				   ->rtekind == RTE_RESULT;
}

PG_FUNCTION_INFO_V1(bloomx_probe_support);
Datum
bloomx_probe_support(PG_FUNCTION_ARGS)
{
	SupportRequestSelectivity *request =
		(SupportRequestSelectivity *) PG_GETARG_POINTER(0);

	bloomx_check_planned_keys((Node *) request);
	if (!IsA(request, SupportRequestSelectivity))
		PG_RETURN_POINTER(NULL);
	request->selectivity = bloomx_selectivity(request->root, request->funcid,
											  request->args, request->varRelid);
	PG_RETURN_POINTER(request);
}

PG_FUNCTION_INFO_V1(bloomx_claim_support);
Datum
bloomx_claim_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (IsA(request, SupportRequestSimplify) &&
		((SupportRequestSimplify *) request)->root == NULL)
		bloomx_check_copy_condition();
	if (IsA(request, SupportRequestCost))
	{
		SupportRequestCost *cost = (SupportRequestCost *) request;

		if (cost->root && cost->root->parse->jointree &&
			cost->root->parse->jointree->quals && has_no_table(cost->root))
		{
			cost->per_tuple = COST_WITHOUT_TABLE;
			PG_RETURN_POINTER(cost);
		}
	}
	return bloomx_probe_support(fcinfo);
}
