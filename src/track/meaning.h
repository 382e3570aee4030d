/*
 * meaning.h
 *	  What else, beside a row's columns, decides its key.
 */
#ifndef BLOOMX_TRACK_MEANING_H
#define BLOOMX_TRACK_MEANING_H

#include "nodes/pg_list.h"

extern uint64 bloomx_meaning_of(Oid table, Node *key);
extern List *bloomx_enums_in(Node *key);
extern bool bloomx_key_calls(Node *key, char *name);

#endif
