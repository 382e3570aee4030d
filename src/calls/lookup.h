/*
 * lookup.h
 *	  Which of a source's tables have a key.
 */
#ifndef BLOOMX_CALLS_LOOKUP_H
#define BLOOMX_CALLS_LOOKUP_H

#include "fmgr.h"

#include "table/handle.h"

extern List *bloomx_tables_with_key(FunctionCallInfo fcinfo, BloomxPurpose purpose);

#endif
