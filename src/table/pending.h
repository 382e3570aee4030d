/*
 * pending.h
 *	  A transaction's changes to one filter table that are not yet written.
 */
#ifndef BLOOMX_TABLE_PENDING_H
#define BLOOMX_TABLE_PENDING_H

#include "nodes/pg_list.h"

#include "core/counted_list.h"
#include "table/claim_scope.h"

/* Counts to write as the work of one command.  They are of hashes, and not sorted. */
typedef struct BloomxBatch
{
	CommandId command;
	BloomxCounts counts;
} BloomxBatch;

/* Why changes are being written. */
typedef enum BloomxOccasion
{
	BLOOMX_TO_MAKE_ROOM,
	BLOOMX_TO_PREPARE,
	BLOOMX_TO_COMMIT /* which ends the claims, so that they need no rows */
} BloomxOccasion;

/* The partitions whose counts are in force, and a number that changes with them. */
typedef struct BloomxLiveness
{
	const BloomxLiveSet *set;
	uint64 version;
	const Oid *tables; /* that have the set's numbers, in the same order */
} BloomxLiveness;

typedef struct BloomxPending BloomxPending;

extern BloomxPending *bloomx_pending_create(void);
extern size_t bloomx_pending_count(const BloomxPending *pending);
extern bool bloomx_pending_has_entry_since(const BloomxPending *pending,
										   CommandId command);
extern void bloomx_pending_add(BloomxPending *pending, uint64_t hash, uint64 partition,
							   int32 count);
extern void bloomx_pending_claim(BloomxPending *pending, uint64_t hash,
								 BloomxScope scope);
extern void bloomx_pending_void(BloomxPending *pending);
extern void bloomx_pending_prefetch(const BloomxPending *pending, uint64_t hash);
extern int64 bloomx_pending_sum(BloomxPending *pending, uint64_t hash, CommandId reader,
								const BloomxLiveness *live);
extern void bloomx_pending_visit(BloomxPending *pending, uint64_t hash, CommandId reader,
								 const BloomxLiveness *live, BloomxTallyVisitor visitor,
								 void *arg);
extern bool bloomx_pending_ends_with_claim(const BloomxPending *pending, uint64_t hash);
extern bool bloomx_pending_is_claimed(BloomxPending *pending, uint64_t hash,
									  const BloomxLiveness *live);
extern bool bloomx_pending_can_answer(BloomxPending *pending, CommandId reader);
extern BloomxCounts bloomx_pending_before(const BloomxPending *pending, CommandId reader);
extern List *bloomx_pending_batches(BloomxPending *pending, BloomxOccasion occasion,
									SubTransactionId first);
extern void bloomx_pending_keep_claims(BloomxPending *pending, SubTransactionId first);
extern void bloomx_pending_drop_written(BloomxPending *pending, SubTransactionId first);
extern void bloomx_pending_roll_back(BloomxPending *pending, SubTransactionId aborted);

#endif
