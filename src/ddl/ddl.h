/*
 * ddl.h
 *	  Following, or refusing, the commands that change a tracked table or a filter table.
 */
#ifndef BLOOMX_DDL_DDL_H
#define BLOOMX_DDL_DDL_H

#include "commands/trigger.h"

#include "admin/admin.h"

/* catch_up.c */
extern void bloomx_read_partitions(Oid filter, List *trackers);
extern void bloomx_catch_up(Oid table, Oid filter, bool is_attached);
extern void bloomx_release_partition(Oid table, Oid filter);

/* guard.c */
extern TriggerData *bloomx_trigger_data(FunctionCallInfo fcinfo, int level, int timing);
extern void bloomx_check_still_filter(Oid table);
extern void bloomx_check_command(const Node *statement);
extern void bloomx_warn_of_revocation(Oid extension_schema);

/* retype.c */
extern void bloomx_before_retyping(const AlterTableStmt *statement);
extern void bloomx_after_retyping(const AlterTableStmt *statement);
extern void bloomx_check_nothing_suspended(void);
extern void bloomx_retype_roll_back(SubTransactionId aborted);

/* upgrade.c */
extern bool bloomx_upgrade_if_restored(const BloomxTracker *tracker);

#endif
