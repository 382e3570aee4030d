/*
 * catalog.h
 *	  What the catalog says, and who may use a table.
 */
#ifndef BLOOMX_CATALOG_H
#define BLOOMX_CATALOG_H

#include "access/attnum.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "fmgr.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

#include "compat.h"
#include "contexts.h"

typedef bool (*BloomxRowTest)(Relation table, TupleTableSlot *row, void *arg);

/* catalog.c */
extern FormData_pg_type bloomx_type_row(Oid type);
extern bool bloomx_any_row(Relation table, Snapshot snapshot, BloomxRowTest test,
						   void *arg);
extern List *bloomx_catalog_rows(Oid catalog, Oid index, AttrNumber column, Oid value,
								 Snapshot snapshot);
extern char *bloomx_column_text(Oid catalog_id, HeapTuple row, AttrNumber column);
extern bool bloomx_table_exists(Oid relid);
extern FormData_pg_class bloomx_class_row(Oid relid);
extern bool bloomx_is_changed_by_us(int cache, Oid object);
extern char *bloomx_symbol_of(Oid function);
extern bool bloomx_function_is(Oid function, const char *symbol);
extern Oid bloomx_find_function(Oid schema, const char *name, const char *symbol,
								const Oid *types, int count);
extern Datum bloomx_row_result(FunctionCallInfo fcinfo, Datum *values, bool *nulls);
extern void bloomx_report_old_extension(void) __attribute__((noreturn));

typedef struct BloomxCaller
{
	Oid user;
	int security_context;
	int settings_level;
} BloomxCaller;

/* rights.c */
extern void bloomx_check_owner(Oid relid);
extern void bloomx_check_access(Oid relid, AclMode rights);
extern bool bloomx_is_monitor(void);
extern BloomxCaller bloomx_become_owner(Relation relation);
extern void bloomx_become_caller(BloomxCaller caller);
extern void bloomx_run_command(const char *command);
extern char *bloomx_qualified_name(Oid relid);

#define bloomx_persistence_of(relid) (bloomx_class_row(relid).relpersistence)
#define bloomx_owner_of(relid) (bloomx_class_row(relid).relowner)
#define bloomx_set_for_now(setting, value)                                               \
	set_config_option(setting, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, \
					  0, false)
#define bloomx_run_ddl(...) bloomx_run_command(psprintf(__VA_ARGS__))

#endif
