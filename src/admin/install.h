/*
 * install.h
 *	  Creating, mending and dropping a tracker's triggers.
 */
#ifndef BLOOMX_ADMIN_INSTALL_H
#define BLOOMX_ADMIN_INSTALL_H

#include "track/tracker.h"

/* Which triggers are made to fire always. */
typedef enum BloomxEnabling
{
	BLOOMX_ENABLE_UNLESS_DISABLED,
	BLOOMX_ENABLE_ALL
} BloomxEnabling;

extern bool bloomx_can_install(Oid extension_schema);
extern BloomxTracker *bloomx_install(const BloomxTracker *definition);
extern void bloomx_install_guard(Oid filter);
extern void bloomx_install_truncate_triggers(Oid table, Oid filter);
extern void bloomx_uninstall(const BloomxTracker *tracker);
extern bool bloomx_is_installed(const BloomxTracker *tracker);
extern BloomxTracker *bloomx_reinstall(const BloomxTracker *tracker);
extern List *bloomx_statement_triggers_of(const BloomxTracker *tracker);
extern void bloomx_enable_trigger(Oid table, const BloomxTrigger *trigger,
								  BloomxEnabling enabling);
extern void bloomx_enable_tracker(Oid table, Oid filter, BloomxEnabling enabling);
extern void bloomx_enable_statement_triggers(Oid table, BloomxEnabling enabling);
extern void bloomx_tie_statement_triggers(const BloomxTracker *tracker);
extern void bloomx_drop_inherited_triggers(Oid table);
extern void bloomx_copy_owner(const BloomxTracker *tracker);

#endif
