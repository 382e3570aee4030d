/*
 * probe.h
 *	  Asking a filter table about keys under a snapshot.
 */
#ifndef BLOOMX_XACT_PROBE_H
#define BLOOMX_XACT_PROBE_H

#include "xact/view.h"

extern BloomxView *bloomx_begin_probes(BloomxHandle *handle, AclMode rights);
extern void bloomx_count_keys(BloomxHandle *handle, BloomxView *view, CommandId reader,
							  const uint64_t *hashes, size_t count,
							  BloomxPrecision precision, int64 *sums);
extern void bloomx_probe_table(BloomxHandle *handle, BloomxView *view,
							   BloomxKeyType key_type, const uint64_t *hashes,
							   size_t count, bool *found);
extern List *bloomx_tables_with_hash(BloomxHandle *handle, BloomxView *view,
									 uint64_t hash);

#endif
