/*
 * calls.c
 *	  Recognizing calls of bloomx's functions in expressions.
 *
 * The functions have no fixed OIDs and may be in any schema, so they are known by
 * their C symbols.  Only a superuser can declare a function with one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "plan/calls.h"

/* Is this the SQL function, of any key type, that the C symbol implements? */
bool
bloomx_function_is(Oid function, const char *symbol)
{
	if (function < FirstNormalObjectId)
		return false;

	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	bool matches = false;

	if (!HeapTupleIsValid(tuple))
		return false;
	if (((Form_pg_proc) GETSTRUCT(tuple))->prolang == ClanguageId)
	{
		text *source = DatumGetTextPP(
			SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &(bool){false}));

		matches = VARSIZE_ANY_EXHDR(source) == strlen(symbol) &&
				  memcmp(VARDATA_ANY(source), symbol, strlen(symbol)) == 0;
	}
	ReleaseSysCache(tuple);
	return matches;
}

static bool
find_claim(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncExpr) &&
		(bloomx_function_is(((FuncExpr *) node)->funcid, "bloomx_sql_remember") ||
		 bloomx_function_is(((FuncExpr *) node)->funcid, "bloomx_sql_forget")))
		return true;
	return expression_tree_walker(node, find_claim, context);
}

/* Does the expression, outside its subqueries, change a filter table for one key? */
bool
bloomx_contains_claim(Node *expression)
{
	return find_claim(expression, NULL);
}
