/*
 * serializable.h
 *	  Telling SERIALIZABLE which transactions' answers and changes conflict.
 */
#ifndef BLOOMX_TABLE_SERIALIZABLE_H
#define BLOOMX_TABLE_SERIALIZABLE_H

#include "table/handle.h"

/* What is left to do about some answers, once they have been locked. */
typedef struct BloomxLockedAnswers
{
	bool checks_keys[2]; /* that were absent, and that were present */
	bool checks_all[2];  /* the same, for keys that have not been asked about yet too */
} BloomxLockedAnswers;

extern bool bloomx_lock_answers(BloomxLockedAnswers *locked, const BloomxHandle *handle,
								Snapshot snapshot, const uint64_t *hashes, size_t count,
								const bool *found);
extern void bloomx_check_unseen_writes(const BloomxLockedAnswers *locked,
									   BloomxHandle *handle, const BloomxView *view,
									   const uint64_t *hashes, size_t count,
									   const bool *found);
extern void bloomx_check_not_doomed(Oid relid);
extern void bloomx_check_readers(const BloomxTable *table, const BloomxCounts *changes);

#endif
