/*
 * skip.c
 *	  Making INSERT ... ON CONFLICT DO NOTHING skip the keys that a unique filter has.
 *
 * The node BloomProbe goes just below ModifyTable, where defaults and casts have been
 * applied, and takes the key from the row.  A row that passes is still checked by the
 * trigger, so a duplicate can never get in.  The danger is a row that is skipped for a key
 * that is not its final one, so nothing is skipped where a trigger could change that.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "plan/batch.h"
#include "xact/handle.h"

/* Does each expression of one list stand for one of the other, and the other way round? */
static bool
are_same_fields(List *some, List *others)
{
	for (int turn = 0; turn < 2; turn++)
		foreach_ptr (Node, field, turn == 0 ? some : others)
		{
			bool found = false;

			foreach_ptr (Node, other, turn == 0 ? others : some)
				found |= bloomx_is_field(field, other);
			if (!found)
				return false;
		}
	return true;
}

/* Puts expressions on a table into the form that the planner has given those of the query. */
static List *
in_query(PlannerInfo *root, List *expressions)
{
	expressions = (List *) eval_const_expressions(root, copyObjectImpl(expressions));
	ChangeVarNodes((Node *) expressions, 1, root->parse->resultRelation, 0);
	return expressions;
}

/*
 * The columns and expressions of the conflict target.  NIL unless they are no more than
 * that.
 */
static List *
target_fields(const OnConflictExpr *conflict)
{
	List *fields = NIL;

	foreach_node (InferenceElem, element, conflict->arbiterElems)
	{
		if (OidIsValid(element->infercollid) || OidIsValid(element->inferopclass))
			return NIL;
		fields = lappend(fields, element->expr);
	}
	return fields;
}

static bool
index_matches(PlannerInfo *root, Relation index, List *target)
{
	List *fields = list_copy(RelationGetIndexExpressions(index));

	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
		if (index->rd_index->indkey.values[i] != InvalidAttrNumber)
			fields =
				lappend(fields, bloomx_column_field(index->rd_index->indrelid,
													index->rd_index->indkey.values[i]));
	return index->rd_index->indisunique && index->rd_index->indisvalid &&
		   are_same_fields(in_query(root, fields), target) &&
		   predicate_implied_by(in_query(root, RelationGetIndexPredicate(index)),
								(List *) root->parse->onConflict->arbiterWhere, false);
}

/* Would the server find an index of its own for the conflict target? */
static bool
has_matching_index(PlannerInfo *root, Relation table, List *target)
{
	bool found = false;

	foreach_oid (index_id, RelationGetIndexList(table))
	{
		Relation index = index_open(index_id, RowExclusiveLock);

		found |= index_matches(root, index, target);
		index_close(index, NoLock);
	}
	return found;
}

/*
 * Generated columns are still null in the row.  Each is replaced by its expression, cast
 * explicitly to the column's own type and collation.
 */
static Node *
compute_generated(Node *node, void *table)
{
	const Var *column = (Var *) node;

	if (node && IsA(node, Var) &&
		TupleDescAttr(RelationGetDescr((Relation) table), column->varattno - 1)
			->attgenerated)
		return (Node *) makeRelabelType((Expr *) build_column_default(table,
																	  column->varattno),
										column->vartype, column->vartypmod,
										column->varcollid, COERCE_EXPLICIT_CAST);
	return expression_tree_mutator(node, compute_generated, table);
}

/* The filter's key on the columns of a table that feeds it, or NULL unless it is unique. */
static Node *
unique_key(Oid filter, Relation table)
{
	const BloomxDescription *description = bloomx_describe(filter);

	if (!description->is_unique)
		return NULL;
	if (description->source == RelationGetRelid(table))
		return copyObjectImpl(description->key);

	const BloomxTracker *tracker = bloomx_tracker_for(RelationGetRelid(table), filter);

	return tracker ? tracker->key : NULL;
}

/* Could it make a difference that a row is worked out before the earlier ones are stored? */
static bool
depends_on_order(const PlannerInfo *root)
{
	foreach_ptr (const PlannerInfo, subquery, root->glob->subroots)
		if (contain_volatile_functions_not_nextval((Node *) subquery->parse))
			return true;
	return contain_volatile_functions_not_nextval((Node *) root->parse);
}

/* The triggers of partitions are looked at when the statement runs. */
static bool
may_change_key(Relation table)
{
	return table->trigdesc->trig_insert_before_row &&
		   table->rd_rel->relkind == RELKIND_RELATION;
}

/*
 * Call when the node starts.  Our locks keep others out, but the client can run commands
 * between Bind and Execute.
 */
void
bloomx_check_may_skip(Oid relid, Oid filter, uint32 key_identity)
{
	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return;

	Relation table = table_open(relid, NoLock);
	const BloomxDescription *description =
		list_member_oid(bloomx_filters_fed_by(table), filter) ? bloomx_describe(filter)
															  : NULL;

	if (description == NULL || !description->is_unique ||
		description->key_identity != key_identity || may_change_key(table))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the unique key of \"%s\" has changed since the statement was bound",
					   RelationGetRelationName(table)),
				errhint("Bind the statement again."));
	table_close(table, NoLock);
}

/*
 * Each row must be stored before the next one claims its key.  So of the nodes for several
 * filters, only the lowest reads ahead.
 */
static void
add_node(PlannerInfo *root, RelOptInfo *final, Relation table, Oid filter, Node *key,
		 bool is_lowest)
{
	if (may_change_key(table))
		return;
	key = linitial(in_query(root, list_make1(compute_generated(key, table))));

	/* A generated column may use tableoid, which the row does not have yet. */
	foreach_node (Var, column, pull_var_clause(key, 0))
		if (column->varattno <= 0)
			return;
	foreach_node (ModifyTablePath, path, final->pathlist)
		path->subpath = bloomx_skip_path(root, path->subpath, filter, key,
										 is_lowest && !depends_on_order(root));
}

/* Without the whole clause, conflicts on the table's own indexes stay errors. */
static void
remove_clause(PlannerInfo *root, RelOptInfo *final, Oid filter)
{
	if (root->parse->onConflict->action != ONCONFLICT_NOTHING)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("only ON CONFLICT DO NOTHING is supported for the key of unique filter \"%s\"",
					   get_rel_name(filter)),
				errdetail("The row with that key may be in another partition."),
				errhint(
					"Insert with DO NOTHING, and run UPDATE if no row was inserted."));
	root->parse->onConflict = NULL;
	foreach_node (ModifyTablePath, path, final->pathlist)
		path->onconflict = NULL;
}

/* Call for each query once it has its final paths. */
void
bloomx_skip_taken_keys(PlannerInfo *root, RelOptInfo *final)
{
	const OnConflictExpr *conflict = root->parse->onConflict;

	if (conflict == NULL || !bloomx_is_preloaded || OidIsValid(conflict->constraint))
		return;

	Relation table =
		table_open(rt_fetch(root->parse->resultRelation, root->parse->rtable)->relid,
				   NoLock);
	List *target = target_fields(conflict);
	int nodes = 0;

	foreach_oid (filter, bloomx_filters_fed_by(table))
	{
		Node *key = unique_key(filter, table);

		/* bloom_unique() can take a tracked filter over without changing its source. */
		root->glob->relationOids = lappend_oid(root->glob->relationOids, filter);
		if (key && conflict->arbiterElems == NIL)
			add_node(root, final, table, filter, key, nodes++ == 0);
		else if (key && are_same_fields(in_query(root, bloomx_fields_of(key)), target))
		{
			bool has_index = has_matching_index(root, table, target);

			if (!has_index)
				remove_clause(root, final, filter);

			/* The index of one partition does not know the keys of the others. */
			if (!has_index ||
				(conflict->action == ONCONFLICT_NOTHING &&
				 bloomx_describe(filter)->source != RelationGetRelid(table)))
				add_node(root, final, table, filter, key, true);
			break;
		}
	}
	table_close(table, NoLock);
}
