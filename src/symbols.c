/*
 * symbols.c
 *	  Recognizing bloomx's SQL functions.
 *
 * The functions have no fixed OIDs and may be in any schema, so they are known by
 * their C symbols.  Only a superuser can declare a function with one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "symbols.h"

/* The symbol of a function in C that is not built in, or NULL. */
char *
bloomx_symbol_of(Oid function)
{
	HeapTuple tuple = function >= FirstNormalObjectId
						  ? SearchSysCache1(PROCOID, ObjectIdGetDatum(function))
						  : NULL;
	char *symbol = NULL;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	if (((Form_pg_proc) GETSTRUCT(tuple))->prolang == ClanguageId)
		symbol = TextDatumGetCString(
			SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &(bool){false}));
	ReleaseSysCache(tuple);
	return symbol;
}

/* Is this the SQL function, of any key type, that the C symbol implements? */
bool
bloomx_function_is(Oid function, const char *symbol)
{
	const char *own = bloomx_symbol_of(function);

	return own && strcmp(own, symbol) == 0;
}

/* The OID of bloomx's function with that name and those arguments, or InvalidOid. */
Oid
bloomx_find_function(Oid schema, const char *name, const char *symbol, const Oid *types,
					 int count)
{
	Oid function =
		GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						PointerGetDatum(buildoidvector(types, count)),
						ObjectIdGetDatum(schema));

	return bloomx_function_is(function, symbol) ? function : InvalidOid;
}
