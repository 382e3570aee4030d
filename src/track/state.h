/*
 * state.h
 *	  Whether a tracked filter is right, and which of its partitions are live.
 */
#ifndef BLOOMX_TRACK_STATE_H
#define BLOOMX_TRACK_STATE_H

#include "table/view.h"

extern void bloomx_invalidate_states(Oid relid);
extern void bloomx_lock_source(Oid filter);
extern BloomxMode bloomx_mode_of(Oid filter);
extern Oid bloomx_tracked_source(Oid filter);
extern void bloomx_report_stale(Oid filter, const char *reason) __attribute__((noreturn));
extern char *bloomx_why_stale(Oid filter);
extern void bloomx_require_current(Oid filter);
extern bool bloomx_check_current(BloomxView *view, const BloomxTable *filter);
extern BloomxLiveSet *bloomx_live_numbers(Oid filter, List *stamps, List *tables);
extern List *bloomx_tracked_field_types(Oid filter);

#endif
