/*
 * hooks.c
 *	  Where the planner calls bloomx.
 *
 * Nothing needs preloading.  The planner calls a function's support function when it
 * first simplifies the call, which loads the library before any of these hooks is due.
 */
#include "postgres.h"

#include "nodes/supportnodes.h"
#include "optimizer/geqo.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"

#include "keys/keys.h"
#include "plan/batch.h"
#include "plan/conditions.h"

static set_rel_pathlist_hook_type previous_rel_hook;
static set_join_pathlist_hook_type previous_join_hook;
static join_search_hook_type previous_search_hook;
static create_upper_paths_hook_type previous_upper_hook;

static void
after_table_paths(PlannerInfo *root, RelOptInfo *rel, Index number, RangeTblEntry *entry)
{
	if (previous_rel_hook)
		previous_rel_hook(root, rel, number, entry);
	bloomx_prevent_memoize(root, rel, entry);
	bloomx_estimate_filter_rows(rel, entry);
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

static RelOptInfo *
search_joins(PlannerInfo *root, int count, List *rels)
{
	join_search_hook_type search = previous_search_hook ? previous_search_hook
								   : enable_geqo && count >= geqo_threshold
									   ? geqo
									   : standard_join_search;

	bloomx_before_join_search(root);

	RelOptInfo *join = search(root, count, rels);

	bloomx_after_join_search(root, join);
	return join;
}

static void
after_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
				  RelOptInfo *output, void *extra)
{
	if (previous_upper_hook)
		previous_upper_hook(root, stage, input, output, extra);
	if (stage == UPPERREL_FINAL)
	{
		bloomx_check_later_steps(root, output);
		bloomx_skip_taken_keys(root, output);
	}
}

void
bloomx_plan_init(void)
{
	previous_rel_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = after_table_paths;
	previous_join_hook = set_join_pathlist_hook;
	set_join_pathlist_hook = after_join_paths;
	previous_search_hook = join_search_hook;
	join_search_hook = search_joins;
	previous_upper_hook = create_upper_paths_hook;
	create_upper_paths_hook = after_upper_paths;
	bloomx_batch_plan_init();
	bloomx_read_ahead_init();
	bloomx_note_memoized_statement();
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
	const SupportRequestSimplify *request =
		(SupportRequestSimplify *) PG_GETARG_POINTER(0);
	Node *simpler = NULL;

	if (IsA(request, SupportRequestSimplify) && request->root == NULL)
		bloomx_check_copy_condition();
	else if (IsA(request, SupportRequestSimplify) && request->root->parse)
		simpler = bloomx_simplify_claim(request->root, request->fcall);
	return simpler ? PointerGetDatum(simpler) : bloomx_probe_support(fcinfo);
}
