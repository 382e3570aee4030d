/*
 * log.h
 *	  Writing a transaction's changes to the log.
 */
#ifndef BLOOMX_TABLE_LOG_H
#define BLOOMX_TABLE_LOG_H

#include "table/handle.h"

/* Pending changes are written at so many, if they have claims, and otherwise at so many. */
#define BLOOMX_MAX_CLAIMS ((size_t) 65536)
#define BLOOMX_MAX_PENDING ((size_t) 1024 * 1024)

extern int64 bloomx_next_log_entry(const BloomxTable *table, Snapshot snapshot);
extern BloomxCounts bloomx_sorted_routes(const BloomxLayout *layout, BloomxCounts hashes);
extern void bloomx_add_count(BloomxHandle *handle, uint64_t hash, uint64 partition,
							 int32 count);
extern void bloomx_limit_pending(BloomxHandle *handle, size_t limit);
extern void bloomx_write_pending(BloomxHandle *handle);

#endif
