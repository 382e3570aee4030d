/*
 * log.h
 *	  Writing a transaction's changes to the log, and keeping the log short.
 */
#ifndef BLOOMX_TABLE_LOG_H
#define BLOOMX_TABLE_LOG_H

#include "table/handle.h"

/* Pending changes are written at so many, if they have claims, and otherwise at so many. */
#define BLOOMX_MAX_CLAIMS ((size_t) 65536)
#define BLOOMX_MAX_PENDING ((size_t) 1024 * 1024)

extern void bloomx_add_key(BloomxHandle *handle, BloomxKeyType key_type, uint64_t hash);
extern void bloomx_limit_pending(BloomxHandle *handle, size_t limit);
extern void bloomx_write_pending(BloomxHandle *handle);
extern void bloomx_do_upkeep(BloomxHandle *handle);

#endif
