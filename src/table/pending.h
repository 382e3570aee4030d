/*
 * pending.h
 *	  A transaction's changes to one filter table that are not yet written.
 */
#ifndef BLOOMX_TABLE_PENDING_H
#define BLOOMX_TABLE_PENDING_H

#include "nodes/pg_list.h"

typedef enum BloomxChange
{
	BLOOMX_UNCHANGED, /* the table's rows have the answer */
	BLOOMX_ADDED,
	BLOOMX_REMOVED
} BloomxChange;

/* Keys to write as the work of one command.  No hash is in both arrays. */
typedef struct BloomxBatch
{
	CommandId command;
	uint64_t *added;
	size_t added_count;
	uint64_t *removed;
	size_t removed_count;
} BloomxBatch;

typedef struct BloomxPending BloomxPending;

extern BloomxPending *bloomx_pending_create(void);
extern size_t bloomx_pending_count(const BloomxPending *pending);
extern bool bloomx_pending_only_adds(const BloomxPending *pending);
extern void bloomx_pending_add(BloomxPending *pending, uint64_t hash,
							   BloomxChange change);
extern void bloomx_pending_void(BloomxPending *pending);
extern void bloomx_pending_prefetch(const BloomxPending *pending, uint64_t hash);
extern BloomxChange bloomx_pending_find(BloomxPending *pending, uint64_t hash,
										CommandId reader);
extern bool bloomx_pending_can_answer(BloomxPending *pending, CommandId reader);
extern BloomxBatch *bloomx_pending_before(BloomxPending *pending, CommandId reader);
extern List *bloomx_pending_batches(BloomxPending *pending, bool is_last);
extern void bloomx_pending_drop_written(BloomxPending *pending);
extern void bloomx_pending_roll_back(BloomxPending *pending, SubTransactionId aborted);

#endif
