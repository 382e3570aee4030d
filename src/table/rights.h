/*
 * rights.h
 *	  Running code, and commands, under the right identity.
 */
#ifndef BLOOMX_TABLE_RIGHTS_H
#define BLOOMX_TABLE_RIGHTS_H

#include "utils/rel.h"

typedef struct BloomxCaller
{
	Oid user;
	int security_context;
	int settings_level;
} BloomxCaller;

extern BloomxCaller bloomx_become_owner(Relation relation);
extern void bloomx_become_caller(BloomxCaller caller);
extern void bloomx_run_ddl(const char *format, ...) pg_attribute_printf(1, 2);
extern char *bloomx_qualified_name(Oid relid);

#endif
