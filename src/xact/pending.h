/*
 * pending.h
 *	  A transaction's unwritten changes to one filter table, and the keys that they hold.
 */
#ifndef BLOOMX_XACT_PENDING_H
#define BLOOMX_XACT_PENDING_H

#include "storage/contents.h"

/* A number that is never 0.  It stands for one query, or one statement of the client. */
typedef uint32 BloomxScope;

/* claim_scope.c */
extern BloomxScope bloomx_open_scope(MemoryContext memory);
extern BloomxScope bloomx_set_condition_scope(BloomxScope scope);
extern BloomxScope bloomx_condition_scope(void);
extern BloomxScope bloomx_statement_scope(void);
extern void bloomx_set_scope_target(BloomxScope scope, Oid target);
extern Oid bloomx_note_scope_filter(BloomxScope scope, Oid filter);
extern bool bloomx_requires_claims(Oid filter, CommandId command);
extern bool bloomx_scope_is_open(BloomxScope scope);
extern void bloomx_check_scope_not_held(BloomxScope scope);

/* Counts to write as the work of one command.  They are of hashes, and not sorted. */
typedef struct BloomxBatch
{
	CommandId command;
	BloomxCounts counts;
} BloomxBatch;

typedef enum BloomxPhase
{
	BLOOMX_RUNNING,
	BLOOMX_PREPARING,
	BLOOMX_COMMITTING /* which ends the claims, so that they need no rows */
} BloomxPhase;

typedef enum BloomxOwnClaim
{
	BLOOMX_NOT_CLAIMED,
	BLOOMX_CLAIMED,
	BLOOMX_ASK_THE_LOG
} BloomxOwnClaim;

typedef struct BloomxPending BloomxPending;

/* pending.c */
extern BloomxPending *bloomx_pending_create(Oid relid);
extern void bloomx_pending_reserve(BloomxPending *pending);
extern void bloomx_pending_claim(BloomxPending *pending, uint64_t hash, BloomxScope scope,
								 bool holds_key);
extern void bloomx_pending_add(BloomxPending *pending, uint64_t hash, uint64 partition,
							   int32 count, CommandId command);
extern void bloomx_pending_void(BloomxPending *pending);

extern void bloomx_pending_prefetch(const BloomxPending *pending, uint64_t hash);
extern int64 bloomx_pending_sum(BloomxPending *pending, uint64_t hash, CommandId reader,
								const BloomxLiveness *live);
extern void bloomx_pending_visit(BloomxPending *pending, uint64_t hash, CommandId reader,
								 const BloomxLiveness *live, BloomxTallyVisitor visitor,
								 void *arg);
extern bool bloomx_pending_ends_with_claim(const BloomxPending *pending, uint64_t hash);
extern BloomxOwnClaim bloomx_pending_find_claim(BloomxPending *pending, uint64_t hash,
												const BloomxLiveness *live);
extern bool bloomx_pending_has_written_claims(BloomxPending *pending);
extern bool bloomx_pending_has_entry_since(const BloomxPending *pending,
										   CommandId command);
extern bool bloomx_pending_can_answer(BloomxPending *pending, CommandId reader);
extern BloomxCounts bloomx_pending_before(BloomxPending *pending, CommandId reader);

extern bool bloomx_pending_is_full(const BloomxPending *pending);
extern List *bloomx_pending_batches(BloomxPending *pending, BloomxPhase phase);
extern void bloomx_pending_written(BloomxPending *pending);
extern void bloomx_pending_release(BloomxPending *pending, SubTransactionId id,
								   SubTransactionId parent);
extern void bloomx_pending_roll_back(BloomxPending *pending, SubTransactionId aborted);

/* The most that one entry can add to a count, or take from it. */
#define BLOOMX_MAX_CHANGE ((1 << 30) - 1)

typedef enum BloomxSlotOutcome
{
	BLOOMX_KEY_FREE,    /* or held by our own transaction already */
	BLOOMX_KEY_TAKEN,   /* by this call */
	BLOOMX_KEY_HELD,    /* by `holder` */
	BLOOMX_KEY_CHANGED, /* perhaps, since it was looked up */
	BLOOMX_GROUP_FULL
} BloomxSlotOutcome;

/* The attempts on one key. */
typedef struct BloomxAttempt
{
	Oid relid;
	uint64 hash;
	uint64 change_number; /* from before the key was looked up */
	bool takes;           /* if not, it only asks about the key */
	TransactionId ended;  /* whose hold counts for nothing */
	TransactionId holder;
	bool has_last_slot;
} BloomxAttempt;

extern BloomxSharedPart bloomx_claim_table_part;

/* claim_table.c */
extern void bloomx_prefetch_slot(Oid relid, uint64_t hash);
extern BloomxSlotOutcome bloomx_try_key(BloomxAttempt *attempt);
extern void bloomx_mark_key(Oid relid, uint64_t hash, bool releases);
extern void bloomx_lock_last_slot(BloomxAttempt *attempt);
extern void bloomx_unlock_last_slot(BloomxAttempt *attempt);
extern void bloomx_note_keys_written(void);
extern bool bloomx_holds_too_many_keys(void);
extern bool bloomx_holds_many_keys(void);

#endif
