/*
 * fields.h
 *	  Reading the fields of a composite key as the types that they should have had.
 */
#ifndef BLOOMX_KEYS_FIELDS_H
#define BLOOMX_KEYS_FIELDS_H

#include "nodes/pg_list.h"

extern List *bloomx_key_fields(Node *key);
extern List *bloomx_field_types(Node *key);
extern bool bloomx_fields_have_types(Node *key, List *types);
extern List *bloomx_split_fields(Datum value);
extern Oid bloomx_type_to_read(const Node *field);
extern Datum *bloomx_read_fields(Datum key, List *types);
extern Datum bloomx_retype_fields(Datum key, List *types);
extern Datum bloomx_retype_fields_in_array(Datum keys, List *types);

#endif
