/*
 * calls.h
 *	  What the SQL functions and the row triggers of filter tables share.
 */
#ifndef BLOOMX_CALLS_CALLS_H
#define BLOOMX_CALLS_CALLS_H

#include "xact/claim.h"

typedef struct BloomxCallSite
{
	const BloomxKeyKind *declared;
	const BloomxKeyKind *kind; /* as which the key is read for the last filter */
	Node *key;                 /* the argument's expression, if it is known */

	/* What was last found out, about which filter, and from which description of it. */
	Oid filter;
	uint64 invalidations;
	List *field_types; /* NIL unless each key's fields must be read as these */
	bool only_if_padded;
	MemoryContext memory;
} BloomxCallSite;

/* Call before hashing keys for a filter with that key type. */
static inline void
bloomx_fit_call_site(BloomxCallSite *site, BloomxKeyType of_filter)
{
	site->kind =
		of_filter == BLOOMX_KEY_UUID && site->declared->key_type == BLOOMX_KEY_TEXT
			? &bloomx_uuid_text_kind
			: site->declared;
}

/* call_site.c */
extern BloomxView *bloomx_begin_site_probes(BloomxCallSite *site, BloomxHandle *handle);
extern BloomxCallSite *bloomx_call_site(FunctionCallInfo fcinfo);
extern uint64_t bloomx_hash_key_for(BloomxCallSite *site, Oid filter, uint64 seed,
									Datum key);
extern BloomxKeyArray bloomx_hash_keys_for(BloomxCallSite *site, Oid filter, uint64 seed,
										   Datum array);

/* prepare.c */
extern void bloomx_require_current(Oid filter);
extern void bloomx_prepare_filter(BloomxHandle *handle, BloomxKeyType key_type);
extern void bloomx_begin_changes(BloomxHandle *handle, BloomxKeyType key_type);
extern void bloomx_check_may_claim(Oid relid, BloomxAction action);
extern void bloomx_begin_claims(const BloomxClaimant *claimant, BloomxCallSite *site);
extern bool bloomx_count_row(const BloomxClaimant *row, uint64_t hash, bool is_unique);

/* duplicate.c */
extern void bloomx_report_duplicate(const BloomxTracker *tracker, const Datum *key,
									uint64 hash) __attribute__((noreturn));
extern void bloomx_report_duplicate_in(List *trackers, Snapshot snapshot, uint64 seed,
									   uint64 hash) __attribute__((noreturn));

/* The start of a statement whose plan reuses the results of volatile functions, or 0. */
extern TimestampTz bloomx_memoized_statement;

/* mismatch.c */
extern void bloomx_check_not_memoized(void);
extern void bloomx_check_claim_target(const BloomxDescription *filter, Oid target);
extern void bloomx_report_unclaimed(Oid table, Oid filter) __attribute__((noreturn));

/* row_triggers.c */
extern void bloomx_report_trigger_misuse(void) __attribute__((noreturn));

#endif
