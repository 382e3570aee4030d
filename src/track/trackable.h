/*
 * trackable.h
 *	  Refusing tables whose rows can come or go without a trigger firing.
 */
#ifndef BLOOMX_TRACK_TRACKABLE_H
#define BLOOMX_TRACK_TRACKABLE_H

#include "track/tracker.h"

extern bool bloomx_is_hypertable(Oid source);
extern bool bloomx_outlasts_table(const BloomxTracker *tracker);
extern void bloomx_check_persistence(const BloomxTracker *tracker);
extern void bloomx_note_emptied_on_commit(Oid table);
extern void bloomx_check_no_heirs(Oid source);
extern void bloomx_check_trackable(Oid source);

#endif
