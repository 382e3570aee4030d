/*
 * log.h
 *	  Writing a transaction's changes to the log.
 */
#ifndef BLOOMX_TABLE_LOG_H
#define BLOOMX_TABLE_LOG_H

#include "table/handle.h"

extern int64 bloomx_next_log_entry(const BloomxTable *table, Snapshot snapshot);
extern BloomxCounts bloomx_sorted_routes(const BloomxLayout *layout, BloomxCounts hashes);
extern void bloomx_add_count(BloomxHandle *handle, uint64_t hash, uint64 partition,
							 int32 count);
extern void bloomx_limit_pending(BloomxHandle *handle);
extern void bloomx_write_pending(BloomxHandle *handle, SubTransactionId first);
extern void bloomx_flush_pending(BloomxHandle *handle);

#endif
