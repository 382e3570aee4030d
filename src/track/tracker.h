/*
 * tracker.h
 *	  The definition of a tracker: which key of which table goes into which filter.
 *
 * The triggers are its only record.  The README says what each of them is for.
 */
#ifndef BLOOMX_TRACK_TRACKER_H
#define BLOOMX_TRACK_TRACKER_H

#include "nodes/pg_list.h"

#include "storage/table.h"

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
	bool holds_rows;  /* since the table is not partitioned */
	bool is_unlogged; /* and so loses them in a crash */
	bool fires;       /* so that every change to a row now reaches the filter */
	bool is_complete; /* and so would a TRUNCATE, if the filter counts rows */
	uint64 version;   /* changes with whatever could let a row past, or change its key */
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
extern void bloomx_check_only_source(const BloomxTracker *tracker);
extern BloomxTracker *bloomx_source_tracker(Oid filter);
extern bool bloomx_always_fires(const BloomxTrigger *trigger);
extern char *bloomx_describe_missing_trigger(Oid table);

#endif
