/*
 * condition.c
 *	  Putting the claim in one condition behind all that could still make it false.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "plan/conditions.h"

void
bloomx_refuse_condition(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a condition that changes a filter table cannot be used with %s",
				   reason),
			errdetail("It would change the filter for rows that are then discarded."),
			errhint(
				"Select the final rows first, in a WITH query marked MATERIALIZED, and put the condition in a query on that alone. If no row will be discarded, put the condition in such a WITH query instead."));
}

/* The subquery that an expression is, or whose result it is; or NULL. */
static const SubPlan *
subquery_of(const PlannerInfo *root, const Node *node)
{
	if (IsA(node, SubPlan))
		return (const SubPlan *) node;
	if (root == NULL || !IsA(node, Param) ||
		((const Param *) node)->paramkind != PARAM_EXEC)
		return NULL;
	foreach_node (SubPlan, subplan, root->init_plans)
		if (list_member_int(subplan->setParam, ((const Param *) node)->paramid))
			return subplan;
	return NULL;
}

/* Is the node itself a claim, or a subquery that makes one? */
static bool
is_claim(const PlannerInfo *root, Node *node)
{
	const SubPlan *subquery = subquery_of(root, node);
	const BloomxLevel *level =
		subquery ? bloomx_level_of_subplan(root, subquery->plan_id) : NULL;

	if (subquery)
		return level && level->has_claims;
	return IsA(node, FuncExpr) && bloomx_function_claims(((FuncExpr *) node)->funcid);
}

static bool
find_claim(Node *node, void *root)
{
	return node &&
		   (is_claim(root, node) || expression_tree_walker(node, find_claim, root));
}

/* The expression must have been simplified.  `root` is NULL outside the planner. */
bool
bloomx_has_claim_in(const PlannerInfo *root, Node *expression)
{
	return find_claim(expression, unconstify(PlannerInfo *, root));
}

/* Is it one claim, or a test of just that one's result? */
static bool
is_bare_claim(const PlannerInfo *root, Node *node)
{
	if (is_notclause(node))
		return is_bare_claim(root, (Node *) get_notclausearg(node));
	if (IsA(node, BooleanTest))
		return is_bare_claim(root, (Node *) ((BooleanTest *) node)->arg);
	if (!is_claim(root, node) ||
		expression_tree_walker(node, find_claim, unconstify(PlannerInfo *, root)))
		return false;

	const SubPlan *subquery = subquery_of(root, node);

	if (subquery == NULL || subquery->subLinkType == EXISTS_SUBLINK)
		return true;

	const BloomxLevel *inner = bloomx_level_of_subplan(root, subquery->plan_id);

	return subquery->subLinkType == EXPR_SUBLINK && !inner->yields_claimed_rows &&
		   is_bare_claim(inner->root,
						 (Node *) linitial_node(TargetEntry,
												inner->root->parse->targetList)
							 ->expr);
}

/* AND goes on after a null, which in a condition has already discarded the row. */
Node *
bloomx_null_as_false(Node *condition)
{
	if (IsA(condition, BooleanTest) || IsA(condition, NullTest))
		return condition;

	BooleanTest *test = makeNode(BooleanTest);

	test->arg = (Expr *) condition;
	test->booltesttype = IS_TRUE;
	test->location = -1;
	return (Node *) test;
}

static void
order_conjunction(const PlannerInfo *root, BoolExpr *conjunction)
{
	List *others = NIL;
	Node *claim = NULL;

	foreach_ptr (Node, part, conjunction->args)
		if (!bloomx_has_claim_in(root, part))
			others = lappend(others, bloomx_null_as_false(part));
		else if (claim)
			bloomx_refuse_condition("a second one that must also hold");
		else
			claim = bloomx_claims_last(root, part);
	conjunction->args = lappend(others, claim);
}

static bool
is_false(const Node *node)
{
	return IsA(node, Const) && !DatumGetBool(((const Const *) node)->constvalue);
}

/* An argument's null passes on to the next, so it equals false only if that is false. */
static bool
order_coalesce(const PlannerInfo *root, CoalesceExpr *coalesce)
{
	ListCell *cell;

	foreach (cell, coalesce->args)
	{
		const ListCell *next = lnext(coalesce->args, cell);

		if (next && !is_false(lfirst(next)) && bloomx_has_claim_in(root, lfirst(cell)) &&
			!is_bare_claim(root, lfirst(cell)))
			return false;
		lfirst(cell) = bloomx_claims_last(root, lfirst(cell));
	}
	return true;
}

static bool
order_case(const PlannerInfo *root, CaseExpr *choice)
{
	foreach_ptr (CaseWhen, when, choice->args)
	{
		if (bloomx_has_claim_in(root, (Node *) when->expr))
			return false;
		when->result = (Expr *) bloomx_claims_last(root, (Node *) when->result);
	}
	choice->defresult = (Expr *) bloomx_claims_last(root, (Node *) choice->defresult);
	return !bloomx_has_claim_in(root, (Node *) choice->arg);
}

/*
 * Reorders a condition in place, so that once a claim has given the wanted answer, the
 * whole condition is true.  It refuses every form that is not known to allow that.
 */
Node *
bloomx_claims_last(const PlannerInfo *root, Node *condition)
{
	ListCell *cell;

	if (!bloomx_has_claim_in(root, condition) || is_bare_claim(root, condition))
		return condition;
	if (is_andclause(condition))
		order_conjunction(root, (BoolExpr *) condition);
	else if (is_orclause(condition))
		foreach (cell, ((BoolExpr *) condition)->args)
			lfirst(cell) = bloomx_claims_last(root, lfirst(cell));
	else if (IsA(condition, BooleanTest) &&
			 ((BooleanTest *) condition)->booltesttype == IS_TRUE)
		bloomx_claims_last(root, (Node *) ((BooleanTest *) condition)->arg);
	else if (!(IsA(condition, CoalesceExpr) &&
			   order_coalesce(root, (CoalesceExpr *) condition)) &&
			 !(IsA(condition, CaseExpr) && order_case(root, (CaseExpr *) condition)))
		bloomx_refuse_condition(
			"an expression around it, other than AND, OR, NOT, IS TRUE, COALESCE and the results of CASE");
	return condition;
}
