/*
 * key_version.h
 *	  What else, beside a row's columns, decides its key.
 */
#ifndef BLOOMX_TRACK_KEY_VERSION_H
#define BLOOMX_TRACK_KEY_VERSION_H

#include "nodes/pg_list.h"

extern uint64 bloomx_key_version(Oid table, Node *key);
extern List *bloomx_enums_in(Node *key);

#endif
