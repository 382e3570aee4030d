/*
 * serializable.h
 *	  Telling SERIALIZABLE which transactions' answers and changes conflict.
 */
#ifndef BLOOMX_XACT_SERIALIZABLE_H
#define BLOOMX_XACT_SERIALIZABLE_H

#include "xact/handle.h"

extern void bloomx_depend_on_answers(BloomxHandle *handle, const uint64_t *hashes,
									 size_t count, const int64 *sums);
extern void bloomx_check_not_doomed(Oid relid);
extern void bloomx_check_readers(const BloomxTable *table, const BloomxCounts *changes);

#endif
