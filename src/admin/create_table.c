/*
 * create_table.c
 *	  bloom_create_table.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "admin/admin.h"

PG_FUNCTION_INFO_V1(bloomx_sql_create_table);
Datum
bloomx_sql_create_table(PG_FUNCTION_ARGS)
{
	bloomx_require_argument(fcinfo, 0, "name");
	bloomx_require_argument(fcinfo, 2, "p");
	bloomx_require_argument(fcinfo, 3, "if_not_exists");
	if (PG_ARGISNULL(1) && PG_GETARG_FLOAT8(2) != 0)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("n must be given when p is %s",
					   bloomx_format_p(PG_GETARG_FLOAT8(2))),
				errhint("Give the expected number of keys, or leave p at 0."));

	BloomxLayout layout = bloomx_plan_layout(PG_ARGISNULL(1) ? 1 : PG_GETARG_FLOAT8(1),
											 PG_GETARG_FLOAT8(2));
	RangeVar *name =
		makeRangeVarFromNameList(textToQualifiedNameList(PG_GETARG_TEXT_PP(0)));
	Oid relid;
	Oid schema = RangeVarGetAndCheckCreationNamespace(name, NoLock, &relid);

	if (OidIsValid(relid) && PG_GETARG_BOOL(3))
	{
		BloomxTable table;

		bloomx_table_open(&table, relid, AccessShareLock, NULL);
		bloomx_table_close(&table);
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("filter table \"%s\" already exists, skipping", name->relname));
		PG_RETURN_OID(relid);
	}
	relid = bloomx_create_relation(get_func_namespace(fcinfo->flinfo->fn_oid), schema,
								   name->relname, false, &layout);
	bloomx_install_guard(relid);
	PG_RETURN_OID(relid);
}
