/*
 * shared.h
 *	  What the writers of filter tables share in memory: claims, and news of changes.
 */
#ifndef BLOOMX_TABLE_SHARED_H
#define BLOOMX_TABLE_SHARED_H

typedef enum BloomxClaimOutcome
{
	BLOOMX_GRANTED,
	BLOOMX_HELD,       /* by `holder`, which may be our own transaction */
	BLOOMX_LOOK_AGAIN, /* a claim on the key may have ended since it was looked up */
	BLOOMX_NEEDS_LAST_SLOT
} BloomxClaimOutcome;

/* The attempts to claim one key.  The caller sets the first five fields. */
typedef struct BloomxAttempt
{
	Oid relid;
	uint64 hash;
	uint32 changes;      /* that had been announced before the key was looked up */
	bool takes;          /* if not, it only asks whether somebody has claimed the key */
	TransactionId ended; /* whose claims count for nothing */

	TransactionId holder;
	bool has_last_slot;
	bool has_version;
	uint32 version; /* of the key's bucket, at the last attempt */
} BloomxAttempt;

extern uint32 bloomx_changes_announced(Oid relid);
extern void bloomx_announce_change(Oid relid);

extern void bloomx_prefetch_claim(Oid relid, uint64_t hash);
extern BloomxClaimOutcome bloomx_try_claim(BloomxAttempt *attempt);
extern void bloomx_lock_last_slot(BloomxAttempt *attempt);
extern void bloomx_unlock_last_slot(BloomxAttempt *attempt);
extern bool bloomx_claims_exceed_share(void);
extern bool bloomx_share_is_nearly_used(void);
extern bool bloomx_has_many_claims_from(SubTransactionId first);
extern void bloomx_release_claims_from(SubTransactionId first);
extern void bloomx_release_all_claims(void);

#endif
