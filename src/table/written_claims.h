/*
 * written_claims.h
 *	  The unused claims of a transaction that have left its pending changes.
 */
#ifndef BLOOMX_TABLE_WRITTEN_CLAIMS_H
#define BLOOMX_TABLE_WRITTEN_CLAIMS_H

#include "table/claim_scope.h"

/* All zeroes is an empty set.  Its memory is the transaction's. */
typedef struct BloomxWrittenClaims
{
	struct claims_hash *table;
	SubTransactionId newest; /* that has added one */
} BloomxWrittenClaims;

extern void bloomx_keep_claim(BloomxWrittenClaims *claims, uint64 hash,
							  BloomxScope scope);
extern bool bloomx_has_claim(BloomxWrittenClaims *claims, uint64 hash);
extern void bloomx_use_claim(BloomxWrittenClaims *claims, uint64 hash);
extern void bloomx_roll_back_claims(BloomxWrittenClaims *claims,
									SubTransactionId aborted);

#endif
