/*
 * claim.h
 *	  Changing keys so that, of two transactions, only one is told that it did.
 */
#ifndef BLOOMX_TABLE_CLAIM_H
#define BLOOMX_TABLE_CLAIM_H

#include "table/handle.h"

extern void bloomx_check_may_claim(Oid relid, BloomxChange change);
extern void bloomx_begin_claims(BloomxHandle *handle, BloomxChange change,
								BloomxKeyType key_type);
extern void bloomx_claim(BloomxHandle *handle, BloomxChange change,
						 const uint64_t *hashes, size_t count, bool *changed);
extern void bloomx_await_removals(BloomxHandle *handle, const uint64_t *hashes,
								  size_t count);

#endif
