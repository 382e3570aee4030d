/*
 * upkeep.h
 *	  Keeping the log short.
 */
#ifndef BLOOMX_TABLE_UPKEEP_H
#define BLOOMX_TABLE_UPKEEP_H

#include "table/handle.h"

extern void bloomx_do_upkeep(BloomxHandle *handle, bool is_between_statements);

#endif
