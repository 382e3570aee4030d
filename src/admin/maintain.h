/*
 * maintain.h
 *	  Rebuilding and repairing a tracked filter.
 */
#ifndef BLOOMX_ADMIN_MAINTAIN_H
#define BLOOMX_ADMIN_MAINTAIN_H

#include "fmgr.h"

#include "admin/repair.h"

extern BloomxTracker *bloomx_owned_tracker(Oid filter, LOCKMODE lock);
extern void bloomx_require_key(const BloomxTracker *tracker);
extern BloomxMode bloomx_mode_argument(FunctionCallInfo fcinfo, int argno, double p,
									   BloomxMode otherwise);
extern void bloomx_mend(BloomxTracker *tracker, BloomxMode mode, BloomxRepair kind);

#endif
