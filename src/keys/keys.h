/*
 * keys.h
 *	  From SQL keys to hashes.  Equal keys hash alike, or are refused.
 */
#ifndef BLOOMX_KEYS_KEYS_H
#define BLOOMX_KEYS_KEYS_H

#include "nodes/nodes.h"
#include "utils/array.h"

#include "catalog.h"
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

extern const BloomxKeyKind bloomx_uuid_text_kind;

/* keys.c */
extern Datum bloomx_read_uuid(Datum key);
extern bool bloomx_is_key_type(Oid type);
extern const BloomxKeyKind *bloomx_key_kind(Oid type, Oid collation);
extern const BloomxKeyKind *bloomx_resolve_key_argument(FunctionCallInfo fcinfo,
														int argno);
extern void bloomx_check_key_equality(Oid type, Oid collation);
extern BloomxKeyArray bloomx_hash_array(const BloomxKeyKind *kind, Datum array,
										uint64 seed);
extern Datum bloomx_answer_array(const BloomxKeyArray *keys, const bool *answers,
								 bool null_answer);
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

/* Gives a value's text in a form that equal values share under any settings. */
typedef PGFunction BloomxFieldWriter;

/* composite_key.c */
extern BloomxFieldWriter bloomx_field_writer(Oid type, Oid collation);
extern text *bloomx_composite_key(const BloomxFieldWriter *writers, const Datum *values,
								  const bool *nulls, int count);

typedef enum BloomxFieldMatch
{
	BLOOMX_MAY_DIFFER,
	BLOOMX_ALIKE_UNLESS_PADDED,
	BLOOMX_ALIKE
} BloomxFieldMatch;

/* fields.c */
extern List *bloomx_key_fields(Node *key);
extern List *bloomx_field_types(Node *key);
extern BloomxFieldMatch bloomx_match_fields(Node *key, List *types);
extern bool bloomx_may_be_padded(Datum key);
extern void bloomx_check_not_wrapped(Node *key);
extern List *bloomx_split_fields(Datum value);
extern Oid bloomx_type_to_read(const Node *field);
extern Datum *bloomx_read_fields(Datum key, List *types);
extern Datum bloomx_retype_fields(Datum key, List *types);
extern Datum bloomx_retype_fields_in_array(Datum keys, List *types);

#endif
