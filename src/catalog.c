/*
 * catalog.c
 *	  Lookups in the catalog that the server has no function for.  None locks a table.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog.h"
#include "statement.h"

/* Copies of the rows with that OID in that column.  Index and snapshot are optional. */
List *
bloomx_catalog_rows(Oid catalog, Oid index, AttrNumber column, Oid value,
					Snapshot snapshot)
{
	Relation relation = table_open(catalog, AccessShareLock);
	List *rows = NIL;
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));

	SysScanDesc scan =
		systable_beginscan(relation, index, OidIsValid(index), snapshot, 1, &key);

	for (HeapTuple row; (row = systable_getnext(scan)) != NULL;)
		rows = lappend(rows, heap_copytuple(row));
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
	return rows;
}

/*
 * Is the table there, for a caller who has seen its creator's commit?  The cache learns
 * of a commit only afterwards, so a miss is checked in the catalog.
 */
bool
bloomx_table_exists(Oid relid)
{
	if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		return true;
	InvalidateCatalogSnapshot();
	return bloomx_catalog_rows(RelationRelationId, ClassOidIndexId, Anum_pg_class_oid,
							   relid, NULL) != NIL;
}

/* The fixed part of a table's row, or all zeroes if it has just been dropped. */
FormData_pg_class
bloomx_class_row(Oid relid)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	FormData_pg_class form = {0};

	if (row)
	{
		memcpy(&form, GETSTRUCT(row), CLASS_TUPLE_SIZE);
		ReleaseSysCache(row);
	}
	return form;
}

/* Has our own transaction written the object's row? */
bool
bloomx_is_changed_by_us(int cache, Oid object)
{
	HeapTuple row = SearchSysCacheCopy1(cache, ObjectIdGetDatum(object));

	return row &&
		   TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data));
}

/*
 * The symbol of a function in C that is not built in, or NULL.  bloomx's functions have
 * no fixed OIDs, and are known by these.  Only a superuser can declare a function with
 * one.
 */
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

/*
 * Is this the SQL function, of any key type, that the C symbol implements?  That must be
 * a literal.
 */
bool
bloomx_function_is(Oid function, const char *symbol)
{
	/* Thousands of partitions have triggers with the same few functions. */
	static struct
	{
		Oid function;
		const char *symbol;
		uint64 invalidations;
	} matches[8];
	uint64 invalidations = bloomx_invalidations;
	int place = (int) (function % lengthof(matches));

	if (matches[place].function == function &&
		matches[place].invalidations == invalidations)
		return strcmp(matches[place].symbol, symbol) == 0;

	const char *own = bloomx_symbol_of(function);

	if (own == NULL || strcmp(own, symbol) != 0)
		return false;
	matches[place].function = function;
	matches[place].symbol = symbol;
	matches[place].invalidations = invalidations;
	return true;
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

void
bloomx_report_old_extension(void)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("extension \"bloomx\" is older than its library"),
			errhint("Run ALTER EXTENSION bloomx UPDATE."));
}

/* The result of a SQL function that returns one row. */
Datum
bloomx_row_result(FunctionCallInfo fcinfo, Datum *values, bool *nulls)
{
	TupleDesc columns;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	return HeapTupleGetDatum(heap_form_tuple(columns, values, nulls));
}

/* The fixed part of the row of a type that exists. */
FormData_pg_type
bloomx_type_row(Oid type)
{
	HeapTuple row = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for type %u", type);

	FormData_pg_type form = *(Form_pg_type) GETSTRUCT(row);

	ReleaseSysCache(row);
	return form;
}

/* Does the snapshot see a row of the table that passes the test, or with NULL any row? */
bool
bloomx_any_row(Relation table, Snapshot snapshot, BloomxRowTest test, void *arg)
{
	TupleTableSlot *row = table_slot_create(table, NULL);
	TableScanDesc scan = bloomx_table_beginscan(table, snapshot);
	bool found = false;

	while (!found && table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		CHECK_FOR_INTERRUPTS();
		found = test == NULL || test(table, row, arg);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	return found;
}

/* A column of variable length as a string, or NULL.  Of arguments it gives the first. */
char *
bloomx_column_text(Oid catalog_id, HeapTuple row, AttrNumber column)
{
	Relation catalog = table_open(catalog_id, AccessShareLock);
	bool is_null;
	Datum value = heap_getattr(row, column, RelationGetDescr(catalog), &is_null);

	table_close(catalog, AccessShareLock);
	return is_null ? NULL : TextDatumGetCString(value);
}
