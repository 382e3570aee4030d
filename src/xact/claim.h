/*
 * claim.h
 *	  Changing keys so that only one transaction is told that it did.
 */
#ifndef BLOOMX_XACT_CLAIM_H
#define BLOOMX_XACT_CLAIM_H

#include "xact/view.h"

typedef enum BloomxAction
{
	BLOOMX_REMEMBER,
	BLOOMX_FORGET,

	/* These are for the source of a unique filter, and need no rights. */
	BLOOMX_RESERVE, /* a key for the row that is about to be inserted */
	BLOOMX_INSERT_ROW
} BloomxAction;

/* Who claims, and what for. */
typedef struct BloomxClaimant
{
	BloomxHandle *handle;
	BloomxAction action;
	BloomxScope scope; /* of claims on a tracked filter; 0 for the client's statement */
	uint64 partition;  /* of an inserted row */
	CommandId command; /* the same */
} BloomxClaimant;

#define BLOOMX_CLAIM_STEP 256

/* Keys that have been looked up together, and are then claimed one by one. */
typedef struct BloomxLookahead
{
	const uint64_t *hashes;
	size_t count;
	size_t known;    /* the keys from here on are still to be looked up */
	uint64 readings; /* of the latest view, for which the rest holds */
	int64 sums[BLOOMX_CLAIM_STEP];
	bool in_unseen_run[BLOOMX_CLAIM_STEP];
	uint64 snapshot_readings; /* the same for the next, under REPEATABLE READ */
	bool in_snapshot[BLOOMX_CLAIM_STEP];
} BloomxLookahead;

/* claim.c */
extern void bloomx_look_ahead(const BloomxClaimant *claimant, BloomxLookahead *ahead,
							  const uint64_t *hashes, size_t count);
extern void bloomx_claim_keys(const BloomxClaimant *claimant, BloomxLookahead *ahead,
							  size_t first, size_t count, bool *changed);
extern bool bloomx_insert_unique(const BloomxClaimant *claimant, uint64_t hash);
extern void bloomx_delete_unique(const BloomxClaimant *claimant, uint64_t hash);
extern bool bloomx_has_claimed(BloomxHandle *handle, uint64_t hash);
extern bool bloomx_is_in_leaving_partition(BloomxHandle *handle, uint64_t hash);

/* log.c */
extern void bloomx_write_all_pending(void);
extern void bloomx_limit_pending(BloomxHandle *handle);

#endif
