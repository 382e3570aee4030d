/*
 * claim.h
 *	  Changing keys so that, of two transactions, only one is told that it did.
 */
#ifndef BLOOMX_TABLE_CLAIM_H
#define BLOOMX_TABLE_CLAIM_H

#include "table/handle.h"

/* Whether the table's rows had a key, in one reading of them.  Reading 0 is none. */
typedef struct BloomxForesight
{
	uint64 reading;
	bool is_present;
} BloomxForesight;

extern void bloomx_check_may_claim(Oid relid, BloomxChange change);
extern void bloomx_begin_claims(BloomxHandle *handle, BloomxChange change,
								BloomxKeyType key_type);
extern void bloomx_claim(BloomxHandle *handle, BloomxChange change,
						 const uint64_t *hashes, size_t count, bool *changed);
extern uint64 bloomx_foresee_claims(BloomxHandle *handle, const uint64_t *hashes,
									size_t count, bool *is_present);
extern bool bloomx_claim_foreseen(BloomxHandle *handle, BloomxChange change,
								  const uint64_t *hashes, size_t count,
								  BloomxForesight foresight);
extern void bloomx_await_removals(BloomxHandle *handle, const uint64_t *hashes,
								  size_t count);

#endif
