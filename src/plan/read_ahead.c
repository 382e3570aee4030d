/*
 * read_ahead.c
 *	  Deciding whether a BloomProbe node may read rows before they are asked for.
 *
 * Reading a row can raise an error or take a lock.  So a node reads ahead only if all
 * its rows are certain to be asked for.  That depends on the nodes above it, and on
 * whether the executor is run to the end, which a cursor decides for each FETCH.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"

#include "plan/batch.h"

typedef struct Parent
{
	PlanState *node;
	bool is_drained; /* once started, it is run to its end */
} Parent;

static ExecutorRun_hook_type previous_hook;
static const CustomExecMethods *node_methods;
static dlist_head nodes = DLIST_STATIC_INIT(nodes);

static void visit(PlanState *node, BloomxReadAhead freedom);

/* The node does not read ahead unless a run of its executor allows that. */
void
bloomx_register_batch_node(BloomxBatchNode *node)
{
	node->read_ahead = BLOOMX_NEVER;
	node_methods = node->scan.methods;
	bloomx_link(&nodes, &node->link, node->scan.ss.ps.state->es_query_cxt);
}

/* Names cannot be compared, because some nodes of TimescaleDB have none. */
static bool
is_batch_node(const PlanState *node)
{
	return IsA(node, CustomScanState) &&
		   ((const CustomScanState *) node)->methods == node_methods;
}

static const SubPlan *
find_subplan(List *subplans, const PlanState *child)
{
	foreach_node (SubPlanState, state, subplans)
		if (state->planstate == child)
			return state->subplan;
	return NULL;
}

static bool
drains(const Parent *parent, const PlanState *child)
{
	const PlanState *node = parent->node;
	const SubPlan *subplan = find_subplan(node->initPlan, child);

	if (subplan == NULL)
		subplan = find_subplan(node->subPlan, child);

	/* A WITH query is visited again from each of its scans, and the strictest decides. */
	if (subplan)
		return subplan->useHashTable || subplan->subLinkType == ARRAY_SUBLINK ||
			   subplan->subLinkType == CTE_SUBLINK;
	switch (nodeTag(node))
	{
		case T_ModifyTableState:
		case T_SortState:
		case T_HashState:
			return true;
		case T_AggState:
			return parent->is_drained ||
				   ((const Agg *) node->plan)->aggstrategy == AGG_PLAIN ||
				   ((const Agg *) node->plan)->aggstrategy == AGG_HASHED;
		case T_NestLoopState:
			return parent->is_drained &&
				   (child == outerPlanState(node) ||
					!(((const JoinState *) node)->single_match ||
					  ((const JoinState *) node)->jointype == JOIN_ANTI));
		case T_HashJoinState:
			return parent->is_drained &&
				   (((const JoinState *) node)->jointype == JOIN_LEFT ||
					((const JoinState *) node)->jointype == JOIN_ANTI);
		case T_AppendState:
		case T_GatherMergeState:
		case T_GatherState:
		case T_GroupState:
		case T_IncrementalSortState:
		case T_LockRowsState:
		case T_MaterialState:
		case T_MergeAppendState:
		case T_ProjectSetState:
		case T_ResultState:
		case T_SubqueryScanState:
		case T_UniqueState:
			return parent->is_drained;
		default:
			return parent->is_drained && is_batch_node(node);
	}
}

static bool
visit_child(PlanState *child, void *context)
{
	const Parent *parent = context;

	/* A hash join may take one row, and then stop because its hash table is empty. */
	bool is_tried = parent->is_drained && IsA(parent->node, HashJoinState) &&
					child == outerPlanState(parent->node);

	visit(child, drains(parent, child) ? BLOOMX_ALWAYS
				 : is_tried            ? BLOOMX_AFTER_FIRST_ROW
									   : BLOOMX_NEVER);
	return false;
}

static void
visit(PlanState *node, BloomxReadAhead freedom)
{
	Parent parent = {node, freedom == BLOOMX_ALWAYS};

	if (is_batch_node(node))
		((BloomxBatchNode *) node)->read_ahead =
			Min(((BloomxBatchNode *) node)->read_ahead, freedom);
	if (IsA(node, CteScanState))
		visit(((CteScanState *) node)->cteplanstate,
			  parent.is_drained ? BLOOMX_ALWAYS : BLOOMX_NEVER);
	planstate_tree_walker(node, visit_child, &parent);
}

static void
run_executor(BLOOMX_EXECUTOR_RUN_PARAMETERS)
{
	bool has_nodes = false;
	dlist_iter place;

	dlist_foreach (place, &nodes)
	{
		BloomxBatchNode *node = dlist_container(BloomxBatchNode, link.node, place.cur);

		if (node->scan.ss.ps.state != query->estate)
			continue;
		node->read_ahead = BLOOMX_ALWAYS;
		has_nodes = true;
	}
	if (has_nodes)
		visit(query->planstate, count == 0 && ScanDirectionIsForward(direction)
									? BLOOMX_ALWAYS
									: BLOOMX_NEVER);
	(previous_hook ? previous_hook : standard_ExecutorRun)(BLOOMX_EXECUTOR_RUN_ARGUMENTS);
}

void
bloomx_read_ahead_init(void)
{
	previous_hook = ExecutorRun_hook;
	ExecutorRun_hook = run_executor;
}
