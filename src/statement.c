/*
 * statement.c
 *	  The one meaning of "this statement" and "this snapshot" for all that bloomx keeps.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "utils/snapmgr.h"

#include "statement.h"

uint64 bloomx_invalidations = 1;
bool bloomx_is_preloaded;
static uint64 number = 1, client_number = 1;

/*
 * A number, never 0, that changes whenever a TOAST id could have been given to another
 * value.  For that the old value must be gone: vacuumed away, which our xmin prevents
 * until it moves, or removed by our own command or rollback.
 */
uint64
bloomx_statement(void)
{
	static TimestampTz last_start;
	static TransactionId last_xmin;
	static CommandId last_command;
	TimestampTz start = GetCurrentStatementStartTimestamp();
	CommandId command = GetCurrentCommandId(false);

	if (unlikely(start != last_start || command != last_command ||
				 RecentXmin != last_xmin))
	{
		last_start = start;
		last_command = command;
		last_xmin = RecentXmin;
		number++;
	}
	return number;
}

/* A number, never 0, that stays while one message of the client runs and keeps its locks. */
uint64
bloomx_client_statement(void)
{
	static TimestampTz last_start;
	TimestampTz start = GetCurrentStatementStartTimestamp();

	client_number += start != last_start;
	last_start = start;
	return client_number;
}

/* Call when a transaction ends, or a subtransaction rolls back. */
void
bloomx_end_statement(void)
{
	number++;
	client_number++;
}

/*
 * Registers a snapshot of all that has committed by now, whatever the isolation level.
 * Unlike GetLatestSnapshot(), this is allowed in a parallel query.  It also keeps later
 * scans of the catalog from being older than the snapshot.
 */
Snapshot
bloomx_latest_snapshot(void)
{
	InvalidateCatalogSnapshot();
	return RegisterSnapshot(GetCatalogSnapshot(RelationRelationId));
}

/* Subtransactions commit with their parents, but a standby does not tell the two apart. */
static inline BloomxSnapshotId
id_of(Snapshot snapshot)
{
	return snapshot->takenDuringRecovery
			   ? (BloomxSnapshotId){snapshot->xmax, snapshot->subxcnt, snapshot->subxip}
			   : (BloomxSnapshotId){snapshot->xmax, (int) snapshot->xcnt, snapshot->xip};
}

/* Replaces an id, which may be all zeroes. */
void
bloomx_identify_snapshot(BloomxSnapshotId *id, Snapshot snapshot, MemoryContext memory)
{
	BloomxSnapshotId new = id_of(snapshot);
	size_t size = new.count * sizeof(TransactionId);

	new.running =
		size > 0 ? memcpy(MemoryContextAlloc(memory, size), new.running, size) : NULL;
	if (id->running)
		pfree(id->running);
	*id = new;
}

/*
 * The number of running transactions would not do.  One that is being prepared is listed
 * twice, and can make up for another that has committed.
 */
bool
bloomx_is_same_snapshot(const BloomxSnapshotId *id, Snapshot snapshot)
{
	BloomxSnapshotId other = id_of(snapshot);

	return id->xmax == other.xmax && id->count == other.count &&
		   (id->count == 0 ||
			memcmp(id->running, other.running, id->count * sizeof(TransactionId)) == 0);
}

bool
bloomx_snapshots_agree(Snapshot a, Snapshot b)
{
	BloomxSnapshotId id = id_of(a);

	return bloomx_is_same_snapshot(&id, b);
}

/* Does the snapshot see every transaction that the identified one saw? */
bool
bloomx_sees_as_much(Snapshot snapshot, const BloomxSnapshotId *id)
{
	BloomxSnapshotId other = id_of(snapshot);

	for (int i = 0; i < other.count; i++)
	{
		bool was_unseen = TransactionIdFollowsOrEquals(other.running[i], id->xmax);

		for (int j = 0; j < id->count && !was_unseen; j++)
			was_unseen = id->running[j] == other.running[i];
		if (!was_unseen)
			return false;
	}
	return TransactionIdFollowsOrEquals(other.xmax, id->xmax);
}
