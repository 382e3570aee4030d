/*
 * claim_table.h
 *	  Shared memory that says of a key who holds it, or when it last changed.
 */
#ifndef BLOOMX_XACT_CLAIM_TABLE_H
#define BLOOMX_XACT_CLAIM_TABLE_H

#include "shared_memory.h"

typedef enum BloomxSlotOutcome
{
	BLOOMX_KEY_FREE,    /* or held by our own transaction already */
	BLOOMX_KEY_TAKEN,   /* by this call */
	BLOOMX_KEY_HELD,    /* by `holder` */
	BLOOMX_KEY_CHANGED, /* perhaps, since it was looked up */
	BLOOMX_BUCKET_FULL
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

extern void bloomx_prefetch_slot(Oid relid, uint64_t hash);
extern BloomxSlotOutcome bloomx_try_key(BloomxAttempt *attempt);
extern void bloomx_mark_key(Oid relid, uint64_t hash, bool releases);
extern void bloomx_lock_last_slot(BloomxAttempt *attempt);
extern void bloomx_unlock_last_slot(BloomxAttempt *attempt);
extern void bloomx_note_keys_written(void);
extern bool bloomx_holds_too_many_keys(void);
extern bool bloomx_holds_many_keys(void);

#endif
