/*
 * catalog.h
 *	  Lookups in the catalog that the server has no function for.  None locks a table.
 */
#ifndef BLOOMX_CATALOG_H
#define BLOOMX_CATALOG_H

#include "access/attnum.h"
#include "access/htup_details.h"
#include "nodes/pg_list.h"
#include "utils/snapshot.h"

extern List *bloomx_catalog_rows(Oid catalog, Oid index, AttrNumber column, Oid value,
								 Snapshot snapshot);
extern bool bloomx_table_exists(Oid relid);
extern char bloomx_persistence_of(Oid relid);
extern Oid bloomx_owner_of(Oid relid);
extern bool bloomx_is_changed_by_us(int cache, Oid object);
extern char *bloomx_symbol_of(Oid function);
extern bool bloomx_function_is(Oid function, const char *symbol);
extern Oid bloomx_find_function(Oid schema, const char *name, const char *symbol,
								const Oid *types, int count);
extern void bloomx_report_old_extension(void) __attribute__((noreturn));

#endif
