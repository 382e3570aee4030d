/*
 * key.h
 *	  A tracker's key: an expression on the columns of one table.
 */
#ifndef BLOOMX_TRACK_KEY_H
#define BLOOMX_TRACK_KEY_H

#include "nodes/execnodes.h"

#include "keys/keys.h"

typedef struct BloomxKeyReader
{
	const BloomxKeyKind *kind;
	AttrNumber column; /* if the key is one */
	ExprState *expression;
	ExprContext *context;
} BloomxKeyReader;

/* key.c */
extern Node *bloomx_column_field(Oid table, AttrNumber column);
extern Node *bloomx_key_of_fields(List *fields, Oid extension_schema);
extern List *bloomx_fields_of(Node *key);
extern const BloomxKeyKind *bloomx_kind_of(Node *key);
extern char *bloomx_describe_key(Oid table, Node *key);

extern BloomxKeyReader *bloomx_key_reader(Node *key);
extern Datum bloomx_key_of_row(const BloomxKeyReader *reader, TupleTableSlot *row,
							   bool *is_null);
extern bool bloomx_hash_row(const BloomxKeyReader *reader, TupleTableSlot *row,
							uint64 seed, uint64 *hash);

/* key_version.c */
extern uint64 bloomx_key_version(Oid table, Node *key);
extern List *bloomx_enums_in(Node *key);

#endif
