/*
 * parse.h
 *	  Reading the argument key_columns of bloom_track().
 */
#ifndef BLOOMX_ADMIN_PARSE_H
#define BLOOMX_ADMIN_PARSE_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

extern List *bloomx_parse_fields(Relation source, const char *text);

#endif
