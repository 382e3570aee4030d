/*
 * fields.h
 *	  Reading the fields of a composite key as the types that they should have had.
 */
#ifndef BLOOMX_KEYS_FIELDS_H
#define BLOOMX_KEYS_FIELDS_H

#include "nodes/pg_list.h"

typedef enum BloomxFieldMatch
{
	BLOOMX_MAY_DIFFER,
	BLOOMX_ALIKE_UNLESS_PADDED,
	BLOOMX_ALIKE
} BloomxFieldMatch;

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
