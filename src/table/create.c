/*
 * create.c
 *	  Creating filter tables.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "table/create.h"
#include "table/load.h"
#include "table/rows.h"
#include "value/errors.h"

/* Runs with the caller's rights, but not under the caller's search path. */
void
bloomx_run_ddl(const char *command)
{
	int level = NewGUCNestLevel();

	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
	AtEOXact_GUC(true, level);
}

char *
bloomx_qualified_name(Oid relid)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
									  get_rel_name(relid));
}

/*
 * Creates the table, without rows.  The fill factor leaves log rows room to grow
 * in place.  Statistics are of no use, and ANALYZE would hold up pruning.
 */
Oid
bloomx_create_relation(Oid extension_schema, Oid schema, const char *name,
					   bool is_unlogged)
{
	bloomx_run_ddl(
		psprintf("CREATE %s TABLE %s (" BLOOMX_TABLE_COLUMNS ") USING heap "
				 "WITH (fillfactor = 90, autovacuum_analyze_threshold = 2000000000)",
				 is_unlogged ? "UNLOGGED" : "",
				 quote_qualified_identifier(get_namespace_name(schema), name),
				 quote_identifier(get_namespace_name(extension_schema))));
	return get_relname_relid(name, schema);
}

PG_FUNCTION_INFO_V1(bloomx_sql_create_table);
Datum
bloomx_sql_create_table(PG_FUNCTION_ARGS)
{
	static const char *const arguments[] = {"name", "n", "p", "if_not_exists"};

	for (int i = 0; i < (int) lengthof(arguments); i++)
		bloomx_require_argument(fcinfo, i, arguments[i]);

	BloomxLayout layout = bloomx_plan_layout(PG_GETARG_FLOAT8(1), PG_GETARG_FLOAT8(2));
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
								   name->relname, false);
	bloomx_reset_table(relid, &layout, false);
	PG_RETURN_OID(relid);
}
