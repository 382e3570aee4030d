/*
 * keyed_query.c
 *	  Finding a table of a query whose rows must all have one of a few tracked keys.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "partitioning/partdesc.h"
#include "rewrite/rewriteManip.h"
#include "utils/partcache.h"

#include "prune/prune.h"
#include "xact/handle.h"

/* The statement, or one of its subqueries. */
typedef struct Level
{
	Query *query;
	const struct Level *outer; /* if it is in that one's FROM */
	Index place;               /* in the range table there */
	BloomxKeyedQuery *keyed;
	int min_partitions;
} Level;

static bool search_level(const Level *level);

static List *
add_conjuncts(List *conjuncts, Node *condition)
{
	if (!is_andclause(condition))
		return condition ? lappend(conjuncts, condition) : conjuncts;
	foreach_ptr (Node, part, ((BoolExpr *) condition)->args)
		conjuncts = add_conjuncts(conjuncts, part);
	return conjuncts;
}

/* Does each row of the join tree have a row of the table, and never nulls in its place? */
static bool
is_always_joined(Node *tree, Index table)
{
	const JoinExpr *join = (JoinExpr *) tree;

	if (IsA(tree, RangeTblRef))
		return ((RangeTblRef *) tree)->rtindex == (int) table;
	if (IsA(tree, JoinExpr))
		return ((join->jointype == JOIN_INNER || join->jointype == JOIN_LEFT) &&
				is_always_joined(join->larg, table)) ||
			   ((join->jointype == JOIN_INNER || join->jointype == JOIN_RIGHT) &&
				is_always_joined(join->rarg, table));
	foreach_ptr (Node, item, castNode(FromExpr, tree)->fromlist)
		if (is_always_joined(item, table))
			return true;
	return false;
}

/* Rewrites a condition of the outer query for the level, as if it stood in its WHERE. */
static Node *
move_inwards(Node *node, void *context)
{
	const Level *level = context;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, move_inwards, context);

	Var *column = copyObjectImpl(node);

	if (column->varlevelsup++ == 0 && column->varno == (int) level->place &&
		column->varattno > 0)
		return (Node *) get_tle_by_resno(level->query->targetList, column->varattno)->expr;
	return (Node *) column;
}

/* Is each of its rows made from one row that passes its WHERE, and from no other? */
static bool
passes_rows_on(const Query *query)
{
	return !query->hasAggs && !query->hasWindowFuncs && !query->hasTargetSRFs &&
		   query->groupClause == NIL && query->groupingSets == NIL &&
		   query->havingQual == NULL && query->distinctClause == NIL &&
		   query->limitCount == NULL && query->limitOffset == NULL;
}

/*
 * The conditions without subqueries that a row of the level must meet, or else have no
 * effect.
 */
static List *
conditions_of(const Level *level)
{
	List *all = add_conjuncts(NIL, level->query->jointree->quals), *plain = NIL;

	if (level->outer && passes_rows_on(level->query) &&
		is_always_joined((Node *) level->outer->query->jointree, level->place))
		all = list_concat(all, (List *) move_inwards((Node *) conditions_of(level->outer),
													 unconstify(Level *, level)));
	foreach_ptr (Node, condition, all)
		if (!checkExprHasSubLink(condition))
			plain = lappend(plain, condition);
	return plain;
}

/* The planner prunes a query that names the partition key. */
static bool
is_worth_pruning(Relation source, Index table, List *conjuncts, int min_partitions)
{
	Bitmapset *columns = NULL;

	if (!bloomx_can_prune(source))
		return false;
	pull_varattnos((Node *) conjuncts, table, &columns);
	if (has_partition_attrs(source, columns, NULL))
		return false;

	const PartitionDescData *partitions = RelationGetPartitionDesc(source, false);

	return partitions->nparts >= min_partitions ||
		   memchr(partitions->is_leaf, false, partitions->nparts);
}

static bool
find_filter(BloomxKeyedQuery *keyed, Relation source, List *conjuncts)
{
	foreach_oid (filter, bloomx_filters_fed_by(source))
	{
		const BloomxDescription *description = bloomx_describe(filter);

		if (description->mode != BLOOMX_COUNTS_ROWS ||
			description->source != RelationGetRelid(source) || description->key == NULL)
			continue;
		keyed->filter = filter;
		keyed->key_identity = description->key_identity;
		keyed->is_composite =
			linitial(bloomx_fields_of(description->key)) != description->key;
		keyed->values = bloomx_key_values(description->key, keyed->table, conjuncts);
		if (keyed->values != NIL)
			return true;
	}
	return false;
}

/* The statements that a rule makes of one all run under one snapshot. */
static bool
has_rules(const Query *query)
{
	bool found = query->querySource != QSRC_ORIGINAL;

	foreach_node (RangeTblEntry, entry,
				  query->commandType != CMD_SELECT ? query->rtable : NIL)
	{
		Relation relation =
			entry->rtekind == RTE_RELATION ? table_open(entry->relid, NoLock) : NULL;

		if (relation == NULL)
			continue;
		found |= relation->rd_rules &&
				 relation->rd_rules->numLocks > (entry->relkind == RELKIND_VIEW);
		table_close(relation, NoLock);
	}
	return found;
}

static bool
search_table(const Level *level, Index table, Oid relid)
{
	Relation source = table_open(relid, NoLock);
	List *conjuncts =
		source->trigdesc && is_always_joined((Node *) level->query->jointree, table)
			? conditions_of(level)
			: NIL;

	*level->keyed =
		(BloomxKeyedQuery){.query = level->query, .table = table, .source = relid};

	bool found = conjuncts != NIL &&
				 is_worth_pruning(source, table, conjuncts, level->min_partitions) &&
				 find_filter(level->keyed, source, conjuncts);

	table_close(source, NoLock);
	return found;
}

/*
 * Searches the queries in an expression or a WITH clause, which no outer condition
 * restricts.
 */
static bool
search_inside(Node *node, void *context)
{
	const Level *level = context;

	if (node && IsA(node, Query))
		return search_level(&(Level){(Query *) node, .keyed = level->keyed,
									 .min_partitions = level->min_partitions});
	return expression_tree_walker(node, search_inside, context);
}

/* MERGE is left alone, since it also acts on the rows that do not match. */
static bool
search_level(const Level *level)
{
	Query *query = level->query;

	check_stack_depth();
	if (query->commandType == CMD_MERGE || query->commandType == CMD_UTILITY)
		return false;
	foreach_node (RangeTblEntry, entry, query->rtable)
	{
		Index place = foreach_current_index(entry) + 1;

		if (entry->rtekind == RTE_RELATION &&
			entry->relkind == RELKIND_PARTITIONED_TABLE && entry->inh &&
			search_table(level, place, entry->relid))
			return true;
		if (entry->rtekind == RTE_SUBQUERY &&
			search_level(&(Level){entry->subquery, level, place, level->keyed,
								  level->min_partitions}))
			return true;
	}
	return (query->hasSubLinks || query->cteList != NIL) &&
		   query_tree_walker(query, search_inside, unconstify(Level *, level),
							 QTW_IGNORE_RANGE_TABLE);
}

/* Looks at a rewritten statement, whose tables are locked.  It locks no partition. */
bool
bloomx_find_keyed_table(Query *query, int min_partitions, BloomxKeyedQuery *keyed)
{
	if (!search_level(
			&(Level){query, .keyed = keyed, .min_partitions = min_partitions}) ||
		has_rules(query))
		return false;
	foreach_node (Query, level, bloomx_queries_in(query))
		if (level == keyed->query)
			keyed->level = foreach_current_index(level);
	keyed->query = query;
	return true;
}
