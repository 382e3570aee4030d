/*
 * keyed_query.c
 *	  Finding a table of a query whose rows must all have one of a few tracked keys.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "partitioning/partdesc.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/typcache.h"

#include "prune/prune.h"
#include "xact/handle.h"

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

/*
 * Is it made of constants and parameters, by steps that run no query and no user's
 * volatile code?
 */
static bool
varies(Node *node, void *context)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN;
		case T_ArrayCoerceExpr:
			return varies((Node *) ((ArrayCoerceExpr *) node)->arg, context);
		case T_ArrayExpr:
		case T_CoalesceExpr:
		case T_CoerceToDomain:
		case T_CoerceViaIO:
		case T_Const:
		case T_FuncExpr:
		case T_List:
		case T_OpExpr:
		case T_RelabelType:
			return expression_tree_walker(node, varies, context);
		default:
			return true;
	}
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* Do equal values of the two base types give the same key? */
static bool
hash_alike(Oid a, Oid b)
{
	return a == b || (is_integer(a) && is_integer(b)) ||
		   (a == VARCHAROID && b == TEXTOID);
}

/* The expression for the values that a condition allows a field, or NULL. */
static Node *
values_in(Node *condition, Node *field)
{
	bool is_list =
		IsA(condition, ScalarArrayOpExpr) && ((ScalarArrayOpExpr *) condition)->useOr;

	if (!is_list &&
		!(IsA(condition, OpExpr) && list_length(((OpExpr *) condition)->args) == 2))
		return NULL;

	List *sides =
		is_list ? ((ScalarArrayOpExpr *) condition)->args : ((OpExpr *) condition)->args;
	Oid operator= is_list ? ((ScalarArrayOpExpr *) condition)->opno
						  : ((OpExpr *) condition)->opno;
	Node *value = bloomx_is_field(linitial(sides), field)              ? lsecond(sides)
				  : !is_list && bloomx_is_field(lsecond(sides), field) ? linitial(sides)
																	   : NULL;

	if (value == NULL || varies(value, NULL) || contain_volatile_functions(value))
		return NULL;

	Oid type = getBaseType(exprType(field)), collation = exprInputCollation(condition);
	Oid value_type =
		getBaseType(is_list ? get_base_element_type(exprType(value)) : exprType(value));
	Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	return hash_alike(type, value_type) &&
				   get_op_opfamily_strategy(operator, family) == BTEqualStrategyNumber &&
				   (!OidIsValid(collation) || get_collation_isdeterministic(collation))
			   ? value
			   : NULL;
}

/* NIL unless the conditions give every field of the key. */
static List *
values_for(Node *key, Index table, List *conjuncts)
{
	List *values = NIL;

	key = copyObjectImpl(key);
	ChangeVarNodes(key, 1, (int) table, 0);
	foreach_ptr (Node, field, bloomx_fields_of(key))
	{
		Node *value = NULL;

		for (int i = 0; value == NULL && i < list_length(conjuncts); i++)
			value = values_in(list_nth(conjuncts, i), field);
		if (value == NULL)
			return NIL;
		values = lappend(values, value);
	}
	return values;
}

/* The planner prunes a query that names the partition key, and no bound of a hash does. */
static bool
is_worth_pruning(Relation source, Index table, List *conjuncts, int min_partitions)
{
	Bitmapset *columns = NULL;

	if (RelationGetPartitionKey(source)->strategy == PARTITION_STRATEGY_HASH)
		return false;
	foreach_ptr (Node, condition, conjuncts)
		if (!checkExprHasSubLink(condition))
			pull_varattnos(condition, table, &columns);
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
		keyed->is_composite =
			linitial(bloomx_fields_of(description->key)) != description->key;
		keyed->values = values_for(description->key, keyed->table, conjuncts);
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

/* Looks at a rewritten query, whose tables are locked.  It locks no partition. */
bool
bloomx_find_keyed_table(Query *query, int min_partitions, BloomxKeyedQuery *keyed)
{
	if ((query->commandType != CMD_SELECT && query->commandType != CMD_UPDATE &&
		 query->commandType != CMD_DELETE) ||
		query->hasModifyingCTE || query->jointree->quals == NULL)
		return false;
	foreach_node (RangeTblEntry, entry, query->rtable)
	{
		*keyed =
			(BloomxKeyedQuery){.query = query, .table = foreach_current_index(entry) + 1};
		if (entry->rtekind != RTE_RELATION ||
			entry->relkind != RELKIND_PARTITIONED_TABLE || !entry->inh ||
			!is_always_joined((Node *) query->jointree, keyed->table))
			continue;

		Relation source = table_open(entry->relid, NoLock);
		List *conjuncts =
			source->trigdesc ? add_conjuncts(NIL, query->jointree->quals) : NIL;
		bool found = conjuncts != NIL &&
					 is_worth_pruning(source, keyed->table, conjuncts, min_partitions) &&
					 find_filter(keyed, source, conjuncts);

		table_close(source, NoLock);
		if (found)
			return !has_rules(query);
	}
	return false;
}
