/*
 * handle.h
 *	  What a connection keeps about each filter table that it uses.
 */
#ifndef BLOOMX_XACT_HANDLE_H
#define BLOOMX_XACT_HANDLE_H

#include "access/transam.h"

#include "monitor/monitor.h"
#include "track/description.h"
#include "xact/pending.h"

/* A filter's contents, and what they were read for.  view.c has the rules. */
typedef struct BloomxView
{
	BloomxContents contents;
	bool is_valid;
	bool is_latest;     /* it was read under a snapshot of its own, which is gone */
	bool knows_writes;  /* only bloomx's own rows can change its answers */
	bool is_settled;    /* and nobody was replacing the rows that it needs */
	bool goes_by_marks; /* so that it can also serve later snapshots */
	bool is_behind; /* its snapshot, and so holds only for the keys without a later mark */
	size_t keys_behind; /* for which the marks have been asked under that snapshot */
	Snapshot snapshot;  /* the caller's, for the present call */

	BloomxSnapshotId snapshot_id; /* of the caller's */
	CommandId command;            /* or an earlier one that sees the same rows */
	uint64 generation;            /* of the description */
	uint64 own_writes;
	uint64 change_number;
	uint32 changes[BLOOMX_CHANGES];
	FullTransactionId read_at;
} BloomxView;

/* What has been checked and locked, for one statement of the client and one role. */
typedef struct BloomxAccess
{
	uint64 statement;
	uint64 generation;
	Oid user;
	AclMode rights;
	bool has_source_lock;
	bool can_write;
	int prepared_for; /* a bit for each BloomxAction */
} BloomxAccess;

typedef struct BloomxHandle
{
	Oid relid;
	BloomxDescription description; /* whose memory holds the handle */
	BloomxView snapshot_view;      /* for probes */
	BloomxView latest_view;        /* for claims */
	BloomxAccess access;
	struct BloomxCrossCheck *cross_check;

	/* The rest is for this transaction. */
	bool is_used;
	bool is_locked;
	BloomxPending *pending; /* NULL until it is about to write */
	bool needs_upkeep;
	bool has_worked_early; /* so that what was not worth doing then may be at the commit */
	int new_runs;          /* that it has written since it last considered upkeep */
	bool has_looked_up;
	size_t answers[2]; /* under SERIALIZABLE, that a key is absent and that it is present */
	int64 counts[BLOOMX_COUNTERS]; /* that the server has yet to be told of */
	int truncations; /* of tracked tables, which have not yet reached the filter */
	List *truncated; /* the partitions among those whose triggers have fired */
	SubTransactionId truncating_in;

	/*
	 * Under REPEATABLE READ, the subtransaction that emptied the source, and the one that
	 * filled the table from rows that our snapshot does not see.  Either may be invalid.
	 */
	SubTransactionId emptied_in;
	SubTransactionId read_newer_rows_in;
} BloomxHandle;

/* In the order of their OIDs, which is the order in which a commit appends to the logs. */
extern List *bloomx_handles;
extern BloomxPhase bloomx_phase;

extern BloomxHandle *bloomx_handle(Oid relid);
extern BloomxDescription *bloomx_describe(Oid relid);
extern void bloomx_open_handle(BloomxHandle *handle, AclMode rights, bool locks_source);
extern BloomxPending *bloomx_handle_pending(BloomxHandle *handle);
extern void bloomx_report_counts(void);
extern void bloomx_invalidate_handles(Oid relid, bool only_keys);
extern void bloomx_handles_end_transaction(void);
extern void bloomx_handles_end_subtransaction(SubTransactionId id,
											  SubTransactionId parent, bool commits);

#endif
