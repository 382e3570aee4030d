/*
 * lift.c
 *	  Lifting the part of WHERE that claims keys above all joins, and above the sort.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"

#include "plan/batch.h"
#include "plan/conditions.h"

static Index
add_table(Query *query, RTEKind kind, const char *name, List *columns)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = kind;
	entry->eref = makeAlias(name, columns);
	query->rtable = lappend(query->rtable, entry);
	return list_length(query->rtable);
}

/* Adds a VALUES list of one boolean, which nothing refers to yet. */
static Index
add_values(Query *query, Node *value)
{
	Index number =
		add_table(query, RTE_VALUES, "bloomx", list_make1(makeString(pstrdup("gate"))));
	RangeTblEntry *entry = llast(query->rtable);

	entry->values_lists = list_make1(list_make1(value));
	entry->coltypes = list_make1_oid(BOOLOID);
	entry->coltypmods = list_make1_int(-1);
	entry->colcollations = list_make1_oid(InvalidOid);
	return number;
}

static bool
may_have_conditions(const Query *query)
{
	const List *from = query->jointree->fromlist;

	return query->jointree->quals || list_length(from) != 1 ||
		   !IsA(linitial(from), RangeTblRef) || query->havingQual || query->onConflict ||
		   query->mergeActionList != NIL || query->hasAggs || query->hasWindowFuncs;
}

/*
 * Notes that a query has a claim.  If its expressions are still being simplified, it asks
 * for lift() to be called once that is done.  The range table is simplified last, so a
 * call that is put there, with arguments that no user can write, comes back at that time.
 */
void
bloomx_note_claim(PlannerInfo *root, Oid function)
{
	BloomxLevel *level = bloomx_level(root, function);
	Const *nothing = makeNullConst(VOIDOID, -1, InvalidOid);

	level->has_claims = true;
	if (level->awaits_lift || root->simple_rel_array || !may_have_conditions(root->parse))
		return;
	level->awaits_lift = true;
	add_values(root->parse,
			   (Node *) makeFuncExpr(function, BOOLOID, list_make2(nothing, nothing),
									 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
}

/* Takes the claims out of a list of conditions.  `obstacle` says why there must be none. */
static Node *
take_claims(const PlannerInfo *root, Node *conditions, const char *obstacle,
			List **claims)
{
	List *others = NIL;

	foreach_ptr (Node, condition, (List *) conditions)
		if (!bloomx_has_claim_in(root, condition))
			others = lappend(others, condition);
		else if (obstacle)
			bloomx_refuse_condition(obstacle);
		else
			*claims = lappend(*claims, condition);
	return (Node *) others;
}

/*
 * A condition can be moved above EXISTS on its own table.  Above any other join it could
 * be tested on several copies of its row, and would keep only the first.
 */
static void
take_from_joins(const PlannerInfo *root, Node *tree, const char *obstacle, List **claims)
{
	const char *joined = obstacle ? obstacle : "a join in a query around it";

	if (IsA(tree, FromExpr))
	{
		FromExpr *from = (FromExpr *) tree;

		foreach_ptr (Node, item, from->fromlist)
			take_from_joins(root, item,
							list_length(from->fromlist) > 1 ? joined : obstacle, claims);
		from->quals = take_claims(root, from->quals, obstacle, claims);
	}
	else if (IsA(tree, JoinExpr))
	{
		JoinExpr *join = (JoinExpr *) tree;
		bool is_subquery = join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI;
		const char *within = join->jointype == JOIN_INNER ? joined
							 : is_subquery                ? "IN or EXISTS around it"
														  : "an outer join around it";

		take_from_joins(root, join->larg, is_subquery ? obstacle : within, claims);
		take_from_joins(root, join->rarg, within, claims);
		join->quals =
			take_claims(root, join->quals,
						join->jointype == JOIN_INNER ? obstacle : within, claims);
	}
}

/*
 * Turns the query's FROM into "(...) LEFT JOIN (VALUES (NULL)) AS gate ON true", with
 * "WHERE coalesce(gate, condition)".  That means the same.  But the planner cannot move
 * it below that join, or into a subquery, and brings the columns that it needs up to it.
 */
static Index
add_gate(Query *query, Node *condition)
{
	RangeTblRef *gate = makeNode(RangeTblRef);
	JoinExpr *join = makeNode(JoinExpr);
	CoalesceExpr *held = makeNode(CoalesceExpr);

	gate->rtindex = (int) add_values(query, makeBoolConst(false, true));
	join->jointype = JOIN_LEFT;
	join->larg = (Node *) query->jointree;
	join->rarg = (Node *) gate;
	join->rtindex = (int) add_table(query, RTE_JOIN, "unnamed_join", NIL);
	llast_node(RangeTblEntry, query->rtable)->jointype = JOIN_LEFT;

	Var *column = makeVar(gate->rtindex, 1, BOOLOID, -1, InvalidOid, 0);

	bloomx_mark_nullable(column, join->rtindex);
	held->coalescetype = BOOLOID;
	held->args = list_make2(column, condition);
	held->location = -1;
	query->jointree = makeFromExpr(list_make1(join), (Node *) list_make1(held));
	return gate->rtindex;
}

/* Makes one condition of a list that has a claim, since lists are sorted by cost. */
static Node *
in_order(const PlannerInfo *root, Node *conditions)
{
	if (!bloomx_has_claim_in(root, conditions))
		return conditions;

	/* No member of such a list may be an AND itself. */
	return (Node *) list_make1(bloomx_null_as_false(
		bloomx_claims_last(root, (Node *) make_ands_explicit((List *) conditions))));
}

static bool
order_aggregate_filters(Node *node, void *context)
{
	BloomxLevel *level = context;
	Node *filter = node == NULL            ? NULL
				   : IsA(node, Aggref)     ? (Node *) ((Aggref *) node)->aggfilter
				   : IsA(node, WindowFunc) ? (Node *) ((WindowFunc *) node)->aggfilter
										   : NULL;

	level->filter_claims |=
		bloomx_has_claim_in(level->root, bloomx_claims_last(level->root, filter));
	return node && expression_tree_walker(node, order_aggregate_filters, context);
}

static void
lift(BloomxLevel *level)
{
	PlannerInfo *root = level->root;
	Query *query = root->parse;
	const char *obstacle =
		query->commandType != CMD_SELECT && query->commandType != CMD_INSERT
			? "UPDATE, DELETE or MERGE"
		: query->rowMarks != NIL ? "FOR UPDATE or FOR SHARE"
								 : NULL;
	List *claims = NIL;

	take_from_joins(root, (Node *) query->jointree, obstacle, &claims);
	if (claims != NIL)
		level->gate =
			add_gate(query,
					 bloomx_claims_last(root, (Node *) make_ands_explicit(claims)));
	level->having_claims = bloomx_has_claim_in(root, query->havingQual);
	query->havingQual = in_order(root, query->havingQual);
	if (query->onConflict)
		query->onConflict->onConflictWhere =
			in_order(root, query->onConflict->onConflictWhere);
	foreach_ptr (MergeAction, action, query->mergeActionList)
	{
		/* Other actions test their condition again if they have had to wait for the row. */
		if (action->commandType != CMD_INSERT && bloomx_has_claim_in(root, action->qual))
			bloomx_refuse_condition("an action of MERGE other than INSERT");
		action->qual = in_order(root, action->qual);
	}
	order_aggregate_filters((Node *) list_make2(query->targetList, query->havingQual),
							level);
}

/* Answers the planner's request to simplify a claim, in a query that it is planning. */
Node *
bloomx_simplify_claim(PlannerInfo *root, const FuncExpr *call)
{
	if (exprType(linitial(call->args)) != VOIDOID)
	{
		bloomx_note_claim(root, call->funcid);
		return NULL;
	}

	BloomxLevel *level = bloomx_level(root, call->funcid);

	if (!level->is_lifted)
		lift(level);
	level->awaits_lift = level->is_lifted = true;
	return makeBoolConst(false, true);
}

/* After a full join, the planner could otherwise join further tables above the gate. */
void
bloomx_before_join_search(PlannerInfo *root)
{
	const BloomxLevel *level = bloomx_find_level(root);

	foreach_ptr (SpecialJoinInfo, join, level && level->gate ? root->join_info_list : NIL)
		if (bms_is_member((int) level->gate, join->syn_righthand))
			join->min_lefthand = bms_copy(join->syn_lefthand);
}

/* Can the rows be sorted before the claim?  Then the order picks the row of each key. */
static bool
may_sort_first(const PlannerInfo *root)
{
	const Query *query = root->parse;

	return root->sort_pathkeys != NIL && !query->hasAggs && query->groupClause == NIL &&
		   query->groupingSets == NIL && !query->hasTargetSRFs &&
		   !contain_window_function((
			   Node *) get_sortgrouplist_exprs(query->sortClause, root->processed_tlist));
}

/* The select list takes over the value of a sort key, so a volatile one is computed once. */
static Path *
sort_path(PlannerInfo *root, RelOptInfo *rel, Path *path)
{
	PathTarget *target = copy_pathtarget(path->pathtarget);

	foreach_node (SortGroupClause, clause, root->parse->sortClause)
	{
		Node *key = get_sortgroupclause_expr(clause, root->processed_tlist);

		if (!IsA(key, Var))
			add_column_to_pathtarget(target, (Expr *) key, clause->tleSortGroupRef);
	}
	if (target->sortgrouprefs)
		path = (Path *) create_projection_path(root, rel, path,
											   set_pathtarget_cost_width(root, target));
	return (Path *) create_sort_path(root, rel, path, root->sort_pathkeys, -1);
}

/* Sorts the conditions of the join with the gate, among which are those without columns. */
static BloomxLiftedCondition
find_condition(PlannerInfo *root, Index gate, const JoinPath *join)
{
	BloomxLiftedCondition lifted = {0};

	foreach_ptr (const RestrictInfo, condition, join->joinrestrictinfo)
	{
		if (bms_is_member((int) gate, condition->clause_relids))
			lifted.claim = lsecond(castNode(CoalesceExpr, condition->clause)->args);
		else if (condition->pseudoconstant)
			lifted.constants = lappend(lifted.constants, condition->clause);
		else
			lifted.others = lappend(lifted.others, condition->clause);
	}
	if (lifted.claim == NULL ||
		!bms_is_member((int) gate, join->innerjoinpath->parent->relids))
		elog(ERROR, "the condition that changes a filter table is not above all joins");
	return lifted;
}

/* Replaces the join with the gate by the node BloomProbe on the query's own rows. */
void
bloomx_after_join_search(PlannerInfo *root, RelOptInfo *join)
{
	BloomxLevel *level = bloomx_find_level(root);

	if (level == NULL || level->gate == 0 ||
		!bms_is_member((int) level->gate, join->relids) || IS_DUMMY_REL(join))
		return;
	if (!IsA(join->cheapest_total_path, NestPath))
		elog(ERROR, "unexpected path above a condition that changes a filter table");

	const JoinPath *loop = (JoinPath *) join->cheapest_total_path;
	BloomxLiftedCondition lifted = find_condition(root, level->gate, loop);
	RelOptInfo *rows = loop->outerjoinpath->parent;
	bool sorts = may_sort_first(root);

	BloomxProbe probe;

	/* The query around this one fills the target in, once it is known to get every row. */
	if (lifted.others == NIL && bloomx_parse_condition(lifted.claim, &probe) &&
		probe.kind == BLOOMX_CALL_REMEMBER && probe.wanted)
		level->claim_options = lifted.options = list_make2_oid(InvalidOid, true);
	join->pathlist = join->partial_pathlist = NIL;
	bloomx_drop_early_aggregation(join);
	foreach_ptr (Path, path, rows->pathlist)
	{
		bool needs_sort =
			sorts && !pathkeys_contained_in(root->sort_pathkeys, path->pathkeys);

		if (path->param_info == NULL &&
			(!needs_sort || path == rows->cheapest_total_path))
			add_path(join,
					 bloomx_claim_path(root, join,
									   needs_sort ? sort_path(root, rows, path) : path,
									   &lifted));
	}
	set_cheapest(join);
}
