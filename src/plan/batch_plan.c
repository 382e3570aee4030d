/*
 * batch_plan.c
 *	  Putting the node BloomProbe on the scans and joins that it speeds up.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/extension.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/guc.h"

#include "plan/batch.h"
#include "xact/handle.h"

/* Setting the node up takes as long as batching saves on a few rows. */
#define MIN_ROWS 8

/* The share of a probe's cost that is left in a batch. */
#define COST_IN_BATCH 0.5

static bool enable_batching = true;

static const CustomScanMethods plan_methods = {.CustomName = BLOOMX_NODE_NAME,
											   .CreateCustomScanState =
												   bloomx_create_batch_node};

/* Takes the conditions from this one on, and returns those after it. */
static List *
take_conditions(List **conditions, Node *first)
{
	foreach_ptr (Node, condition, *conditions)
		if (equal(condition, first))
		{
			List *later =
				list_copy_tail(*conditions, foreach_current_index(condition) + 1);

			*conditions = list_truncate(*conditions, foreach_current_index(condition));
			return later;
		}
	elog(ERROR, "a plan does not test the condition that was to be batched");
}

/* The child is the outer plan, for which the server does the upkeep of parameters. */
static CustomScan *
make_node(const CustomPath *path, List *targets, Plan *child, List *batched, List *later)
{
	CustomScan *node = makeNode(CustomScan);

	node->scan.plan.targetlist = targets;
	node->scan.plan.qual = later;
	node->scan.plan.lefttree = child;
	node->flags = path->flags;
	node->custom_exprs = batched;
	node->custom_scan_tlist = copyObjectImpl(child->targetlist);
	node->methods = &plan_methods;
	return node;
}

static Plan *
plan_probe(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
		   List *clauses, List *children)
{
	Plan *child = linitial(children);
	Node *condition = linitial(path->custom_private);
	List *later =
		take_conditions(IS_JOIN_REL(rel) ? &castNode(NestLoop, child)->join.joinqual
										 : &child->qual,
						condition);

	child->targetlist =
		add_to_flat_tlist(child->targetlist,
						  pull_var_clause((Node *) list_make2(condition, later),
										  PVC_INCLUDE_PLACEHOLDERS));

	CustomScan *node = make_node(path, targets, child, list_make1(condition), later);

	if (ExecSupportsBackwardScan(child))
		node->flags |= CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
	return &node->scan.plan;
}

static Plan *
plan_claim(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
		   List *clauses, List *children)
{
	Plan *child = linitial(children);

	if (lthird(path->custom_private) != NIL)
	{
		Result *once = makeNode(Result);

		once->plan = *child;
		once->plan.type = T_Result;
		once->plan.targetlist = copyObjectImpl(child->targetlist);
		once->plan.qual = once->plan.initPlan = NIL;
		once->plan.lefttree = child;
		once->plan.righttree = NULL;
		once->resconstantqual = lthird(path->custom_private);
		child = &once->plan;
	}

	CustomScan *node = make_node(path, targets, child, linitial(path->custom_private),
								 lsecond(path->custom_private));

	node->custom_private = lfourth(path->custom_private);
	return &node->scan.plan;
}

/*
 * The node calls the child's columns those of the target table.  Naming them by their
 * expressions would make one column of two equal ones, even if they are volatile.
 */
static Plan *
plan_skip(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *targets,
		  List *clauses, List *children)
{
	CustomScan *node =
		make_node(path, NIL, linitial(children), linitial(path->custom_private), NIL);

	foreach_node (TargetEntry, column, node->custom_scan_tlist)
	{
		TargetEntry *target = flatCopyTargetEntry(column);

		/* The executor wants a constant for a dropped or a generated column. */
		column->expr =
			(Expr *) makeVarFromTargetEntry(root->parse->resultRelation, column);
		if (!IsA(target->expr, Const))
			target->expr = column->expr;
		node->scan.plan.targetlist = lappend(node->scan.plan.targetlist, target);
	}
	node->custom_private = lsecond(path->custom_private);
	return &node->scan.plan;
}

static const CustomPathMethods probe_methods = {.CustomName = BLOOMX_NODE_NAME,
												.PlanCustomPath = plan_probe};
static const CustomPathMethods claim_methods = {.CustomName = BLOOMX_NODE_NAME,
												.PlanCustomPath = plan_claim};

static const CustomPathMethods skip_methods = {.CustomName = BLOOMX_NODE_NAME,
											   .PlanCustomPath = plan_skip};

/* The new path has the rows, the order and the costs of its child. */
static Path *
make_path(RelOptInfo *rel, Path *child, const CustomPathMethods *methods,
		  List *conditions)
{
	CustomPath *path = makeNode(CustomPath);

	path->path = *child;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = rel->reltarget;
	path->path.parallel_aware = false;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_paths = list_make1(child);
	path->custom_private = conditions;
	path->methods = methods;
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
	if (entry->rtekind != RTE_CTE)
		return entry->rtekind == RTE_VALUES ? (Node *) entry->values_lists
											: (Node *) entry->subquery;
	for (Index level = 0; level < entry->ctelevelsup; level++)
		root = root->parent_root;
	foreach_node (CommonTableExpr, query, root->parse->cteList)
		if (strcmp(query->ctename, entry->ctename) == 0)
			return query->ctequery;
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
 * So none may be an expression, as under UNION ALL or an outer join: it could fail on
 * such a row, or reveal it.  Nor can the node pass on the row identity of an inherited
 * target.
 */
static bool
has_plain_columns(const RelOptInfo *rel)
{
	foreach_ptr (Node, column, rel->reltarget->exprs)
	{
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

static bool
others_are_inert(List *conditions, const RestrictInfo *batched)
{
	foreach_node (RestrictInfo, condition, conditions)
		if (condition != batched &&
			contain_volatile_functions((Node *) condition->clause))
			return false;
	return true;
}

static bool
parse_stable_probe(Expr *condition, BloomxProbe *probe)
{
	return bloomx_parse_condition((Node *) condition, probe) &&
		   !contain_volatile_functions(probe->filter) &&
		   !contain_volatile_functions(probe->key);
}

/* Does it ask one filter about each row's key? */
static bool
parse_row_probe(Expr *condition, BloomxProbe *probe)
{
	return parse_stable_probe(condition, probe) && contain_var_clause(probe->key) &&
		   !contain_var_clause(probe->filter);
}

/* The node for a condition that claims keys.  It cannot be read backward, or in parallel. */
Path *
bloomx_claim_path(PlannerInfo *root, RelOptInfo *rel, Path *child,
				  const BloomxLiftedCondition *lifted)
{
	BloomxProbe probe;
	QualCost cost;
	bool batches = enable_batching && lifted->others == NIL &&
				   parse_row_probe((Expr *) lifted->claim, &probe) &&
				   !has_side_effects(root, child->parent->relids) &&
				   !contain_volatile_functions((Node *) root->parse->jointree->fromlist);
	Path *path =
		make_path(rel, child, &claim_methods,
				  list_make4(batches ? list_make1(lifted->claim) : NIL,
							 batches ? NIL
									 : lappend(list_copy(lifted->others), lifted->claim),
							 lifted->constants, lifted->options));

	cost_qual_eval_node(&cost, lifted->claim, root);
	path->rows = rel->rows;
	path->total_cost += child->rows * cost.per_tuple;
	path->parallel_safe = false;
	return path;
}

/* The node for the rows of an INSERT, whose key is an expression on its target. */
Path *
bloomx_skip_path(PlannerInfo *root, Path *child, Oid filter, Node *key,
				 bool may_read_ahead)
{
	Const *name = makeConst(REGCLASSOID, -1, InvalidOid, sizeof(Oid),
							ObjectIdGetDatum(filter), false, true);
	Path *path =
		make_path(fetch_upper_rel(root, UPPERREL_FINAL, NULL), child, &skip_methods,
				  list_make2(list_make2(name, key),
							 list_make3_oid(InvalidOid, enable_batching && may_read_ahead,
											bloomx_describe(filter)->key_identity)));

	castNode(CustomPath, path)->flags = 0;
	path->pathtarget = child->pathtarget;
	path->parallel_safe = false;
	return path;
}

/* The first condition that asks one filter about each row's key, or NULL. */
static const RestrictInfo *
choose_condition(const RelOptInfo *rel, BloomxProbe *probe)
{
	foreach_node (RestrictInfo, condition, rel->baserestrictinfo)
		if (parse_row_probe(condition->clause, probe) && !bloomx_is_claim(probe) &&
			others_are_inert(rel->baserestrictinfo, condition))
			return condition;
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
			lfirst(cell) = make_path(rel, lfirst(cell), &probe_methods,
									 list_make1(condition->clause));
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

/*
 * A nested loop can look keys up in a partitioned table only if the planner can give
 * every partition's path a parameter, and it cannot do that for a custom path.
 */
static bool
may_need_parameter(const RelOptInfo *rel)
{
	return rel->reloptkind == RELOPT_OTHER_MEMBER_REL &&
		   (rel->joininfo != NIL || rel->has_eclass_joins);
}

/* Replaces a table's paths.  Their costs stay, so the rest of the plan does too. */
void
bloomx_batch_scans(PlannerInfo *root, RelOptInfo *rel)
{
	BloomxProbe probe;
	const RestrictInfo *condition = choose_condition(rel, &probe);

	if (condition == NULL || !may_batch(root, rel, Max(rel->tuples, rel->rows)))
		return;
	if (may_be_chunk(root, rel) || may_need_parameter(rel))
		return;
	batch_paths(rel->pathlist, rel, condition, &probe);
	batch_paths(rel->partial_pathlist, rel, condition, &probe);
}

/* The planner's own nested loop, whose condition then costs less in the node above it. */
static Path *
batched_loop(PlannerInfo *root, RelOptInfo *join, Path *outer, Path *inner,
			 JoinPathExtraData *extra)
{
	const RestrictInfo *condition = linitial(extra->restrictlist);
	JoinCostWorkspace workspace;
	QualCost cost;

	bloomx_initial_cost_nestloop(root, &workspace, outer, inner, extra);
	cost_qual_eval(&cost, extra->restrictlist, root);

	Path *loop = (Path *) create_nestloop_path(root, join, JOIN_INNER, &workspace, extra,
											   outer, inner, extra->restrictlist,
											   build_join_pathkeys(root, join, JOIN_INNER,
																   outer->pathkeys),
											   NULL);
	Path *path = make_path(join, loop, &probe_methods, list_make1(condition->clause));

	path->total_cost -= outer->rows * inner->rows * cost.per_tuple * (1 - COST_IN_BATCH);
	return path;
}

static bool
is_unparameterized(const Path *path)
{
	return path && path->param_info == NULL;
}

/*
 * Adds paths for an inner join whose only condition is a probe: the node on a join of
 * all pairs.  That pays if the rows of one filter come one after the other.
 */
void
bloomx_batch_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
				  RelOptInfo *inner, JoinPathExtraData *extra)
{
	const RestrictInfo *condition =
		list_length(extra->restrictlist) == 1 ? linitial(extra->restrictlist) : NULL;
	BloomxProbe probe;

	if (condition == NULL || !parse_stable_probe(condition->clause, &probe) ||
		extra->inner_unique || probe.kind != BLOOMX_CALL_CONTAINS ||
		join->reloptkind != RELOPT_JOINREL)
		return;

	Relids filters = pull_varnos(root, probe.filter);
	double keys = bms_is_subset(filters, outer->relids) ? inner->rows
				  : bms_is_subset(filters, inner->relids) && inner->rows <= 1
					  ? outer->rows
					  : 0;

	if (!may_batch(root, join, keys) ||
		contain_volatile_functions((Node *) root->parse->jointree))
		return;

	Path *inner_path = inner->cheapest_total_path;

	if (!is_unparameterized(inner_path) ||
		!is_unparameterized(outer->cheapest_total_path))
		return;
	add_path(join,
			 batched_loop(root, join, outer->cheapest_total_path, inner_path, extra));
	inner_path = get_cheapest_parallel_safe_total_inner(inner->pathlist);
	if (join->consider_parallel && inner_path && outer->partial_pathlist != NIL)
		add_partial_path(join, batched_loop(root, join, linitial(outer->partial_pathlist),
											inner_path, extra));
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
