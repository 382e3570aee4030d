/*
 * serializable.h
 *	  Telling SERIALIZABLE which transactions' answers and changes conflict.
 */
#ifndef BLOOMX_TABLE_SERIALIZABLE_H
#define BLOOMX_TABLE_SERIALIZABLE_H

#include "table/view.h"

extern void bloomx_lock_answers(Oid relid, Snapshot snapshot, const uint64_t *hashes,
								size_t count, const bool *found);
extern void bloomx_check_unseen_writes(const BloomxView *view, const uint64_t *hashes,
									   size_t count, const bool *found);
extern void bloomx_check_readers(const BloomxTable *table, const BloomxCounts *changes);

#endif
