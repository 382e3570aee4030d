/*
 * tracker.h
 *	  A tracker: which key of which tables goes into which filter, and its stamps there.
 *
 * The triggers are its only record.  The README says what each of them is for.
 */
#ifndef BLOOMX_TRACK_TRACKER_H
#define BLOOMX_TRACK_TRACKER_H

#include "nodes/execnodes.h"

#include "keys/keys.h"
#include "storage/contents.h"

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
	bool is_complete; /* and so would a TRUNCATE */
	uint64 version;   /* changes with whatever could let a row past, or change its key */
	bool lists_columns; /* as release 1.0 did; see upgrade.c */
	double p;
	Node *key;          /* on the table's columns; NULL if a needed trigger is gone */
	uint64 key_version; /* when this was read */
	bool has_rival;     /* a second trigger for one event names the filter */
	bool has_before_trigger; /* for each inserted row, which could change its key */
	uint64
		generation; /* of the generated columns in the key, equal in tables that agree on it */
	BloomxTrigger *triggers[BLOOMX_EVENTS]; /* each NULL if there is none */
} BloomxTracker;

/* tracker.c */
extern List *bloomx_trackers_on(Oid table);
extern BloomxTracker *bloomx_tracker_for(Oid table, Oid filter);
extern BloomxTracker bloomx_presumed_tracker(Oid partition, Oid filter, BloomxMode mode,
											 uint64 key_version);
extern List *bloomx_filters_fed_by(Relation table);
extern List *bloomx_statement_triggers(Oid table);
extern BloomxTrigger *bloomx_guard_of(Oid filter);
extern List *bloomx_all_trackers(void);
extern bool bloomx_is_owners_tracker(const BloomxTracker *tracker);
extern Oid bloomx_source_of(Oid filter);
extern void bloomx_check_only_source(const BloomxTracker *tracker);
extern BloomxTracker *bloomx_source_tracker(Oid filter);
extern bool bloomx_always_fires(const BloomxTrigger *trigger);
extern char *bloomx_describe_missing_trigger(Oid table);

typedef struct BloomxKeyReader
{
	const BloomxKeyKind *kind;
	AttrNumber column; /* if the key is one */
	ExprState *expression;
	ExprContext *context;
} BloomxKeyReader;

/* key.c */
extern Node *bloomx_column_field(Oid table, AttrNumber column);
extern Node *bloomx_key_of_fields(List *fields, Oid extension_schema);
extern List *bloomx_fields_of(Node *key);
extern bool bloomx_is_field(Node *expression, Node *field);
extern const BloomxKeyKind *bloomx_kind_of(Node *key);
extern char *bloomx_describe_key(Oid table, Node *key);

extern BloomxKeyReader *bloomx_key_reader(Node *key);
extern Datum bloomx_key_of_row(const BloomxKeyReader *reader, TupleTableSlot *row,
							   bool *is_null);
extern bool bloomx_hash_row(const BloomxKeyReader *reader, TupleTableSlot *row,
							uint64 seed, uint64 *hash);

/* key_version.c */
extern uint64 bloomx_key_version(Oid table, Node *key);
extern uint64 bloomx_generation_of(Oid table, Node *key);
extern List *bloomx_enums_in(Node *key);

#define BLOOMX_FINALIZE_HINT                                                             \
	"Complete the detach with ALTER TABLE ... DETACH PARTITION ... FINALIZE."

/* Is given hashes of keys, which last only until it returns. */
typedef void (*BloomxKeySink)(const uint64_t *hashes, size_t count, void *arg);

/* source.c */
extern List *bloomx_tables_of(Oid table);
extern List *bloomx_queried_tables_of(Oid table, Snapshot snapshot);
extern List *bloomx_leaving_tables_of(Oid table);
extern List *bloomx_complete_trackers(Oid table, Oid filter);
extern bool bloomx_has_rows(Oid table, Snapshot snapshot);
extern void bloomx_scan_keys(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
							 BloomxKeySink sink, void *arg);
extern bool bloomx_find_key(const BloomxTracker *tracker, Snapshot snapshot, uint64 seed,
							uint64 wanted, Datum *key);
extern void bloomx_check_not_writing(Oid source);

/* trackable.c */
extern bool bloomx_is_hypertable(Oid source);
extern bool bloomx_is_chunk(Oid table);
extern bool bloomx_has_heirs(Oid source);
extern void bloomx_check_no_heirs(Oid source);
extern void bloomx_check_trackable(Oid source);
extern void bloomx_check_no_pending_detach(Oid source);
extern void bloomx_note_keeps_rows(Oid temporary_table);
extern bool bloomx_needs_unlogged_filter(const BloomxTracker *source);
extern bool bloomx_outlasts_table(const BloomxTracker *tracker);
extern void bloomx_check_persistence(const BloomxTracker *tracker);

/* What the filter's rows say of one table. */
typedef struct BloomxStamp
{
	Oid table;
	bool exists;     /* and the rest is valid */
	bool is_revoked; /* so that it does not match again if a change is undone */
	bool is_local;   /* it was written in this cluster, so its version means something */
	uint64 number;   /* under which the table's rows are counted, if it is a partition */
	uint64 version;  /* of the tracker */
	ItemPointerData tid;
} BloomxStamp;

typedef enum BloomxStampState
{
	BLOOMX_UNSTAMPED, /* it has no number */
	BLOOMX_UNREAD,    /* its changes are counted, but not the rows that it had before */
	BLOOMX_OUTDATED,  /* changes may have been missed, or been counted under other keys */
	BLOOMX_CURRENT
} BloomxStampState;

/* stamps.c */
extern List *bloomx_read_stamps(const BloomxTable *filter, Oid only_table);
extern List *bloomx_latest_stamps(Oid filter, Oid only_table);
extern bool bloomx_has_stamps(Oid filter);
extern BloomxStamp bloomx_stamp_of(List *stamps, Oid table);
extern BloomxStampState bloomx_stamp_state(BloomxStamp stamp,
										   const BloomxTracker *tracker);
extern BloomxLiveness bloomx_numbers_of(List *stamps, List *tables);
extern BloomxLiveness bloomx_live_partitions(Oid filter, List *stamps, List *tables);
extern uint64 bloomx_number_to_keep(BloomxStamp stamp);
extern uint64 bloomx_partition_number(const BloomxTracker *tracker, uint64 stamp_number);

extern void bloomx_delete_stamps(const BloomxTable *filter, Oid only_table);
extern void bloomx_write_stamp(const BloomxTable *filter, const BloomxTracker *tracker,
							   uint64 number, BloomxStampState state);
extern void bloomx_publish_stamps(BloomxTable *filter);
extern void bloomx_revoke_stamp(const BloomxTracker *tracker, BloomxStamp stamp);
extern bool bloomx_awaits_restore(Oid filter);

#endif
