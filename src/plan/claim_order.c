/*
 * claim_order.c
 *	  Making sure that a condition remembers only the rows that are kept.
 *
 * WHERE bloom_remember(...) changes the filter for every row that it tests.  If the
 * row is discarded afterwards, its key is never new again, and the row is lost.  So
 * the call is moved behind the other conditions, and a query that can discard the
 * row at a later step is refused.  The rules look at the query and not at its
 * plan, so that a statement that works once does not fail as the data changes.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "tcop/pquery.h"

#include "plan/calls.h"
#include "plan/claim_order.h"

/* The planner runs a scan's conditions in the order of their costs. */
#define COST_OF_LAST_CONDITION 1e30

static void
refuse(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a condition that changes a filter table cannot be used with %s",
				   reason),
			errdetail("It would change the filter for rows that are then discarded."),
			errhint(
				"Select the final rows first, in a WITH query marked MATERIALIZED, and put the condition in a query on that alone."));
}

/* AND goes on after a null, which in a condition has already discarded the row. */
static Node *
null_as_false(Node *condition)
{
	if (IsA(condition, BooleanTest))
		return condition;

	BooleanTest *test = makeNode(BooleanTest);

	test->arg = (Expr *) condition;
	test->booltesttype = IS_TRUE;
	test->location = -1;
	return (Node *) test;
}

/* Moves the claims in each AND of a condition behind its other parts, in place. */
static void
defer_claims(Node *condition)
{
	List *others = NIL, *claims = NIL;
	ListCell *cell;

	if (!is_andclause(condition) && !is_orclause(condition))
		return;
	foreach (cell, ((BoolExpr *) condition)->args)
	{
		defer_claims(lfirst(cell));
		if (bloomx_contains_claim(lfirst(cell)))
			claims = lappend(claims, lfirst(cell));
		else
			others = lappend(others, null_as_false(lfirst(cell)));
	}
	if (claims != NIL && is_andclause(condition))
		((BoolExpr *) condition)->args = list_concat(others, claims);
}

static bool
any_claim(List *restrictions)
{
	ListCell *cell;

	foreach (cell, restrictions)
		if (bloomx_contains_claim((Node *) lfirst_node(RestrictInfo, cell)->clause))
			return true;
	return false;
}

static bool
is_zero(const Node *offset)
{
	return IsA(offset, Const) &&
		   (((const Const *) offset)->constisnull ||
			DatumGetInt64(((const Const *) offset)->constvalue) == 0);
}

static bool
subtracts(const Node *operations)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) operations;

	return operations && IsA(operations, SetOperationStmt) &&
		   (operation->op != SETOP_UNION || subtracts(operation->larg) ||
			subtracts(operation->rarg));
}

static bool
has_join(PlannerInfo *root)
{
	return bms_membership(root->all_baserels) == BMS_MULTIPLE;
}

/* Does a query on one subquery have a condition that could not be moved into it? */
static bool
has_condition(PlannerInfo *root)
{
	const RelOptInfo *rel =
		root->simple_rel_array[Max(bms_next_member(root->all_baserels, -1), 0)];

	return root->parse->havingQual || (rel && rel->baserestrictinfo != NIL);
}

/* A function or subquery that is run for each row of all the other tables ends the join. */
static bool
ends_join(PlannerInfo *root, RelOptInfo *rel)
{
	return bms_is_subset(bms_difference(root->all_baserels, rel->relids),
						 rel->lateral_relids) &&
		   rel->joininfo == NIL && !rel->has_eclass_joins && root->join_info_list == NIL;
}

/*
 * The query that has this one in its FROM list, if any.  A WITH query or a scalar
 * subquery is planned before its parent's tables are, and fixes the order itself.
 */
static PlannerInfo *
query_around(PlannerInfo *root)
{
	return root->parent_root && root->parent_root->simple_rel_array ? root->parent_root
																	: NULL;
}

/* Refuses the steps that follow both WHERE and HAVING, here and in the queries around. */
static void
check_later_steps(PlannerInfo *root)
{
	bool reads_ahead = false;

	for (PlannerInfo *level = root; level; level = query_around(level))
	{
		const Query *query = level->parse;

		reads_ahead |= query->sortClause || query->groupClause || query->distinctClause ||
					   query->hasWindowFuncs;
		if (level != root && has_join(level))
			refuse("a join");
		if (level != root && !query->setOperations && has_condition(level))
			refuse("a condition in a query around it");
		if (subtracts(query->setOperations))
			refuse("EXCEPT or INTERSECT");
		if (query->hasWindowFuncs && query_around(level))
			refuse("a window function in a subquery");
		if (query->hasDistinctOn)
			refuse("DISTINCT ON");
		if (query->limitCount && reads_ahead)
			refuse("LIMIT after sorting or grouping");
		if (query->limitOffset && !is_zero(query->limitOffset))
			refuse("OFFSET");
		if (query->rowMarks != NIL)
			refuse("FOR UPDATE or FOR SHARE");
		if (query->commandType != CMD_SELECT && query->commandType != CMD_INSERT)
			refuse("UPDATE, DELETE or MERGE");
	}
}

/* For conditions that the planner has made a list of, and that run in that order. */
static Node *
in_order(Node *conditions)
{
	if (!bloomx_contains_claim(conditions))
		return conditions;

	Node *condition = (Node *) make_ands_explicit((List *) conditions);

	defer_claims(condition);
	return (Node *) list_make1(condition);
}

static bool
order_aggregate_filters(Node *node, void *context)
{
	if (node && IsA(node, Aggref))
		defer_claims((Node *) ((Aggref *) node)->aggfilter);
	if (node && IsA(node, WindowFunc))
		defer_claims((Node *) ((WindowFunc *) node)->aggfilter);
	return node && expression_tree_walker(node, order_aggregate_filters, context);
}

/* Orders the conditions that belong to no table.  Doing it again changes nothing. */
void
bloomx_order_query_claims(PlannerInfo *root)
{
	Query *query = root->parse;
	ListCell *cell;

	if (bloomx_contains_claim(query->havingQual))
		check_later_steps(root);
	query->havingQual = in_order(query->havingQual);
	if (query->onConflict)
		query->onConflict->onConflictWhere = in_order(query->onConflict->onConflictWhere);
	foreach (cell, query->mergeActionList)
		lfirst_node(MergeAction, cell)->qual =
			in_order(lfirst_node(MergeAction, cell)->qual);
	if (query->hasAggs || query->hasWindowFuncs)
		order_aggregate_filters((Node *) root->processed_tlist, NULL);
}

/*
 * Call for each table of a query once its paths have their costs, since the costs
 * of its conditions then decide only their order.
 */
void
bloomx_order_claims(PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	if (rel->reloptkind == RELOPT_BASEREL)
		bloomx_order_query_claims(root);
	if (any_claim(rel->joininfo))
		refuse("a join");
	if (!any_claim(rel->baserestrictinfo))
		return;

	/* A partition has the same conditions as its table, which is checked too. */
	if (rel->reloptkind == RELOPT_BASEREL && !ends_join(root, rel))
		refuse("a join");
	if (root->parse->havingQual)
		refuse("HAVING");
	check_later_steps(root);
	foreach (cell, rel->baserestrictinfo)
	{
		RestrictInfo *restriction = lfirst_node(RestrictInfo, cell);

		if (bloomx_contains_claim((Node *) restriction->clause))
		{
			defer_claims((Node *) restriction->clause);
			restriction->eval_cost = (QualCost){.per_tuple = COST_OF_LAST_CONDITION};
		}
	}
}

/* The condition of COPY is still as it was parsed, so calls are known only by name. */
static bool
names_claim(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncCall) &&
		(strcmp(strVal(llast(((FuncCall *) node)->funcname)), "bloom_remember") == 0 ||
		 strcmp(strVal(llast(((FuncCall *) node)->funcname)), "bloom_forget") == 0))
		return true;
	return raw_expression_tree_walker(node, names_claim, context);
}

/* COPY has no planner, and runs its conditions in the order in which they are written. */
void
bloomx_check_copy_condition(void)
{
	Node *statement = ActivePortal && ActivePortal->stmts != NIL
						  ? linitial_node(PlannedStmt, ActivePortal->stmts)->utilityStmt
						  : NULL;

	if (statement == NULL || !IsA(statement, CopyStmt) ||
		!is_andclause(((CopyStmt *) statement)->whereClause))
		return;

	List *conditions = ((BoolExpr *) ((CopyStmt *) statement)->whereClause)->args;

	for (int i = 1; i < list_length(conditions); i++)
		if (names_claim(list_nth(conditions, i - 1), NULL) &&
			!names_claim(list_nth(conditions, i), NULL))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg(
						"a condition that changes a filter table must come last in COPY"),
					errdetail(
						"It would change the filter for rows that are then discarded."),
					errhint("Write the other conditions of WHERE before it."));
}
