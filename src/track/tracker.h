/*
 * tracker.h
 *	  The definition of a tracker: which key of which table goes into which filter.
 *
 * The triggers are its only record.  The README says what each of them is for.
 */
#ifndef BLOOMX_TRACK_TRACKER_H
#define BLOOMX_TRACK_TRACKER_H

#include "nodes/pg_list.h"

#include "table/definition.h"

typedef struct BloomxTrigger
{
	Oid oid;
	char *name;
	int16 type;            /* as in pg_trigger */
	char enabled;          /* the same */
	TransactionId version; /* the writer of its catalog row, unchanged by freezing */
} BloomxTrigger;

/* The places of a tracker's triggers in its array.  The row triggers lead. */
enum
{
	BLOOMX_ON_INSERT,
	BLOOMX_ON_UPDATE,
	BLOOMX_ON_DELETE,
	BLOOMX_ON_TRUNCATE,
	BLOOMX_BEFORE_TRUNCATE,
	BLOOMX_EVENTS,
	BLOOMX_ROW_EVENTS = BLOOMX_ON_TRUNCATE
};

/* The triggers for one filter on one table, which is the source or a partition. */
typedef struct BloomxTracker
{
	Oid table;
	Oid filter;
	BloomxMode mode;
	bool is_inherited;
	bool lists_columns; /* as release 1.0 did; see upgrade.c */
	double p;
	Node *key;          /* on the table's columns; NULL if a needed trigger is gone */
	uint64 key_version; /* when this was read */
	bool has_rival;     /* a second trigger for one event names the filter */
	BloomxTrigger *triggers[BLOOMX_EVENTS]; /* each NULL if there is none */
} BloomxTracker;

extern List *bloomx_trackers_on(Oid table);
extern BloomxTracker *bloomx_tracker_for(Oid table, Oid filter);
extern List *bloomx_statement_triggers(Oid table);
extern BloomxTrigger *bloomx_guard_of(Oid filter);
extern List *bloomx_all_trackers(void);
extern bool bloomx_is_owners_tracker(const BloomxTracker *tracker);
extern Oid bloomx_source_of(Oid filter);
extern BloomxTracker *bloomx_source_tracker(Oid filter);
extern bool bloomx_always_fires(const BloomxTrigger *trigger);
extern bool bloomx_tracker_fires(const BloomxTracker *tracker);
extern bool bloomx_tracker_is_complete(const BloomxTracker *tracker);

#endif
