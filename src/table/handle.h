/*
 * handle.h
 *	  What a connection keeps about each filter table that it uses.
 */
#ifndef BLOOMX_TABLE_HANDLE_H
#define BLOOMX_TABLE_HANDLE_H

#include "utils/acl.h"

#include "table/pending.h"
#include "table/stats.h"
#include "table/view.h"
#include "value/errors.h"

/* Each purpose has a view of its own, so that calls in turn do not undo each other's. */
typedef enum BloomxPurpose
{
	BLOOMX_FOR_PROBES,      /* under the statement's snapshot */
	BLOOMX_FOR_FINDS,       /* the same, for a role that may read the source */
	BLOOMX_FOR_CLAIMS,      /* under the latest snapshot */
	BLOOMX_FOR_TRANSACTION, /* under the snapshot of a REPEATABLE READ transaction */
	BLOOMX_FOR_CONFLICTS,   /* the same, for the changes that it does not see */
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

	/* The table is known to be ready for writing, unless this is BLOOMX_KEY_NONE. */
	BloomxKeyType key_type;
	BloomxLayout
		layout; /* as it then was; only its routes and its seed are sure to last */

	/* The rest is for this transaction. */
	BloomxPending *pending; /* NULL until it is about to write */
	size_t unwritable;      /* of those changes, when they were last written */
	bool is_locked;         /* against TRUNCATE and DROP */
	AclMode claim_rights;   /* checked for the statement of the claims' view */
	BloomxScope scope;      /* of the client's statement, for the same */
	size_t
		answers[2]; /* under SERIALIZABLE, that a key is absent and that it is present */
	int64 counts[BLOOMX_COUNTERS]; /* that the server has yet to be told of */
	bool has_written;
	CommandId written_before; /* later commands see all the rows that we have written */
	bool has_sql_writes;      /* which the guard has let through, and that number does not
								 cover */
	bool needs_upkeep;
	int truncations; /* of tracked tables, which have begun and not yet reached the filter
					  */
	SubTransactionId truncating_in;

	/*
	 * Under REPEATABLE READ, the subtransaction that emptied the source, and the one that
	 * filled the table from rows that our snapshot does not see.  Either may be invalid.
	 */
	SubTransactionId emptied_in;
	SubTransactionId outran_snapshot_in;
} BloomxHandle;

extern void bloomx_handles_init(void);
extern void bloomx_invalidate_handles(Oid relid);
extern BloomxHandle *bloomx_handle(Oid relid);
extern void bloomx_handle_lock(BloomxHandle *handle, LOCKMODE lock);
extern BloomxPending *bloomx_handle_pending(BloomxHandle *handle);
extern void bloomx_handle_written(BloomxHandle *handle);
extern void bloomx_report_counts(void);
extern void bloomx_write_claims(void);
extern void bloomx_do_all_upkeep(void);
extern BloomxOccasion bloomx_occasion(void);

static inline void
bloomx_require_key_type(const BloomxHandle *handle, BloomxKeyType key_type)
{
	if (unlikely(handle->key_type != key_type))
		bloomx_check_key_type(handle->key_type, key_type);
}

#endif
