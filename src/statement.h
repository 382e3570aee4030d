/*
 * statement.h
 *	  The one meaning of "this statement" and "this snapshot" for all that bloomx keeps.
 */
#ifndef BLOOMX_STATEMENT_H
#define BLOOMX_STATEMENT_H

#include "utils/snapshot.h"

/* Which other transactions a snapshot sees.  Unlike the snapshot, this holds no xmin. */
typedef struct BloomxSnapshotId
{
	TransactionId xmax;
	int count;
	TransactionId *running;
} BloomxSnapshotId;

/* Rises with each invalidation of a relation, a function or an enum. */
extern uint64 bloomx_invalidations;

/* Has the library been there since before the first statement of the connection? */
extern bool bloomx_is_preloaded;

extern uint64 bloomx_statement(void);
extern uint64 bloomx_client_statement(void);
extern void bloomx_end_statement(void);

extern Snapshot bloomx_latest_snapshot(void);
extern void bloomx_identify_snapshot(BloomxSnapshotId *id, Snapshot snapshot,
									 MemoryContext memory);
extern bool bloomx_is_same_snapshot(const BloomxSnapshotId *id, Snapshot snapshot);
extern bool bloomx_snapshots_agree(Snapshot a, Snapshot b);
extern bool bloomx_sees_as_much(Snapshot snapshot, const BloomxSnapshotId *id);

#endif
