/*
 * statement_tables.c
 *	  The queries and tables of a whole statement, and what must hold for them before it is pruned.
 */
#include "postgres.h"

#include "access/relation.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "utils/rel.h"

#include "compat.h"
#include "core/block.h"
#include "prune/prune.h"

static bool
add_queries(Node *node, void *queries)
{
	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, add_queries, queries);
	*(List **) queries = lappend(*(List **) queries, node);
	return query_tree_walker((Query *) node, add_queries, queries, 0);
}

/* The statement and then its subqueries, in an order that a copy of it shares. */
List *
bloomx_queries_in(Query *statement)
{
	bool has_subqueries = statement->hasSubLinks || statement->cteList != NIL;
	List *queries = NIL;

	foreach_node (RangeTblEntry, entry, statement->rtable)
		has_subqueries |= entry->rtekind == RTE_SUBQUERY;
	if (!has_subqueries)
		return list_make1(statement);
	add_queries((Node *) statement, &queries);
	return queries;
}

/*
 * The executor checks only the tables that are left in the plan.  A role without rights
 * could otherwise learn from its locks which partition has a key.
 */
bool
bloomx_may_use_tables(Query *statement)
{
	foreach_node (Query, query, bloomx_queries_in(statement))
		foreach_node (RangeTblEntry, entry, query->rtable)
			if (!bloomx_has_rights_for(query, entry))
				return false;
	return true;
}

/*
 * A hash of the columns that the statement's tables have now.  They must be locked, or
 * gone.
 */
uint32
bloomx_hash_of_columns(Query *statement)
{
	uint64 hash = 0;

	foreach_node (Query, query, bloomx_queries_in(statement))
		foreach_node (RangeTblEntry, entry, query->rtable)
		{
			Relation table = entry->rtekind == RTE_RELATION
								 ? try_relation_open(entry->relid, NoLock)
								 : NULL;

			for (int i = 0; table && i < RelationGetNumberOfAttributes(table); i++)
			{
				const FormData_pg_attribute *column =
					TupleDescAttr(RelationGetDescr(table), i);

				hash = bloomx_mix(
					hash + ((uint64) column->atttypmod << 32 | column->atttypid) + 1);
			}
			if (table)
				relation_close(table, NoLock);
		}
	return (uint32) hash;
}
