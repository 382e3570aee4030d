/*
 * upgrade.h
 *	  The triggers and schemas that releases 1.0 and 1.1 made.
 */
#ifndef BLOOMX_ADMIN_UPGRADE_H
#define BLOOMX_ADMIN_UPGRADE_H

#include "track/tracker.h"

extern bool bloomx_upgrade_if_restored(const BloomxTracker *tracker);

#endif
