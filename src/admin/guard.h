/*
 * guard.h
 *	  Keeping SQL from changing what bloomx relies on.
 */
#ifndef BLOOMX_ADMIN_GUARD_H
#define BLOOMX_ADMIN_GUARD_H

#include "nodes/parsenodes.h"

extern void bloomx_check_still_filter(Oid table);
extern void bloomx_check_command(const Node *statement);
extern void bloomx_restore_grants(Oid extension_schema);

#endif
