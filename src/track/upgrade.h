/*
 * upgrade.h
 *	  The triggers and schemas that releases 1.0 and 1.1 made.
 */
#ifndef BLOOMX_TRACK_UPGRADE_H
#define BLOOMX_TRACK_UPGRADE_H

#include "catalog/pg_trigger.h"

#include "track/tracker.h"

extern Node *bloomx_key_in_column_list(Form_pg_trigger form);
extern bool bloomx_upgrade_if_restored(const BloomxTracker *tracker);

#endif
