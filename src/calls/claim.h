/*
 * claim.h
 *	  Remembering and forgetting keys so that, of two transactions, only one is told that
 *it did.
 */
#ifndef BLOOMX_CALLS_CLAIM_H
#define BLOOMX_CALLS_CLAIM_H

#include "table/handle.h"

typedef enum BloomxAction
{
	BLOOMX_REMEMBER,
	BLOOMX_FORGET
} BloomxAction;

/* Who claims, and what for. */
typedef struct BloomxClaimant
{
	BloomxHandle *handle;
	BloomxAction action;
	BloomxScope scope; /* of claims on a tracked filter; 0 for the client's statement */
} BloomxClaimant;

/* Whether the table's rows had a key, in one reading of them.  Reading 0 is none. */
typedef struct BloomxLookup
{
	uint64 reading;
	bool is_present;
} BloomxLookup;

extern void bloomx_check_may_claim(Oid relid, BloomxAction action);
extern void bloomx_begin_claims(const BloomxClaimant *claimant, BloomxKeyType key_type);
extern void bloomx_claim(const BloomxClaimant *claimant, const uint64_t *hashes,
						 size_t count, bool *changed);
extern uint64 bloomx_look_ahead(BloomxHandle *handle, const uint64_t *hashes,
								size_t count, bool *is_present);
extern bool bloomx_claim_first(const BloomxClaimant *claimant, const uint64_t *hashes,
							   size_t count, BloomxLookup earlier);

#endif
