/*
 * keys.h
 *	  From SQL keys to hashes.  Equal keys hash alike, or are refused.
 */
#ifndef BLOOMX_KEYS_H
#define BLOOMX_KEYS_H

#include "fmgr.h"
#include "nodes/nodes.h"
#include "utils/array.h"

#include "core/filter.h"

/* How to hash the values of one SQL type. */
typedef struct BloomxKeyKind
{
	Oid sql_type;
	BloomxKeyType key_type;
	uint64 (*hash)(Datum key, uint64 seed);
} BloomxKeyKind;

/* The hashes of an array's non-null elements, in order. */
typedef struct BloomxKeyArray
{
	ArrayType *array;
	uint64_t *hashes;
	size_t count;
} BloomxKeyArray;

extern bool bloomx_is_key_type(Oid type);
extern const BloomxKeyKind *bloomx_key_kind(Oid type, Oid collation);
extern const BloomxKeyKind *bloomx_resolve_key_argument(FunctionCallInfo fcinfo,
														int argno);
extern void bloomx_check_key_equality(Oid type, Oid collation);
extern BloomxKeyArray bloomx_hash_array(const BloomxKeyKind *kind, Datum array,
										uint64 seed);
extern Datum bloomx_answer_array(const BloomxKeyArray *keys, const bool *answers,
								 bool null_answer);

/* Refuses the keys of a call that the planner asks a support function about, if need be. */
extern void bloomx_check_planned_keys(Node *request);

/*
 * The kind of a function's key argument, or of its elements if it is an array.
 * This is what lets one C function serve every overload.  Takes fn_extra.
 */
static inline const BloomxKeyKind *
bloomx_key_argument(FunctionCallInfo fcinfo, int argno)
{
	if (unlikely(fcinfo->flinfo->fn_extra == NULL))
		fcinfo->flinfo->fn_extra =
			unconstify(BloomxKeyKind *, bloomx_resolve_key_argument(fcinfo, argno));
	return fcinfo->flinfo->fn_extra;
}

#endif
