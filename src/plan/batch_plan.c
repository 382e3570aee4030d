/*
 * batch_plan.c
 *	  Putting the node BloomProbe on the scans and joins that it speeds up.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/guc.h"

#include "plan/batch.h"
#include "plan/calls.h"

/* Setting the node up takes as long as batching saves on a few rows. */
#define MIN_ROWS 8

/* The share of a probe's cost that is left in a batch. */
#define COST_IN_BATCH 0.5

static bool enable_batching = true;

static const CustomScanMethods plan_methods = {.CustomName = BLOOMX_NODE_NAME,
											   .CreateCustomScanState =
												   bloomx_create_batch_node};

/* Takes a scan's conditions from this one on, and returns those after it. */
static List *
take_conditions(Plan *scan, Node *first)
{
	ListCell *cell;

	foreach (cell, scan->qual)
		if (equal(lfirst(cell), first))
		{
			List *later = list_copy_tail(scan->qual, foreach_current_index(cell) + 1);

			scan->qual = list_truncate(scan->qual, foreach_current_index(cell));
			return later;
		}
	elog(ERROR, "a scan does not test the condition that was to be batched");
}

/* The child is the outer plan, for which the server does the upkeep of parameters. */
static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
		  List *clauses, List *children)
{
	CustomScan *node = makeNode(CustomScan);
	Plan *child = linitial(children);
	Node *condition = linitial(path->custom_private);
	List *later = IS_JOIN_REL(rel) ? NIL : take_conditions(child, condition);

	child->targetlist =
		add_to_flat_tlist(child->targetlist,
						  pull_var_clause((Node *) list_make2(condition, later),
										  PVC_INCLUDE_PLACEHOLDERS));
	node->scan.plan.targetlist = targets;
	node->scan.plan.qual = later;
	node->scan.plan.lefttree = child;
	node->flags =
		path->flags |
		(ExecSupportsBackwardScan(child) ? CUSTOMPATH_SUPPORT_BACKWARD_SCAN : 0);
	node->custom_exprs = list_make1(condition);
	node->custom_scan_tlist = copyObjectImpl(child->targetlist);
	node->methods = &plan_methods;
	return &node->scan.plan;
}

static const CustomPathMethods path_methods = {.CustomName = BLOOMX_NODE_NAME,
											   .PlanCustomPath = make_plan};

/* The new path has the rows and costs of its child. */
static Path *
make_path(RelOptInfo *rel, Path *child, const RestrictInfo *condition)
{
	CustomPath *path = makeNode(CustomPath);

	path->path = *child;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.parallel_aware = false;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_paths = list_make1(child);
	path->custom_private = list_make1(condition->clause);
	path->methods = &path_methods;
	return &path->path;
}

static bool
locks_rows(Node *node, void *context)
{
	if (node && IsA(node, Query))
		return ((Query *) node)->rowMarks != NIL ||
			   query_tree_walker((Query *) node, locks_rows, context, 0);
	return expression_tree_walker(node, locks_rows, context);
}

static Node *
query_of(PlannerInfo *root, const RangeTblEntry *entry)
{
	ListCell *cell;

	if (entry->rtekind != RTE_CTE)
		return entry->rtekind == RTE_VALUES ? (Node *) entry->values_lists
											: (Node *) entry->subquery;
	for (Index level = 0; level < entry->ctelevelsup; level++)
		root = root->parent_root;
	foreach (cell, root->parse->cteList)
		if (strcmp(lfirst_node(CommonTableExpr, cell)->ctename, entry->ctename) == 0)
			return lfirst_node(CommonTableExpr, cell)->ctequery;
	elog(ERROR, "could not find WITH query \"%s\"", entry->ctename);
}

/* Could it make a difference when these tables' rows are produced? */
static bool
has_side_effects(PlannerInfo *root, Relids tables)
{
	for (int i = -1; (i = bms_next_member(tables, i)) >= 0;)
	{
		Node *query = query_of(root, planner_rt_fetch(i, root));

		if (contain_volatile_functions(query) || locks_rows(query, NULL))
			return true;
	}
	return false;
}

/*
 * The child works out its columns for every row, also for those that the probe removes.
 * So none may be an expression, as under UNION ALL or an outer join: it could fail on such
 * a row, or reveal it.  Nor can the node pass on the row identity of an inherited target.
 */
static bool
has_plain_columns(const RelOptInfo *rel)
{
	ListCell *cell;

	foreach (cell, rel->reltarget->exprs)
	{
		Node *column = lfirst(cell);

		while (IsA(column, ConvertRowtypeExpr))
			column = (Node *) ((ConvertRowtypeExpr *) column)->arg;
		if (IsA(column, Var) ? ((Var *) column)->varno == ROWID_VAR : !IsA(column, Const))
			return false;
	}
	return true;
}

static bool
may_batch(PlannerInfo *root, const RelOptInfo *rel, double rows)
{
	const Query *query = root->parse;
	bool may_stop_early = root->tuple_fraction > 0 && !query->hasAggs &&
						  !query->groupClause && !query->sortClause;

	return enable_batching && rows >= MIN_ROWS && !may_stop_early &&
		   !root->hasPseudoConstantQuals && has_plain_columns(rel) &&
		   !has_side_effects(root, rel->relids);
}

/* A claim always runs last, and so only for a row that the node is about to return. */
static bool
others_are_inert(List *conditions, const RestrictInfo *batched, const BloomxProbe *probe)
{
	ListCell *cell;

	foreach (cell, conditions)
	{
		Node *other = (Node *) lfirst_node(RestrictInfo, cell)->clause;

		if (lfirst(cell) != batched && contain_volatile_functions(other) &&
			(bloomx_is_claim(probe) || !bloomx_contains_claim(other)))
			return false;
	}
	return true;
}

static bool
parse_stable_probe(const RestrictInfo *condition, BloomxProbe *probe)
{
	return bloomx_parse_condition((Node *) condition->clause, probe) &&
		   !contain_volatile_functions(probe->filter) &&
		   !contain_volatile_functions(probe->key);
}

/* The first condition that asks one filter about each row's key, or NULL. */
static const RestrictInfo *
choose_condition(const RelOptInfo *rel, BloomxProbe *probe)
{
	ListCell *cell;

	foreach (cell, rel->baserestrictinfo)
		if (parse_stable_probe(lfirst(cell), probe) && contain_var_clause(probe->key) &&
			!contain_var_clause(probe->filter) &&
			others_are_inert(rel->baserestrictinfo, lfirst(cell), probe))
			return lfirst(cell);
	return NULL;
}

/* Will the path's own plan node test the condition, as it is written? */
static bool
tests_condition(const Path *path, const BloomxProbe *probe)
{
	if (path->param_info)
		return false;
	switch (path->pathtype)
	{
		case T_SeqScan:
		case T_SampleScan:
		case T_TidScan:
		case T_TidRangeScan:
		case T_SubqueryScan:
		case T_FunctionScan:
		case T_TableFuncScan:
		case T_ValuesScan:
		case T_CteScan:
		case T_NamedTuplestoreScan:
			return true;
		case T_IndexScan:
		case T_IndexOnlyScan:
		case T_BitmapHeapScan:
			/* An immutable condition may be part of an index's definition. */
			return probe->kind != BLOOMX_CALL_CONTAINS || !IsA(probe->filter, Const);
		case T_ForeignScan:
			/* The wrappers that talk to a server may send it there. */
			return path->parent->fdwroutine->GetForeignJoinPaths == NULL;
		default:
			return false;
	}
}

static void
batch_paths(List *paths, RelOptInfo *rel, const RestrictInfo *condition,
			const BloomxProbe *probe)
{
	ListCell *cell;

	foreach (cell, paths)
		if (tests_condition(lfirst(cell), probe))
			lfirst(cell) = make_path(rel, lfirst(cell), condition);
}

/*
 * TimescaleDB puts nodes of its own on the chunks of a hypertable, and they need a scan
 * right below them.  To the planner a chunk is a table that inherits from another.
 */
static bool
may_be_chunk(PlannerInfo *root, const RelOptInfo *rel)
{
	if (rel->reloptkind != RELOPT_OTHER_MEMBER_REL)
		return false;

	Index parent = root->append_rel_array[rel->relid]->parent_relid;

	return planner_rt_fetch(parent, root)->relkind == RELKIND_RELATION &&
		   OidIsValid(get_extension_oid("timescaledb", true));
}

/* Replaces a table's paths.  Their costs stay, so the rest of the plan does too. */
void
bloomx_batch_scans(PlannerInfo *root, RelOptInfo *rel)
{
	BloomxProbe probe;
	const RestrictInfo *condition = choose_condition(rel, &probe);

	if (condition == NULL || !may_batch(root, rel, Max(rel->tuples, rel->rows)))
		return;
	if (may_be_chunk(root, rel))
		return;
	batch_paths(rel->pathlist, rel, condition, &probe);
	batch_paths(rel->partial_pathlist, rel, condition, &probe);
}

static void
add_join_paths(RelOptInfo *join, List *all_pairs, const RestrictInfo *condition,
			   Cost per_row, void (*add)(RelOptInfo *rel, Path *path))
{
	ListCell *cell;

	foreach (cell, all_pairs)
	{
		const Path *pairs = lfirst(cell);

		if (pairs->param_info)
			continue;

		Path *path = make_path(join, lfirst(cell), condition);

		path->rows = clamp_row_est(pairs->rows * join->rows / pairs->parent->rows);
		path->total_cost += pairs->rows * per_row * COST_IN_BATCH;
		add(join, path);
	}
}

/*
 * Adds paths for an inner join whose only condition is a probe: the node on a join of
 * all pairs.  That pays if the rows of one filter come one after the other.
 */
void
bloomx_batch_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
				  RelOptInfo *inner, const JoinPathExtraData *extra)
{
	const RestrictInfo *condition =
		list_length(extra->restrictlist) == 1 ? linitial(extra->restrictlist) : NULL;
	BloomxProbe probe;
	QualCost cost;

	if (condition == NULL || !parse_stable_probe(condition, &probe) ||
		probe.kind != BLOOMX_CALL_CONTAINS || join->reloptkind != RELOPT_JOINREL)
		return;

	Relids filters = pull_varnos(root, probe.filter);
	double keys = bms_is_subset(filters, outer->relids) ? inner->rows
				  : bms_is_subset(filters, inner->relids) && inner->rows <= 1
					  ? outer->rows
					  : 0;

	if (!may_batch(root, join, keys) ||
		contain_volatile_functions((Node *) root->parse->jointree))
		return;

	RelOptInfo *pairs = memcpy(palloc(sizeof(RelOptInfo)), join, sizeof(RelOptInfo));

	pairs->rows = clamp_row_est(outer->rows * inner->rows);
	pairs->pathlist = pairs->partial_pathlist = pairs->ppilist = NIL;
	pairs->fdwroutine = NULL;
	add_paths_to_joinrel(root, pairs, outer, inner, JOIN_INNER, extra->sjinfo, NIL);
	cost_qual_eval(&cost, extra->restrictlist, root);
	add_join_paths(join, pairs->pathlist, condition, cost.per_tuple, add_path);
	if (is_parallel_safe(root, (Node *) condition->clause))
		add_join_paths(join, pairs->partial_pathlist, condition, cost.per_tuple,
					   add_partial_path);
}

void
bloomx_batch_plan_init(void)
{
	DefineCustomBoolVariable("bloomx.enable_batching",
							 "Enables the planner's use of nodes that probe rows in batches.",
							 NULL, &enable_batching, enable_batching, PGC_USERSET,
							 GUC_EXPLAIN, NULL, NULL, NULL);
	RegisterCustomScanMethods(&plan_methods);
}
