/*
 * retype.h
 *	  Keeping a filter through a change to the type of a key column.
 */
#ifndef BLOOMX_ADMIN_RETYPE_H
#define BLOOMX_ADMIN_RETYPE_H

#include "nodes/parsenodes.h"

extern void bloomx_retype_init(void);
extern void bloomx_before_alteration(const AlterTableStmt *statement);
extern void bloomx_after_alteration(const AlterTableStmt *statement);

#endif
