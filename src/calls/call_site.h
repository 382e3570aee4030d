/*
 * call_site.h
 *	  Hashing the key argument of a call on a filter table.
 */
#ifndef BLOOMX_CALLS_CALL_SITE_H
#define BLOOMX_CALLS_CALL_SITE_H

#include "nodes/pg_list.h"

#include "keys/keys.h"

typedef struct BloomxCallSite
{
	const BloomxKeyKind *kind;
	Node *key; /* the argument's expression, if it is known */

	/* What was last found out, about which filter, and in which statement. */
	Oid filter;
	uint64 statement;
	List *field_types; /* NIL unless each key's fields must be read as these */
	bool only_if_padded;
	MemoryContext memory;
} BloomxCallSite;

extern BloomxCallSite *bloomx_call_site(FunctionCallInfo fcinfo);
extern uint64_t bloomx_hash_key_for(BloomxCallSite *site, Oid filter, uint64 seed,
									Datum key);
extern BloomxKeyArray bloomx_hash_keys_for(BloomxCallSite *site, Oid filter, uint64 seed,
										   Datum array);

#endif
