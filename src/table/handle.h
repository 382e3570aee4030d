/*
 * handle.h
 *	  What a connection keeps about each filter table that it uses.
 */
#ifndef BLOOMX_TABLE_HANDLE_H
#define BLOOMX_TABLE_HANDLE_H

#include "table/pending.h"
#include "table/view.h"

/* Each purpose has a view of its own, so that calls in turn do not undo each other's. */
typedef enum BloomxPurpose
{
	BLOOMX_FOR_PROBES,      /* under the statement's snapshot */
	BLOOMX_FOR_CLAIMS,      /* under the latest snapshot */
	BLOOMX_FOR_TRANSACTION, /* under the snapshot of a REPEATABLE READ transaction */
	BLOOMX_PURPOSES
} BloomxPurpose;

typedef struct BloomxHandle
{
	Oid relid;
	MemoryContext memory;
	bool is_outdated; /* by a change to the table's catalog entry, such as TRUNCATE */
	bool is_used;     /* in this transaction */
	bool is_local;    /* known not to be managed by Citus */
	BloomxView views[BLOOMX_PURPOSES];

	/* The table is known to have metadata, with this key type; or else BLOOMX_KEY_NONE. */
	BloomxKeyType key_type;

	/* The rest is for this transaction. */
	BloomxPending *pending; /* NULL until it is about to write */
	size_t unwritable;      /* of those changes, when they were last written */
	bool is_locked;         /* against TRUNCATE and DROP */
	AclMode claim_rights;   /* checked for the statement of the claims' view */
	bool has_unclaimed;     /* among its pending changes */
	bool has_written;
	bool needs_upkeep;
} BloomxHandle;

extern void bloomx_handles_init(void);
extern BloomxHandle *bloomx_handle(Oid relid);
extern void bloomx_handle_lock(BloomxHandle *handle, LOCKMODE lock);
extern BloomxPending *bloomx_handle_pending(BloomxHandle *handle);
extern void bloomx_handle_written(BloomxHandle *handle);
extern bool bloomx_is_committing(void);

#endif
