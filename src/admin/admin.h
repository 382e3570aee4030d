/*
 * admin.h
 *	  Creating trackers, and filling their filters.
 */
#ifndef BLOOMX_ADMIN_ADMIN_H
#define BLOOMX_ADMIN_ADMIN_H

#include "track/tracker.h"

typedef enum BloomxFilling
{
	BLOOMX_REBUILD, /* the filter gets just the source's keys, and is sized for them */
	BLOOMX_REPAIR,  /* the same, but with keep_deleted it also keeps those that it has */
	BLOOMX_RESTART  /* after TRUNCATE: a rebuild that keeps the size, and no stamp */
} BloomxFilling;

/* Which triggers are made to fire always. */
typedef enum BloomxEnabling
{
	BLOOMX_ENABLE_IF_ENABLED, /* as by a plain ENABLE TRIGGER */
	BLOOMX_ENABLE_ALL
} BloomxEnabling;

/* parse.c */
extern List *bloomx_parse_fields(Relation source, const char *text);

/* install.c */
extern BloomxTracker *bloomx_install(const BloomxTracker *definition);
extern void bloomx_install_guard(Oid filter);
extern void bloomx_install_truncate_triggers(Oid table, Oid filter);
extern void bloomx_uninstall(const BloomxTracker *tracker);
extern bool bloomx_is_installed(const BloomxTracker *tracker);
extern List *bloomx_statement_triggers_of(const BloomxTracker *tracker);
extern void bloomx_enable_trigger(Oid table, const BloomxTrigger *trigger,
								  BloomxEnabling enabling);
extern void bloomx_enable_tracker(Oid table, Oid filter, BloomxEnabling enabling);
extern void bloomx_tie_statement_triggers(const BloomxTracker *tracker);
extern void bloomx_drop_inherited_triggers(Oid table);
extern void bloomx_copy_owner(const BloomxTracker *tracker);
extern void bloomx_copy_persistence(const BloomxTracker *tracker);

/* read_source.c */
extern BloomxLayout bloomx_tracked_layout(const BloomxTracker *tracker, uint64 keys);
extern void bloomx_read_table(const BloomxTracker *tracker, Snapshot snapshot,
							  uint64 seed, BloomxKeySink sink, void *arg);
extern void bloomx_require_distinct_keys(const BloomxTracker *source);
extern void bloomx_read_source(const BloomxTracker *source, BloomxFilling kind);
extern void bloomx_stamp_all(const BloomxTracker *source, BloomxStampState state);

/* maintain.c */
extern BloomxTracker *bloomx_owned_tracker(Oid filter, LOCKMODE lock);
extern void bloomx_require_key(const BloomxTracker *tracker);
extern BloomxMode bloomx_mode_argument(FunctionCallInfo fcinfo, int argno, double p,
									   BloomxMode otherwise);
extern void bloomx_make_current(BloomxTracker *tracker, BloomxMode mode,
								BloomxFilling kind);

#endif
