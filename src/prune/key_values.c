/*
 * key_values.c
 *	  Reading from a query's conditions which values they allow each field of a key.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "prune/prune.h"
#include "track/tracker.h"

/* Is it made of more than constants and parameters, or by steps that run a query? */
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

	/*
	 * The executor works the value out again, and a stable function might then give
	 * another.
	 */
	if (value == NULL || varies(value, NULL) || contain_mutable_functions(value))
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

/* For BloomxKeyedQuery.values.  NIL unless the conditions give every field of the key. */
List *
bloomx_key_values(Node *key, Index table, List *conjuncts)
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
