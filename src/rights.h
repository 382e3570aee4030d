/*
 * rights.h
 *	  Who may use a table, and under whose identity code and commands run.
 */
#ifndef BLOOMX_RIGHTS_H
#define BLOOMX_RIGHTS_H

#include "utils/acl.h"
#include "utils/rel.h"

typedef struct BloomxCaller
{
	Oid user;
	int security_context;
	int settings_level;
} BloomxCaller;

extern void bloomx_check_owner(Oid relid);
extern void bloomx_check_access(Oid relid, AclMode rights);
extern bool bloomx_is_monitor(void);
extern BloomxCaller bloomx_become_owner(Relation relation);
extern void bloomx_become_caller(BloomxCaller caller);
extern void bloomx_run_ddl(const char *format, ...) pg_attribute_printf(1, 2);
extern char *bloomx_qualified_name(Oid relid);

#endif
