/*
 * write.h
 *	  Adding keys to a filter table.
 */
#ifndef BLOOMX_TABLE_WRITE_H
#define BLOOMX_TABLE_WRITE_H

#include "table/rows.h"

/* log.c */
extern void bloomx_open_for_keys(BloomxTable *table, Oid relid, LOCKMODE lock,
								 BloomxKeyType key_type);
extern void bloomx_log_routes(Oid relid, BloomxKeyType key_type,
							  const uint64_t *sorted_routes, size_t count, bool *is_new);

/* fold.c */
extern bool bloomx_fold(BloomxTable *table, int32 segment, const uint64_t *extra_hashes,
						size_t extra_count);
extern void bloomx_consider_folding(BloomxTable *table, int32 segment, size_t logged);

#endif
