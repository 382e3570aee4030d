/*
 * later_steps.c
 *	  Refusing a query that could discard a row after its key has been claimed.
 *
 * The rules go by the query and not by its plan, so that a statement that works once does
 * not fail as the data changes.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "plan/batch.h"
#include "plan/conditions.h"

#define LATE_LIMIT                                                                       \
	"LIMIT after grouping, DISTINCT, a window function or a sort in a query around it"

/* The rows of a WITH query that is marked MATERIALIZED are its result, as written. */
static const BloomxLevel *
level_of_with_query(const PlannerInfo *root, const RangeTblEntry *entry,
					bool *has_other_readers)
{
	for (Index up = 0; up < entry->ctelevelsup; up++)
		root = root->parent_root;
	foreach_ptr (const CommonTableExpr, query, root->parse->cteList)
	{
		*has_other_readers = query->cterefcount > 1;
		if (strcmp(query->ctename, entry->ctename) == 0 &&
			query->ctematerialized != CTEMaterializeAlways)
			return bloomx_level_of_subplan(root,
										   list_nth_int(root->cte_plan_ids,
														foreach_current_index(query)));
	}
	return NULL;
}

static bool
has_conditions(Node *tree, void *context)
{
	if (tree == NULL || !(IsA(tree, FromExpr) || IsA(tree, JoinExpr) || IsA(tree, List)))
		return false;
	if (IsA(tree, FromExpr))
		return ((FromExpr *) tree)->quals ||
			   has_conditions((Node *) ((FromExpr *) tree)->fromlist, context);
	return IsA(tree, JoinExpr) || expression_tree_walker(tree, has_conditions, context);
}

/*
 * Takes on the rows of a subquery in FROM.  A condition that the planner has moved into
 * the subquery is checked there, unless it has become one on a window function.
 */
static void
take_rows_of(BloomxLevel *level, const RelOptInfo *rel, const BloomxLevel *inner)
{
	const PlannerInfo *root = level->root;

	if (bms_membership(root->all_baserels) == BMS_MULTIPLE)
		bloomx_refuse_condition(level->gate ? "a second one in a query around it"
											: "a join in a query around it");
	foreach_node (RestrictInfo, condition, rel->baserestrictinfo)
		if (!condition->pseudoconstant)
			bloomx_refuse_condition("a condition in a query around it");
	if (inner->has_windows && has_conditions((Node *) root->parse->jointree, NULL))
		bloomx_refuse_condition("a condition in a query around it");
	if (level->having_claims)
		bloomx_refuse_condition("a second one in a query around it");
	level->has_claims = level->yields_claimed_rows = true;
	level->claims_ahead |= inner->claims_ahead;
	level->has_windows |= inner->has_windows;
}

static void
check_tables(BloomxLevel *level)
{
	const PlannerInfo *root = level->root;

	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RangeTblEntry *entry = root->simple_rte_array[i];
		const RelOptInfo *rel = root->simple_rel_array[i];
		const BloomxLevel *inner = NULL;
		bool has_other_readers = false;

		if (bloomx_has_claim_in(root, (Node *) entry->securityQuals))
			bloomx_refuse_condition("a row security policy around it");
		if (rel && rel->subroot)
			inner = bloomx_find_level(rel->subroot);
		else if (rel && entry->rtekind == RTE_CTE && !entry->self_reference)
			inner = level_of_with_query(root, entry, &has_other_readers);
		if (inner == NULL || !inner->yields_claimed_rows)
			continue;
		take_rows_of(level, rel, inner);
		level->claims_ahead |= has_other_readers;
		level->claim_options = !has_other_readers && rel->reloptkind == RELOPT_BASEREL
								   ? inner->claim_options
								   : NIL;
	}
}

/* A subquery that gives a value may make it of its rows, but not compare with them. */
static bool
check_subqueries(Node *node, void *root)
{
	const SubPlan *subquery = node && IsA(node, SubPlan) ? (SubPlan *) node : NULL;
	const BloomxLevel *inner =
		subquery ? bloomx_level_of_subplan(root, subquery->plan_id) : NULL;

	if (inner && inner->yields_claimed_rows && subquery->subLinkType != EXPR_SUBLINK &&
		subquery->subLinkType != ARRAY_SUBLINK &&
		subquery->subLinkType != MULTIEXPR_SUBLINK &&
		subquery->subLinkType != CTE_SUBLINK &&
		(subquery->subLinkType != EXISTS_SUBLINK || inner->claims_ahead))
		bloomx_refuse_condition("IN or EXISTS around it");
	return node && !IsA(node, Query) &&
		   expression_tree_walker(node, check_subqueries, root);
}

static void
check_set_operations(BloomxLevel *level, const Node *tree)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) tree;

	if (tree == NULL || !IsA(tree, SetOperationStmt))
		return;
	if (operation->op != SETOP_UNION)
		bloomx_refuse_condition("EXCEPT or INTERSECT");

	/* Only the UNION that recurses is sure to return each row as soon as it has it. */
	level->claims_ahead |=
		!operation->all &&
		!(level->root->hasRecursion && tree == level->root->parse->setOperations);
	check_set_operations(level, operation->larg);
	check_set_operations(level, operation->rarg);
}

/* The planner has moved to WHERE what it could.  Of a constant it leaves a copy here. */
static void
check_having(const Query *query)
{
	Node *having = query->havingQual;

	if (having && (query->groupingSets != NIL || contain_agg_clause(having) ||
				   contain_var_clause(having) || contain_volatile_functions(having) ||
				   contain_subplans(having)))
		bloomx_refuse_condition("HAVING");
}

static void
check_limit_value(bool is_offset, bool is_null, Datum value)
{
	if (!is_null && (!is_offset || DatumGetInt64(value) != 0))
		bloomx_refuse_condition(is_offset ? "OFFSET" : LATE_LIMIT);
}

/* Arguments: the value of an OFFSET or a LIMIT that must discard nothing, and which it is. */
PG_FUNCTION_INFO_V1(bloomx_limit_guard);
Datum
bloomx_limit_guard(PG_FUNCTION_ARGS)
{
	check_limit_value(!PG_ARGISNULL(1) && PG_GETARG_BOOL(1), PG_ARGISNULL(0),
					  PG_GETARG_DATUM(0));
	PG_RETURN_NULL();
}

/* A parameter is checked when the plan starts, so a generic plan refuses as others do. */
static Node *
guard_limit(const BloomxLevel *level, Node *value, bool is_offset)
{
	if (value == NULL || IsA(value, Const))
	{
		check_limit_value(is_offset, value == NULL || ((Const *) value)->constisnull,
						  value ? ((Const *) value)->constvalue : 0);
		return value;
	}

	Oid guard =
		bloomx_find_function(get_func_namespace(level->function), "bloom_limit_guard",
							 "bloomx_limit_guard", (Oid[]){INT8OID, BOOLOID}, 2);

	if (!OidIsValid(guard))
		check_limit_value(is_offset, false, Int64GetDatum(1));
	return (Node *) makeFuncExpr(guard, INT8OID,
								 list_make2(value, makeBoolConst(is_offset, false)),
								 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

static void
check_limits(const BloomxLevel *level, RelOptInfo *final)
{
	const Query *query = level->root->parse;
	Node *offset = guard_limit(level, query->limitOffset, true);
	Node *count = level->claims_ahead ? guard_limit(level, query->limitCount, false)
									  : query->limitCount;

	if (query->limitOption == LIMIT_OPTION_WITH_TIES)
		bloomx_refuse_condition("WITH TIES");
	/* The planner can also make a limit of its own, as for DISTINCT on constants. */
	foreach_ptr (LimitPath, limit, final->pathlist)
		if (IsA(limit, LimitPath) && limit->limitCount == query->limitCount)
		{
			limit->limitOffset = offset;
			limit->limitCount = count;
		}
}

/* The source and its partitions all count as this one. */
static Oid
whole_table_of(const Query *query)
{
	Oid table = rt_fetch(query->resultRelation, query->rtable)->relid;

	return get_rel_relispartition(table)
			   ? llast_oid(lcons_oid(table, get_partition_ancestors(table)))
			   : table;
}

static bool
writes_table_of(const Query *other, const Query *insert)
{
	return other->resultRelation > 0 && other->commandType != CMD_DELETE &&
		   whole_table_of(other) == whole_table_of(insert);
}

/*
 * Tells the node that its rows are stored, so that their keys are checked.  The rows of two
 * parts of one statement could not be told apart, and a view's trigger may do anything.
 */
static void
name_target(const BloomxLevel *level)
{
	const Query *insert = level->root->parse;
	const RangeTblEntry *target = rt_fetch(insert->resultRelation, insert->rtable);
	const Query *top =
		level->root->parent_root ? level->root->parent_root->parse : insert;
	int writers = writes_table_of(top, insert);

	foreach_node (CommonTableExpr, part, top->cteList)
		writers += writes_table_of(castNode(Query, part->ctequery), insert);
	if (writers == 1 && target->relkind != RELKIND_VIEW)
		list_nth_cell(level->claim_options, BLOOMX_NODE_TARGET)->oid_value =
			target->relid;
}

/* Goes through the steps that follow WHERE, in their order. */
static void
check_steps(BloomxLevel *level, RelOptInfo *final)
{
	const Query *query = level->root->parse;
	bool is_grouped = query->groupClause != NIL || query->groupingSets != NIL;

	if (query->commandType != CMD_SELECT && query->commandType != CMD_INSERT)
		bloomx_refuse_condition("UPDATE, DELETE or MERGE");
	if (query->rowMarks != NIL)
		bloomx_refuse_condition("FOR UPDATE or FOR SHARE");
	if (query->hasTargetSRFs)
		bloomx_refuse_condition("a function that returns a set in the select list");
	if (query->hasDistinctOn)
		bloomx_refuse_condition("DISTINCT ON");
	check_set_operations(level, query->setOperations);
	if (!level->having_claims || level->gate || level->filter_claims)
		check_having(query);
	level->has_windows |= query->hasWindowFuncs;
	level->claims_ahead |= (is_grouped && !level->having_claims) ||
						   query->hasWindowFuncs || query->distinctClause != NIL ||
						   (query->sortClause != NIL && !level->gate);

	/* An aggregate of all rows has one result, which is either asked for or not computed. */
	if (query->hasAggs && !is_grouped)
		level->claims_ahead = false;
	if ((query->hasAggs && !is_grouped) || query->groupingSets != NIL ||
		query->setOperations)
		level->claim_options = NIL;
	if (query->commandType == CMD_INSERT && level->claim_options != NIL)
		name_target(level);
	check_limits(level, final);
	level->yields_claimed_rows = query->commandType == CMD_SELECT;
}

/* Call for each query once it has its final paths, and so after all its subqueries. */
void
bloomx_check_later_steps(PlannerInfo *root, RelOptInfo *final)
{
	const BloomxLevel *any = bloomx_any_level(root->glob);

	if (any == NULL)
		return;

	BloomxLevel *level = bloomx_level(root, any->function);

	level->yields_claimed_rows =
		level->gate || level->having_claims || level->filter_claims;
	check_tables(level);
	check_subqueries((Node *) root->init_plans, root);
	query_tree_walker(root->parse, check_subqueries, root, QTW_IGNORE_RC_SUBQUERIES);
	if (level->yields_claimed_rows)
		check_steps(level, final);
	if (level->has_claims && root->parent_root)
		bloomx_note_claim(root->parent_root, level->function);
}
