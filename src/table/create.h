/*
 * create.h
 *	  Creating filter tables.
 */
#ifndef BLOOMX_TABLE_CREATE_H
#define BLOOMX_TABLE_CREATE_H

extern void bloomx_run_ddl(const char *command);
extern char *bloomx_qualified_name(Oid relid);
extern Oid bloomx_create_relation(Oid extension_schema, Oid schema, const char *name,
								  bool is_unlogged);

#endif
