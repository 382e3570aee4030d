/*
 * state.h
 *	  Whether a tracked filter has every key of its source.
 */
#ifndef BLOOMX_TRACK_STATE_H
#define BLOOMX_TRACK_STATE_H

#include "table/relation.h"
#include "utils/snapshot.h"

extern void bloomx_state_init(void);
extern char *bloomx_why_stale(const BloomxTable *filter);
extern bool bloomx_is_stale(Oid filter);
extern bool bloomx_check_current(const BloomxTable *filter, Snapshot snapshot);
extern bool bloomx_is_tracked(Oid filter);
extern List *bloomx_tracked_field_types(Oid filter);

#endif
