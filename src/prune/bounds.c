/*
 * bounds.c
 *	  A condition that holds for all rows of some partitions, and by which the planner prunes the others.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/partition.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "rewrite/rewriteManip.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/syscache.h"

#include "catalog.h"
#include "compat.h"
#include "prune/prune.h"

/* Each partition that is left tests the bounds of them all. */
#define MAX_PARTITIONS 128

/* The place of a table among the partitions of a locked one, or -1. */
static int
place_in(const PartitionDescData *partitions, Oid child)
{
	for (int place = 0; place < partitions->nparts; place++)
		if (partitions->oids[place] == child)
			return place;
	return -1;
}

/*
 * The built-in operators and functions of these names are known to follow no setting, except
 * through a time zone that they are given.  That a function is immutable does not show it,
 * as quote_ident() does follow one.
 */
static bool
is_fixed_name(const char *name)
{
	static const char *const names[] = {"+",         "-",          "*",
										"/",         "%",          "&",
										">>",        "||",         "=",
										"<>",        "<",          "<=",
										">",         ">=",         "->",
										"->>",       "#>>",        "abs",
										"ceil",      "date",       "date_bin",
										"date_part", "date_trunc", "extract",
										"floor",     "hashint8",   "hashtext",
										"left",      "length",     "lower",
										"md5",       "mod",        "right",
										"round",     "split_part", "substr",
										"substring", "timezone",   "to_timestamp",
										"trunc",     "upper"};

	for (size_t i = 0; i < lengthof(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}

/* The text of some other types follows a setting, although it counts as immutable. */
static bool
has_fixed_text(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == INT2OID || type == INT4OID ||
		   type == INT8OID || type == UUIDOID;
}

/*
 * Does the call name no time zone, or one that is known to be the same in every session?
 * What an abbreviation means follows the settings timezone_abbreviations and TimeZone.
 */
static bool
has_fixed_zone(const FuncExpr *call)
{
	const char *name = get_func_name(call->funcid);
	Node *zone = NULL;

	if (strcmp(name, "timezone") == 0)
		zone = linitial(call->args);
	else if (strcmp(name, "date_trunc") == 0 && list_length(call->args) == 3)
		zone = lthird(call->args);
	if (zone == NULL || exprType(zone) == INTERVALOID)
		return true;
	if (!IsA(zone, Const) || ((Const *) zone)->constisnull)
		return false;

	const char *zone_name = TextDatumGetCString(((Const *) zone)->constvalue);

	return pg_strcasecmp(zone_name, "UTC") == 0 || strchr(zone_name, '/') != NULL;
}

/* Is the node known to give the same value for the same arguments, in every session? */
static bool
is_fixed(Node *node)
{
	const OpExpr *operation = (OpExpr *) node;
	const FuncExpr *call = (FuncExpr *) node;

	switch (nodeTag(node))
	{
		case T_BoolExpr:
		case T_CaseExpr:
		case T_CoalesceExpr:
		case T_CollateExpr:
		case T_Const:
		case T_List:
		case T_NullTest:
		case T_RelabelType:
		case T_Var:
			return true;
		case T_OpExpr:
			return operation->opno < FirstGenbkiObjectId &&
				   is_fixed_name(get_opname(operation->opno));
		case T_FuncExpr:
			return call->funcid < FirstGenbkiObjectId &&
				   (call->funcformat == COERCE_EXPLICIT_CAST ||
					call->funcformat == COERCE_IMPLICIT_CAST ||
					(is_fixed_name(get_func_name(call->funcid)) && has_fixed_zone(call)));
		case T_CoerceViaIO:
			return has_fixed_text(exprType(node)) &&
				   has_fixed_text(exprType((Node *) ((CoerceViaIO *) node)->arg));
		default:
			return false;
	}
}

static bool
may_vary(Node *node, void *context)
{
	return node && (!is_fixed(node) || expression_tree_walker(node, may_vary, context));
}

/* The server's own copy has a user's functions inlined, or replaced by their values. */
static Node *
expressions_as_written(Relation parent)
{
	HeapTuple row =
		SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(RelationGetRelid(parent)));

	return stringToNode(bloomx_column_text(PartitionedRelationId, row,
										   Anum_pg_partitioned_table_partexprs));
}

/*
 * The bounds of a hash prune nothing.  The others are tested on each row, and an unknown
 * function might then need a right, or give another value than when the row was stored.
 */
static bool
has_usable_key(Relation parent)
{
	PartitionKey key = RelationGetPartitionKey(parent);

	return key->strategy != PARTITION_STRATEGY_HASH &&
		   (key->partexprs == NIL || !may_vary(expressions_as_written(parent), NULL));
}

/* The bounds of its partitions would include its own, if it were one itself. */
bool
bloomx_can_prune(Relation source)
{
	return !source->rd_rel->relispartition && has_usable_key(source);
}

/*
 * Has the table bounds of its own that can be added to a query?  Those of a
 * default partition narrow with each new sibling, and can then reject a row that an older
 * snapshot sees.
 */
static bool
has_useful_bounds(Oid parent, Oid child)
{
	Relation relation = table_open(parent, NoLock);
	const PartitionDescData *partitions = RelationGetPartitionDesc(relation, false);
	int place = place_in(partitions, child);
	bool is_useful = place >= 0 && place != partitions->boundinfo->default_index &&
					 has_usable_key(relation);

	table_close(relation, NoLock);
	return is_useful;
}

/*
 * The lowest table on the way to a partition whose bounds are all useful, which may be the
 * source.  It locks the tables from the top down, as the planner is about to.
 */
static Oid
lowest_bounded(Oid source, Oid partition, LOCKMODE lock)
{
	List *path = has_useful_bounds(source, partition)
					 ? list_make2_oid(partition, source)
					 : lcons_oid(partition, get_partition_ancestors(partition));
	Oid lowest = source;
	int step = 0;

	while (step < list_length(path) && list_nth_oid(path, step) != source)
		step++;
	if (step == list_length(path))
		return source;
	while (step-- > 0 && has_useful_bounds(lowest, list_nth_oid(path, step)))
		LockRelationOid(lowest = list_nth_oid(path, step), lock);
	return lowest;
}

/*
 * On the source's columns, which may be in another order.  NULL if the table has just
 * left.
 */
static Node *
bounds_on_source(Relation source, Index table, Oid partition)
{
	Relation relation = try_table_open(partition, NoLock);
	List *bounds = relation ? RelationGetPartitionQual(relation) : NIL;

	if (bounds != NIL)
		bounds = map_partition_varattnos(bounds, 1, source, relation);
	if (relation)
		table_close(relation, NoLock);
	if (table != 1)
		ChangeVarNodes((Node *) bounds, 1, (int) table, 0);
	return bounds != NIL ? (Node *) make_ands_explicit(bounds) : NULL;
}

/*
 * The condition for some partitions of a table of the query, or NULL if it would not
 * prune.  It holds unless the filter's description has been invalidated since it named
 * them.
 */
Node *
bloomx_bounds_of(const Query *query, Index table, List *partitions)
{
	const RangeTblEntry *entry = rt_fetch(table, query->rtable);
	List *bounded = NIL, *alternatives = NIL;

	if (partitions == NIL || entry->relkind != RELKIND_PARTITIONED_TABLE)
		return makeBoolConst(partitions != NIL, false);
	if (list_length(partitions) > MAX_PARTITIONS)
		return NULL;
	foreach_oid (partition, partitions)
	{
		Oid lowest = lowest_bounded(entry->relid, partition, entry->rellockmode);

		if (lowest == entry->relid)
			return NULL;
		bounded = list_append_unique_oid(bounded, lowest);
	}

	Relation source = table_open(entry->relid, NoLock);

	foreach_oid (partition, bloomx_can_prune(source) ? bounded : NIL)
		alternatives = lappend(alternatives, bounds_on_source(source, table, partition));
	table_close(source, NoLock);
	if (alternatives == NIL || list_member_ptr(alternatives, NULL))
		return NULL;
	return list_length(alternatives) == 1 ? linitial(alternatives)
										  : (Node *) make_orclause(alternatives);
}
