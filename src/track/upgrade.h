/*
 * upgrade.h
 *	  Bringing the tables and triggers of release 1.0 up to date.
 */
#ifndef BLOOMX_TRACK_UPGRADE_H
#define BLOOMX_TRACK_UPGRADE_H

#include "track/tracker.h"

extern void bloomx_upgrade_tracker(const BloomxTracker *tracker);

#endif
