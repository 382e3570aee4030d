/*
 * claim.h
 *	  Remembering and forgetting keys, so that only one transaction is told it did.
 */
#ifndef BLOOMX_CALLS_CLAIM_H
#define BLOOMX_CALLS_CLAIM_H

#include "table/handle.h"

typedef enum BloomxAction
{
	BLOOMX_REMEMBER,
	BLOOMX_FORGET,
	BLOOMX_INSERT_ROW /* into the source of a unique filter, which needs no rights */
} BloomxAction;

/* Who claims, and what for. */
typedef struct BloomxClaimant
{
	BloomxHandle *handle;
	BloomxAction action;
	BloomxScope scope; /* of claims on a tracked filter; 0 for the client's statement */
	uint64 partition;  /* of an inserted row */
} BloomxClaimant;

#define BLOOMX_CLAIM_STEP 256

/* Keys that have been looked up together, and are then claimed one by one. */
typedef struct BloomxLookahead
{
	const uint64_t *hashes;
	size_t count;
	size_t known;   /* the keys from here on are still to be looked up */
	uint64 reading; /* of the table's rows, for which the rest holds */
	int64 sums[BLOOMX_CLAIM_STEP];
	bool is_foreign[BLOOMX_CLAIM_STEP]; /* another transaction's run has the key */
} BloomxLookahead;

/* claim_view.c */
extern void bloomx_read_latest(BloomxHandle *handle);
extern void bloomx_check_may_claim(Oid relid, BloomxAction action);
extern void bloomx_begin_claims(const BloomxClaimant *claimant, BloomxKeyType key_type);

/* claim.c */
extern void bloomx_claim(const BloomxClaimant *claimant, const uint64_t *hashes,
						 size_t count, bool *changed);
extern bool bloomx_insert_unique(BloomxHandle *handle, uint64_t hash, uint64 partition);
extern void bloomx_delete_unique(BloomxHandle *handle, uint64_t hash, uint64 partition);
extern void bloomx_look_ahead(const BloomxClaimant *claimant, BloomxLookahead *ahead,
							  const uint64_t *hashes, size_t count);
extern bool bloomx_claim_one(const BloomxClaimant *claimant, BloomxLookahead *ahead,
							 size_t place);

#endif
