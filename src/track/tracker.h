/*
 * tracker.h
 *	  The definition of a tracker: which key of which table goes into which filter.
 *
 * The source's triggers are its only record.  They follow renames, are dumped with the
 * source, are copied to its partitions, and go when it, a key column or the filter does:
 *
 * - Two row triggers, for INSERT and UPDATE, name the filter in FROM and have p as their
 *   argument.  Their WHEN clause gives the key to bloom_track_key(), which records it
 *   and returns false.  That clause runs as soon as the row is stored, so no trigger of
 *   the user's can see the row without its key, and no event has to be queued.
 * - A statement trigger answers TRUNCATE.
 * - A guard on the filter keeps SQL from writing rows into it.
 *
 * Release 1.0 made row triggers that list the key's columns and do fire.  Those work
 * too, and are replaced when the extension is updated or they are restored.
 */
#ifndef BLOOMX_TRACK_TRACKER_H
#define BLOOMX_TRACK_TRACKER_H

#include "nodes/pg_list.h"

typedef enum BloomxRole
{
	BLOOMX_ON_INSERT,
	BLOOMX_ON_UPDATE,
	BLOOMX_ON_TRUNCATE,
	BLOOMX_ON_FILTER,
	BLOOMX_ON_BEGIN /* release 1.0's fourth trigger, which does nothing now */
} BloomxRole;

typedef struct BloomxTrigger
{
	BloomxRole role;
	Oid oid;
	char *name;
	char enabled;          /* as in pg_trigger */
	TransactionId xmin;    /* of its catalog row */
	TransactionId version; /* the same, but unchanged by freezing */
} BloomxTrigger;

/* The row triggers for one filter on one table, which is the source or a partition. */
typedef struct BloomxTracker
{
	Oid table;
	Oid filter;
	bool is_inherited;
	bool lists_columns; /* as release 1.0 did */
	double p;
	Node *key;      /* on the table's columns; NULL if a needed trigger is gone */
	uint64 meaning; /* of the key, when this was read; see meaning.c */
	bool has_rival; /* a second trigger for one event names the filter */
	BloomxTrigger *on_insert; /* either is NULL if it has been dropped */
	BloomxTrigger *on_update;
} BloomxTracker;

extern List *bloomx_trackers_on(Oid table);
extern BloomxTracker *bloomx_tracker_for(Oid table, Oid filter);
extern List *bloomx_helper_triggers(Oid table);
extern List *bloomx_all_trackers(void);
extern bool bloomx_is_owners_tracker(const BloomxTracker *tracker);
extern Oid bloomx_source_of(Oid filter);
extern BloomxTracker *bloomx_source_tracker(Oid filter);
extern bool bloomx_tracker_fires(const BloomxTracker *tracker);

#endif
